"""Corrects the typos of one text by the words of the other."""

from itertools import groupby, pairwise

from rapidfuzz.distance import OSA

from hotkv.cache.guard.language import Kind
from hotkv.cache.guard.reading import Reading
from hotkv.cache.guard.tokens import Token, Tokenizer

# Frequent misspellings reach the word lists, but the right spelling is still far commoner.
SUSPECT_ZIPF = 3.3
COMMON_ZIPF = 3.8
# More unknown words than this are jargon or another language, and not worth the search.
MOST_TYPOS = 6


def respelt(text: Reading, other: Reading, tokenizer: Tokenizer) -> Reading:
    """Only a word that the language lacks can be a typo, so "Austria" is never taken for "Australia"."""
    suspects = [
        term.word
        for term in text.terms.values()
        if term.zipf < SUSPECT_ZIPF and term.kind is Kind.CONTENT and term.key not in other.terms
    ]
    if not 0 < len(suspects) <= MOST_TYPOS:
        return text
    fixes = {token.word: fix for token in text.tokens if token.word in suspects and (fix := _correction(token, other))}
    if not fixes:
        return text
    return Reading([fixed for token in text.tokens for fixed in fixes.get(token.word, (token,))], tokenizer)


def _correction(typed: Token, other: Reading) -> tuple[Token, ...]:
    for meant in other.tokens:
        if OSA.distance(typed.word, meant.word, score_cutoff=2) <= 2 and _is_slip(typed, meant):
            return (meant,)
    for meant in other.tokens:
        if len(meant.stem) >= 7 and _is_slip(typed._replace(word=typed.stem), meant._replace(word=meant.stem)):
            return (meant,)
    for first, second in pairwise(other.tokens):
        if first.word + second.word == typed.word:
            return first, second
    return ()


def _is_slip(typed: Token, meant: Token) -> bool:
    """Swapped and doubled letters seldom make another word. Other slips do ("nitrate", "nitrite"), so they are
    believed only of a common word, and never at its start, where prefixes change the meaning."""
    if meant.sense.kind in (Kind.NUMBER, Kind.CODE) or typed.zipf > meant.zipf or len(typed.word) < 3:
        return False
    if typed.all_capitals or (meant.zipf < 3 and len(meant.word) < 8):  # Either may be a code.
        return False
    if typed.zipf >= 3 and meant.zipf - typed.zipf < 1.5:
        return False
    single_edit = OSA.distance(typed.word, meant.word) == 1
    if single_edit and sorted(typed.word) == sorted(meant.word):
        return len(typed.word) > 3 or meant.zipf >= 5
    if len(meant.word) < 4 or typed.word[0] != meant.word[0]:
        return False
    undoubled = OSA.distance(_undoubled(typed.word), _undoubled(meant.word))
    if undoubled == 0:
        return True
    if len(meant.word) >= 8 and len(typed.word) != len(meant.word) and single_edit:
        return meant.zipf >= 3
    is_name = meant.capital and typed.capital and len(meant.word) < 6
    return meant.zipf >= COMMON_ZIPF and not is_name and (single_edit or (undoubled == 1 and len(meant.word) >= 7))


def _undoubled(word: str) -> str:
    return "".join(letter for letter, _ in groupby(word))
