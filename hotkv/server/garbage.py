"""Garbage collection without long pauses, for a process that is the server's alone.

A full collection visits every entry, which at a million takes a large part of a second. So what survives a slow one is
frozen, and later ones visit only what is newer; reference counting still frees frozen objects. Python starts
collections by net allocations, which eviction keeps near zero while new objects pile up, so they run on a timer too.
"""

import asyncio
import gc
import time

_INTERVAL_SECONDS = 0.05
_SLOW_SECONDS = 0.001


class Collector:
    def __init__(self) -> None:
        self._started = 0.0
        self._young_seconds = 0.0
        """Spent on young collections since the last full one: a measure of what that will have to visit."""
        gc.freeze()
        gc.callbacks.append(self._time)
        gc.set_threshold(4000)
        gc.enable()
        self._collect()

    def _collect(self) -> None:
        gc.collect(2 if self._young_seconds > _SLOW_SECONDS else 1)
        asyncio.get_running_loop().call_later(_INTERVAL_SECONDS, self._collect)

    def _time(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._started = time.thread_time()
            return
        seconds = time.thread_time() - self._started
        self._young_seconds = 0 if info["generation"] == 2 else self._young_seconds + seconds
        if info["generation"] == 2 and seconds > _SLOW_SECONDS:
            gc.freeze()
