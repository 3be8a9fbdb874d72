"""The name under which a log is downloaded."""

import re

from evidence.formats.packing import GZIP, SQLITE, is_compressed
from evidence.records.models import Log

OPENING = 2**16
ROW_FOLLOWS = re.compile(rb"\}\r?\n\{")


def _extension(data: bytes) -> str:
    if is_compressed(data):
        return "gz" if data.startswith(GZIP) else "zst"
    if data.startswith(SQLITE):
        return "db"
    opening = data[:OPENING].lstrip(b"\xef\xbb\xbf \t\r\n")
    if not opening.startswith((b"{", b"[")):
        return "txt"
    return "jsonl" if ROW_FOLLOWS.search(data) else "json"


def file_name(log: Log, data: bytes) -> str:
    """Such as `claude-code-2026-03-01-3fe63b9d1e.jsonl`. It holds none of the log's text."""
    return f"{log.format or 'log'}-{log.dated_at:%Y-%m-%d}-{log.digest[:10]}.{_extension(data)}"
