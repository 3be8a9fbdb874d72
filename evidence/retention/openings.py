"""How a log's conversation opens. These functions read a log's bytes, so they run within its budget."""

from collections.abc import Collection, Sequence

from evidence.formats.logs.reading import read_log
from evidence.formats.logs.session import Event, EventKind
from evidence.formats.values import canonical
from evidence.retention.mentions import event_text, mentions_any

# A fork copies the conversation, and may leave out the harness's bookkeeping before it.
SPOKEN = (EventKind.PROMPT, EventKind.REPLY, EventKind.CALL, EventKind.RESULT)


def _conversation(data: bytes) -> list[Event]:
    return [event for event in read_log(data).events if event.kind in SPOKEN]


def _written_out(events: Sequence[Event]) -> bytes:
    return canonical([(event.kind, str(event.at), event_text(event)) for event in events])


def own_opening(data: bytes, terms: Sequence[str]) -> tuple[int, bytes]:
    """Its number of events, and those events. It runs to the first mention of a term or else to the first reply."""
    events = _conversation(data)
    mentions = (n for n, event in enumerate(events, 1) if mentions_any(event_text(event), terms))
    replies = (n for n, event in enumerate(events, 1) if event.kind == EventKind.REPLY)
    count = next(mentions, 0) or next(replies, len(events))
    return count, _written_out(events[:count])


def openings(data: bytes, counts: Collection[int]) -> dict[int, bytes]:
    """Its first events, for each of these numbers of them."""
    events = _conversation(data)
    return {count: _written_out(events[:count]) for count in counts}
