"""What callers get back, and how they state usage."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from hotkv.client.runtime import run_blocking

T = TypeVar("T")
Layer = Literal["exact", "semantic", "model"]


class Usage(NamedTuple):
    """Token counts that do not overlap: `input` is uncached input."""

    model: str
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0


@dataclass
class Result(Generic[T]):
    value: T
    layer: Layer
    similarity: float | None
    """Of a semantic hit."""
    _reject: Callable[[], Coroutine[Any, Any, bool]] = field(repr=False, compare=False)


class Answer(Result[T]):
    """A value, and the layer that gave it."""

    def reject(self) -> bool:
        """Stops this answer from being served for this question again. True if that changed anything."""
        return run_blocking(self._reject())


class AsyncAnswer(Result[T]):
    """A value, and the layer that gave it."""

    async def reject(self) -> bool:
        """Stops this answer from being served for this question again. True if that changed anything."""
        return await self._reject()
