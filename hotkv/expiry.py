"""One schedule for everything that ends at a known time."""

from heapq import heapify, heappop, heappush
from typing import Generic, Protocol, TypeVar

NEVER = 1 << 62


class Expiring(Protocol):
    expires_ms: int


T = TypeVar("T", bound=Expiring)


class Schedule(Generic[T]):
    """Items in buckets of `grain_ms`, under a heap of the buckets' times.

    Adding and cancelling are a set operation each, and a cancelled item leaves nothing behind. Cancel an item before
    changing its `expires_ms`.
    """

    __slots__ = ("_buckets", "_grain_ms", "_starts", "next_ms")

    def __init__(self, grain_ms: int) -> None:
        self._grain_ms = grain_ms
        self._buckets: dict[int, set[T]] = {}
        self._starts: list[int] = []
        self.next_ms = NEVER
        """Nothing is due before this."""

    def add(self, item: T) -> None:
        if item.expires_ms == NEVER:
            return
        start = item.expires_ms - item.expires_ms % self._grain_ms
        bucket = self._buckets.get(start)
        if bucket is None:
            if len(self._starts) > 2 * len(self._buckets) + 64:
                self._starts = list(self._buckets)
                heapify(self._starts)
            bucket = self._buckets[start] = set()
            heappush(self._starts, start)
            self.next_ms = self._starts[0]
        bucket.add(item)

    def cancel(self, item: T) -> None:
        start = item.expires_ms - item.expires_ms % self._grain_ms
        bucket = self._buckets.get(start)
        if bucket is not None:
            bucket.discard(item)
            if not bucket:
                del self._buckets[start]

    def take_due(self, now: int, most: int) -> list[T]:
        """Remove and return up to `most` items whose time has come.

        The bucket that `now` falls in is searched only if it is small; a large one waits until it is wholly due.
        """
        due: list[T] = []
        while self._starts and self._starts[0] <= now and len(due) < most:
            start = self._starts[0]
            bucket = self._buckets.get(start, set())
            if start + self._grain_ms - 1 <= now:
                due += [bucket.pop() for _ in range(min(len(bucket), most - len(due)))]
            elif len(bucket) <= most - len(due):
                ready = [item for item in bucket if item.expires_ms <= now]
                bucket.difference_update(ready)
                due += ready
            if bucket:
                break
            self._buckets.pop(heappop(self._starts), None)
        self.next_ms = self._starts[0] if self._starts else NEVER
        return due
