"""Reports: sums over the history table."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotkv import limits
from hotkv.errors import HotKVError
from hotkv.ledger import latency
from hotkv.ledger.history import Source, Totals
from hotkv.names import Matcher
from hotkv.storage.history import DAY_S, HOUR_S, SUMS, Record, from_text, to_totals

DIMENSIONS = ("name", "model", "route", "prefix", "hour", "day")

_EXPRESSIONS = {"hour": "start_s", "day": f"start_s / {DAY_S} * {DAY_S}"}
# A sum of 64-bit columns can overflow, so those that can be large are summed in two halves.
_LOW_BITS = 30
_NARROW = ("requests", "errors", "unpriced_requests")


class Query(NamedTuple):
    by: tuple[str, ...] = ()
    since_s: int = 0
    until_s: int = 1 << 40
    names: Matcher | None = None

    @property
    def grouping(self) -> tuple[str, ...]:
        """Patterns are matched here rather than in SQL, which then has to keep the names apart."""
        return (*self.by, "name") if self.names else self.by

    def sql(self, concatenate: str) -> tuple[str, tuple[int, ...]]:
        """Covers every hour, or day of older history, that overlaps the span."""
        groups = ", ".join(["source", *(_EXPRESSIONS.get(name, name) for name in self.grouping)])
        sums = ", ".join(
            f"SUM({column})"
            if column in _NARROW
            else f"SUM({column} >> {_LOW_BITS}), SUM({column} & {2**_LOW_BITS - 1})"
            for column in SUMS
        )
        statement = (
            f"SELECT {groups}, {sums}, {concatenate}(latencies, ' ') FROM history "
            f"WHERE span_s IN ({HOUR_S}, {DAY_S}) AND start_s > ? AND start_s + span_s > ? AND start_s < ? "
            f"GROUP BY {groups}"
        )
        return statement, (self.since_s - DAY_S, self.since_s, self.until_s)


@dataclass(slots=True)
class Line:
    """One group of a report."""

    group: dict[str, bytes | int]
    spent: Totals = field(default_factory=Totals)
    exact: Totals = field(default_factory=Totals)
    semantic: Totals = field(default_factory=Totals)
    latencies: list[str] = field(default_factory=list)

    def percentiles_ms(self, *fractions: float) -> tuple[list[float], list[float]]:
        """For calls without a provider cache read, and for calls with one."""
        numbers: NDArray[np.int64] = np.fromstring(" ".join(self.latencies), dtype=np.int64, sep=" ")
        counts = np.bincount(numbers[::2], numbers[1::2], 2 * latency.BINS).reshape(2, -1)
        return latency.percentiles_ms(counts[0], fractions), latency.percentiles_ms(counts[1], fractions)


def gather(query: Query, records: Iterable[Record]) -> list[Line]:
    """In the order of their groups. Without groups, exactly one line."""
    lines: dict[tuple[Any, ...], Line] = {} if query.by else {(): Line({})}
    width = len(query.grouping)
    for source, *rest, latencies in records:
        labels = [from_text(label) if isinstance(label, str) else label for label in rest[:width]]
        if query.names and not query.names(labels.pop()):
            continue
        line = lines.get(tuple(labels))
        if line is None:
            if len(lines) >= limits.REPORT_GROUPS:
                raise HotKVError(f"a report has at most {limits.REPORT_GROUPS:,} groups: narrow it with MATCH or SINCE")
            line = lines[tuple(labels)] = Line(dict(zip(query.by, labels, strict=True)))
        narrow, halves = rest[width : width + len(_NARROW)], rest[width + len(_NARROW) :]
        wide = [(int(high) << _LOW_BITS) + int(low) for high, low in zip(halves[::2], halves[1::2], strict=True)]
        totals = {Source.SPENT: line.spent, Source.EXACT: line.exact, Source.SEMANTIC: line.semantic}[source]
        totals.add(to_totals([*map(int, narrow), *wide]))
        if latencies:
            line.latencies.append(latencies)
    return [lines[labels] for labels in sorted(lines)]
