"""One SQLite file in a private, locked folder. A state that is damaged or unknown is never opened or replaced."""

import fcntl
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from updater.state.log import WriteError
from updater.store.migrations import FORMAT, STEPS
from updater.store.witness import Witness
from updater_client.errors import UpdaterError

APPLICATION = int.from_bytes(b"UPDT")
FILE = "state.db"
BLOCKS = "CREATE TABLE blocks (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL)"
SCHEMA = f"""
    {BLOCKS};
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
    """The open file, with checksummed rows. `format` is the one that it is written in."""

    def __init__(self, folder: Path, first_notes: dict[str, bytes]) -> None:
        self.path = folder / FILE
        try:
            lock = private_file(folder / "lock")
        except OSError as error:
            raise StateError(f"cannot use {folder} for the state: {error.strerror}; check state_dir") from None
        with ExitStack() as opened:
            opened.callback(os.close, lock)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.witness = Witness(folder)
                opened.callback(self.witness.close)
                if not self.path.exists():
                    self._create(first_notes)
                self.sql = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
                opened.callback(self.sql.close)
                self._prepare()
            except BlockingIOError:
                raise StateError(f"another daemon is using {folder}; stop it, or choose another state_dir") from None
            except (OSError, sqlite3.OperationalError) as error:
                raise StateError(f"cannot open {self.path}: {getattr(error, 'strerror', error)}") from None
            except sqlite3.Error as error:
                raise self.damaged(str(error)) from None
            self.close = opened.pop_all().close

    def _create(self, first_notes: dict[str, bytes]) -> None:
        """Made under another name, so that a file under the real one is always whole."""
        if self.path.with_name(FILE + "-wal").exists():
            raise self.damaged("it is missing, but its write-ahead log is there")
        if commits := self.witness.read():
            raise self.damaged(f"it is missing, and with it {commits:,} acknowledged commits")
        draft = self.path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        os.close(private_file(draft))
        connection = sqlite3.connect(draft)
        connection.execute("PRAGMA fullfsync = ON")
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

    def _prepare(self) -> None:
        if self.one("PRAGMA application_id") != APPLICATION:
            raise self.damaged("it is empty, or is not a state of updater")
        self.format: int = self.one("PRAGMA user_version")
        if self.format != FORMAT and self.format not in STEPS:
            wanted = "a newer" if self.format > FORMAT else "an older"
            raise StateError(f"{self.path} has format {self.format}, not {FORMAT}; it needs {wanted} updater")
        self.sql.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
            "PRAGMA fullfsync = ON;"  # On macOS a plain fsync leaves the data in the drive's cache.
            "PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 4000000"
        )
        self.one("SELECT count(*) FROM sqlite_schema")  # the first read opens the write-ahead log
        self._files = {path: path.stat() for path in (self.path, self.path.with_name(FILE + "-wal"))}

    def check_in_place(self) -> None:
        """Writes to a deleted file succeed, and are lost when it is closed. Raises WriteError instead."""
        for path, opened in self._files.items():
            try:
                is_in_place = os.path.samestat(path.stat(), opened)
            except OSError:
                is_in_place = False
            if not is_in_place:
                raise WriteError(f"{path} has been deleted, moved or replaced")

    def check_whole(self, commits: int) -> None:
        """Raises StateError if more commits were acknowledged than the file holds."""
        acknowledged = self.witness.read()
        if commits < acknowledged:
            # Closing would delete the write-ahead log, in which an expert might still find the rest.
            self.sql.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
            raise StateError(
                f"{self.path} has lost the last {acknowledged - commits:,} of {acknowledged:,} acknowledged commits: "
                f"{FILE}-wal is damaged or missing, or the file is an older copy. Restore a whole backup, or delete "
                f"{self.witness.path} to start without them"
            )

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
