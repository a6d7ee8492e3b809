"""What is stored and how, in SQL that SQLite and PostgreSQL share. Every method blocks, so none runs on the loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, ClassVar

from hotkv.errors import HotKVError
from hotkv.ledger.history import Source
from hotkv.names import SLOTS
from hotkv.rows import Fields, Kind
from hotkv.storage import codec, history, report
from hotkv.storage.history import DAY_S, HOUR_S, Record

FORMAT_VERSION = 1
ROW_COLUMNS = ("id", "slot", "kind", "data")
EVERY_SHARD = -1
"""The slot of a row that belongs to every shard."""

_ROWS_PER_STATEMENT = 1024
_ROWS_PER_COPY = 256
_NAMES_PER_ROLL_UP = 20


class StorageError(HotKVError):
    """The database failed. Nothing of the batch at hand is known to be stored, and it may be written again."""


def newer_format_error(place: object, version: int) -> HotKVError:
    return HotKVError(
        f"{place} has format {version}, from a newer HotKV; this one reads format {FORMAT_VERSION}. "
        "It is untouched: upgrade HotKV"
    )


def damaged_error(place: object, reason: object) -> HotKVError:
    reason = " ".join(str(reason).split())
    return HotKVError(
        f"{place} is damaged ({reason}). It is untouched: restore a backup, or move it away to start empty"
    )


@dataclass(slots=True)
class Batch:
    """Written whole or not at all. Every value is absolute, so writing it twice does no harm."""

    rows: list[Record] = field(default_factory=list)
    deleted: list[int] = field(default_factory=list)
    cells: list[Record] = field(default_factory=list)
    erased_buckets: list[str] = field(default_factory=list)


class Database(ABC):
    key_type: ClassVar[str]
    bytes_type: ClassVar[str]
    concatenate: ClassVar[str]
    slots = range(SLOTS)
    """The slots whose rows this process owns."""

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Record]:
        """On the writing connection, with `?` for parameters."""

    @abstractmethod
    def read(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Record]:
        """On a connection that holds up no commit."""

    @abstractmethod
    def transaction(self, statements: int = 2) -> AbstractContextManager[object]:
        """Syncs on the way out, and raises StorageError if it fails."""

    @abstractmethod
    def close(self) -> None: ...

    def tidy(self) -> bool:
        """Gives back some free space and removes traces of deleted rows. True while more remains."""
        return False

    def schema(self) -> list[str]:
        integers = "BIGINT NOT NULL"
        types = dict.fromkeys(history.COLUMNS, integers) | dict.fromkeys(history.LABELS, "TEXT NOT NULL")
        types |= {"id": self.key_type, "latencies": "TEXT"}
        return [
            f"CREATE TABLE state (id {self.key_type}, slot INTEGER NOT NULL, kind INTEGER NOT NULL, "
            f"data {self.bytes_type} NOT NULL)",
            f"CREATE TABLE history ({', '.join(f'{column} {kind}' for column, kind in types.items())})",
            "CREATE INDEX history_by_time ON history (span_s, start_s)",
            "CREATE INDEX history_by_name ON history (name, start_s)",
        ]

    def rows(self, condition: str | None = None) -> Iterator[tuple[int, int, Fields]]:
        """The id, kind and fields of rows, by default this process's, in the order of their ids."""
        condition = condition or f"slot = {EVERY_SHARD} OR {self._owned}"
        sql = f"SELECT id, kind, data FROM state WHERE {condition} ORDER BY id"
        decode = codec.decode
        return ((row_id, kind, decode(data)) for row_id, kind, data in self.read(sql))

    def write(self, batch: Batch) -> None:
        statements = [
            *(
                ("DELETE FROM history WHERE name = ? AND source = ?", (name, Source.SPENT.value))
                for name in batch.erased_buckets
            ),
            *_deletes("state", batch.deleted),
            *_upserts("state", ROW_COLUMNS, ("data",), batch.rows),
            *_upserts("history", history.COLUMNS, (*history.SUMS, "latencies"), batch.cells),
        ]
        with self.transaction(len(statements)):
            for statement in statements:
                self.execute(*statement)

    def roll_up(self, before_s: int, below_id: int) -> bool:
        """Merges some closed hourly cells from before that day into days. True while more may remain."""
        closed = f"span_s = {HOUR_S} AND id < {below_id} AND {self._owned}"
        with self.transaction():
            oldest = self.execute(
                f"SELECT name, start_s FROM history WHERE {closed} AND start_s < ? LIMIT {_NAMES_PER_ROLL_UP}",
                (before_s - before_s % DAY_S,),
            )
            days = {(name, start_s - start_s % DAY_S) for name, start_s in oldest}
            for name, day_s in days:
                # The plus keeps SQLite to the index by name.
                sql = f"SELECT * FROM history WHERE name = ? AND start_s BETWEEN ? AND ? AND +{closed}"
                hours = list(self.execute(sql, (name, day_s, day_s + DAY_S - 1)))
                for statement in chain(
                    _deletes("history", [hour[0] for hour in hours]),
                    _upserts("history", history.COLUMNS, history.SUMS, history.merge_into_days(hours)),
                ):
                    self.execute(*statement)
        return bool(days)

    def is_empty(self) -> bool:
        sql = f"SELECT 1 FROM state WHERE kind <> {Kind.PROGRESS} UNION ALL SELECT 1 FROM history LIMIT 1"
        return not list(self.read(sql))

    def fill_from(self, source: "Database") -> tuple[int, int]:
        """Copies everything in one transaction. Returns how many rows and cells that was."""
        copied = []
        with self.transaction():
            for table, columns in ("state", ROW_COLUMNS), ("history", history.COLUMNS):
                self.execute(f"DELETE FROM {table}")
                records, count = iter(source.read(f"SELECT * FROM {table} ORDER BY id")), 0
                while chunk := list(islice(records, _ROWS_PER_COPY)):
                    count += len(chunk)
                    for statement in _upserts(table, columns, columns[1:], chunk):
                        self.execute(*statement)
                copied.append(count)
        return copied[0], copied[1]

    def report(self, query: report.Query) -> list[report.Line]:
        return report.run(query, self.read, self.concatenate)

    @property
    def _owned(self) -> str:
        return f"slot BETWEEN {self.slots.start} AND {self.slots.stop - 1}"


def _upserts(
    table: str, columns: Sequence[str], changing: Sequence[str], records: Sequence[Record]
) -> Iterator[tuple[str, Sequence[Any]]]:
    for chunk in _chunks(records):
        values = ",".join([f"({','.join('?' * len(columns))})"] * len(chunk))
        updates = ", ".join(f"{column} = excluded.{column}" for column in changing)
        yield f"INSERT INTO {table} VALUES {values} ON CONFLICT (id) DO UPDATE SET {updates}", [*chain(*chunk)]


def _deletes(table: str, ids: Sequence[int]) -> Iterator[tuple[str, Sequence[Any]]]:
    for chunk in _chunks(ids):
        yield f"DELETE FROM {table} WHERE id IN ({','.join('?' * len(chunk))})", chunk


def _chunks(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """A few large statements, since each one has to win the GIL back from the loop.

    Above 16 rows their sizes are powers of two, so that few different ones are ever compiled.
    """
    start = 0
    while left := len(items) - start:
        size = left if left <= 16 else min(_ROWS_PER_STATEMENT, 1 << left.bit_length() - 1)
        yield items[start : start + size]
        start += size
