"""What retention wants to know of one log. These functions read its bytes, so they run within a budget."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from apeportal.core.batching import groups
from evidence.findings.detection import Detection
from evidence.findings.scanner import scan_for_sensitive
from evidence.formats.logs import side_files
from evidence.formats.logs.events import Event, EventKind
from evidence.formats.logs.growing import GrowingLog
from evidence.formats.logs.readers import read_log
from evidence.formats.values import canonical, sha256
from reviews.retention.erasure.mentions import event_text, leaves, mentions_any
from reviews.retention.erasure.redaction import kind_of

POSITIONS_PER_KIND = 20
# Wider than the context that detection reads, so that no event bears on the next.
BETWEEN_EVENTS = "\n" + "\0" * 40
EVENTS_PER_BLOCK = 1000
CHARACTERS_PER_BLOCK = 2**16


@dataclass
class Detected:
    counts: Counter[str] = field(default_factory=Counter)
    # The first few of each kind: the kind, the event, and the start and end in its text.
    positions: list[tuple[str, int, int, int]] = field(default_factory=list)


class Detector:
    """What detection in one snapshot leaves for a longer one."""

    def __init__(self) -> None:
        self.log = GrowingLog()
        # By the digest of each block of events.
        self.known: dict[str, list[Detection]] = {}

    def scan(self, text: str) -> list[Detection]:
        digest = sha256(text.encode(errors="surrogatepass"))
        if digest not in self.known:
            self.known[digest] = scan_for_sensitive(text)
        return self.known[digest]

    def shrink(self) -> bool:
        self.log = GrowingLog()  # detection reads nearly all of it, so loading it would cost as much as parsing
        return True


def detect_in_log(data: bytes, earlier: Detector | None = None) -> Detected:
    """Finds personal data and secrets. Events are searched in blocks, which is much faster than each alone."""
    found = Detected()
    read, scan = (earlier.log.read, earlier.scan) if earlier else (read_log, scan_for_sensitive)
    first = 0
    for texts in groups(map(event_text, read(data).events), EVENTS_PER_BLOCK, len, CHARACTERS_PER_BLOCK):
        event = offset = 0
        for detected, start, end in scan(BETWEEN_EVENTS.join(texts)):
            while start > offset + len(texts[event]):
                offset += len(texts[event]) + len(BETWEEN_EVENTS)
                event += 1
            kind = kind_of(detected)
            found.counts[kind] += 1
            if found.counts[kind] <= POSITIONS_PER_KIND:
                found.positions.append((kind, first + event, start - offset, end - offset))
        first += len(texts)
    return found


# A fork copies the conversation, and may leave out the harness's bookkeeping before it.
SPOKEN = (EventKind.PROMPT, EventKind.REPLY, EventKind.CALL, EventKind.RESULT)


def _conversation(data: bytes) -> list[Event]:
    return [event for event in read_log(data).events if event.kind in SPOKEN]


def _written_out(events: Sequence[Event]) -> bytes:
    return canonical([(event.kind, str(event.at), event_text(event)) for event in events])


def own_opening(data: bytes, terms: Sequence[str]) -> tuple[int, bytes]:
    """A log's opening: how many events it has, and those events as bytes.

    It runs to the first mention of a term, or else to the first reply.
    """
    events = _conversation(data)
    mentions = (n for n, event in enumerate(events, 1) if mentions_any(event_text(event), terms))
    replies = (n for n, event in enumerate(events, 1) if event.kind == EventKind.REPLY)
    count = next(mentions, 0) or next(replies, len(events))
    return count, _written_out(events[:count])


def openings(data: bytes, counts: Collection[int]) -> dict[int, bytes]:
    """For each of the counts, that many of a log's first events as bytes."""
    events = _conversation(data)
    return {count: _written_out(events[:count]) for count in counts}


# Anything shorter could be the same in two logs by chance.
SHORTEST_CALL_ID = 16
SHORTEST_UNTIMED_TEXT = 40


@dataclass(frozen=True)
class Ties:
    """Hashes of a log's content, which show whether two logs are of one session."""

    # Its events with their times, as a snapshot or fork repeats them, and its calls' ids, as a hook log does.
    events: frozenset[str] = frozenset()
    # Its calls' arguments. One of those is the task of each subagent that it started.
    # Also the opening of each output that it left to a side file.
    arguments: frozenset[str] = frozenset()
    # If it is a subagent's log, its first prompt. If it is a side file, its opening.
    task: str = ""

    def agree(self, other: "Ties") -> bool:
        return not self.events.isdisjoint(other.events) or self.task in other.arguments or other.task in self.arguments


def _hash(*parts: str) -> str:
    return sha256(canonical(parts))[:24]


def _ties_in(event: Event) -> Ties:
    text = event_text(event)
    events = set()
    arguments: set[str] = set()
    if len(text) >= (1 if event.at else SHORTEST_UNTIMED_TEXT):
        events.add(_hash(event.kind, str(event.at), text))
    if len(event.call_id) >= SHORTEST_CALL_ID:
        events.add(_hash(event.call_id))
    if event.kind == EventKind.CALL:
        arguments.update(_hash(leaf.strip()) for leaf in leaves(event.data))
    elif event.kind == EventKind.RESULT and (opening := side_files.opening_in(event)):
        arguments.add(_hash(opening))
    return Ties(frozenset(events), frozenset(arguments))


class GrowingTies:
    """What finding the ties of one snapshot leaves for a longer one."""

    def __init__(self) -> None:
        self.log = GrowingLog()
        self.known: dict[int, tuple[Event, Ties]] = {}

    def of(self, position: int, event: Event) -> Ties:
        if position not in self.known or self.known[position][0] is not event:
            self.known[position] = event, _ties_in(event)
        return self.known[position][1]

    def shrink(self) -> bool:
        return False


def ties_of(data: bytes, earlier: GrowingTies | None = None) -> Ties:
    log = earlier.log.read(data) if earlier else read_log(data)
    events: set[str] = set()
    arguments: set[str] = set()
    for position, event in enumerate(log.events):
        if event.kind in SPOKEN:
            ties = earlier.of(position, event) if earlier else _ties_in(event)
            events |= ties.events
            arguments |= ties.arguments
    task = next((event.text.strip() for event in log.events if event.kind == EventKind.PROMPT), "")
    if log.format == side_files.SIDE_FILE:
        task = side_files.opening(log.events[0].text)
    return Ties(frozenset(events), frozenset(arguments), _hash(task) if task and log.parent_id else "")
