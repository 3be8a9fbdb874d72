from collections.abc import Iterable
from typing import NamedTuple


class Detection(NamedTuple):
    kind: str
    start: int
    end: int


def byte_for_character(text: str) -> bytes:
    """RE2 is fastest on bytes and refuses lone surrogates. Positions in this are positions in the text."""
    return text.encode("ascii", "replace")


def without_overlaps(detections: Iterable[Detection]) -> list[Detection]:
    """In order of position, keeping the one given first wherever two overlap."""
    kept = []
    taken = bytearray()
    for found in detections:
        if taken.find(1, found.start, found.end) < 0:
            taken += bytes(max(found.end - len(taken), 0))
            taken[found.start : found.end] = b"\1" * (found.end - found.start)
            kept.append(found)
    return sorted(kept, key=lambda found: found.start)
