"""Reading JSON of unknown shape: a value of the wrong type reads as empty."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]
EARLIEST, LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return str(value) if type(value) in (int, float) else ""


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    """A list, where a lone value stands for a list of one."""
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def mappings(value: Any) -> list[Json]:
    return [item for item in items(value) if isinstance(item, dict)]


def count(value: Any) -> int:
    """Some exporters write numbers as text."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 13:
        return int(value)
    return int(value) if type(value) in (int, float) and 0 < value < 2**40 else 0


def moment(value: Any) -> datetime | None:
    """An ISO 8601 time. One with no offset is UTC."""
    try:
        parsed = datetime.fromisoformat(value.upper())
    except (AttributeError, ValueError):
        return None
    if parsed.tzinfo is None:
        parsed = parsed.replace(tzinfo=UTC)
    return parsed.astimezone(UTC) if EARLIEST <= parsed < LATEST else None


def timestamp(at: datetime) -> str:
    return at.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, indent=2, ensure_ascii=False)
