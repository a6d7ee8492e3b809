"""Plain text, delimited tables and JSON Lines, each as numbered records."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from itertools import islice
from typing import Any

from hotkv import limits
from hotkv.analysis.logs import LogError, folded_name, json_records
from hotkv.errors import HotKVError, quoted

PLAIN_COLUMN = "question"

_DELIMITERS = (",", ";", "\t", "|")
_NO_DELIMITER = "\x1f"
_HEADER_SEARCH_ROWS = 50
_JSON_START = re.compile(r'\[?\s*(\{\s*("|$)|$)')

Record = tuple[int, dict[str, Any] | None]
"""A line number and the fields that start there. None is a repetition of the header."""


class Format(StrEnum):
    TEXT = "text"
    CSV = "csv"
    JSONL = "jsonl"


def records_in(
    lines: Sequence[str], suffix: str, format: Format | None, names: Callable[[str], bool]
) -> Iterator[Record]:
    """`names` tells whether a cell names the question column, by which the header is known."""
    top = next((line.strip() for line in lines if line.strip()), "")
    if format is None and (suffix in (".jsonl", ".ndjson", ".json") or _JSON_START.match(top)):
        format = Format.JSONL
    if format is Format.JSONL:
        return (
            (line, value if isinstance(value, dict) else {PLAIN_COLUMN: value}) for line, value in json_records(lines)
        )
    if format is not Format.TEXT:
        is_table = format is Format.CSV or suffix in (".csv", ".tsv")
        if header := _find_header(lines, names, is_table):
            return _table(lines, *header)
        if (columns := _even_columns(lines)) or is_table:
            raise no_question_column(columns or [top], "; if each line is one question, pass --format text")
    return ((number, {PLAIN_COLUMN: line}) for number, line in enumerate(lines, 1) if line.strip())


def no_question_column(columns: Sequence[str], advice: str = "") -> HotKVError:
    found = ", ".join(map(quoted, columns[:20]))
    return HotKVError(f"no question column among {found}: name one of the header's with --column{advice}")


def _find_header(lines: Sequence[str], names: Callable[[str], bool], is_table: bool) -> tuple[int, str] | None:
    """The index of its line, and the delimiter. A title may stand above it."""
    top = list(islice(((index, line) for index, line in enumerate(lines) if line.strip()), _HEADER_SEARCH_ROWS))
    found = []
    for index, line in top:
        for delimiter in (_NO_DELIMITER, *_DELIMITERS):
            cells = _cells(line, delimiter)
            is_alone = delimiter == _NO_DELIMITER
            # In plain text, a question may well contain the word "question".
            is_believable = is_table or index == top[0][0] or (not is_alone and f"{delimiter} " not in line)
            if any(map(names, cells)) and is_believable and (is_alone or len(cells) > 1):
                found.append((index, delimiter, sum(bool(cell.strip()) for cell in cells)))
    if not found:
        return None
    # A title that is just such a name has the true header close below it.
    near = [each for each in found if each[0] <= found[0][0] + 3]
    return next((each for each in near if each[2] > 1), found[0])[:2]


def _even_columns(lines: Sequence[str]) -> list[str]:
    """The first row, if the lines look like a table: most split alike, and not at the commas of prose."""
    top = list(islice((line for line in lines if line.strip()), _HEADER_SEARCH_ROWS))
    for delimiter in _DELIMITERS:
        rows = [_cells(line, delimiter) for line in top]
        for width, times in Counter(map(len, rows)).most_common(1):
            header = next(row for row in rows if len(row) == width)
            if width > 1 and times > max(1, 0.8 * len(rows)) and not header[1].startswith(" "):
                return header
    return []


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit() - 1]], delimiter=delimiter))


def _table(lines: Sequence[str], start: int, delimiter: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.QUESTION_BYTES))
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        header = [cell.strip() for cell in next(reader)]
        for name, times in Counter(map(folded_name, filter(None, header))).items():
            if times > 1:
                raise LogError(line, f"the header has {times} columns named {quoted(name)}; rename all but one")
        line = start + reader.line_num + 1
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise LogError(
                    line, f"{len(cells)} cells under {len(header)} columns; quote text that holds {delimiter!r}"
                )
            if any(cells):
                yield line, None if cells == header else dict(zip(header, cells + [""] * len(header), strict=False))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise LogError(line, f"{error}; close each quoted cell, and double any quote inside it") from None
