"""Time for the server. The engine and all below it are given the time instead."""

import time


class Clock:
    """The machine's clocks, each with an offset that tests can move."""

    __slots__ = ("steady_offset_ms", "wall_offset_ms")

    def __init__(self) -> None:
        self.wall_offset_ms = 0
        self.steady_offset_ms = 0

    def wall_ms(self) -> int:
        return time.time_ns() // 1_000_000 + self.wall_offset_ms

    def steady_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000 + self.steady_offset_ms
