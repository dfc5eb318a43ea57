"""Commits are appended to a log. Once that has outgrown the state, the state is written whole and the log is cut.

A checkpoint is written a chunk at a time beside the one in force, and takes over in one small transaction. The `head`
note says which chunks are in force, and how far the log reaches, so a row that goes missing is noticed.

A state of an older format is migrated as it is read. It stays as it was on disk until the first write, which replaces
it in one transaction. So a crash leaves either format whole, and a start that is refused changes nothing.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from updater.jobs import Job, finish
from updater.monitors import make_monitor
from updater.state import codec
from updater.state.log import WriteError
from updater.state.records import AnyRecord
from updater.state.state import State
from updater.store import chunks, migrations
from updater.store.database import BLOCKS, FILE, Database, StateError, private_file, sync_folder

SHORTEST_LOG_BYTES = 2**20
OVERDUE_LOG_BYTES = 4 * SHORTEST_LOG_BYTES
LONGEST_LOG_COMMITS = 2000  # each costs time at a restart, however small it is
KEY_BYTES = 50  # about what a key takes in a checkpoint, for a state that has grown since its last


class Head(msgspec.Struct, frozen=True):
    """How far the log reaches, and which checkpoint is in force."""

    position: int = 0  # of the last commit
    checkpoint: int = 0  # the position that the chunks stand for
    first_chunk: int = 1
    chunks: int = 0
    outline_chunks: int = 0


class Store:
    """The state on disk: a checkpoint, and the log of commits since then."""

    def __init__(self, folder: str | Path) -> None:
        self.database = Database(Path(folder), {"head": codec.encode(Head())})
        self._head = Head()
        self._job: Job[None] | None = None
        self._log_bytes = self._checkpoint_bytes = 0
        self._steps = migrations.steps_from(self.database.format)
        self._migrated: State | None = None  # while the disk still holds its older format

    def load(self) -> State:
        """The checkpoint, with the log applied. Raises StateError rather than return less than was committed."""
        saved = self._read_checkpoint()
        state = State(make_monitor)
        head = self._head
        position = head.checkpoint
        with self._reading():
            if saved:
                for step in self._steps:
                    saved = step.checkpoint(saved)
                state.restore(saved)
            del saved  # Or it would keep every array that the log makes the state outgrow.
            for place, data in self.database.read("log", "position > ? AND position <= ?", position, head.position):
                if place != position + 1:
                    break
                position = place
                self._log_bytes += len(data)
                for record in self._records(data):
                    state.replay(record)
        if position != head.position:
            raise self.database.damaged(f"commit {position + 1} of {head.position} is missing")
        for step in self._steps:
            step.notes(self.note, state)
        self._migrated = state if self._steps else None
        return state

    def _records(self, commit: bytes) -> list[AnyRecord]:
        for step in self._steps:
            commit = codec.encode([step.record(record) for record in codec.decode(commit)])
        return codec.decode_records(commit)

    def _store_migrated(self) -> None:
        if self._migrated is None:
            return
        database = self.database
        position = self._head.position
        outline_chunks, pieces = finish(chunks.split(self._migrated.save()))
        with database.transaction():
            database.sql.execute("DELETE FROM log")
            database.sql.execute("DELETE FROM chunks")
            database.sql.execute("DELETE FROM notes")
            database.sql.execute(BLOCKS)
            for number, chunk in enumerate(pieces, 1):
                database.put("chunks", number, chunk)
            head = Head(position, position, 1, number, outline_chunks)
            database.put("notes", "head", codec.encode(head))
            database.sql.execute(f"PRAGMA user_version = {migrations.FORMAT}")
        self._head = head
        self._log_bytes = 0
        self._migrated = None

    def _read_checkpoint(self) -> dict[str, Any]:
        database = self.database
        with self._reading():
            head = self._head = msgspec.convert(self.note("head"), Head)
            database.check_whole(head.position)
            span = ("id BETWEEN ? AND ?", head.first_chunk, head.first_chunk + head.chunks - 1)
            count, size = database.sql.execute(
                f"SELECT count(*), total(length(data)) FROM chunks WHERE {span[0]}", span[1:]
            ).fetchone()
            if count != head.chunks:
                raise database.damaged("part of the checkpoint is missing")
            self._checkpoint_bytes = int(size)
            found = (data for _, data in database.read("chunks", *span))
            return chunks.join(head.outline_chunks, found) if count else {}

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise self.database.damaged(str(error)) from None
        except ValueError as error:
            raise StateError(f"cannot open {self.database.path}: {error}") from None

    def append(self, records: Sequence[AnyRecord]) -> None:
        self.database.check_in_place()
        self._store_migrated()
        data = codec.encode(records)
        head = replace(self._head, position=self._head.position + 1)
        with self.database.transaction():
            self.database.put("log", head.position, data)
            self.database.put("notes", "head", codec.encode(head))
        self._head = head
        self._log_bytes += len(data)
        with suppress(OSError):  # the commit stands without it
            self.database.witness.write(head.position)

    @property
    def commits_since_checkpoint(self) -> int:
        return self._head.position - self._head.checkpoint

    def is_checkpoint_due(self, state: State) -> bool:
        """Not while new keys make the state grow faster than the log, when a checkpoint would save nothing."""
        size = self._state_bytes(state)
        if self._log_bytes > max(SHORTEST_LOG_BYTES, size):
            return True
        return self.commits_since_checkpoint > max(LONGEST_LOG_COMMITS, size // 20_000)

    def is_checkpoint_overdue(self, state: State) -> bool:
        """The log is so long that earlier checkpoints must have been cut short."""
        return self._log_bytes > max(OVERDUE_LOG_BYTES, 2 * self._state_bytes(state))

    def _state_bytes(self, state: State) -> int:
        return max(self._checkpoint_bytes, KEY_BYTES * sum(stream.size for stream in state.streams.values()))

    def checkpoint(self, state: State) -> Job[None]:
        """Call with nothing staged; commits may go on while the job runs. After a WriteError the old one holds."""
        self._store_migrated()
        if self._job:
            self._job.close()  # two would write to the same chunks
        self._job = self._write_checkpoint(state.save(), self._head, self._log_bytes)
        return self._job

    def _write_checkpoint(self, saved: dict[str, Any], then: Head, log_bytes: int) -> Job[None]:
        database = self.database
        first = then.first_chunk + then.chunks
        count = 0
        size = 0
        yield
        outline_chunks, pieces = yield from chunks.split(saved)
        self.keep("head", self._head)  # an earlier try may have reached the disk though it reported failure
        try:
            for chunk in pieces:
                with database.transaction(synced=False):
                    database.put("chunks", first + count, chunk)
                count = count + 1
                size = size + len(chunk)
                yield
        except WriteError:
            yield from self._delete("chunks", "id >= ?", first)  # the log needs the room more
            raise
        head = Head(self._head.position, then.position, first, count, outline_chunks)
        self.keep("head", head)
        self._head = head
        self._checkpoint_bytes = size
        self._log_bytes = self._log_bytes - log_bytes
        yield from self._delete("log", "position <= ?", then.position)
        yield from self._delete("chunks", "id NOT BETWEEN ? AND ?", first, first + count - 1)
        while database.one("PRAGMA freelist_count") * 16384 > 3 * max(size, SHORTEST_LOG_BYTES):
            with database.transaction(synced=False):  # the state has shrunk: give the room back
                for _ in range(64):
                    database.sql.execute("PRAGMA incremental_vacuum(1)").fetchall()
            yield

    def _delete(self, table: str, condition: str, *parameters: int) -> Job[None]:
        query = f"SELECT rowid, length(data) FROM {table} WHERE {condition} LIMIT 500"
        while rows := self.database.sql.execute(query, parameters).fetchall():
            count = 1 + int(np.searchsorted(np.cumsum([length for _, length in rows]), 4 * chunks.CHUNK_BYTES))
            with self.database.transaction(synced=False):
                self.database.sql.executemany(f"DELETE FROM {table} WHERE rowid = ?", [row[:1] for row in rows[:count]])
            yield

    def block_ids(self) -> list[int]:
        return [id for (id,) in self.database.sql.execute("SELECT id FROM blocks")]

    def put_blocks(self, blocks: Sequence[tuple[int, bytes]]) -> None:
        with self.database.transaction(synced=False):
            for id, data in blocks:
                self.database.put("blocks", id, data)

    def block(self, id: int) -> bytes:
        """Raises StateError."""
        for _, data in self.database.read("blocks", "id = ?", id):
            return data
        raise self.database.damaged(f"block {id} of the history is missing")

    def delete_blocks(self, ids: Sequence[int]) -> None:
        with self.database.transaction(synced=False):
            self.database.sql.executemany("DELETE FROM blocks WHERE id = ?", [[id] for id in ids])

    def note(self, name: str) -> Any:
        """A value kept beside the state, or None."""
        return next((codec.decode(data) for _, data in self.database.read("notes", "name = ?", name)), None)

    def keep(self, name: str, value: Any) -> None:
        """Raises WriteError."""
        with self.database.transaction():
            self.database.put("notes", name, codec.encode(value))

    def close(self) -> None:
        self.database.close()


def backup(folder: str | Path, target: str | Path) -> None:
    """Copy the state as of one commit, while a daemon may go on writing. The copy is then opened, to prove it."""
    source, copy = Path(folder) / FILE, Path(target) / FILE
    if not source.exists():
        raise StateError(f"there is no state in {folder}; make the backup on the daemon's own machine")
    if copy.exists():
        raise StateError(f"{target} already holds a state; choose an empty folder")
    draft = copy.with_suffix(".part")
    try:
        os.close(private_file(draft))
        # Read-only, as a second connection that writes or checkpoints can corrupt the file in SQLite before 3.51.3.
        with (
            closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as reader,
            closing(sqlite3.connect(draft)) as writer,
        ):
            reader.backup(writer)
        draft.rename(copy)
        sync_folder(copy.parent)
    except (OSError, sqlite3.Error) as error:
        if draft.exists():
            draft.unlink()
        raise StateError(f"cannot copy the state to {target}: {getattr(error, 'strerror', error)}") from None
    with closing(Store(target)) as store:
        store.load()
