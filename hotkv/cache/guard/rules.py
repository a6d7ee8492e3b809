"""Differences that always refuse a hit, however close the vectors are."""

from collections import Counter
from itertools import pairwise

from rapidfuzz.distance import LCSseq, Postfix

from hotkv.cache.guard.comparison import Side
from hotkv.cache.guard.direction import is_reversed
from hotkv.cache.guard.language import UNKNOWN_ZIPF, Kind, Language, opposed
from hotkv.cache.guard.reading import Reading, Term

_DATE_AND_SPAN = ((Kind.DATE, Kind.UNIT), (Kind.UNIT, Kind.DATE))


def conflict(a: Side, b: Side, language: Language) -> str | None:
    unmatched = a.unmatched + b.unmatched
    if any(term.kind is Kind.NUMBER for term in unmatched) or _numbers_rearranged(a.text, b.text):
        return "number"
    if any(map(_is_name, a.unmatched)) and any(map(_is_name, b.unmatched)):
        return "name"
    if _codes(a.text) != _codes(b.text):
        return "identifier"
    if not language.verbatim.isdisjoint(a.text.terms | b.text.terms) and _spoken(a.text) != _spoken(b.text):
        return "wording"
    if _negation_differs(a.text, b.text, language):
        return "negation"
    if reason := _rival_words(a, b, language):
        return reason
    if any(term.zipf == UNKNOWN_ZIPF and term.kind is Kind.CONTENT for term in unmatched):
        return "rare_word"
    if _questions_differ(a, b):
        return "question"
    if is_reversed(a.text, b.text):
        return "direction"
    if all(term.kind is Kind.LIGHT for term in unmatched):
        return _slight_conflict(a, b, language)
    return "detail" if _narrowed(a, b, language) else None


def _slight_conflict(a: Side, b: Side, language: Language) -> str | None:
    """When two texts have all the same terms, the small words are all that the writer changed."""
    if _asks_more(a, b, language) or _asks_more(b, a, language):
        return "question"
    if not a.text.terms and (_spoken(a.text) or a.text.words) != (_spoken(b.text) or b.text.words):
        return "wording"
    only_a, only_b = set(a.text.slight) - set(b.text.slight), set(b.text.slight) - set(a.text.slight)
    if any(opposed(language.slight_sides[x], language.slight_sides[y]) for x in only_a for y in only_b):
        return "wording"
    return "wording" if language.gendered_endings and _gender_differs(a.text, b.text, language) else None


def _asks_more(side: Side, other: Side, language: Language) -> bool:
    """A wish asks how without saying so, and a complaint asks why."""
    asked = side.unmatched_questions - {"how"}
    if asked == {"why"} and other.text.complains and not language.subjects.isdisjoint(_spoken(other.text)[:1]):
        return False
    return bool(asked)


def _gender_differs(a: Reading, b: Reading, language: Language) -> bool:
    """The stemmer gives "mi hijo" and "mi hija" one stem, as it does "el puerto" and "la puerta"."""
    first, second = (
        {
            noun.word[:-1]: noun.word[-1]
            for before, noun in pairwise(text.phrases)
            if noun.word[-1] in language.gendered_endings
            and noun.sense.kind is Kind.CONTENT
            and (before.sense.kind is Kind.ARTICLE or before.word in language.slight_sides)
        }
        for text in (a, b)
    )
    return any(second.get(root, ending) != ending for root, ending in first.items())


def _narrowed(a: Side, b: Side, language: Language) -> bool:
    """One text is the other with words put in, or with a limiting word for a plain one. That is no rewording."""
    if a.unmatched and b.unmatched:
        return False
    longer, shorter = (a, b) if a.unmatched else (b, a)
    dropped = len(shorter.text.senses) - LCSseq.similarity(shorter.text.senses, longer.text.senses)
    if dropped == 0:
        return True
    return (
        dropped == 1 and len(longer.unmatched) <= 2 and any(term.key in language.limiters for term in longer.unmatched)
    )


def _codes(text: Reading) -> list[str]:
    return [sense.key for sense in text.senses if sense.kind is Kind.CODE]


def _spoken(text: Reading) -> list[str]:
    return [phrase.word for phrase in text.phrases if phrase.sense.kind not in (Kind.COURTESY, Kind.BREAK)]


def _questions_differ(a: Side, b: Side) -> bool:
    first, second = a.text.questions, b.text.questions
    if not first or not second or not first.isdisjoint(second):
        return False
    # "How do I find it" asks where.
    return (first | second) != {"how", "where"} or "where" in a.unmatched_questions | b.unmatched_questions


def _is_name(term: Term) -> bool:
    return term.is_name and term.kind is Kind.CONTENT


def _negation_differs(a: Reading, b: Reading, language: Language) -> bool:
    if not a.negations and not b.negations:
        return False
    denied_by_a, denied_by_b = _denied(a, b), _denied(b, a)
    if a.negations and b.negations:
        return bool(denied_by_a and denied_by_b) or (a.negations != b.negations and a.terms.keys() == b.terms.keys())
    negative, plain = (a, b) if a.negations else (b, a)
    return language.failures.isdisjoint(plain.terms.keys() - negative.terms.keys())


def _denied(text: Reading, other: Reading) -> set[str]:
    return (text.negated - text.affirmed) & (other.affirmed - other.negated)


def _rival_words(a: Side, b: Side, language: Language) -> str | None:
    for x in a.unmatched:
        x_sides = language.sides.get(x.key)
        for y in b.unmatched:
            if x_sides and y.key in language.sides and opposed(x_sides, language.sides[y.key]):
                if _negation_undoes(x, y, a.text, b.text, language) or _negation_undoes(y, x, b.text, a.text, language):
                    continue
                return "date" if x.kind is Kind.DATE else "number" if x.kind is Kind.UNIT else "opposite"
            if _differ_by_prefix(x.key, y.key, language) or _differ_by_prefix(x.word, y.word, language):
                return "opposite"
            if (x.kind, y.kind) in _DATE_AND_SPAN:
                return "date"
    return None


def _negation_undoes(term: Term, failure: Term, text: Reading, other: Reading, language: Language) -> bool:
    """As when "I can't remember" stands for "I forgot"."""
    return failure.key in language.failures and term.key in text.negated and failure.key not in other.negated


def _differ_by_prefix(first: str, second: str, language: Language) -> bool:
    """As "lock" and "unlock" do, or "import" and "export"."""
    shared = Postfix.similarity(first, second)
    return shared >= 3 and any(
        all(word[:-root] in language.prefixes or len(word) == root for word in (first, second))
        for root in range(3, shared + 1)
    )


def _numbers_rearranged(a: Reading, b: Reading) -> bool:
    """The same numbers may come in another order only if each still counts the same thing."""
    first, second = ([sense.key for sense in text.senses if sense.kind is Kind.NUMBER] for text in (a, b))
    if max(len(first), len(second)) < 2 or set(first) != set(second):
        return False
    if Counter(first) != Counter(second):
        return True
    counted_a, counted_b = _counted(a), _counted(b)
    if first != second:
        return counted_a != counted_b or len(counted_a) < len(first)
    return any(counted_b.get(thing, number) != number for thing, number in counted_a.items())


def _counted(text: Reading) -> dict[str, str]:
    return {
        thing.key: number.key
        for number, thing in pairwise(text.senses)
        if number.kind is Kind.NUMBER and thing.kind in (Kind.CONTENT, Kind.UNIT)
    }
