"""Streams: the model's events pass through as they arrive, and stored ones are replayed."""

import inspect
import weakref
from collections import deque
from collections.abc import Iterator
from time import monotonic
from typing import Any, Self

from hotkv.client.calls import Call, failure
from hotkv.client.jobs import SdkJob
from hotkv.client.results import Usage
from hotkv.client.runtime import run_blocking
from hotkv.client.transcripts import Outcome

_TRAILING_EVENTS = 8


class Replay:
    source = None

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events

    async def next(self) -> Any:
        return next(self._events, None)

    async def close(self) -> None:
        self._events = iter(())


class Relay:
    """Many callers stop reading at the event that finishes the answer, and the usage comes after it. So on that event
    the relay reads on to the end, and closes the call before passing it on.
    """

    def __init__(self, call: Call, job: SdkJob, source: Any) -> None:
        self.source = source
        self._call, self._job, self._runtime = call, job, call.core.runtime
        self._transcript = job.transcript()
        self._ready: deque[Any] = deque()
        self._error: Exception | None = None
        self._over = False
        # A generator sends its request when it is first read.
        self._sent = not (inspect.isgenerator(source) or inspect.isasyncgen(source))
        call.unread_since = monotonic()
        call.core.open_streams[call] = self.abandon

    async def next(self) -> Any:
        """None at the end."""
        self._call.unread_since = None
        while not self._ready and not self._over:
            finished = self._transcript.finished
            await self._read()
            for _ in range(0 if finished else _TRAILING_EVENTS):
                if self._transcript.finished and not self._over:
                    await self._read()
        self._call.unread_since = monotonic()
        if self._ready:
            return self._ready.popleft()
        error, self._error = self._error, None
        if error:
            raise error
        return None

    async def close(self) -> None:
        self._ready.clear()
        self._over = True
        try:
            await self.abandon()
        finally:
            await self._runtime.result((getattr(self.source, "aclose", None) or self.source.close)())

    async def abandon(self) -> None:
        """Charges the call and stores nothing."""
        unsent = Outcome(Usage(""))
        await self._call.end(self._transcript.outcome(streamed=True, intact=False) if self._sent else unsent)

    async def _read(self) -> None:
        self._sent = True
        try:
            event = await self._runtime.next_event(self.source)
        except BaseException as error:
            known = self._transcript.outcome(streamed=True, intact=False)
            await self._end(known if known.usage else failure(error, began=bool(self._transcript.documents)))
            if not isinstance(error, Exception):
                raise
            self._error = error
            return
        if event is None:
            await self._end(self._transcript.outcome(streamed=True))
        elif self._job.shows(self._job.api.transcribe(event, self._transcript)):
            self._ready.append(event)

    async def _end(self, outcome: Outcome) -> None:
        self._over = True
        await self._call.end(outcome)


class _Stream:
    def __init__(self, call: Call, job: SdkJob, value: Any) -> None:
        self._events: Replay | Relay
        if call.hit:
            self._events = Replay(value)
        else:
            self._events = Relay(call, job, value)
            weakref.finalize(self, call.core.runtime.finalizer(self._events.abandon))

    def __getattr__(self, name: str) -> Any:
        """Such as `response`, from the SDK's stream."""
        if name.startswith("_") or self._events.source is None:
            raise AttributeError(f"a stream has no {name!r}, or none when it is replayed from the cache")
        return getattr(self._events.source, name)


class Stream(_Stream):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (event := run_blocking(self._events.next())) is None:
            raise StopIteration
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        run_blocking(self._events.close())


class AsyncStream(_Stream):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if (event := await self._events.next()) is None:
            raise StopAsyncIteration
        return event

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._events.close()

    aclose = close
