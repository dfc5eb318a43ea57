"""One SQLite file in a private, locked folder. A state that is damaged or unknown is never opened or replaced."""

import fcntl
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from updater.core.log import WriteError
from updater_client.errors import UpdaterError

FORMAT = 2
APPLICATION = int.from_bytes(b"UPDT")
FILE = "state.db"
SCHEMA = """
    CREATE TABLE log (position INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE TABLE chunks (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE TABLE notes (name TEXT PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL);
"""


class StateError(UpdaterError):
    """The state cannot be used, and why."""


def checksum(place: object, data: Any) -> int:
    """Covers where the data belongs as well, so that a row cannot pass for another."""
    return zlib.crc32(data, zlib.crc32(str(place).encode()))


def private_file(path: Path) -> int:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


class Database:
    def __init__(self, folder: Path, first_notes: dict[str, bytes]) -> None:
        self.path = folder / FILE
        try:
            self._lock = private_file(folder / "lock")
        except OSError as error:
            raise StateError(f"cannot use {folder} for the state: {error.strerror}; check state_dir") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not self.path.exists():
                self._create(first_notes)
            self._open()
        except BaseException as error:
            os.close(self._lock)
            if isinstance(error, BlockingIOError):
                raise StateError(f"another daemon is using {folder}; stop it, or choose another state_dir") from None
            if isinstance(error, OSError | sqlite3.OperationalError):
                raise StateError(f"cannot open {self.path}: {getattr(error, 'strerror', error)}") from None
            if isinstance(error, sqlite3.Error):
                raise self.damaged(str(error)) from None
            raise

    def _create(self, first_notes: dict[str, bytes]) -> None:
        """Made under another name, so that a file under the real one is always whole."""
        if self.path.with_name(FILE + "-wal").exists():
            raise self.damaged("it is missing, but its write-ahead log is there")
        draft = self.path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        os.close(private_file(draft))
        connection = sqlite3.connect(draft)
        connection.executescript(
            f"PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {SCHEMA}"
            f"PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT};"
        )
        rows = [(name, checksum(name, data), data) for name, data in first_notes.items()]
        connection.executemany("INSERT INTO notes VALUES (?, ?, ?)", rows)
        connection.commit()
        connection.close()
        draft.rename(self.path)
        sync_folder(self.path.parent)

    def _open(self) -> None:
        self.sql = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        try:
            application, version = (self.one(f"PRAGMA {name}") for name in ("application_id", "user_version"))
            if application != APPLICATION:
                raise self.damaged("it is empty, or is not a state of updater")
            if version != FORMAT:
                wanted = "a newer" if version > FORMAT else "an older"
                raise StateError(f"{self.path} has format {version}, not {FORMAT}; it needs {wanted} updater")
            self.sql.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
                "PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 4000000"
            )
        except BaseException:
            self.sql.close()
            raise

    def damaged(self, cause: str) -> StateError:
        return StateError(f"{self.path} is damaged: {cause}. Restore a backup, or move the folder away to start empty")

    def one(self, query: str, *parameters: Any) -> Any:
        return self.sql.execute(query, parameters).fetchone()[0]

    def read(self, table: str, condition: str, *parameters: Any) -> Iterator[tuple[Any, bytes]]:
        """Places and their data, checked."""
        for place, stored, data in self.sql.execute(f"SELECT * FROM {table} WHERE {condition} ORDER BY 1", parameters):
            if not isinstance(data, bytes) or checksum(place, data) != stored:
                raise self.damaged(f"row {place} of {table} fails its checksum")
            yield place, data

    def put(self, table: str, place: object, data: Any) -> None:
        self.sql.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?)", (place, checksum(place, data), data))

    @contextmanager
    def transaction(self, synced: bool = True) -> Iterator[None]:
        """One that is not synced may be undone by a power cut, until the next one that is."""
        try:
            self.sql.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            self.sql.execute("BEGIN IMMEDIATE")
            yield
            self.sql.execute("COMMIT")
        except sqlite3.Error as error:
            if self.sql.in_transaction:  # on a full disk SQLite has rolled back already
                self.sql.rollback()
            raise WriteError(str(error)) from None

    def close(self) -> None:
        self.sql.close()
        os.close(self._lock)
