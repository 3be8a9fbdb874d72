"""Logs that begin with the same bytes, as the snapshots of a growing file do."""

import hashlib
import io
from collections.abc import Collection, Iterable

import msgspec


def longest_prefix(data: bytes, candidates: Iterable[tuple[int, str]]) -> str | None:
    """The digest of the longest candidate that the data begins with and goes beyond. Each is a length and a sha256.

    It reads the data once, however many candidates there are.
    """
    view = memoryview(data)
    running = hashlib.sha256()
    done = 0
    found = None
    for length, digest in sorted(candidates):
        if 0 < length < len(data):
            running.update(view[done:length])
            done = length
            if running.hexdigest() == digest:
                found = digest
    return found


def prefixes_named(data: bytes, digests: Collection[str]) -> dict[str, bytes]:
    """By sha256, those of the data's beginnings that have one of these. Each ends with a line, or with the data."""
    lines = io.BytesIO(data)
    running = hashlib.sha256()
    found = {}
    for line in lines:
        running.update(line)
        if (digest := running.hexdigest()) in digests:
            found[digest] = data[: lines.tell()]
    return found


def _is_record(line: bytes) -> bool:
    try:
        return isinstance(msgspec.json.decode(line), dict)
    except (ValueError, RecursionError):
        return False


def last_seam(data: bytes) -> int:
    """The last place at which the data can be cut so that the two parts have the records of the whole, or 0.

    That holds whatever is added to the data, since the second part begins with a line that is a whole record.
    """
    if not _is_record(data[: data.find(b"\n") + 1]):
        return 0
    end = data.rfind(b"\n")
    while (start := data.rfind(b"\n", 0, end) + 1) and not _is_record(data[start:end]):
        end = start - 1
    return start
