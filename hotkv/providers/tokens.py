"""The five kinds of token that a call is billed for."""

from typing import NamedTuple


class Tokens(NamedTuple):
    """Counts that do not overlap: `input` is uncached input."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
