"""Postings summed by hour, name, model, route and prefix.

Memory holds only the cells opened in the present hour. A posting to any other hour, or after a restart, opens a new
cell with its own id, so a cell's value is always absolute and reports sum over cells.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from hotkv import limits
from hotkv.ledger import latency
from hotkv.providers.tokens import Tokens
from hotkv.rows import Changes, Memory

HOUR_MS = 3_600_000
OTHER = b"(other)"
_CELL_BYTES = 900
_HOUR_BYTES = 1400
# With this many calls of the largest size, a cell's sums still fit in 64 bits.
CALLS_PER_CELL = 1_000_000


class Source(StrEnum):
    SPENT = "spent"
    EXACT = "exact"
    SEMANTIC = "semantic"


class Totals:
    """The sums that every account keeps. Money is in picodollars."""

    __slots__ = ("cost", "errors", "provider_saving", "requests", "tokens", "unpriced")

    def __init__(
        self, requests: int = 0, errors: int = 0, unpriced: int = 0, cost: int = 0, saving: int = 0, *tokens: int
    ) -> None:
        self.requests = requests
        self.errors = errors
        self.unpriced = unpriced
        self.cost = cost
        self.provider_saving = saving
        self.tokens = list(tokens or Tokens())

    def add(self, other: "Totals") -> None:
        self.requests += other.requests
        self.errors += other.errors
        self.unpriced += other.unpriced
        self.cost += other.cost
        self.provider_saving += other.provider_saving
        ours, theirs = self.tokens, other.tokens
        self.tokens = [
            ours[0] + theirs[0],
            ours[1] + theirs[1],
            ours[2] + theirs[2],
            ours[3] + theirs[3],
            ours[4] + theirs[4],
        ]

    def fields(self) -> tuple[int, ...]:
        return self.requests, self.errors, self.unpriced, self.cost, self.provider_saving, *self.tokens


class Group(NamedTuple):
    hour_ms: int
    model: bytes
    route: bytes
    prefix: bytes


@dataclass(slots=True)
class Cell:
    row_id: int
    source: Source
    name: bytes
    group: Group
    totals: Totals = field(default_factory=Totals)
    latencies: dict[int, int] = field(default_factory=dict)
    """Calls by latency bin. Those with a provider cache read are `latency.BINS` further on."""


@dataclass(slots=True)
class _Hour:
    """What one name has used of its bounds in one hour. Each hour has its own, so a backfill keeps its labels."""

    groups: int = 0
    labels: tuple[set[bytes], ...] = field(default_factory=lambda: (set(), set(), set()))

    def bounded(self, hour_ms: int, *labels: bytes) -> Group:
        """A label past its bound joins the group `OTHER`, so that totals stay right."""
        if self.groups >= limits.HISTORY_GROUPS:
            labels = labels[0], OTHER, OTHER
        kept = []
        for label, seen, most in zip(labels, self.labels, (limits.MODELS, limits.ROUTES, limits.PREFIXES), strict=True):
            if len(seen) < most:
                seen.add(label)
            kept.append(label if label in seen or not label else OTHER)
        return Group(hour_ms, *kept)


@dataclass(slots=True)
class _Open:
    """One name's cells."""

    cells: dict[tuple[int, bytes, bytes, bytes], Cell] = field(default_factory=dict)
    hours: defaultdict[int, _Hour] = field(default_factory=lambda: defaultdict(_Hour))

    @property
    def size(self) -> int:
        return _HOUR_BYTES * len(self.hours) + _CELL_BYTES * len(self.cells)


class History:
    def __init__(self, changes: Changes, memory: Memory) -> None:
        self._changes = changes
        self._memory = memory
        self._open: dict[tuple[Source, bytes], _Open] = {}
        self._closing: list[dict[tuple[Source, bytes], _Open]] = []
        self._hour_ms = 0
        self.closed_below = 0
        """No cell with a lower id will change again."""
        self.changed: dict[int, Cell] = {}
        self.erased: list[bytes] = []
        """Buckets whose stored cells go before `changed` is written."""

    def post(
        self,
        source: Source,
        name: bytes,
        slot: int,
        group: tuple[int, bytes, bytes, bytes],
        totals: Totals,
        latency_ms: float | None = None,
    ) -> None:
        opened = self._open.get((source, name))
        if opened is None:
            opened = self._open[source, name] = _Open()
        cell = opened.cells.get(group)
        if cell is None or cell.totals.requests >= CALLS_PER_CELL:
            cell = self._cell(source, name, slot, opened, group)
        cell.totals.add(totals)
        if latency_ms is not None:
            index = latency.bin_of(latency_ms) + (latency.BINS if totals.tokens[2] else 0)
            cell.latencies[index] = cell.latencies.get(index, 0) + 1
        self.changed[cell.row_id] = cell

    def erase_spending(self, name: bytes) -> None:
        if opened := self._open.pop((Source.SPENT, name), None):
            self._memory.kept -= opened.size
        self.changed = {
            row_id: cell for row_id, cell in self.changed.items() if (cell.source, cell.name) != (Source.SPENT, name)
        }
        self.erased.append(name)

    def tick(self, now: int, most: int) -> bool:
        """Let go of the last hour's cells, `most` names at a time. True while more remain."""
        if now - now % HOUR_MS != self._hour_ms:
            self._hour_ms = now - now % HOUR_MS
            self._closing.append(self._open)
            self._open = {}
            self.closed_below = self._changes.new_id(0)
        if self._closing:
            closing = self._closing[-1]
            self._memory.kept -= sum(closing.popitem()[1].size for _ in range(min(most, len(closing))))
            if not closing:
                self._closing.pop()
        return bool(self._closing)

    def _cell(
        self, source: Source, name: bytes, slot: int, opened: _Open, wanted: tuple[int, bytes, bytes, bytes]
    ) -> Cell:
        size, hour = opened.size, opened.hours[wanted[0]]
        group = hour.bounded(*wanted)
        cell = opened.cells.get(group)
        hour.groups += cell is None
        if cell is None or cell.totals.requests >= CALLS_PER_CELL:
            cell = opened.cells[group] = Cell(self._changes.new_id(slot), source, name, group)
        self._memory.kept += opened.size - size
        return cell
