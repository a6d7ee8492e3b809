"""The database in a folder, or in memory."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from hotkv.errors import HotKVError
from hotkv.storage.database import FORMAT_VERSION, Database, StorageError, damaged_error, newer_format_error
from hotkv.storage.history import Record
from hotkv.storage.scrub import leftovers

FILE_NAME = "hotkv.db"
_APPLICATION_ID = int.from_bytes(b"HtKV")
_PAGE_BYTES = 4096
_PAGES_PER_TIDY = 1024
_LOG_BYTES = 2048 * _PAGE_BYTES


class _Sqlite(Database):
    key_type = "INTEGER PRIMARY KEY"
    bytes_type = "BLOB"
    concatenate = "group_concat"

    _writer: sqlite3.Connection

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Record]:
        return self._writer.execute(sql, parameters)

    @contextmanager
    def transaction(self, statements: int = 2) -> Iterator[None]:
        with _as_storage_error():
            if statements == 1:
                yield
                return
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                yield


class MemoryDatabase(_Sqlite):
    """Serves reports under --memory. Only history is written to it."""

    def __init__(self) -> None:
        self._writer = _connect(":memory:")
        self._lock = threading.Lock()
        self._writer.executescript(";".join(self.schema()))

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Record]:
        with self.transaction(1):
            return list(self.execute(sql, parameters))

    @contextmanager
    def transaction(self, statements: int = 2) -> Iterator[None]:
        with self._lock, super().transaction(statements):
            yield

    def close(self) -> None:
        with self._lock:
            self._writer.close()


class FolderDatabase(_Sqlite):
    """Nothing opens the file for writing before the first transaction, so one that fails to load is left untouched."""

    def __init__(self, folder: Path) -> None:
        import filelock

        self.path = folder.expanduser().absolute() / FILE_NAME
        self._log = self.path.with_name(f"{FILE_NAME}-wal")
        self._lock = filelock.FileLock(self.path.with_suffix(".lock"), mode=0o600, thread_local=False)
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
            if not self.path.exists():
                self._create()
            self.path.chmod(self.path.stat().st_mode & 0o600)
            _check(self.path)
        except filelock.Timeout:
            raise HotKVError(f"another server is using {folder}: stop it, or give this one its own --dir") from None
        except (OSError, sqlite3.Error) as error:
            self._lock.release()
            raise HotKVError(f"cannot use {folder}: {error}. Choose another --dir, or --memory") from None
        except HotKVError:
            self._lock.release()
            raise

    def __str__(self) -> str:
        return str(self.path)

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Record]:
        with _as_storage_error(), closing(_connect(self.path, "ro")) as reader:
            yield from reader.execute(sql, parameters)

    @contextmanager
    def transaction(self, statements: int = 2) -> Iterator[None]:
        if not hasattr(self, "_writer"):
            with _as_storage_error():
                writer = _connect(self.path, "rw")
                writer.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                    "PRAGMA secure_delete = ON; PRAGMA cache_size = -4096; PRAGMA busy_timeout = 0;"
                    f"PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {_LOG_BYTES}"
                )
                # It stays open, since closing any descriptor of the file would drop SQLite's locks on it.
                self._file = self.path.open("r+b", buffering=0)
            self._writer = writer
        with super().transaction(statements):
            yield
        # The commit stands even if this fails.
        with suppress(sqlite3.Error, OSError):
            if self._log.stat().st_size > _LOG_BYTES:
                self._checkpoint()

    def tidy(self) -> bool:
        """Deleted rows are zeroed in place, but their earlier pages stay in the log until it is truncated."""
        with self.transaction(1):
            self._writer.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_TIDY})")
            (free_pages,) = self._writer.execute("PRAGMA freelist_count").fetchone()
            busy = not self._checkpoint() or self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        return bool(free_pages or busy)

    def close(self) -> None:
        if hasattr(self, "_writer"):
            with suppress(sqlite3.Error, OSError):
                self._checkpoint()
            self._writer.close()
            self._file.close()
        self._lock.release()

    def _checkpoint(self) -> bool:
        """False if a reader kept some of the log from reaching the file."""
        busy, frames, copied = self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if busy or copied < frames:
            return False
        (pages,) = self._writer.execute("PRAGMA page_count").fetchone()
        if frames and (gaps := leftovers(self._log, frames, pages)):
            for offset, size in gaps:
                self._file.seek(offset)
                self._file.write(bytes(size))
            os.fsync(self._file.fileno())
            # Cached pages would bring the leftovers back.
            self._writer.execute("PRAGMA shrink_memory")
        return True

    def _create(self) -> None:
        if self._log.exists():
            raise HotKVError(f"{self.path} is missing beside its log: restore it, or delete {FILE_NAME}-wal too")
        with _whole_file(self.path) as draft:
            draft.executescript(
                f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL; BEGIN;"
                f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
                f"{';'.join(self.schema())}; COMMIT"
            )


def back_up(folder: Path, target: Path) -> None:
    """Copies everything committed so far, while a server goes on writing."""
    source = folder.expanduser().absolute() / FILE_NAME
    if not source.exists():
        raise HotKVError(f"{folder} holds no HotKV data: give the server's --dir")
    if target.exists():
        raise HotKVError(f"{target} exists already: choose another name, or delete it")
    try:
        with closing(_connect(source, "ro")) as reader, _whole_file(target.absolute()) as draft:
            reader.backup(draft)
            draft.execute("PRAGMA journal_mode = DELETE")
    except (OSError, sqlite3.Error) as error:
        raise HotKVError(f"cannot back up to {target}: {error}") from None


def _connect(path: Path | str, mode: str = "rw") -> sqlite3.Connection:
    address = f"{path.as_uri()}?mode={mode}" if isinstance(path, Path) else path
    return sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)


@contextmanager
def _whole_file(path: Path) -> Iterator[sqlite3.Connection]:
    """A new owner-only database that appears under its name complete or not at all."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    try:
        with closing(_connect(draft)) as connection:
            yield connection
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _check(path: Path) -> None:
    try:
        with closing(_connect(path, "ro")) as reader:
            application, version = (
                reader.execute(f"PRAGMA {p}").fetchone()[0] for p in ("application_id", "user_version")
            )
            if application == _APPLICATION_ID and version > FORMAT_VERSION:
                raise newer_format_error(path, version)
            (tables,) = reader.execute(
                "SELECT COUNT(*) FROM sqlite_master WHERE name IN ('state', 'history')"
            ).fetchone()
            known = application == _APPLICATION_ID and tables == 2
            (verdict,) = reader.execute("PRAGMA quick_check(1)").fetchone() if known else ("not a HotKV database",)
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.OperationalError):
            raise
        verdict = str(error)
    if verdict != "ok":
        raise damaged_error(path, verdict)


@contextmanager
def _as_storage_error() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StorageError(str(error)) from error
