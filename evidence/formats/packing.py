"""What a packed log holds: one that is compressed with zstd or gzip, or is OpenCode's SQLite database.

A log is stored and named as it was received. All that reads or searches it goes by what `unpacked` gives.
"""

import contextlib
import gzip
import io
import json
import sqlite3
import zlib
from collections.abc import Iterator

from backports import zstd

from apeportal.errors import TooLarge
from evidence.formats.json_records import LARGEST_FILE, refuse_oversize

GZIP = b"\x1f\x8b"
ZSTD = b"\x28\xb5\x2f\xfd"
# pzstd begins with a frame that readers skip.
SKIPPED_ZSTD = b"\x50\x2a\x4d\x18"
SQLITE = b"SQLite format 3\0"
SQLITE_JOURNALS = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
MOST_LAYERS = 3
PIECE = 2**20
# Stands after what could be read, where every reader takes it for an unreadable record.
DAMAGED = b"\n[The rest of this file is damaged.]"
# Each row of a database becomes a line of JSON, which names its table under this key.
TABLE = "sqlite_table"
SESSION_TABLES = {"session", "message", "part"}
# Rows take more room as JSON. Far more than this, and the database computes what it does not hold.
GROWTH = 20


def is_compressed(data: bytes) -> bool:
    return data.startswith((GZIP, ZSTD, SKIPPED_ZSTD))


def is_packed(data: bytes) -> bool:
    return is_compressed(data) or data.startswith(SQLITE)


def _decompressed_once(data: bytes, most: int) -> bytes:
    opener = gzip.open if data.startswith(GZIP) else zstd.open
    content = io.BytesIO()
    try:
        with opener(io.BytesIO(data), "rb") as file:
            while content.tell() < most and (piece := file.read1(min(PIECE, most - content.tell()))):
                content.write(piece)
    except (EOFError, OSError, zlib.error, zstd.ZstdError):
        content.write(DAMAGED)
    return content.getvalue()


def decompressed(data: bytes, most: int | None = None) -> bytes:
    """The bytes without their compression, or the first `most`. Refuses more than a file may have."""
    for _ in range(MOST_LAYERS):
        if not is_compressed(data):
            return data
        data = _decompressed_once(data, most or LARGEST_FILE + 1)
        refuse_oversize(len(data), "Unpacked, it")
    if is_compressed(data):
        raise TooLarge(f"It is compressed more than {MOST_LAYERS} times over.")
    return data


def _rows(data: bytes) -> Iterator[bytes]:
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        # Bytes 18 and 19 say that it has a write-ahead log, which a copy in memory cannot have.
        database.deserialize(data[:18] + b"\1\1" + data[20:])
        database.execute("PRAGMA trusted_schema = OFF")
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, len(data))
        database.text_factory = lambda value: value.decode(errors="replace")
        tables = [
            name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage")
        ]
        if not SESSION_TABLES.issubset(tables):
            return
        for table in sorted(tables, key=lambda name: name not in SESSION_TABLES):
            rows = database.execute('SELECT * FROM "{}"'.format(table.replace('"', '""')))
            names = [column[0] for column in rows.description]
            for row in rows:
                values = dict(zip(names, row, strict=True)) | {TABLE: table}
                yield json.dumps(values, ensure_ascii=False, default=database.text_factory).encode() + b"\n"


def database_rows(data: bytes) -> bytes:
    """OpenCode's database as lines of JSON. Any other stays as it is. Run it within a budget."""
    content = io.BytesIO()
    try:
        for row in _rows(data):
            content.write(row)
            if content.tell() > min(GROWTH * len(data), LARGEST_FILE):
                raise TooLarge(f"Its rows are over the limit of {LARGEST_FILE >> 20} MB, or {GROWTH} times its size.")
    except sqlite3.Error:
        content.write(DAMAGED if content.tell() else b"")
    return content.getvalue() or data


def unpacked(data: bytes) -> bytes:
    data = decompressed(data)
    return database_rows(data) if data.startswith(SQLITE) else data
