"""Which entry to evict: the one that saves the least money per byte.

An entry's worth is its hit rate so far, times what a hit saves, over its size (hyperbolic caching: Blankstein, Sen and
Freedman, 2017). That ranks entries as GreedyDual-Size-Frequency does, but worth is computed only for a random sample
when a victim is needed. So a hit costs nothing here, and an entry one list slot.
"""

from collections.abc import Iterable
from random import Random

from hotkv.cache import savings
from hotkv.cache.entries import Entry
from hotkv.rows import SLOT_BITS, Changes

_SAMPLE = 12
_SMOOTHING = 0.01


class Pool:
    """Entries to sample from. A removed entry is dropped when it is next met."""

    __slots__ = ("_cursor", "entries")

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = list(entries)
        self._cursor = 0

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)

    def sweep(self, live: int, steps: int) -> bool:
        """Drops some removed entries, if they have piled up. True while they still are."""
        entries = self.entries
        for _ in range(steps):
            if len(entries) <= live + (live >> 3) + 8:
                return False
            self._cursor = (self._cursor - 1) % len(entries)
            if not entries[self._cursor].saving:
                self.drop(self._cursor)
        return True

    def drop(self, index: int) -> None:
        self.entries[index] = self.entries[-1]
        self.entries.pop()


class Eviction:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._random = Random(0).random
        self._typical_cost = 0.0
        self.earliest = 0
        """Ages are counted in row ids, from no earlier than this, since ids skip ahead at start-up."""

    def note_cost(self, cost: int) -> None:
        """An entry that has no cost of its own is taken to be worth the running mean of those that do."""
        self._typical_cost += (cost - self._typical_cost) * (_SMOOTHING if self._typical_cost else 1)

    def victim(self, pool: Pool, now: int) -> Entry | None:
        entries, random, cost_of = pool.entries, self._random, savings.cost_of
        sequence, earliest, typical = self._changes.sequence + 1, self.earliest, self._typical_cost or 1
        if len(entries) <= 2 * _SAMPLE:
            sample = entries[:] = [entry for entry in entries if entry.saving]
        else:
            sample = []
            while len(sample) < _SAMPLE and entries:
                index = int(random() * len(entries))
                if entries[index].saving:
                    sample.append(entries[index])
                else:
                    pool.drop(index)
        victim, least = None, float("inf")
        for entry in sample:
            if entry.expires_ms <= now:
                return entry
            born = entry.row_id >> SLOT_BITS
            age = sequence - (born if born > earliest else earliest)
            worth = (entry.hits + 1) * (cost_of(entry.saving) or typical) / (age * entry.size())
            if worth < least:
                victim, least = entry, worth
        return victim
