"""Wipes the copies of rows that SQLite leaves behind when it rearranges a page.

`secure_delete` zeroes a deleted row, but a row that moved to another page earlier may still lie in the unused middle of
the page that it left. No SQL reaches those bytes, and SQLite never reads them. So after each checkpoint they are zeroed
in the file itself, on the pages that the log holds. After a crash the log is checkpointed again, and so is this.
The layouts are those of https://www.sqlite.org/fileformat2.html.
"""

import mmap
import struct
from pathlib import Path

_LOG_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24
_TABLE_LEAF = 13
_LEAF_HEADER = struct.Struct(">BxxHHx")
"""The page's type, its number of cells, and where their content starts."""


def leftovers(log: Path, frames: int, pages: int) -> list[tuple[int, int]]:
    """The offset and size of each gap that is not blank, in a file of `pages` that has taken in the whole log."""
    # An overflow page starts with a page number, whose first byte could pass for this type in a file of terabytes.
    if pages >= _TABLE_LEAF << 24:
        return []
    found = []
    with log.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        page_bytes = int.from_bytes(data[8:12])
        step = _FRAME_HEADER_BYTES + page_bytes
        starts = range(_LOG_HEADER_BYTES, _LOG_HEADER_BYTES + frames * step, step)
        latest = {int.from_bytes(data[start : start + 4]): start + _FRAME_HEADER_BYTES for start in starts}
        for page, start in latest.items():
            kind, cells, content = _LEAF_HEADER.unpack_from(data, start)
            if kind == _TABLE_LEAF and page <= pages:
                gap = _LEAF_HEADER.size + 2 * cells
                if data[start + gap : start + content] != bytes(content - gap):
                    found.append(((page - 1) * page_bytes + gap, content - gap))
    return found
