"""Leases, by which identical concurrent misses share one model call."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from hotkv import limits
from hotkv.cache.entries import Label
from hotkv.errors import HotKVError
from hotkv.expiry import Schedule

# A model call can outlast its lease, and its answer is no less stale for that.
_LATE_ANSWER_MS = 600_000
_INVALIDATIONS_PER_GRANT = 256

Subject = tuple[bytes, Hashable]
"""A namespace's name, and a key in it."""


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

    def admits(self, labels: list[Label]) -> bool:
        return self.invalidated.isdisjoint([None, *labels])


class Leases:
    """A grant runs until its time is up. It is remembered for longer, so that a late answer is still judged by it.

    A pooled client may answer on another connection than it asked on, so an answer from a connection without a grant
    is judged by the oldest one. That answer may equally be a stranger's, so the grant then stays for its holder alone.
    """

    def __init__(self) -> None:
        self._grants: dict[Subject, list[Grant]] = {}
        self._by_namespace: dict[bytes, set[Grant]] = {}
        self._by_holder: dict[int, set[Grant]] = {}
        self._per_user: Counter[str] = Counter()
        self._holder_only: OrderedDict[Grant, None] = OrderedDict()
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
        if (earlier := self._own(subject, holder)) and earlier in self._holder_only:
            self._forget(earlier)
        grant = Grant(subject, holder, user, until_ms)
        self._grants.setdefault(subject, []).append(grant)
        self._by_namespace.setdefault(subject[0], set()).add(grant)
        self._by_holder.setdefault(holder, set()).add(grant)
        self._per_user[user] += 1
        self._schedule.add(grant)

    def answer(self, subject: Subject, holder: int, labels: list[Label], must_hold: bool) -> bool:
        """Ends the lease that a SET answers. False if the answer was invalidated on its way."""
        grants = self._grants.get(subject, [])
        grant = self._own(subject, holder)
        if grant is None and not must_hold:
            grant = next((each for each in grants if each not in self._holder_only), None)
        if grant is None:
            return not must_hold
        fresh = grant.admits(labels)
        _wake(grants[-1])
        self._end(grant, holder)
        # A holder that asked again after giving up has later grants, which this answer ends too.
        for later in [each for each in grants if each.holder == holder]:
            (self._forget if fresh else self._lapse)(later)
        return fresh

    def admit(self, subject: Subject, labels: list[Label]) -> bool:
        """Whether the subject is leased, and an answer with these labels would be stored whoever sent it."""
        return subject in self._grants and all(grant.admits(labels) for grant in self._grants[subject])

    def release(self, subject: Subject, holder: int) -> None:
        if (grants := self._grants.get(subject)) and grants[-1] not in self._holder_only:
            self._end(grants[-1], holder)

    def release_held_by(self, holder: int) -> None:
        for grant in list(self._by_holder.get(holder, ())):
            self._forget(grant)

    def invalidate(self, namespace: bytes, label: Label | None) -> None:
        for grant in self._by_namespace.get(namespace, ()):
            grant.invalidated.add(label if len(grant.invalidated) < _INVALIDATIONS_PER_GRANT else None)

    def lapse_all(self, namespace: bytes) -> None:
        for grant in self._by_namespace.get(namespace, ()):
            self._lapse(grant)

    def tick(self, now: int) -> None:
        if self._schedule.next_ms > now:
            return
        for grant in self._schedule.take_due(now, limits.LEASES_PER_USER):
            if grant.running and now < grant.expires_ms + _LATE_ANSWER_MS:
                self._lapse(grant)
            else:
                self._forget(grant)

    def _own(self, subject: Subject, holder: int) -> Grant | None:
        return next((grant for grant in self._grants.get(subject, ()) if grant.holder == holder), None)

    def _end(self, grant: Grant, ended_by: int) -> None:
        if grant.holder == ended_by:
            self._forget(grant)
            return
        self._lapse(grant)
        self._per_user[grant.user] -= 1
        self._holder_only[grant] = None
        if len(self._holder_only) > limits.LEASES_PER_USER:
            self._forget(next(iter(self._holder_only)))

    def _lapse(self, grant: Grant) -> None:
        if grant.running:
            self._schedule.cancel(grant)
            grant.running = False
            grant.expires_ms += _LATE_ANSWER_MS
            self._schedule.add(grant)
            _wake(grant)

    def _forget(self, grant: Grant) -> None:
        self._schedule.cancel(grant)
        if self._holder_only.pop(grant, True):
            self._per_user[grant.user] -= 1
        _unindex(self._grants, grant.subject, grant)
        _unindex(self._by_namespace, grant.subject[0], grant)
        _unindex(self._by_holder, grant.holder, grant)
        _wake(grant)


def _unindex(index: dict[Any, Any], key: Hashable, grant: Grant) -> None:
    index[key].remove(grant)
    if not index[key]:
        del index[key]


def _wake(grant: Grant) -> None:
    """Waiters look again: they hit, or the first of them takes the next lease."""
    waiters, grant.waiters = grant.waiters, []
    for wake in waiters:
        wake()
