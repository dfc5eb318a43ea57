"""Where blocks of cells are kept: beside the state, or for an `Engine` in a temporary file."""

import sqlite3
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol


class Shelf(Protocol):
    """Numbered blocks. A write may raise WriteError, and is safe once the next commit is."""

    def block_ids(self) -> list[int]: ...

    def put_blocks(self, blocks: Sequence[tuple[int, bytes]]) -> None: ...

    def block(self, id: int) -> bytes: ...

    def delete_blocks(self, ids: Sequence[int]) -> None: ...


class TemporaryShelf:
    """SQLite keeps a database with no name in a small cache, and the rest in a file that only this process has."""

    @cached_property
    def _sql(self) -> sqlite3.Connection:
        connection = sqlite3.connect("", autocommit=True, check_same_thread=False)
        weakref.finalize(self, connection.close)
        connection.execute("CREATE TABLE blocks (id INTEGER PRIMARY KEY, data BLOB)")
        return connection

    def block_ids(self) -> list[int]:
        return [id for (id,) in self._sql.execute("SELECT id FROM blocks")]

    def put_blocks(self, blocks: Sequence[tuple[int, bytes]]) -> None:
        self._sql.executemany("INSERT INTO blocks VALUES (?, ?)", blocks)

    def block(self, id: int) -> bytes:
        return self._sql.execute("SELECT data FROM blocks WHERE id = ?", [id]).fetchone()[0]

    def delete_blocks(self, ids: Sequence[int]) -> None:
        self._sql.executemany("DELETE FROM blocks WHERE id = ?", [[id] for id in ids])
