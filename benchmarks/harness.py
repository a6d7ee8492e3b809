"""Servers in processes of their own, load, and result rows. The tests start their processes through this too."""

import itertools
import json
import os
import re
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil
import redis

SERVER_CORE, LOAD_CORE = 0, 1
ANSWER = b"answer " * 100


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_core(core: int | None, command: Sequence[object]) -> list[str]:
    return [*(["taskset", "-c", str(core)] if core is not None else []), *map(str, command)]


@contextmanager
def pinned(core: int = LOAD_CORE) -> Iterator[None]:
    """Keeps this process, as the load generator, on one core."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class Process:
    """A server on a loopback port. Leaving the `with` block stops it."""

    def __init__(self, command: Sequence[object], port: int, core: int | None = None, env: dict | None = None) -> None:
        self.port = port
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HOTKV_")}
        started = time.perf_counter()
        self.process = subprocess.Popen(
            on_core(core, command), stdout=self._log, stderr=subprocess.STDOUT, env=inherited | (env or {})
        )
        while not self._answers():
            if self.process.poll() is not None or time.perf_counter() - started > 120:
                self.kill()
                raise RuntimeError(f"the server did not start:\n{self.log}")
            time.sleep(0.005)
        self.start_seconds = time.perf_counter() - started

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._log.close()

    def client(self, **options: Any) -> redis.Redis:
        return redis.Redis("127.0.0.1", self.port, **{"retry": None, "socket_timeout": 120} | options)

    @property
    def log(self) -> str:
        return os.pread(self._log.fileno(), 1 << 26, 0).decode()

    @property
    def resident_bytes(self) -> int:
        return psutil.Process(self.process.pid).memory_info().rss

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.process.wait(120)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def _answers(self) -> bool:
        """Any reply will do, or a hang-up from a server that wants TLS."""
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 120) as probe:
            with suppress(ConnectionResetError):
                probe.sendall(b"PING\r\n")
                return not probe.recv(64).startswith(b"-LOADING")
            return True
        return False


@contextmanager
def hotkv(*flags: object, core: int | None = None, env: dict | None = None) -> Iterator[Process]:
    """At its defaults, storage on, in a new folder unless the flags name one."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "hotkv", "serve", "--port", port, "--dir", folder, *flags]
        with Process(command, port, core, env) as server:
            yield server


@contextmanager
def peer(program: str = "redis-server", *flags: object, fsync: str = "everysec", core: int | None = None):
    """Redis or Valkey from PATH. `everysec` equals our deferred class, and `always` our durable one."""
    if shutil.which(program) is None:
        raise SystemExit(f"{program} is not on PATH: `make tools` installs it")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        storage = ["--save", "", "--appendonly", "yes", "--appendfsync", fsync, "--auto-aof-rewrite-percentage", 0]
        command = [program, "--bind", "127.0.0.1", "--port", port, "--dir", folder, *storage, *flags]
        with Process(command, port, core) as server:
            yield server


def throughput(
    port: int,
    command: Sequence[object],
    requests: int,
    *,
    clients: int = 50,
    pipeline: int = 1,
    keys: int = 100_000,
    core: int | None = LOAD_CORE,
) -> float:
    """Requests a second, from redis-benchmark, which stops at the first error reply. `__rand_int__` is a random key."""
    options = ["-h", "127.0.0.1", "-p", port, "-n", requests, "-c", clients, "-P", pipeline, "-r", keys, "--csv"]
    output = subprocess.run(
        on_core(core, ["redis-benchmark", *options, *command]), capture_output=True, text=True, check=True
    ).stdout
    return float(re.findall(r'","([\d.]+)"', output.splitlines()[-1])[0])


def send_all(client: redis.Redis, commands: Iterable[Sequence[object]], batch: int = 2000) -> None:
    commands = iter(commands)
    while some := list(itertools.islice(commands, batch)):
        pipeline = client.pipeline(transaction=False)
        for command in some:
            pipeline.execute_command(*command)
        pipeline.execute()


def fill_exact(client: redis.Redis, entries: int, namespace: str = "bench", usages: int = 1 << 30) -> None:
    """700-byte answers, by default each with its own usage, under the prompts that `prompt:__rand_int__` asks for."""
    client.execute_command("PCACHE.CREATE", namespace)
    usage = "MODEL", "claude-sonnet-5-5", "CACHEREAD", 2200, "INPUT", 100, "OUTPUT"
    send_all(
        client,
        (("PCACHE.SET", namespace, f"prompt:{n:012d}", ANSWER, *usage, 180 + n % usages) for n in range(entries)),
    )


def median_seconds(call: Callable[[int], object], times: int) -> float:
    """Calls it with 0, 1, 2 and so on."""
    durations = []
    for turn in range(times):
        started = time.perf_counter()
        call(turn)
        durations.append(time.perf_counter() - started)
    return statistics.median(durations)


@dataclass
class Row:
    """One measurement: each contender's figure in each round. "HotKV" is ours."""

    work: str
    unit: str
    rounds: dict[str, list[float]] = field(default_factory=dict)
    higher_is_better: bool = False
    target: float | None = None
    """Beside peers, the least ratio to the best of them. Alone, the bound on our figure."""
    note: str = ""

    @classmethod
    def alone(cls, work: str, unit: str, *figures: float, **details: Any) -> "Row":
        return cls(work, unit, {"HotKV": list(figures)}, **details)

    def alternate(self, contenders: dict[str, Callable[[], float]], rounds: int = 5) -> "Row":
        for _ in range(rounds):
            for name, measure in contenders.items():
                self.rounds.setdefault(name, []).append(measure())
        return self

    def median(self, name: str = "HotKV") -> float:
        return statistics.median(self.rounds[name])

    @property
    def ratio(self) -> float | None:
        """How many times better we are than the best peer."""
        peers = [self.median(name) for name in self.rounds if name != "HotKV"]
        if not peers or "HotKV" not in self.rounds:
            return None
        return self.median() / max(peers) if self.higher_is_better else min(peers) / self.median()

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        if self.ratio is not None:
            return self.ratio >= self.target
        return self.median() >= self.target if self.higher_is_better else self.median() <= self.target

    def figure(self, name: str) -> str:
        """The median, and half the range as a share of it."""
        median, figures = self.median(name), self.rounds[name]
        spread = f" ±{(max(figures) - min(figures)) / 2 / median:.0%}" if len(figures) > 1 and median else ""
        return f"{median:,.0f}{spread}" if median >= 100 else f"{median:.3g}{spread}"

    def __str__(self) -> str:
        figures = ", ".join(f"{name} {self.figure(name)}" for name in self.rounds)
        ratio = f"; {self.ratio:.2f}x" if self.ratio else ""
        target = "" if self.met is None else f"; target {self.target:g} {'met' if self.met else 'MISSED'}"
        return f"{self.work} ({self.unit}): {figures}{ratio}{target}{f'; {self.note}' if self.note else ''}"


def report(row: Row) -> None:
    """Prints the row, and hands it to `make bench` when that is the caller."""
    print(row, flush=True)
    if path := os.environ.get("BENCH_ROWS"):
        with Path(path).open("a") as rows:
            rows.write(json.dumps(asdict(row)) + "\n")
