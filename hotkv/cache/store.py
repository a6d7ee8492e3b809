"""The entries of both caches: one memory account, one expiry, one eviction and one path into the ledger."""

from hotkv.cache import savings
from hotkv.cache.entries import Account, Entry, EntryHits, Shelf
from hotkv.cache.eviction import Eviction, Pool
from hotkv.errors import HotKVError
from hotkv.expiry import Schedule
from hotkv.ledger.books import Ledger
from hotkv.rows import Changes, Memory

# An entry's own hit count is a row, so at most this many are saved a second. The rest wait their turn.
_HIT_ROWS_PER_SECOND = 5_000


class EntryStore:
    def __init__(self, ledger: Ledger, changes: Changes, memory: Memory) -> None:
        self.ledger = ledger
        self.changes = changes
        self.memory = memory
        self.eviction = Eviction(changes)
        self.count = 0
        self.served: set[Entry] = set()
        """Entries whose hit count has not been saved."""
        self._pool = Pool()
        self._schedule: Schedule[Entry] = Schedule(grain_ms=1000)
        self._unposted: list[Account] = []
        self._retired: list[Shelf] = []

    def add(self, entry: Entry) -> int:
        """Returns its size."""
        shelf, size = entry.account.shelf, entry.size()
        shelf.link(entry)
        shelf.bytes += size
        self.memory.evictable += size
        self.count += 1
        self._pool.entries.append(entry)
        self._schedule.add(entry)
        return size

    def remove(self, entry: Entry) -> None:
        shelf, size = entry.account.shelf, entry.size()
        shelf.unlink(entry)
        shelf.bytes -= size
        self.memory.evictable -= size
        self.count -= 1
        self._schedule.cancel(entry)
        self.changes.rows[entry.row_id] = None
        if entry.hits:
            self.served.discard(entry)
            self.changes.delete(EntryHits(entry))
        entry.discard()
        if shelf.pool is not None:
            shelf.pool.sweep(len(shelf.entries), 10)

    def hit(self, entry: Entry, now: int) -> None:
        entry.hits += 1
        self.served.add(entry)
        account = entry.account
        if account.pending:
            account.pending += entry.saving
        elif account.priced or self._price_late(entry, now):
            if not entry.account.pending:
                self._unposted.append(entry.account)
            entry.account.pending += entry.saving
        else:
            # Nothing is left pending here, so every hit asks again for a price.
            account.shelf.namespace.post_hits(account, entry.saving, now)

    def post_hits(self, now: int) -> None:
        for account in self._unposted:
            account.shelf.namespace.post_hits(account, account.pending, now)
            account.pending = 0
        self._unposted.clear()

    def save_hit_counts(self, most: int) -> None:
        for _ in range(min(most, len(self.served))):
            self.changes.save(EntryHits(self.served.pop()))

    def retire(self, shelf: Shelf) -> None:
        self._retired.append(shelf)

    def evict(self, now: int, pool: Pool | None = None) -> bool:
        """Removes one entry, from the whole store unless a pool is given. False if there is none."""
        if pool is None and self._clear_retired(1):
            return True
        entry = self.eviction.victim(pool or self._pool, now)
        if entry is None:
            return False
        if entry.expires_ms > now:
            entry.account.shelf.namespace.count("evictions")
        self.remove(entry)
        return True

    def expire(self, now: int, most: int) -> bool:
        due = self._schedule.take_due(now, most)
        for entry in due:
            self.remove(entry)
        return len(due) == most

    def tick(self, now: int, elapsed_ms: int, most: int) -> bool:
        """True while more is due."""
        self.post_hits(now)
        self.save_hit_counts(min(elapsed_ms, 200) * _HIT_ROWS_PER_SECOND // 1000)
        return self.expire(now, most) | self._clear_retired(most) | self._pool.sweep(self.count, 8 * most)

    def _clear_retired(self, most: int) -> bool:
        """True if there was anything to clear."""
        for step in range(most):
            if not self._retired:
                return step > 0
            if entries := self._retired[-1].entries:
                self.remove(entries.popitem()[1])
            else:
                self._retired.pop().close()
        return True

    def _price_late(self, entry: Entry, now: int) -> bool:
        assert entry.extras.unpriced
        try:
            bill = self.ledger.prices.bill(entry.extras.unpriced, now)
        except HotKVError:
            return False
        if bill.priced:
            shelf = entry.account.shelf
            entry.account.leave()
            entry.account = shelf.account(bill.model, True)
            entry.account.entries += 1
            entry.saving, entry.extras = savings.pack(bill), entry.extras._replace(unpriced=None)
            entry.note_late_price()
            self.changes.save(entry)
        return bill.priced
