"""Counting terms in stored logs. This half of a text search needs no database, so it runs in other processes."""

from collections.abc import Sequence
from typing import Protocol

from apeportal.errors import TooLarge
from apeportal.storage.cipher import Damaged, Reader, read_blob
from evidence.formats.matching import Finder
from evidence.formats.packing import SQLITE, decompressed
from evidence.records.contents import content_of_file

# A log's id, its blob's name and its key.
Stored = tuple[int, str, bytes]
# How many logs were read, and each hit's id with a count for each term, or None if it is damaged. No term is in it.
Scanned = tuple[int, list[tuple[int, list[int] | None]]]


class Counting(Protocol):
    def __init__(self, terms: Sequence[str]) -> None: ...

    def counts(self, data: bytes) -> dict[str, int]: ...


def _counts(finder: Counting, received: bytes) -> dict[str, int]:
    data = decompressed(received)
    if data.startswith(SQLITE):  # its pages cut long texts apart, but also keep rows that were deleted
        return finder.counts(data) | finder.counts(content_of_file(data))
    return finder.counts(data)


def scan_stored(read: Reader, terms: list[str], logs: list[Stored], finder_class: type[Counting] = Finder) -> Scanned:
    finder = finder_class(terms)
    hits: list[tuple[int, list[int] | None]] = []
    for pk, blob, key in logs:
        try:
            if counts := _counts(finder, read_blob(read, blob, key)):
                hits.append((pk, [counts.get(term, 0) for term in terms]))
        except (Damaged, TooLarge):
            hits.append((pk, None))
    return len(logs), hits
