"""How common a word is in each language, from the wordfreq package, and so which language a text is in."""

import gzip
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.metadata import distribution

import msgpack

COVERED = ("en", "it", "es", "de")
# Known only so that they are not mistaken for a covered language. Other scripts need no such help.
OTHERS = ("fr", "pt", "nl", "ca", "ro", "sv", "da", "fi", "pl", "cs", "hu", "tr", "id", "vi")
# What a language must win by. A few words often tell nothing, and then English is the best guess.
HANDICAPS = (0.0, 0.3, 0.3, 0.3) + (1.0,) * len(OTHERS)
TELLING_ZIPF = 4.5

_LATIN_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")


def fold(text: str) -> str:
    """Drops what people type inconsistently: case, and the accents of Latin letters."""
    if text.isascii():
        return text.lower()
    return _LATIN_ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())


def words_by_frequency(code: str) -> Iterator[tuple[float, str]]:
    """Folded words, a line each, commonest first. Zipf 6 is once in a thousand words; the lists end at 3.

    Reads wordfreq's documented file format, because importing the package would hold up the event loop for 200 ms.
    """
    packed = distribution("wordfreq").locate_file(f"wordfreq/data/small_{code}.msgpack.gz").read_bytes()
    for centibels, words in enumerate(msgpack.unpackb(gzip.decompress(packed))[1:]):
        if words:
            yield 9 - centibels / 100, fold("\n".join(words))


class Detector:
    """Each common word votes for the languages that have it, the more strongly the commoner it is there."""

    def __init__(self) -> None:
        self._tables = [_telling_words(code) for code in COVERED + OTHERS]
        self._word_votes = lru_cache(maxsize=20_000)(self._look_up)

    def votes(self, text: str) -> tuple[float, ...]:
        return tuple(map(sum, zip(self._word_votes(""), *map(self._word_votes, text.split()), strict=True)))

    def _look_up(self, chunk: str) -> tuple[float, ...]:
        word = fold(chunk).strip('.,;:!?¿¡"()')
        return tuple(table.get(word, 0.0) for table in self._tables)


def winner(first: Iterable[float], second: Iterable[float]) -> str | None:
    """The language of two texts taken together, or None if it is not covered."""
    totals = [(a + b) / 2 - handicap for a, b, handicap in zip(first, second, HANDICAPS, strict=True)]
    best = totals.index(max(totals))
    return COVERED[best] if best < len(COVERED) else None


def _telling_words(code: str) -> dict[str, float]:
    table: dict[str, float] = {}
    for zipf, lines in words_by_frequency(code):
        if zipf <= TELLING_ZIPF:
            break
        table = dict.fromkeys(lines.split(), zipf - TELLING_ZIPF) | table
    return table
