"""Two readings side by side: the terms that each has and the other lacks."""

from itertools import pairwise
from typing import NamedTuple

from hotkv.cache.guard.language import Kind, Language
from hotkv.cache.guard.reading import Reading, Term


class Side(NamedTuple):
    text: Reading
    unmatched: list[Term]
    unmatched_questions: set[str]


def compare(first: Reading, second: Reading, language: Language) -> tuple[Side, Side]:
    only_first, only_second = _lacking(first, second, language), _lacking(second, first, language)
    excused = _written_otherwise(only_first, second, only_second) | _written_otherwise(only_second, first, only_first)
    return (
        Side(first, [term for term in only_first if term.word not in excused], _asks_alone(first, second, language)),
        Side(second, [term for term in only_second if term.word not in excused], _asks_alone(second, first, language)),
    )


def _lacking(text: Reading, other: Reading, language: Language) -> list[Term]:
    terms = [term for key, term in text.terms.items() if key not in other.terms]
    if "1" in text.terms and not language.ones.isdisjoint(other.words):
        terms = [term for term in terms if term.key != "1"]
    for question in other.questions & language.implied.keys():
        terms = [term for term in terms if term.key not in language.implied[question]]
    return terms


def _asks_alone(text: Reading, other: Reading, language: Language) -> set[str]:
    asked = text.questions - other.questions
    return {question for question in asked if other.terms.keys().isdisjoint(language.implied.get(question, ()))}


def _written_otherwise(unmatched: list[Term], other: Reading, other_unmatched: list[Term]) -> set[str]:
    """Words that the other text splits ("wifi", "wi-fi") or spells out ("UK", "United Kingdom"), with their parts."""
    excused: set[str] = set()
    if not unmatched:
        return excused
    compounds = {first + second: (first, second) for first, second in pairwise(other.words)}
    initials = "".join([term.word[0] for term in other_unmatched])
    for term in unmatched:
        if term.kind is Kind.NUMBER:
            continue
        if term.word in compounds:
            excused.update((term.word, *compounds[term.word]))
        elif term.is_name and len(term.word) > 1 and (start := initials.find(term.word)) >= 0:
            excused.update((term.word, *(part.word for part in other_unmatched[start : start + len(term.word)])))
    return excused
