"""Numbers, options and times as Redis reads them for plain keys, with its error texts."""

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np

from hotkv.errors import HotKVError
from hotkv.expiry import NEVER
from hotkv.handlers.arguments import Arg
from hotkv.handlers.session import Session
from hotkv.keyspace import check_key

LARGEST = 2**63 - 1
NOT_AN_INTEGER = "value is not an integer or out of range"
NOT_A_FLOAT = "value is not a valid float"

_INTEGER = re.compile(rb"0|-?[1-9][0-9]{0,18}").fullmatch
_FLOAT = re.compile(rb"[+-]?(?:(\d++\.?\d*+|\.\d++)(?:e[+-]?\d++)?|inf(?:inity)?)", re.IGNORECASE).fullmatch
_FLOAT_BYTES = 5 * 1024


def syntax_error() -> HotKVError:
    return HotKVError("syntax error")


def integer(text: bytes | bytearray, complaint: str = NOT_AN_INTEGER) -> int:
    if _INTEGER(text) and -LARGEST - 1 <= (number := int(text)) <= LARGEST:
        return number
    raise HotKVError(complaint)


def add_integers(number: int, increment: int) -> int:
    if not -LARGEST - 1 <= number + increment <= LARGEST:
        raise HotKVError("increment or decrement would overflow")
    return number + increment


def long_double(text: bytes | bytearray, complaint: str = NOT_A_FLOAT) -> np.longdouble:
    """Redis counts in C's long double, which is why its 0.1 plus 0.2 is 0.3."""
    if len(text) < _FLOAT_BYTES and (match := _FLOAT(text)):
        with warnings.catch_warnings(action="ignore"):
            number = np.longdouble(text.decode())
        digits = match[1]
        if digits is None or (np.isfinite(number) and (number or not digits.strip(b"0."))):
            return number
    raise HotKVError(complaint)


def add_floats(number: np.longdouble, increment: np.longdouble) -> bytes:
    with np.errstate(all="ignore"):
        total = number + increment
    if not np.isfinite(total):
        raise HotKVError("increment would produce NaN or Infinity")
    text = np.format_float_positional(total, precision=17, unique=False, trim="k").rstrip("0").rstrip(".")
    return b"0" if text == "-0" else text.encode()


def keywords(*choices: str) -> Arg:
    """For `*options` that follow Redis's rules rather than ours. A choice is a keyword, or "KEYWORD value"."""
    return Arg(docs_type="oneof", choices=choices)


class Keywords:
    """Reads such options. As in Redis, one may be repeated, and the last value counts."""

    def __init__(self, *choices: str) -> None:
        self.arg = keywords(*choices)
        self._takes_value = {choice.split()[0].encode(): " " in choice for choice in choices}

    def pairs(self, options: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        words = iter(options)
        for word in words:
            keyword = word[:16].upper()
            value = next(words, None) if self._takes_value.get(keyword) else b""
            if value is None or keyword not in self._takes_value:
                raise syntax_error()
            yield keyword, value

    def read(self, options: Sequence[bytes]) -> dict[bytes, bytes]:
        return dict(self.pairs(options))


def moment(amount: int, unit_ms: int, since_ms: int, command: str, least: int = -LARGEST - 1) -> int:
    """When a key is to expire, in Unix milliseconds."""
    at_ms = amount * unit_ms + since_ms
    if amount * unit_ms < least or at_ms > LARGEST:
        raise HotKVError(f"invalid expire time in '{command}' command")
    return at_ms + (at_ms == NEVER)


def pair_up(s: Session, words: Sequence[bytes], overhead_bytes: int) -> list[tuple[bytes, bytes]]:
    """Names and values that are sure to be stored whole. The gate counted their bytes, but only one row."""
    if len(words) == 2:
        check_key(words[0])
        return [(words[0], words[1])]
    check_key(max(words[::2], key=len))
    s.engine.memory.check_room(sum(map(len, words)) + overhead_bytes * len(words) // 2)
    return list(zip(words[::2], words[1::2], strict=True))


Integer = Annotated[int, Arg(integer, "integer")]
LateInteger = Annotated[bytes, Arg(docs_type="integer")]
"""Left for the handler to read, where Redis reports another mistake first."""
LateFloat = Annotated[bytes, Arg(docs_type="double")]
