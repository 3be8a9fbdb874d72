"""Counting terms in stored logs. This half of a text search needs no database, so it runs in other processes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from apeportal.errors import TooLarge
from apeportal.storage.cipher import Damaged, Reader, read_blob
from evidence.formats.matching import Finder
from evidence.formats.packing import SQLITE, decompressed
from evidence.formats.prefixes import last_seam
from evidence.records.contents import content_of_file
from evidence.records.pieces import Piece

# How many logs were read, and each hit's id with a count for each term, or None if it is damaged. No term is in it.
Scanned = tuple[int, list[tuple[int, list[int] | None]]]


class Batch(NamedTuple):
    # The last piece of each log, and the other pieces that those need.
    logs: Sequence[Piece]
    earlier: Sequence[Piece] = ()


class Counting(Protocol):
    # The keys that its counts can have beside the terms.
    also_counts: tuple[str, ...]

    def __init__(self, terms: Sequence[str]) -> None: ...

    def counts(self, data: bytes) -> dict[str, int]: ...


def counts_in(finder: Counting, received: bytes) -> dict[str, int]:
    data = decompressed(received)
    if data.startswith(SQLITE):  # its pages cut long texts apart, but also keep rows that were deleted
        return finder.counts(data) | finder.counts(content_of_file(data))
    return finder.counts(data)


def _count_along_chains(read: Reader, finder: Counting, batch: Batch) -> Iterator[tuple[int, dict[str, int]]]:
    """The counts of each log that can be read. Every piece is read once, for all the logs that begin with it."""
    wanted = {log.log_id for log in batch.logs}
    following = defaultdict(list)
    for piece in {piece.log_id: piece for piece in (*batch.earlier, *batch.logs)}.values():
        following[piece.prefix_id].append(piece)
    # Each piece with the counts up to the last seam before it, and the bytes since that seam.
    waiting: list[tuple[Piece, dict[str, int], bytes]] = [(piece, {}, b"") for piece in following[None]]
    while waiting:
        piece, settled, data = waiting.pop()
        try:
            data += read_blob(read, piece.blob, piece.key)
            if piece.log_id in following and (seam := last_seam(data)):
                settled = Counter(settled) + Counter(finder.counts(data[:seam]))
                data = data[seam:]
            if piece.log_id in wanted:
                counts = counts_in(finder, data)
                yield piece.log_id, Counter(settled) + Counter(counts) if settled else counts
        except (Damaged, TooLarge):
            continue
        waiting += ((later, settled, data) for later in following.get(piece.log_id, ()))


def scan_stored(read: Reader, terms: list[str], batch: Batch, finder_class: type[Counting] = Finder) -> Scanned:
    found = dict(_count_along_chains(read, finder_class(terms), batch))
    hits: list[tuple[int, list[int] | None]] = []
    for log in batch.logs:
        if (counts := found.get(log.log_id)) is None:
            hits.append((log.log_id, None))
        elif counts:
            hits.append((log.log_id, [counts.get(key, 0) for key in (*terms, *finder_class.also_counts)]))
    return len(batch.logs), hits
