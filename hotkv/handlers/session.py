"""What a handler is given: the engine, the caller, the time, and the one way to wait."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, TypeVar

from hotkv.engine import Engine
from hotkv.names import Matcher
from hotkv.storage.store import Store

if TYPE_CHECKING:
    from hotkv.handlers.embedding import EmbeddingService

T = TypeVar("T")


class Reason(Enum):
    PREPARATION = auto()
    LEASE = auto()
    """Another caller's answer. The wait is dropped if this client hangs up."""
    OWN_LEASE = auto()
    """That, of a caller who leased on this same connection. Its answer may come here, so further requests end it."""
    COMPLETION = auto()
    """The rest of a durable job that has begun. The future gives the reply, and the request does not run again."""


class Wait(Exception):
    """Raised before anything has changed. The request runs again, from the gate, when the future is done."""

    def __init__(self, future: asyncio.Future[Any], reason: Reason = Reason.PREPARATION) -> None:
        self.future = future
        self.reason = reason


@dataclass(frozen=True, slots=True)
class User:
    name: str
    is_admin: bool = True
    names: Matcher | None = None
    """None is every name."""

    def may_use(self, name: bytes) -> bool:
        return self.names is None or bool(self.names(name))

    def filter(self, pattern: Matcher | None) -> Matcher | None:
        """Matches the names that fit the pattern and are this user's."""
        names = self.names
        return (lambda name: names(name) and pattern(name)) if names and pattern else names or pattern

    def visible(self, names: Iterable[bytes], pattern: Matcher | None = None) -> list[bytes]:
        wanted = self.filter(pattern)
        return list(filter(wanted, names) if wanted else names)


class Session:
    __slots__ = ("embedding", "engine", "executing", "id", "now", "prepared", "store", "user")

    def __init__(
        self, session_id: int, engine: Engine, store: Store, embedding: "EmbeddingService", user: User
    ) -> None:
        self.id = session_id
        self.engine = engine
        self.store = store
        self.embedding = embedding
        self.user = user
        self.now = 0
        """Unix milliseconds, read once per batch of requests."""
        self.executing = False
        """Inside EXEC, where nothing waits."""
        self.prepared: dict[Hashable, Any] = {}
        """Cleared when a request that waited is answered."""

    def need(self, key: Hashable, start: Callable[[], Awaitable[T]]) -> T:
        """The result of slow work. The first call starts it and makes the request wait."""
        future: asyncio.Future[T] | None = self.prepared.get(key)
        if future is None:
            future = self.prepared[key] = asyncio.ensure_future(start())
        if not future.done():
            raise Wait(future)
        return future.result()
