"""Leases, by which identical concurrent misses share one model call."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from hotkv import limits
from hotkv.cache.entries import Label
from hotkv.errors import HotKVError
from hotkv.expiry import Schedule

# A model call can outlast its lease, and its answer is no less stale for that.
_LATE_ANSWER_MS = 600_000
_INVALIDATIONS_PER_GRANT = 256

Subject = tuple[int, Hashable]
"""A namespace's row id, and a key in it."""


@dataclass(slots=True, eq=False)
class Grant:
    subject: Subject
    holder: int
    user: str
    expires_ms: int
    running: bool = True
    waiters: list[Callable[[], object]] = field(default_factory=list)
    invalidated: set[Label | None] = field(default_factory=set)
    """What was invalidated since the grant. None is everything."""


class Leases:
    """A grant runs until its time is up. It is remembered for longer, so that a late answer is still judged by it."""

    def __init__(self) -> None:
        self._grants: dict[Subject, list[Grant]] = {}
        self._by_namespace: dict[int, set[Grant]] = {}
        self._by_holder: dict[int, set[Grant]] = {}
        self._per_user: Counter[str] = Counter()
        self._schedule: Schedule[Grant] = Schedule(grain_ms=1)

    def __bool__(self) -> bool:
        return bool(self._grants)

    def running(self, subject: Subject, now: int) -> Grant | None:
        self.tick(now)
        grants = self._grants.get(subject)
        return grants[-1] if grants and grants[-1].running else None

    def grant(self, subject: Subject, holder: int, user: str, until_ms: int) -> None:
        if self._per_user[user] >= limits.LEASES_PER_USER:
            raise HotKVError(f"this user has {limits.LEASES_PER_USER:,} unanswered leases: SET or DEL their prompts")
        grant = Grant(subject, holder, user, until_ms)
        self._grants.setdefault(subject, []).append(grant)
        self._by_namespace.setdefault(subject[0], set()).add(grant)
        self._by_holder.setdefault(holder, set()).add(grant)
        self._per_user[user] += 1
        self._schedule.add(grant)

    def answer(self, subject: Subject, holder: int, labels: list[Label]) -> bool:
        """Ends the lease that a SET answers. False if the answer was invalidated on its way.

        A pooled client may answer on another connection than it asked on. Then the oldest grant is taken to be its own.
        """
        grants = self._grants.get(subject)
        if not grants:
            return True
        grant, latest = next((grant for grant in grants if grant.holder == holder), grants[0]), grants[-1]
        fresh = grant.invalidated.isdisjoint([None, *labels])
        self._forget(grant)
        if fresh:
            _wake(latest)
        return fresh

    def release(self, subject: Subject) -> None:
        if grants := self._grants.get(subject):
            self._forget(grants[-1])

    def release_held_by(self, holder: int) -> None:
        for grant in list(self._by_holder.get(holder, ())):
            self._forget(grant)

    def invalidate(self, namespace_id: int, label: Label | None) -> None:
        for grant in self._by_namespace.get(namespace_id, ()):
            grant.invalidated.add(label if len(grant.invalidated) < _INVALIDATIONS_PER_GRANT else None)

    def tick(self, now: int) -> None:
        if self._schedule.next_ms > now:
            return
        for grant in self._schedule.take_due(now, limits.LEASES_PER_USER):
            if grant.running and now < grant.expires_ms + _LATE_ANSWER_MS:
                grant.running = False
                grant.expires_ms += _LATE_ANSWER_MS
                self._schedule.add(grant)
                _wake(grant)
            else:
                self._forget(grant)

    def _forget(self, grant: Grant) -> None:
        self._schedule.cancel(grant)
        self._per_user[grant.user] -= 1
        self._grants[grant.subject].remove(grant)
        if not self._grants[grant.subject]:
            del self._grants[grant.subject]
        for index, key in (self._by_namespace, grant.subject[0]), (self._by_holder, grant.holder):
            index[key].remove(grant)
            if not index[key]:
                del index[key]
        _wake(grant)


def _wake(grant: Grant) -> None:
    """Waiters look again: they hit, or the first of them takes the next lease."""
    waiters, grant.waiters = grant.waiters, []
    for wake in waiters:
        wake()
