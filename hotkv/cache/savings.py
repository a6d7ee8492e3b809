"""The one path from a cache hit into the ledger.

What a hit on an entry saves is packed into one integer when the entry is stored, each figure in bits of its own. A hit
is then a single addition to its account's pending sum, which is unpacked and posted on the next tick or read.
"""

from functools import lru_cache

from hotkv.ledger.history import Totals
from hotkv.ledger.prices import Bill

# Each field holds the largest single call 2**32 times over, and a pending sum is posted ten times a second.
_REQUEST_BITS = 32
_COST_BITS = 112
_TOKEN_BITS = 72
_TOKEN_MASK = (1 << _TOKEN_BITS) - 1

ONE_REQUEST = 1


def pack(bill: Bill) -> int:
    return pack_figures(bill.cost, *bill.tokens)


@lru_cache(maxsize=1024)
def pack_figures(cost: int, uncached: int, output: int, read: int, write_5m: int, write_1h: int) -> int:
    """Entries with the same usage share one integer."""
    bits = _TOKEN_BITS
    tokens = (((write_1h << bits | write_5m) << bits | read) << bits | output) << bits | uncached
    return (tokens << _COST_BITS | cost) << _REQUEST_BITS | ONE_REQUEST


def unpack_figures(saving: int) -> tuple[int, int, int, int, int, int]:
    """The cost, then the counts in the order of `Tokens`."""
    bits, mask = _TOKEN_BITS, _TOKEN_MASK
    tokens = saving >> _REQUEST_BITS + _COST_BITS
    return (
        saving >> _REQUEST_BITS & (1 << _COST_BITS) - 1,
        tokens & mask,
        tokens >> bits & mask,
        tokens >> 2 * bits & mask,
        tokens >> 3 * bits & mask,
        tokens >> 4 * bits,
    )


def cost_of(saving: int) -> int:
    return saving >> _REQUEST_BITS & (1 << _COST_BITS) - 1


def without_cost(saving: int) -> int:
    return saving - (cost_of(saving) << _REQUEST_BITS)


def totals_of(saving: int, priced: bool, sign: int = 1) -> Totals:
    requests = sign * (saving & (1 << _REQUEST_BITS) - 1)
    cost, *tokens = (sign * figure for figure in unpack_figures(saving))
    return Totals(requests, 0, 0 if priced else requests, cost, 0, *tokens)
