"""What a search or an incident wants to know of one log. These read a log's bytes, so they run within its budget."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from evidence.findings.scanner import hide_secrets, scan_for_sensitive
from evidence.formats.logs.readers import read_log
from evidence.formats.matching import readings, spans, unescape
from evidence.formats.values import as_text

CONTEXT = 100
MOST_EXCERPTS = 20


class Excerpt(NamedTuple):
    event: int
    kind: str
    before: str
    found: str
    after: str


def excerpts_in(data: bytes, term: str) -> list[Excerpt]:
    """The first place in each event, with secrets masked."""
    found = []
    for position, event in enumerate(read_log(data).events):
        for text in readings(f"{event.tool} {event.text} {as_text(event.data)}".strip()):
            if spans(text, term):
                masked = hide_secrets(text)
                start, end = next(iter(spans(masked, term)), (0, 0))
                before = masked[max(start - CONTEXT, 0) : start]
                after = masked[end : end + CONTEXT]
                found.append(Excerpt(position, event.kind, before, masked[start:end], after))
                break
        if len(found) == MOST_EXCERPTS:
            break
    return found


@dataclass
class Sensitive:
    """One kind of secret or personal data in one log."""

    first_event: int
    # Hashes of the values, only to count them.
    values: set[bytes] = field(default_factory=set)


def sensitive_in(data: bytes) -> dict[str, Sensitive]:
    kinds: dict[str, Sensitive] = {}
    for position, event in enumerate(read_log(data).events):
        text = f"{event.text}\n{unescape(as_text(event.data))}"
        for found in scan_for_sensitive(text):
            value = text[found.start : found.end].encode(errors="replace")
            kinds.setdefault(found.kind, Sensitive(position)).values.add(hashlib.blake2b(value, digest_size=8).digest())
    return kinds
