"""The two faces of the client. Each method hands its work to logic that both share."""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack

import redis
import redis.asyncio

from hotkv.client import sdks
from hotkv.client.calls import Call, Core
from hotkv.client.jobs import Job, QuestionJob, SdkJob
from hotkv.client.options import OPTION_NAMES, Options, Policy, label
from hotkv.client.results import Answer, AsyncAnswer, Result
from hotkv.client.runtime import Asyncio, Blocking, run_blocking
from hotkv.client.streams import AsyncStream, Stream
from hotkv.errors import InvalidArgumentError

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R", bound=Result[Any])

TIMEOUT_SECONDS = 0.5
LEASE_SECONDS = 60.0


class _Cached(Generic[F]):
    def __init__(self, core: Core, method: F, policy: Policy) -> None:
        self._core, self._method, self._policy = core, method, policy
        self._api = sdks.api_of_method(method)
        if sdks.is_async(method) != core.runtime.is_async:
            raise InvalidArgumentError(
                "an SDK's async client needs hotkv.AsyncClient, and its blocking one hotkv.Client"
            )

    def with_options(self, **options: Unpack[Options]) -> Self:
        """The same function with other options. Unlike options given in the call, this passes a type checker."""
        changed = copy(self)
        changed._policy = self._policy.amended(options)
        return changed

    async def _answer(self, kind: type[R], arguments: dict[str, Any]) -> R:
        options = {name: arguments.pop(name) for name in OPTION_NAMES.intersection(arguments)}
        policy = self._policy.amended(options) if options else self._policy
        return await _answer(kind, self._core, policy, SdkJob(self._api, self._method, arguments))


class Cached(_Cached[F]):
    """An SDK's method behind the caches and the budget."""

    if TYPE_CHECKING:
        __call__: F
    else:

        def __call__(self, **arguments):
            return self.answer(**arguments).value

    def answer(self, **arguments: Any) -> Answer[Any]:
        """Makes the same call, and also tells which layer answered."""
        return run_blocking(self._answer(Answer, arguments))


class AsyncCached(_Cached[F]):
    """An SDK's method behind the caches and the budget."""

    if TYPE_CHECKING:
        __call__: F
    else:

        async def __call__(self, **arguments):
            return (await self.answer(**arguments)).value

    async def answer(self, **arguments: Any) -> AsyncAnswer[Any]:
        """Makes the same call, and also tells which layer answered."""
        return await self._answer(AsyncAnswer, arguments)


class Client:
    """Caches, limits and records model calls. Threads may share one, and it connects on first use.

    `server` is a URL, by default HOTKV_URL or redis://127.0.0.1:6379, or a redis-py client whose address and
    credentials are borrowed. Caching steps aside after `timeout` seconds without a reply. A call waits up to `lease`
    seconds for an identical one to finish.
    """

    def __init__(
        self,
        server: str | redis.Redis | redis.RedisCluster | None = None,
        *,
        timeout: float = TIMEOUT_SECONDS,
        lease: float = LEASE_SECONDS,
    ) -> None:
        self._core = Core(server, Blocking(), timeout, lease)

    def answer(
        self,
        name: str,
        question: str,
        call: Callable[..., Any],
        *,
        model: str = "",
        context: object = None,
        **options: Unpack[Options],
    ) -> Answer[str]:
        """Answers from the caches, or else from `call`, which returns text, (text, Usage) or an SDK's response.

        `model` prices the estimate. It is part of the key, as is `context`: whatever else shapes the answer.
        """
        job = QuestionJob(question, call, model, context)
        return run_blocking(_answer(Answer, self._core, Policy(name, options), job))

    def cached(self, method: F, name: str, **options: Unpack[Options]) -> Cached[F]:
        """Wraps an SDK's method. The result is called like it, and takes the options too."""
        return Cached(self._core, method, Policy(name, options))

    def invalidate(self, name: str, tag: str | None = None, *, scope: str | None = None) -> int:
        """Deletes the entries of a tag or a scope from both layers, and returns how many there were."""
        return run_blocking(_invalidate(self._core, name, tag, scope))

    def flush(self, name: str) -> None:
        """Deletes all of a name's entries from both layers."""
        run_blocking(self._core.caches.flush(label("name", name, least=1)))

    def close(self) -> None:
        """Charges streams that are still open, makes a last try at unsent records, and disconnects."""
        run_blocking(self._core.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient:
    """`Client` for asyncio. Close it before its event loop ends."""

    def __init__(
        self,
        server: str | redis.asyncio.Redis | redis.asyncio.RedisCluster | None = None,
        *,
        timeout: float = TIMEOUT_SECONDS,
        lease: float = LEASE_SECONDS,
    ) -> None:
        self._core = Core(server, Asyncio(), timeout, lease)

    async def answer(
        self,
        name: str,
        question: str,
        call: Callable[..., Any],
        *,
        model: str = "",
        context: object = None,
        **options: Unpack[Options],
    ) -> AsyncAnswer[str]:
        """As `Client.answer`. What `call` returns is awaited."""
        job = QuestionJob(question, call, model, context)
        return await _answer(AsyncAnswer, self._core, Policy(name, options), job)

    def cached(self, method: F, name: str, **options: Unpack[Options]) -> AsyncCached[F]:
        """Wraps a method of an SDK's async client. The result is called like it, and takes the options too."""
        return AsyncCached(self._core, method, Policy(name, options))

    async def invalidate(self, name: str, tag: str | None = None, *, scope: str | None = None) -> int:
        """Deletes the entries of a tag or a scope from both layers, and returns how many there were."""
        return await _invalidate(self._core, name, tag, scope)

    async def flush(self, name: str) -> None:
        """Deletes all of a name's entries from both layers."""
        await self._core.caches.flush(label("name", name, least=1))

    async def aclose(self) -> None:
        """Charges streams that are still open, makes a last try at unsent records, and disconnects."""
        await self._core.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


async def _answer(kind: type[R], core: Core, policy: Policy, job: Job) -> R:
    call = Call(core, policy, job)
    value = await call.run()
    if job.streams and isinstance(job, SdkJob):
        value = (AsyncStream if core.runtime.is_async else Stream)(call, job, value)
    return kind(value, call.layer, call.hit.similarity if call.hit else None, call.reject)


async def _invalidate(core: Core, name: str, tag: str | None, scope: str | None) -> int:
    if (tag is None) == (scope is None):
        raise InvalidArgumentError("invalidate takes either a tag or a scope")
    by, value = ("TAG", label("tag", tag)) if scope is None else ("SCOPE", label("scope", scope))
    return await core.caches.invalidate(label("name", name, least=1), by, value)
