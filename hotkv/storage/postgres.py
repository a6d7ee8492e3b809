"""The database in PostgreSQL, in the schema `hotkv`. Its password reaches no message."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from hotkv.errors import HotKVError
from hotkv.rows import Kind
from hotkv.storage.database import FORMAT_VERSION, Database, StorageError, newer_format_error
from hotkv.storage.history import Record

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise HotKVError("PostgreSQL needs the cluster extra: pip install '.[cluster]' in HotKV's folder") from None

ADVISORY_LOCK = int.from_bytes(b"HtKV")
"""Held while the schema is made, a lease is taken, or data is copied."""
SUMMARY_KINDS = (Kind.PRICE, Kind.BUDGET, Kind.HOLD, Kind.EXACT_NAMESPACE, Kind.SEMANTIC_NAMESPACE)
_ROWS_PER_FETCH = 2000

Connection = psycopg.Connection[Any]


class Address:
    """Where PostgreSQL is. What the URL leaves out comes from the PG* variables."""

    def __init__(self, url: str) -> None:
        try:
            self._parameters: dict[str, Any] = conninfo_to_dict(url)
        except psycopg.Error:
            self._parameters = {"port": "?"}
        host, port, name = (str(self._parameters.get(key, "")) for key in ("host", "port", "dbname"))
        # An unescaped password spills into these, and from there into libpq's messages.
        if "@" in host + name or not re.fullmatch(r"[\d,]*", port):
            raise HotKVError("the PostgreSQL URL is malformed: percent-encode its password, or put that in PGPASSWORD")
        self._shown = f"PostgreSQL {host}{f':{port}' if port else ''}/{name}"

    def __str__(self) -> str:
        return self._shown

    def connect(self, name: str = "hotkv", idle_ms: int = 0, statement_ms: int = 0) -> Connection:
        """The server ends a pause in a transaction, or a statement, that takes longer. 0 is no limit."""
        parameters: dict[str, Any] = {"connect_timeout": 2, "tcp_user_timeout": 10_000, **self._parameters}
        parameters["application_name"] = name
        with as_storage_error():
            connection = psycopg.connect(**parameters, autocommit=True, cursor_factory=psycopg.RawCursor)
            connection.execute(
                f"SET search_path = hotkv; SET statement_timeout = {statement_ms};"
                f"SET idle_in_transaction_session_timeout = {idle_ms};"
                "SET default_transaction_isolation = 'read committed';"
                "SELECT set_config('synchronous_commit', 'on', false) "
                "WHERE current_setting('synchronous_commit') = 'off'"
            )
        return connection


class Link:
    """One connection, made again after it fails."""

    def __init__(self, address: Address, name: str = "hotkv", idle_ms: int = 0, statement_ms: int = 0) -> None:
        self._connect = partial(address.connect, name, idle_ms, statement_ms)
        self._connection: Connection | None = None

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Record]:
        with as_storage_error():
            cursor = self._open().execute(_numbered(sql), parameters or None)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with as_storage_error(), self._open().transaction():
            yield

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _open(self) -> Connection:
        if self._connection is None or self._connection.closed:
            self._connection = self._connect()
        return self._connection


class PostgresDatabase(Database):
    key_type = "BIGINT PRIMARY KEY"
    bytes_type = "BYTEA"
    concatenate = "string_agg"

    def __init__(self, address: Address, writer: Link | None = None) -> None:
        self._address = address
        self._writer = writer or Link(address)

    def __str__(self) -> str:
        return str(self._address)

    def prepare(self) -> None:
        """Makes the tables, or checks their format."""
        with self.transaction():
            self.execute("SELECT pg_advisory_xact_lock(?)", (ADVISORY_LOCK,))
            ((schema, made),) = self.execute("SELECT to_regnamespace('hotkv'), to_regclass('hotkv.format')")
            if not made:
                for statement in ([] if schema else ["CREATE SCHEMA hotkv"]) + self.schema():
                    self.execute(statement)
            ((version,),) = self.execute("SELECT version FROM format")
        if version > FORMAT_VERSION:
            raise newer_format_error(self, version)

    def schema(self) -> list[str]:
        return [
            *super().schema(),
            f"CREATE INDEX state_by_kind ON state (kind) WHERE kind IN ({', '.join(map(str, SUMMARY_KINDS))})",
            "CREATE TABLE leases (shard INTEGER PRIMARY KEY, shards INTEGER NOT NULL, token TEXT NOT NULL, "
            "node TEXT NOT NULL, address TEXT NOT NULL, expires_at TIMESTAMPTZ NOT NULL)",
            f"CREATE TABLE format AS SELECT {FORMAT_VERSION} AS version",
        ]

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Record]:
        return self._writer.execute(sql, parameters)

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Record]:
        with (
            as_storage_error(),
            self._address.connect() as reader,
            reader.transaction(),
            psycopg.RawServerCursor(reader, "reader") as cursor,
        ):
            cursor.execute(_numbered(sql), parameters or None, binary=True)
            while records := cursor.fetchmany(_ROWS_PER_FETCH):
                yield from records

    @contextmanager
    def transaction(self, statements: int = 2) -> Iterator[None]:
        with self._writer.transaction():
            yield

    def take_alone(self) -> None:
        """Until it is closed, no server can take a lease."""
        self.execute("SELECT pg_advisory_lock(?)", (ADVISORY_LOCK,))
        if list(self.execute("SELECT 1 FROM leases WHERE expires_at > clock_timestamp()")):
            raise HotKVError(f"a server is using {self}: stop every one first")
        self.execute("DELETE FROM leases")

    def close(self) -> None:
        self._writer.close()


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


@contextmanager
def as_storage_error() -> Iterator[None]:
    """Keeps the first line only: the details can quote a row."""
    try:
        yield
    except psycopg.Error as error:
        raise StorageError(f"PostgreSQL: {str(error).strip().partition(chr(10))[0]}") from None
