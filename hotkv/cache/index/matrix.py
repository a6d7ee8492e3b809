"""A dense table of fixed-width rows that grows and shrinks without long pauses."""

import mmap
import sys

import numpy as np

from hotkv.cache.index.arrays import Codes
from hotkv.limits import MIB

MAPPED_FROM_BYTES = 256 * 1024
RELEASE_STEP_BYTES = 2 * MIB


class Matrix:
    """`rows[:count]` is live. Keep no view of `rows` across a change, since the memory may move.

    A small table lives on the heap. On Linux a large one is a private mapping, which the kernel extends without
    copying, backs only where it was written, and takes back from the end a step at a time.
    """

    __slots__ = ("_buffer", "_width", "_written_bytes", "count", "rows")

    def __init__(self, width: int) -> None:
        self._width = width
        self._buffer: bytearray | mmap.mmap = bytearray()
        self._written_bytes = 0
        self.count = 0
        self.rows = self._view()

    def extend(self, data: bytes) -> None:
        start = self.count * self._width
        end = start + len(data)
        if end > len(self._buffer):
            self._resize(max(end, 2 * len(self._buffer)))
        self._buffer[start:end] = data
        self._written_bytes = max(self._written_bytes, end)
        self.count = end // self._width

    def remove(self, row: int) -> None:
        """The last row takes its place."""
        self.count -= 1
        self.rows[row] = self.rows[self.count]
        used = self.count * self._width
        if isinstance(self._buffer, mmap.mmap) and used >= MAPPED_FROM_BYTES // 4:
            if self._written_bytes - used > RELEASE_STEP_BYTES:
                self._release(self._buffer, used)
        elif 4 * used < len(self._buffer):
            self._resize(2 * used)

    def _release(self, mapping: mmap.mmap, used: int) -> None:
        start = used + -used % mmap.PAGESIZE
        mapping.madvise(mmap.MADV_DONTNEED, start, self._written_bytes - start)
        self._written_bytes = start

    def _resize(self, size: int) -> None:
        old, used = self._buffer, self.count * self._width
        mapped = size >= MAPPED_FROM_BYTES and sys.platform == "linux"
        if mapped:
            size += -size % RELEASE_STEP_BYTES  # An aligned mapping moves by whole page tables.
        if mapped and isinstance(old, mmap.mmap):
            del self.rows
            try:
                old.resize(size)
            finally:
                self.rows = self._view()
            return
        self._buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) if mapped else bytearray(size)
        self._buffer[:used] = old[:used]
        self._written_bytes = used
        self.rows = self._view()

    def _view(self) -> Codes:
        return np.ndarray((len(self._buffer) // self._width, self._width), np.uint8, self._buffer)
