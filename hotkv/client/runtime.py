"""All that differs between the blocking client and the asyncio one.

The client's logic is written once, as coroutines that wait only through a runtime. The blocking runtime does its
waiting in place and never suspends, so its coroutines finish in a single step, without an event loop.
"""

import asyncio
import inspect
import os
import threading
import time
from collections.abc import Callable, Coroutine, Hashable, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import redis
import redis.asyncio

T = TypeVar("T")
Command = Sequence[bytes | str | int | float]
Work = Coroutine[Any, Any, None]


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise RuntimeError("a coroutine of the blocking client was suspended")


class Runtime(Protocol):
    is_async: bool
    redis: Any
    """The redis-py package of this kind."""

    def home(self) -> Hashable:
        """The process or event loop that connections made now belong to."""

    async def send(self, connection: Any, commands: Sequence[Command], seconds: float) -> None: ...

    async def receive(self, connection: Any, seconds: float) -> Any:
        """After a TimeoutError the reply can still be waited for."""

    async def disconnect(self, connection: Any) -> None: ...

    async def result(self, value: Any) -> Any:
        """The outcome of a function that is a coroutine function under asyncio, and a plain one otherwise."""

    async def next_event(self, events: Any) -> Any:
        """None at the stream's end."""

    async def sleep(self, seconds: float) -> None: ...

    async def see_through(self, work: Work) -> None:
        """Does work that must finish even if the caller is cancelled."""

    def spawn(self, work: Work) -> None:
        """Does work in the background, for as long as the client is open."""

    def finalizer(self, start: Callable[[], Work]) -> Callable[[], None]:
        """A function by which the garbage collector, on any thread, has that work done."""

    async def stop(self) -> None: ...


class Blocking:
    is_async = False
    redis: Any = redis

    def home(self) -> Hashable:
        return os.getpid()

    async def send(self, connection: Any, commands: Sequence[Command], seconds: float) -> None:
        connection.send_packed_command(connection.pack_commands(commands))

    async def receive(self, connection: Any, seconds: float) -> Any:
        if not connection.can_read(seconds):
            raise TimeoutError
        return connection.read_response()

    async def disconnect(self, connection: Any) -> None:
        connection.disconnect()

    async def result(self, value: Any) -> Any:
        return value

    async def next_event(self, events: Any) -> Any:
        return next(events, None)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def see_through(self, work: Work) -> None:
        await work

    def spawn(self, work: Work) -> None:
        try:
            threading.Thread(target=run_blocking, args=(work,), name="hotkv-client", daemon=True).start()
        except RuntimeError:  # The interpreter is exiting.
            work.close()

    def finalizer(self, start: Callable[[], Work]) -> Callable[[], None]:
        return lambda: run_blocking(start())

    async def stop(self) -> None:
        pass


class Asyncio:
    is_async = True
    redis: Any = redis.asyncio

    def __init__(self) -> None:
        self._essential: set[asyncio.Task[None]] = set()
        self._background: set[asyncio.Task[None]] = set()

    def home(self) -> Hashable:
        return asyncio.get_running_loop()

    async def send(self, connection: Any, commands: Sequence[Command], seconds: float) -> None:
        async with asyncio.timeout(seconds):
            await connection.send_packed_command(connection.pack_commands(commands))

    async def receive(self, connection: Any, seconds: float) -> Any:
        async with asyncio.timeout(seconds):
            return await connection.read_response(disconnect_on_error=False)

    async def disconnect(self, connection: Any) -> None:
        await connection.disconnect(nowait=True)

    async def result(self, value: Any) -> Any:
        return await value if inspect.isawaitable(value) else value

    async def next_event(self, events: Any) -> Any:
        return await anext(events, None)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def see_through(self, work: Work) -> None:
        await asyncio.shield(_keep(self._essential, work))

    def spawn(self, work: Work) -> None:
        _keep(self._background, work)

    def finalizer(self, start: Callable[[], Work]) -> Callable[[], None]:
        loop = asyncio.get_running_loop()

        def schedule() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(lambda: _keep(self._essential, start()))

        return schedule

    async def stop(self) -> None:
        loop = asyncio.get_running_loop()
        await asyncio.gather(*(task for task in self._essential if task.get_loop() is loop), return_exceptions=True)
        cancelled = [task for task in self._background if task.get_loop() is loop and task.cancel()]
        await asyncio.gather(*cancelled, return_exceptions=True)


def _keep(tasks: set[asyncio.Task[None]], work: Work) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task
