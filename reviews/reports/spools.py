"""Rows kept on disk, so that a report on a million sessions needs no more memory than a small one."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from apeportal.core.batching import batches

Row = TypeVar("Row")
Key = int | str
SCHEMA = """
PRAGMA cache_size = -256;
PRAGMA journal_mode = OFF;
CREATE TABLE spool (key UNIQUE, place, row);
CREATE INDEX in_order ON spool (place);
"""
ADD = "INSERT INTO spool VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET row = excluded.row"
READ_AT_ONCE = 2000


class Spool(Generic[Row]):
    """A temporary SQLite database. Its file has no name, so not even a killed process leaves it behind."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.executescript(SCHEMA)
        self._database.executemany(ADD, ((None, 0, pickle.dumps(row)) for row in rows))

    def append(self, row: Row, key: Key | None = None, place: Key = 0) -> None:
        """Rows come back in the order of `place`, then of arrival. A row replaces an earlier one with its `key`."""
        self._database.execute(ADD, (key, place, pickle.dumps(row)))

    def _rows(self, condition: str, *values: Key) -> Iterator[Row]:
        found = self._database.execute(f"SELECT row FROM spool {condition}", values)
        return (pickle.loads(row) for (row,) in found)

    def get(self, key: Key) -> Row | None:
        return next(self._rows("WHERE key = ?", key), None)

    def __iter__(self) -> Iterator[Row]:
        return self._rows("ORDER BY place, rowid")

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM spool").fetchone()[0]

    def batches(self) -> Iterator[list[Row]]:
        return batches(self, READ_AT_ONCE)


class Ids(Spool[int]):
    """A set of primary keys, in their order."""

    def update(self, ids: Iterable[int]) -> None:
        self._database.executemany(ADD, ((pk, pk, pickle.dumps(pk)) for pk in ids))
