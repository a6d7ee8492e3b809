"""The index as the cache sees it: items, their slots and their scopes."""

from array import array
from collections import defaultdict
from collections.abc import Generator, Sequence
from typing import Generic, TypeVar

import numpy as np

from hotkv.cache.index.arrays import Floats
from hotkv.cache.index.metrics import MetricName, Probe, make_metric
from hotkv.cache.index.scope import Background, Scope
from hotkv.cache.index.vectors import Ranking, Vectors

Item = TypeVar("Item")

BOOKKEEPING_BYTES = 230
"""Per entry, beside its vector: the sketch, the digest, the tables below, and the room that growth leaves spare."""
UPKEEP_PER_ADD = 8
"""Adds do this many entries' upkeep each, a slice at a time, so that it outruns them whether or not anyone ticks."""
SLICES_PER_TICK = 2


class VectorIndex(Generic[Item]):
    """Use it from one thread at a time. Only training runs through `background`, and on data of its own.

    Entries lie in dense *rows*, so that memory follows their number: the last row fills any gap. A *slot* is the
    name for an entry that stays the same meanwhile.
    """

    __slots__ = (
        "_background",
        "_free_slots",
        "_items",
        "_metric",
        "_position_of",
        "_rebuilds",
        "_row_of",
        "_scope_of",
        "_scopes",
        "_slot_of",
        "_vectors",
        "bytes_per_entry",
    )

    def __init__(self, dims: int, metric: MetricName, background: Background | None = None) -> None:
        self._metric = make_metric(metric, dims)
        self._vectors = Vectors(self._metric)
        self._background = background
        self._scopes: dict[bytes, Scope] = {}
        self._rebuilds: dict[Scope, Generator[None, None, None]] = {}
        # By row
        self._items: list[Item] = []
        self._scope_of: list[Scope] = []
        self._position_of = array("i")
        self._slot_of = array("i")
        # By slot
        self._row_of = array("i")
        self._free_slots = array("i")
        self.bytes_per_entry = self._metric.width + BOOKKEEPING_BYTES

    def __len__(self) -> int:
        return len(self._items)

    def probe(self, vector: Floats) -> Probe:
        """Checks a vector, which must not change while the probe is in use."""
        return self._metric.probe(vector)

    def add(self, item: Item, probe: Probe, scope: bytes) -> int:
        members, row = self._scope(scope), len(self._items)
        self._vectors.append(probe)
        slot = self._enter(item, members, len(members.rows))
        members.append(row, probe)
        self._plan_upkeep(members)
        if members in self._rebuilds:
            members.upkeep_owed += UPKEEP_PER_ADD
            if members.upkeep_owed >= members.slice_size:
                members.upkeep_owed = 0
                self._advance(members)
        return slot

    def remove(self, slot: int) -> None:
        row = self._row_of[slot]
        members, position = self._scope_of[row], self._position_of[row]
        self._position_of[members.rows[-1]] = position
        members.remove(position)
        self._close_gap(row)
        self._free_slots.append(slot)
        if not self._items:
            del self._row_of[:], self._free_slots[:]
        if not members.rows:
            del self._scopes[members.name]
        self._plan_upkeep(members)

    def nearest(
        self, probe: Probe, scope: bytes, threshold: float, count: int, quick: bool = False
    ) -> list[tuple[float, Item]]:
        """Up to `count` entries of the scope, with their similarities, that reach the threshold. Nearest first.

        The work grows with the distance of the last one, so ask for no more than are needed. A `quick` search
        stops at a short list, and in a crowd may pass over some that are nearer.
        """
        members = self._scopes.get(scope)
        if members is None:
            return []
        ranking = Ranking(self._vectors, probe, threshold, count)
        members.rank(probe, ranking, quick)
        found = []
        for distance, row in ranking.best:
            similarity = self._metric.similarity(distance)
            if similarity >= threshold:
                found.append((similarity, self._items[row]))
        return found

    def similarity(self, slot: int, probe: Probe) -> float:
        return self._metric.similarity(float(self._vectors.distances(np.array([self._row_of[slot]]), probe)[0]))

    def cosine(self, slot: int, probe: Probe) -> float:
        """Whatever the metric. A zero vector scores 1 with another, and 0 with anything else."""
        if self._metric.ranks_by_angle:
            return self.similarity(slot, probe)
        [stored] = self._vectors.decode(np.array([self._row_of[slot]])).astype(np.float64)
        if np.array_equal(stored, probe.vector):
            return 1.0
        norms = float(np.linalg.norm(stored)) * probe.norm
        return min(1.0, float(stored @ probe.vector) / norms) if norms else 0.0

    def dump(self, slot: int) -> bytes:
        return self._vectors.dump(self._row_of[slot])

    def restore(
        self, items: Sequence[Item], dumps: Sequence[bytes], scopes: Sequence[bytes], last: bool = True
    ) -> list[int]:
        """Adds dumped entries. With the last of them it does all the upkeep that they call for."""
        if not items:
            return []
        self._vectors.restore(dumps)
        slots = []
        arrivals: defaultdict[Scope, list[int]] = defaultdict(list)
        for item, scope in zip(items, scopes, strict=True):
            members = self._scope(scope)
            rows = arrivals[members]
            rows.append(len(self._items))
            slots.append(self._enter(item, members, len(members.rows) + len(rows) - 1))
        for members, rows in arrivals.items():
            members.extend(rows)
        for members in self._scopes.values() if last else ():
            if members.stale and members not in self._rebuilds:
                for _ in members.rebuild(None):
                    pass
        return slots

    @property
    def busy(self) -> bool:
        return bool(self._rebuilds)

    def tick(self) -> None:
        """Does a bounded amount of upkeep. Scopes take turns."""
        for _ in range(SLICES_PER_TICK):
            if self._rebuilds:
                self._advance(next(iter(self._rebuilds)))

    def _scope(self, name: bytes) -> Scope:
        if name not in self._scopes:
            self._scopes[name] = Scope(name, self._vectors)
        return self._scopes[name]

    def _enter(self, item: Item, members: Scope, position: int) -> int:
        if self._free_slots:
            slot = self._free_slots.pop()
            self._row_of[slot] = len(self._items)
        else:
            slot = len(self._row_of)
            self._row_of.append(len(self._items))
        self._items.append(item)
        self._scope_of.append(members)
        self._position_of.append(position)
        self._slot_of.append(slot)
        return slot

    def _close_gap(self, row: int) -> None:
        self._vectors.remove(row)
        if row < len(self._items) - 1:
            self._items[row] = self._items[-1]
            members = self._scope_of[row] = self._scope_of[-1]
            position = self._position_of[row] = self._position_of[-1]
            slot = self._slot_of[row] = self._slot_of[-1]
            members.rows[position] = self._row_of[slot] = row
        del self._items[-1], self._scope_of[-1], self._position_of[-1], self._slot_of[-1]

    def _plan_upkeep(self, members: Scope) -> None:
        if members in self._rebuilds:
            if members.small:
                self._rebuilds.pop(members).close()
        elif members.stale:
            self._rebuilds[members] = members.rebuild(self._background)

    def _advance(self, members: Scope) -> None:
        rebuild = self._rebuilds.pop(members)
        for _ in rebuild:
            self._rebuilds[members] = rebuild
            return
        self._plan_upkeep(members)
