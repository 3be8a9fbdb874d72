"""What shows that two logs are of one session, beyond the id that each claims."""

from dataclasses import dataclass

from evidence.formats.logs.reading import read_log
from evidence.formats.logs.session import EventKind
from evidence.formats.values import canonical, sha256
from evidence.retention.mentions import event_text, leaves
from evidence.retention.openings import SPOKEN

# Anything shorter could be the same in two logs by chance.
SHORTEST_CALL_ID, SHORTEST_UNTIMED_TEXT = 16, 40


@dataclass(frozen=True)
class Ties:
    """Hashes of a log's content."""

    # Its events with their times, as a snapshot or fork repeats them, and its calls' ids, as a hook log does.
    events: frozenset[str] = frozenset()
    # Its calls' arguments. One of those is the task of each subagent that it started.
    arguments: frozenset[str] = frozenset()
    # If it is a subagent's log, its first prompt.
    task: str = ""

    def agree(self, other: "Ties") -> bool:
        return not self.events.isdisjoint(other.events) or self.task in other.arguments or other.task in self.arguments


def _hash(*parts: str) -> str:
    return sha256(canonical(parts))[:24]


def ties_of(data: bytes) -> Ties:
    log = read_log(data)
    events = set()
    arguments: set[str] = set()
    for event in log.events:
        if event.kind not in SPOKEN:
            continue
        text = event_text(event)
        if len(text) >= (1 if event.at else SHORTEST_UNTIMED_TEXT):
            events.add(_hash(event.kind, str(event.at), text))
        if len(event.call_id) >= SHORTEST_CALL_ID:
            events.add(_hash(event.call_id))
        if event.kind == EventKind.CALL:
            arguments.update(_hash(leaf.strip()) for leaf in leaves(event.data))
    task = next((event.text.strip() for event in log.events if event.kind == EventKind.PROMPT), "")
    return Ties(frozenset(events), frozenset(arguments), _hash(task) if task and log.parent_id else "")
