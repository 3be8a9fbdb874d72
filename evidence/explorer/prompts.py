"""A log's first prompt. This reads a log's bytes, so it runs within a budget."""

from collections.abc import Iterable

from evidence.formats.logs.reading import read_log
from evidence.formats.logs.session import Event, EventKind

LONGEST_PROMPT = 4000


def first_prompt(events: Iterable[Event]) -> str:
    """Its beginning, on one line. Its secrets are not masked."""
    for event in events:
        if event.kind == EventKind.PROMPT and event.text.strip():
            return " ".join(event.text[:LONGEST_PROMPT].split())
    return ""


def first_prompt_in(data: bytes) -> str:
    return first_prompt(read_log(data).events)
