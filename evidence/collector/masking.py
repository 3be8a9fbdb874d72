"""Masking secrets in a log before it is hashed, so that they never leave the machine."""

import contextlib
import json
from typing import Any

from evidence.findings.detection import mask_secrets
from evidence.formats.json_records import Record, read_records


def _masked(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _masked(member, key) for key, member in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    if not isinstance(value, str):
        return value
    # With its member's name, which is all that marks some secrets: {"password": "..."}
    named = mask_secrets(f"{name}: {value}")
    return named.removeprefix(f"{name}: ") if named.startswith(f"{name}: ") else mask_secrets(value)


def _masked_record(record: Record) -> bytes:
    """One that is unreadable, or nested too deeply to walk, is masked as plain text."""
    if record.value is not None:
        with contextlib.suppress(RecursionError):
            masked = _masked(record.value)
            return record.raw if masked == record.value else json.dumps(masked, separators=(",", ":")).encode()
    return mask_secrets(record.raw.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def mask_log(data: bytes) -> bytes:
    """A log with no secret keeps its bytes, and so its digest."""
    records = read_records(data)
    lines = [_masked_record(record) for record in records]
    return data if lines == [record.raw for record in records] else b"\n".join(lines).removesuffix(b"\n") + b"\n"
