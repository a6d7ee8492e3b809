"""The course of one call: exact cache, semantic cache, budget, model, and then the books and the caches."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from hotkv import limits
from hotkv.client.books import Books, Tab
from hotkv.client.caches import Caches, Hit, Place
from hotkv.client.failures import Warnings, log, may_be_billed
from hotkv.client.jobs import Job
from hotkv.client.keys import NotCanonicalError
from hotkv.client.options import Policy
from hotkv.client.results import Layer, Usage
from hotkv.client.runtime import Command, Runtime, Work
from hotkv.client.transcripts import Outcome
from hotkv.client.wire import Line, Wire
from hotkv.errors import InvalidArgumentError

_UNREAD_SECONDS = 0.5


class Core:
    """What the calls of one client share."""

    def __init__(self, server: Any, runtime: Runtime, timeout: float, lease: float) -> None:
        if not 0 < timeout <= 3600 or not 0 < lease <= limits.LEASE_MS / 1000:
            raise InvalidArgumentError(
                f"timeout and lease are seconds above 0, at most 3600 and {limits.LEASE_MS // 1000}"
            )
        self.runtime = runtime
        self.warnings = Warnings()
        self.wire = Wire(server, runtime, timeout)
        self.caches = Caches(self.wire, self.warnings, lease)
        self.books = Books(self.wire, self.warnings)
        self.open_streams: dict[Call, Callable[[], Work]] = {}
        """Each with the way to abandon it."""

    def place(self, policy: Policy, job: Job) -> Place | None:
        try:
            return Place(policy, job.document(), job.conversation) if policy.cache else None
        except NotCanonicalError as reason:
            self.warnings.warn("a request cannot be cached", reason)
            return None

    async def close(self) -> None:
        for abandon in self.open_streams.copy().values():
            await abandon()
        await self.runtime.stop()
        await self.books.close()
        await self.wire.close()


def failure(error: BaseException, began: bool = False) -> Outcome:
    """A call that may have been billed has unknown usage, and one that was not has none."""
    return Outcome(None if began or may_be_billed(error) else Usage(""), failed=isinstance(error, Exception))


class Call:
    def __init__(self, core: Core, policy: Policy, job: Job) -> None:
        self.core = core
        self.layer: Layer = "model"
        self.hit: Hit | None = None
        self.unread_since: float | None = None
        """Since when nobody has been reading this call's stream."""
        self._policy, self._job = policy, job
        self._place = core.place(policy, job)
        # Each is taken with `pop`, so that of several threads only one gets it.
        self._lease: list[Line] = []
        self._tab: list[Tab] = []

    async def run(self) -> Any:
        """The value for the caller. If that is the model's stream, the call stays open until `end`."""
        try:
            if self._place and (value := await self._look_up(self._place)) is not None:
                return value
            self._tab.append(tab := Tab(self._policy, *self._job.estimate()))
            await self.core.books.admit(tab)
            response = await self.core.runtime.result(self._job.invoke())
        except BaseException as error:
            await self.end(failure(error))
            raise
        if self._job.streams:
            return response
        outcome = Outcome()
        try:
            response, outcome = self._job.judge(response)
        finally:
            await self.end(outcome)
        return response

    async def end(self, outcome: Outcome) -> None:
        """Takes effect once, and lets no error of its own come between the caller and an answer already paid for."""
        self.core.open_streams.pop(self, None)
        tab, lease = _taken(self._tab), _taken(self._lease)
        if tab or lease:
            await self.core.runtime.see_through(self._conclude(tab, lease, outcome))

    async def reject(self) -> bool:
        if self._place is None:
            return False
        await self._give_up_lease()
        return await self.core.caches.reject(self._place, self.hit)

    async def _look_up(self, place: Place) -> Any:
        caches, refresh = self.core.caches, self._policy.refresh
        for _ in range(2):
            if refresh:
                await caches.clear_for_refresh(place)
            found = await caches.exact_or_lease(place, self._unblock)
            if not isinstance(found, Hit):
                break
            if (value := self._revive(found, "exact")) is not None:
                return value
            refresh = True
        if isinstance(found, Line):
            self._lease.append(found)
            if not refresh and (hit := await caches.semantic(place)):
                if (value := self._revive(hit, "semantic")) is not None:
                    await self._give_up_lease()
                return value
        return None

    def _revive(self, hit: Hit, layer: Layer) -> Any:
        try:
            value = self._job.revive(hit.entry)
        except Exception as error:
            self.core.warnings.warn("a stored answer could not be read", type(error).__name__)
            return None
        self.hit, self.layer = hit, layer
        return value

    async def _unblock(self) -> None:
        """The lease that this call waits for may be that of a stream which its own caller has yet to read."""
        for other in self.core.open_streams.copy():
            since = other.unread_since
            if since and monotonic() - since > _UNREAD_SECONDS and other._identity == self._identity:
                await other._give_up_lease()

    @property
    def _identity(self) -> Command | None:
        return self._place.command("GET") if self._place else None

    async def _give_up_lease(self) -> None:
        if self._place and (lease := _taken(self._lease)):
            await self.core.caches.release(self._place, lease)

    async def _conclude(self, tab: Tab | None, lease: Line | None, outcome: Outcome) -> None:
        """Without a lease nothing is stored, since an invalidation during the call would have gone unseen."""
        caches, usage = self.core.caches, None
        try:
            try:
                usage = await self.core.books.record(tab, outcome) if tab else None
            finally:
                if self._place and lease:
                    if usage is not None and outcome.entry and len(outcome.entry) <= limits.ARGUMENT_BYTES:
                        await caches.store(self._place, lease, outcome.entry, outcome.only_text, usage)
                    else:
                        await caches.release(self._place, lease)
        except Exception:
            log.exception("a call could not be recorded or stored")


def _taken(holder: list[Any]) -> Any:
    with suppress(IndexError):
        return holder.pop()
    return None
