"""A person's names and addresses, in text and in logs."""

import bisect
import re
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evidence.findings.detection import mask_secrets
from evidence.formats.json_records import read_records
from evidence.formats.logs.reading import read_log
from evidence.formats.logs.session import Event
from evidence.formats.matching import DEEPEST_ESCAPING, Finder, Span, fold, readings, spans, unescape

REDACTED = "[redacted]"
REDACTION = re.compile(re.escape(REDACTED))
# PNG, JPEG, GIF and WebP in base64, in which any short name occurs by chance.
IMAGE = re.compile(
    r"(?:iVBORw0KGgo|(?<!\\)\\*/9j\\*/|R0lGOD|UklGR)(?:[A-Za-z0-9+/=]++|\\++(?:/|u002[bBfF]|u003[dD]))++"
)
ESCAPE = re.compile(r'\\ud[89ab]\w\w\\ud[c-f]\w\w|\\u[0-9a-f]{4}|\\(?-i:["\\/bfnrt])', re.IGNORECASE)


def mentions_any(text: str, terms: Sequence[str]) -> bool:
    return any(term in folded for folded in map(fold, readings(text)) for term in map(fold, terms))


def count_mentions(data: bytes, finder: Finder) -> dict[str, int]:
    """In a log, leaving out its images and the marks of an earlier redaction."""
    text = IMAGE.sub("", data.decode(errors="surrogateescape")).replace(REDACTED, "[]")
    return finder.counts(text.encode(errors="surrogateescape"))


def _unescaped(text: str, starts: array) -> tuple[str, array]:
    """The text with one level of escapes undone. `starts` has each character's first position, and the end."""
    pieces, moved, done = [], array("I"), 0
    for escape in ESCAPE.finditer(text):
        plain = unescape(escape[0])
        pieces += [text[done : escape.start()], plain]
        moved += starts[done : escape.start()] + starts[escape.start() : escape.start() + 1] * len(plain)
        done = escape.end()
    return "".join([*pieces, text[done:]]), moved + starts[done:]


def _spans(text: str, terms: Sequence[str]) -> Iterator[Span]:
    """Line by line, as no term spans two, and tracing positions through a whole large text is costly."""
    for line in re.finditer(".+", text):
        if mentions_any(reading := line[0], terms):
            starts = array("I", range(line.start(), line.end() + 1))
            for _ in range(DEEPEST_ESCAPING):
                yield from ((starts[start], starts[end]) for term in terms for start, end in spans(reading, term))
                if not ESCAPE.search(reading):
                    break
                reading, starts = _unescaped(reading, starts)


def locate(text: str, terms: Sequence[str]) -> list[Span]:
    """Where the terms stand, however deeply escaped: in order, joined where they overlap, and outside images."""
    found = list(_spans(text, terms))
    spared = sorted(match.span() for pattern in (IMAGE, REDACTION) for match in pattern.finditer(text))
    joined: list[Span] = []
    for start, end in sorted(set(found)):
        before = bisect.bisect_right(spared, start, key=lambda span: span[0])
        if before and end <= spared[before - 1][1]:
            continue
        if joined and start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def replace(text: str, terms: Sequence[str], mark: str = REDACTED) -> str:
    pieces, done = [], 0
    for start, end in locate(text, terms):
        pieces += [text[done:start], mark]
        done = end
    return "".join([*pieces, text[done:]])


def leaves(value: Any) -> Iterator[str]:
    """Every key and plain value in parsed JSON."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            waiting += reversed([part for pair in value.items() for part in pair])
        elif isinstance(value, list):
            waiting += reversed(value)
        elif value is not None:
            yield str(value)


def event_text(event: Event) -> str:
    return "\n".join([event.text, *leaves(event.data)]) if event.data else event.text


class Passage(NamedTuple):
    # None for text that the timeline does not show.
    event: int | None
    before: str
    match: str
    after: str


def passages(data: bytes, terms: Sequence[str], context: int) -> Iterator[Passage]:
    """Each distinct mention in a log, with the text around it and secrets masked."""
    texts: dict[str, int | None] = {}
    for position, event in enumerate(read_log(data).events):
        for text in (event.text, *leaves(event.data)):
            texts.setdefault(text, position)
    for record in read_records(data):
        for text in leaves(record.value):
            texts.setdefault(text, None)
    for text, place in texts.items():
        if mentions_any(text, terms):
            text = mask_secrets(text)
            for start, end in locate(text, terms):
                before = "…" * (start > context) + text[max(start - context, 0) : start]
                after = text[end : end + context] + "…" * (end + context < len(text))
                yield Passage(place, before, text[start:end], after)
