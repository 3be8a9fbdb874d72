"""Reading JSON of unknown shape: a value of the wrong type reads as empty."""

import hashlib
import json
import unicodedata
from datetime import UTC, datetime
from typing import Any, Literal

Json = dict[str, Any]
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(9000, 1, 1, tzinfo=UTC)
LONGEST_TIME = 100
DEEPEST_INDENT = 24
MARKS_CHECKED_EVERY = 256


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
    """A whole number that is not negative. Some exporters write numbers as text."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 13:
        return int(value)
    return int(value) if type(value) in (int, float) and 0 < value < 2**40 else 0


def moment(value: Any) -> datetime | None:
    """An ISO 8601 time. One with no offset is UTC."""
    if not isinstance(value, str) or len(value) > LONGEST_TIME:
        return None
    try:
        parsed = datetime.fromisoformat(value.upper())
    except ValueError:
        return None
    if parsed.tzinfo is None:
        parsed = parsed.replace(tzinfo=UTC)
    return parsed.astimezone(UTC) if EARLIEST <= parsed < LATEST else None


def timestamp(at: datetime) -> str:
    return at.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _is_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST_INDENT):
        members = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list))
        level = [member for group in members for member in group]
        if not level:
            return False
    return True


def as_text(value: Any) -> str:
    """Any value as text. JSON is indented unless it is deeply nested, since each line would pay for the whole depth."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, indent=None if _is_deep(value) else 2, ensure_ascii=False)


def normalized(form: Literal["NFC", "NFD", "NFKC"], words: str) -> str:
    """The text in a Unicode normal form.

    Python sorts a run of combining marks in quadratic time, so a run longer than any script has is done in parts.
    """
    parts = []
    start = 0
    for end in range(MARKS_CHECKED_EVERY, len(words), MARKS_CHECKED_EVERY):
        if words[end] >= "\u0300" and all(
            map(unicodedata.combining, unicodedata.normalize("NFKD", words[end - 30 : end]))
        ):
            parts.append(unicodedata.normalize(form, words[start:end]))
            start = end
    parts.append(unicodedata.normalize(form, words[start:]))
    return "".join(parts)


def first_of(row: Json, names: tuple[str, ...]) -> Any:
    """The value of the first of these members that is there and is not null."""
    for name in names:
        if (value := row.get(name)) is not None:
            return value
    return None
