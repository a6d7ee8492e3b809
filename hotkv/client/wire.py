"""Commands over redis-py's connections.

A lease belongs to the connection that took it, a lease wait outlasts any sane socket timeout, and redis-py's clients
retry with pauses of their own. So the client keeps connections itself: a call can hold on to one, and each read has
its own time limit. Every command sent here is safe to send twice. There are no locks, since the garbage collector
may end a stream at any point.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

from redis import exceptions

from hotkv.client.failures import Unavailable
from hotkv.client.nodes import Address, Nodes
from hotkv.client.runtime import Command, Runtime
from hotkv.errors import HotKVError

_ATTEMPTS = 6
_IDLE_CONNECTIONS = 256
_WAIT_SLICE_SECONDS = 0.1
_PASSING_ERRORS = (exceptions.TryAgainError, exceptions.OutOfMemoryError)
_TIMEOUTS = (TimeoutError, exceptions.TimeoutError)


@dataclass(slots=True)
class Line:
    connection: Any
    address: Address
    home: Hashable
    proven: bool = False
    """It has carried a reply."""


class Patience(NamedTuple):
    """For a command that may take long on a healthy server. A PING ahead of it tells the two apart."""

    seconds: float
    meanwhile: Callable[[], Awaitable[None]] | None = None


class _OutOfPatienceError(Exception):
    pass


class Wire:
    """Raises Unavailable for trouble that may pass, and HotKVError for the server's refusals."""

    def __init__(self, server: Any, runtime: Runtime, timeout: float) -> None:
        self.runtime = runtime
        self.timeout = timeout
        self._nodes = Nodes(server, runtime, timeout)
        self._idle: dict[Address, deque[Line]] = {}

    async def ask(self, name: bytes, command: Command, patience: Patience | None = None, insist: bool = False) -> Any:
        reply, line = await self.ask_and_hold(name, command, patience, insist)
        await self.put_back(line)
        return reply

    async def ask_and_hold(
        self, name: bytes, command: Command, patience: Patience | None = None, insist: bool = False
    ) -> tuple[Any, Line]:
        """With `insist`, even a resting node is asked, and is given four times as long."""
        failed: list[Address] = []
        address, problem = self._nodes.choose(name, failed), Unavailable("HotKV's nodes disagree on who owns the name")
        for _ in range(_ATTEMPTS):
            if address is None or address in failed:
                break
            if not insist and self._nodes.is_resting(address):
                raise _unavailable(address, "it has just timed out", problem.in_doubt)
            line = self._take(address)
            reused = line.proven
            try:
                return await self._exchange(line, command, self.timeout * (4 if insist else 1), patience), line
            except exceptions.MovedError as moved:
                address = moved.host or address[0], moved.port
                self._nodes.note_owner(name, address)
            except exceptions.AuthenticationError as error:
                raise HotKVError(f"HotKV refused the user name or password: {error}", "NOAUTH") from None
            except _OutOfPatienceError:
                raise _unavailable(address, "the wait is over", True) from None
            except _TIMEOUTS:
                self._nodes.rest(address)
                raise _unavailable(address, "it did not answer in time", line.proven or problem.in_doubt) from None
            except (exceptions.RedisError, OSError) as error:
                if _is_refusal(error):
                    raise _refusal(address, error) from None
                problem = _unavailable(address, error, line.proven or problem.in_doubt)
                if reused:  # The server may have restarted, leaving all idle connections dead.
                    await self._close_idle(address)
                else:
                    failed.append(address)
                    self._nodes.note_failure(name, address)
                    address = self._nodes.choose(name, failed)
        raise problem

    async def finish_on(self, line: Line, command: Command) -> Any:
        """The last command of a held line. If it fails the line is closed, which ends its lease."""
        try:
            if self._nodes.is_resting(line.address):
                raise TimeoutError("it has just timed out")
            reply = await self._converse(line, command, self.timeout, None)
        except BaseException as error:
            await self.hang_up(line)
            if isinstance(error, exceptions.RedisError | OSError):
                raise _unavailable(line.address, str(error) or "it did not answer in time", True) from None
            raise
        await self.put_back(line)
        return reply

    async def put_back(self, line: Line) -> None:
        idle = self._idle.setdefault(line.address, deque())
        if len(idle) < _IDLE_CONNECTIONS:
            idle.append(line)
        else:
            await self.hang_up(line)

    async def hang_up(self, line: Line) -> None:
        if line.home == self.runtime.home():
            with suppress(exceptions.RedisError, OSError):
                await self.runtime.disconnect(line.connection)

    async def close(self) -> None:
        for address in list(self._idle):
            await self._close_idle(address)

    def _take(self, address: Address) -> Line:
        """Connections from before a fork, or of another event loop, are left to the garbage collector."""
        home, idle = self.runtime.home(), self._idle.get(address)
        while idle:
            with suppress(IndexError):
                if (line := idle.pop()).home == home:
                    return line
        return Line(self._nodes.connection(address), address, home)

    async def _close_idle(self, address: Address) -> None:
        idle = self._idle.get(address)
        while idle:
            with suppress(IndexError):
                await self.hang_up(idle.pop())

    async def _exchange(self, line: Line, command: Command, seconds: float, patience: Patience | None) -> Any:
        """On failure the line is disposed of."""
        try:
            if not line.proven:
                await self._survey(line, seconds)
            return await self._converse(line, command, seconds, patience)
        except BaseException as error:
            await (self.put_back(line) if _is_refusal(error) and line.proven else self.hang_up(line))
            raise

    async def _survey(self, line: Line, seconds: float) -> None:
        await self.runtime.send(line.connection, [("CLUSTER", "SLOTS")], seconds)
        with suppress(exceptions.ResponseError):
            self._nodes.learn(await self.runtime.receive(line.connection, seconds))
        line.proven = True

    async def _converse(self, line: Line, command: Command, seconds: float, patience: Patience | None) -> Any:
        runtime, connection = self.runtime, line.connection
        if patience is None:
            await runtime.send(connection, [command], seconds)
            return await runtime.receive(connection, seconds)
        await runtime.send(connection, [(b"PING",), command], seconds)
        with suppress(exceptions.ResponseError):  # The command's own reply is still to come.
            await runtime.receive(connection, seconds)
        deadline = monotonic() + patience.seconds
        while (left := deadline - monotonic()) > 0:
            try:
                return await runtime.receive(connection, min(left, _WAIT_SLICE_SECONDS))
            except TimeoutError:
                if patience.meanwhile:
                    await patience.meanwhile()
        raise _OutOfPatienceError


def fields_of(record: list[Any]) -> dict[bytes, Any]:
    return dict(zip(record[::2], record[1::2], strict=True))


def _unavailable(address: Address, reason: object, in_doubt: bool) -> Unavailable:
    host, port = address
    error = Unavailable(f"HotKV at {host}:{port} is unavailable ({reason})")
    error.in_doubt = in_doubt
    return error


def _is_refusal(error: BaseException) -> bool:
    """A node that serves no shard counts as down: a new connection may reach another behind the same address."""
    return isinstance(error, exceptions.ResponseError) and not isinstance(error, exceptions.ClusterDownError)


def _refusal(address: Address, error: Exception) -> HotKVError:
    if isinstance(error, _PASSING_ERRORS) or str(error).startswith("MISCONF"):
        return _unavailable(address, error, False)
    return HotKVError(str(error))
