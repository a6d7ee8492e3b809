"""The entries that one lookup may see, and the upkeep of their sketches."""

from array import array
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from hotkv.cache.index.arrays import Floats, Integers
from hotkv.cache.index.metrics import Probe
from hotkv.cache.index.search import Search
from hotkv.cache.index.sketcher import Sample, Sketcher, cell_count
from hotkv.cache.index.sketches import Sketches
from hotkv.cache.index.vectors import Ranking, Vectors
from hotkv.limits import KIB, MIB

Background = Callable[[Callable[[], Any]], Future[Any]]

EXACT_BYTES = 512 * KIB
EXACT_ENTRIES = 2048
"""A scope within both of these has no sketches: scoring all of it is as quick."""
SCORED_BYTES = 16 * MIB
SCORED_ENTRIES = 12_000
"""One shortlist stays within both of these."""
QUICKLY_SCORED = 100
SLICE_COMPONENTS = 300_000
SLICE_ENTRIES = 192
"""One slice of upkeep stays within both of these."""
REBUILD_AT_GROWTH = 4
REBUILD_AT_REMOVED_SHARE = 0.75


class Scope:
    """`rows[position]` is a row of the shared vectors. A tiny scope is no more than that list."""

    __slots__ = ("_built_size", "_next", "_removed", "_sketches", "_vectors", "name", "rows", "upkeep_owed")

    def __init__(self, name: bytes, vectors: Vectors) -> None:
        self.name = name
        self.rows = array("i")
        self.upkeep_owed = 0
        self._vectors = vectors
        self._sketches: Sketches | None = None
        self._next: Sketches | None = None
        self._built_size = 0
        self._removed = 0

    @property
    def small(self) -> bool:
        limit = min(EXACT_ENTRIES, EXACT_BYTES // self._vectors.metric.width)
        return len(self.rows) <= (limit // 2 if self._sketches is not None else limit)

    @property
    def stale(self) -> bool:
        """Whether the contents have changed enough for the centre and the cells to be learnt again."""
        grown = len(self.rows) >= self._built_size * REBUILD_AT_GROWTH
        return (grown or self._removed >= self._built_size * REBUILD_AT_REMOVED_SHARE) and not self.small

    def append(self, row: int, probe: Probe) -> None:
        self.rows.append(row)
        if self._sketches is not None:
            self._sketches.extend(self._vectors.metric.points(probe.scored)[None])

    def extend(self, rows: Iterable[int]) -> None:
        self.rows.extend(rows)
        while self._sketches is not None and len(self._sketches) < len(self.rows):
            self._sketch_slice(self._sketches)

    def remove(self, position: int) -> None:
        """The last entry takes its position."""
        for sketches in (self._sketches, self._next):
            if sketches is None or position >= len(sketches):
                continue
            if len(sketches) == len(self.rows):
                sketches.remove(position)
            else:
                sketches.replace(position, self._points(slice(-1, None)))
        self.rows[position] = self.rows[-1]
        del self.rows[-1]
        self._removed += 1
        if self._sketches is not None and self.small:
            self._sketches, self._built_size = None, 0

    def rank(self, probe: Probe, ranking: Ranking, quick: bool) -> None:
        rows, metric = self._view(), self._vectors.metric
        if self._sketches is not None:
            most = QUICKLY_SCORED if quick else min(SCORED_ENTRIES, SCORED_BYTES // metric.width)
            if Search(self._sketches, rows, metric.query_point(probe), ranking).run(most) or quick:
                return
            if metric.ranks_by_angle:  # The rest look worse than all of those, but sketches can tie.
                rows = rows[self._vectors.identical(rows, probe)[: ranking.count]]
        ranking.consider(rows)

    def rebuild(self, background: Background | None) -> Generator[None, None, None]:
        """Builds new sketches beside the old, which serve until then. Each step is one slice of the work.

        The scope may change between steps. Abandon the rebuild once the scope is small.
        """
        size, self._removed = len(self.rows), 0
        sample, random = Sample(self._vectors.projection, cell_count(size)), np.random.default_rng(size)
        while sample.missing:
            yield
            sample.add(self._points(random.integers(len(self.rows), size=min(self.slice_size, sample.missing))))
        train = partial(Sketcher, sample)
        if background is None or sample.cells == 1:
            sketcher = train()
        else:
            training = background(train)
            while not training.done():
                yield
            sketcher = training.result()
        del sample, train
        self._next = Sketches(sketcher)
        try:
            while len(self._next) < len(self.rows):
                yield
                self._sketch_slice(self._next)
            self._sketches, self._built_size = self._next, size
        finally:
            self._next = None

    @property
    def slice_size(self) -> int:
        return min(SLICE_ENTRIES, SLICE_COMPONENTS // self._vectors.metric.dims)

    def _sketch_slice(self, sketches: Sketches) -> None:
        if len(sketches) < len(self.rows):
            sketches.extend(self._points(slice(len(sketches), len(sketches) + self.slice_size)))

    def _points(self, positions: slice | Integers) -> Floats:
        return self._vectors.points(self._view()[positions])

    def _view(self) -> Integers:
        return np.frombuffer(self.rows, np.int32)
