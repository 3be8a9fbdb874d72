"""The sessions recorded on this machine: masking their secrets, queuing them for upload, and deleting old ones."""

import contextlib
import fcntl
import json
import time
from pathlib import Path
from typing import Any

from evidence.collector.outbox import Outbox
from evidence.collector.state import RecordedRepository, State, replace_file
from evidence.findings.detection import mask_secrets
from evidence.formats.json_records import Record, read_records
from evidence.registries.protocol import LOGS

# A session this quiet is taken to have ended, since a harness that crashes or is closed does not say so.
IDLE_SECONDS = 15 * 60
KEPT_DAYS = 30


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
    """A record that is unreadable, or nested too deeply to walk, is masked as plain text."""
    if record.value is not None:
        with contextlib.suppress(RecursionError):
            masked = _masked(record.value)
            return record.raw if masked == record.value else json.dumps(masked, separators=(",", ":")).encode()
    return mask_secrets(record.raw.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def mask_log(data: bytes) -> bytes:
    """Replaces the secrets in a log. One with no secret keeps its bytes, and so its digest."""
    records = read_records(data)
    lines = [_masked_record(record) for record in records]
    return data if lines == [record.raw for record in records] else b"\n".join(lines).removesuffix(b"\n") + b"\n"


def recorded(repository: RecordedRepository) -> list[Path]:
    return sorted(repository.sessions.glob("*.jsonl"))


def read_rows(path: Path) -> bytes:
    """Reads a session's log under a lock, so that no row is half written."""
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return file.read()


def queue(state: State, repository: RecordedRepository, path: Path) -> bytes:
    """Puts a snapshot of the session in the outbox, and returns those bytes."""
    rows = read_rows(path)
    data = mask_log(rows) if repository.masks else rows
    Outbox(state).put(repository.to, LOGS, data)
    replace_file(path.with_suffix(".queued"), b"%d" % len(rows))
    return data


def is_queued(path: Path) -> bool:
    """Whether the log has not grown since it was last queued."""
    mark = path.with_suffix(".queued")
    return mark.exists() and int(mark.read_bytes()) == path.stat().st_size


def queue_all(state: State, repository: RecordedRepository) -> None:
    for path in recorded(repository):
        if not is_queued(path):
            queue(state, repository, path)


def queue_ended(state: State, ended: str = "") -> None:
    """Queues the session whose path is `ended`, and those that have gone quiet. Deletes the old ones."""
    for repository in state.repositories().values():
        for path in recorded(repository):
            with contextlib.suppress(FileNotFoundError):  # another sender has just tidied it away
                idle = time.time() - path.stat().st_mtime
                if not is_queued(path):
                    if str(path) == ended or idle > IDLE_SECONDS:
                        queue(state, repository, path)
                elif idle > KEPT_DAYS * 24 * 3600:
                    path.unlink()
                    path.with_suffix(".queued").unlink()
