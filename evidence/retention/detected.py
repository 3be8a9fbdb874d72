"""Where a log holds personal data or secrets. This reads a log's bytes, so it runs within its budget."""

from collections import Counter
from dataclasses import dataclass, field

from evidence.findings.detection import detect
from evidence.formats.logs.reading import read_log
from evidence.retention.mentions import event_text
from evidence.retention.redacting import kind_of

POSITIONS_PER_KIND = 20
# Wider than the context that detection reads, so that no event bears on the next.
BETWEEN_EVENTS = "\n" + "\0" * 40


@dataclass
class Detected:
    counts: Counter[str] = field(default_factory=Counter)
    # The first few of each kind: the kind, the event, and the start and end in its text.
    positions: list[tuple[str, int, int, int]] = field(default_factory=list)


def detect_in_log(data: bytes) -> Detected:
    """The events are searched as one text, which costs a fraction of searching each."""
    found = Detected()
    texts = [event_text(event) for event in read_log(data).events]
    event = offset = 0
    for detected, start, end in detect(BETWEEN_EVENTS.join(texts)):
        while start > offset + len(texts[event]):
            offset += len(texts[event]) + len(BETWEEN_EVENTS)
            event += 1
        kind = kind_of(detected)
        found.counts[kind] += 1
        if found.counts[kind] <= POSITIONS_PER_KIND:
            found.positions.append((kind, event, start - offset, end - offset))
    return found
