"""Stats buckets: the accounts of calls that were made."""

from collections import deque
from typing import ClassVar, NamedTuple

from hotkv.ledger.history import HOUR_MS, History, Source, Totals
from hotkv.ledger.prices import Bill
from hotkv.ledger.receipts import Action, Receipts
from hotkv.registry import Registry
from hotkv.rows import Changes, Fields, Kind, Memory

_BUCKET_BYTES = 1500
_MINUTE_MS = 60_000


class Call(NamedTuple):
    """What is recorded of a call besides its bill."""

    latency_ms: float | None = None
    failed: bool = False
    route: bytes = b""
    prefix: bytes = b""


class Bucket:
    __slots__ = ("creator", "latency_us", "name", "recent", "row_id", "timed_requests", "totals")
    kind: ClassVar[Kind] = Kind.BUCKET

    def __init__(self, row_id: int, name: bytes, creator: str) -> None:
        self.row_id = row_id
        self.name = name
        self.creator = creator
        self.reset()

    def reset(self) -> None:
        self.totals = Totals()
        self.latency_us = 0
        self.timed_requests = 0
        self.recent: deque[list[int]] = deque(maxlen=_MINUTE_MS // 1000)
        """Second, requests, tokens and cost, for the last minute. Not stored."""

    def last_minute(self, now: int) -> tuple[int, int, int]:
        """Requests, tokens and cost."""
        seconds = [second for second in self.recent if 0 <= now - second[0] < _MINUTE_MS]
        return sum(s[1] for s in seconds), sum(s[2] for s in seconds), sum(s[3] for s in seconds)

    def count_recent(self, bill: Bill, now: int) -> None:
        if not self.recent or not 0 <= now - self.recent[-1][0] < 1000:
            self.recent.append([now, 0, 0, 0])
        second = self.recent[-1]
        second[1] += 1
        second[2] += sum(bill.tokens)
        second[3] += bill.cost

    def fields(self) -> Fields:
        return self.name, self.creator, self.totals.fields(), self.latency_us, self.timed_requests


class Buckets:
    def __init__(self, history: History, receipts: Receipts, changes: Changes, memory: Memory) -> None:
        self._history = history
        self._receipts = receipts
        self._changes = changes
        self.by_name: Registry[Bucket] = Registry("bucket", _BUCKET_BYTES, changes, memory)

    def open(self, name: bytes, user: str, bounded: bool = True) -> Bucket:
        return self.by_name.get(name) or self.by_name.add(Bucket(self.by_name.new_id(name, user, bounded), name, user))

    def record(
        self,
        name: bytes,
        bill: Bill,
        call: Call,
        user: str,
        now: int,
        retry: tuple[Action, bytes, int] | None = None,
        at_ms: int | None = None,
    ) -> int | None:
        """The cost, or None if unpriced. `retry` is the command, the caller's id and the digest of the amounts."""
        cost = bill.cost if bill.priced else None
        if retry:
            action, call_id, amounts = retry
            if receipt := self._receipts.retried((action, name, call_id), amounts):
                return receipt.cost
            self._receipts.check_room(user)
        bucket = self.open(name, user)
        self.post(bucket, bill, call, now, at_ms)
        if retry:
            self._receipts.remember((action, name, call_id), bucket.row_id, amounts, cost, user)
        return cost

    def post(self, bucket: Bucket, bill: Bill, call: Call, now: int, at_ms: int | None = None) -> None:
        at_ms = now if at_ms is None else at_ms
        totals = Totals(1, int(call.failed), int(not bill.priced), bill.cost, bill.provider_saving, *bill.tokens)
        bucket.totals.add(totals)
        if call.latency_ms is not None:
            bucket.latency_us += round(call.latency_ms * 1000)
            bucket.timed_requests += 1
        if now - at_ms < _MINUTE_MS:
            bucket.count_recent(bill, now)
        group = at_ms - at_ms % HOUR_MS, bill.model.encode(), call.route, call.prefix
        self._history.post(Source.SPENT, bucket.name, bucket.row_id, group, totals, call.latency_ms)
        self._changes.rows[bucket.row_id] = bucket

    def reset(self, name: bytes) -> bool:
        if bucket := self.by_name.get(name):
            bucket.reset()
            self._changes.save(bucket)
        return bucket is not None

    def drop(self, name: bytes) -> bool:
        if bucket := self.by_name.get(name):
            self.by_name.remove(bucket)
            self._history.erase_spending(name)
        return bucket is not None

    def restore(self, row_id: int, fields: Fields) -> None:
        name, creator, totals, latency_us, timed_requests = fields
        bucket = self.by_name.restore(Bucket(row_id, name, creator))
        bucket.totals, bucket.latency_us, bucket.timed_requests = Totals(*totals), latency_us, timed_requests
