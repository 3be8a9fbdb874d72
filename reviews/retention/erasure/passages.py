"""A person's mentions with the text around them, for people to read. Secrets are masked."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from evidence.findings.scanner import hide_secrets
from evidence.formats.json_records import read_records
from evidence.formats.logs.readers import read_log
from reviews.retention.erasure.mentions import Closeness, leaves, locate, mentions_any


class Passage(NamedTuple):
    # None for text that the timeline does not show.
    event: int | None
    before: str
    match: str
    after: str


def _passages(data: bytes, terms: Sequence[str], context: int, closeness: Collection[Closeness]) -> Iterator[Passage]:
    """Each distinct mention in a log, with the text around it and secrets masked."""
    texts: dict[str, int | None] = {}
    for position, event in enumerate(read_log(data).events):
        for text in (event.text, *leaves(event.data)):
            texts.setdefault(text, position)
    for record in read_records(data):
        for text in leaves(record.value):
            texts.setdefault(text, None)
    for text, place in texts.items():
        for passage in passages_in(text, terms, context, closeness):
            yield passage._replace(event=place)


def list_passages(
    data: bytes, terms: Sequence[str], context: int, closeness: Collection[Closeness], most: int | None = None
) -> list[Passage]:
    return list(itertools.islice(_passages(data, terms, context, closeness), most))


def passages_in(
    text: str, terms: Sequence[str], context: int, closeness: Collection[Closeness] = tuple(Closeness)
) -> Iterator[Passage]:
    if not mentions_any(text, terms):
        return
    text = hide_secrets(text)
    for start, end in locate(text, terms, closeness):
        before = text[max(start - context, 0) : start]
        if start > context:
            before = "…" + before
        after = text[end : end + context]
        if end + context < len(text):
            after += "…"
        yield Passage(None, before, text[start:end], after)
