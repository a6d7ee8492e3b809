"""Fixed latency bins, which add up across hours and shards. Their edges are part of the stored format."""

from collections.abc import Sequence
from math import log2
from typing import Any

from numpy.typing import NDArray

BINS = 256
_BINS_PER_DOUBLING = 8


def bin_of(latency_ms: float) -> int:
    """Bin 0 is under a millisecond; bin n starts at 2 ** ((n - 1) / 8) ms."""
    return min(BINS - 1, 1 + int(log2(latency_ms) * _BINS_PER_DOUBLING)) if latency_ms >= 1 else 0


def percentiles_ms(counts: NDArray[Any], fractions: Sequence[float]) -> list[float]:
    """The middle of the bin that holds each percentile, so within 5% of it. 0 without calls."""
    running = counts.cumsum()
    bins = running.searchsorted([fraction * running[-1] for fraction in fractions]).tolist()
    return [2 ** ((index - 0.5) / _BINS_PER_DOUBLING) if index else 0.0 for index in bins]
