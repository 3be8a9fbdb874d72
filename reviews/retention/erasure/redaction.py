"""Making a copy of a log with some text replaced, and every other value as it was."""

import json
import re
from collections.abc import Collection, Sequence

from apeportal.errors import Invalid
from evidence.findings.personal_data import PERSONAL_KINDS
from evidence.findings.scanner import scan_for_sensitive
from evidence.formats.json_records import read_records
from evidence.formats.logs.readers import read_log
from evidence.formats.matching import DEEPEST_ESCAPING, unescape
from reviews.retention.erasure.mentions import IMAGE, REDACTED, VALUE, leaves, mentions_any, replace, search_log

KINDS = PERSONAL_KINDS | {"secret": "Secret"}
SURROGATE = re.compile("[\ud800-\udfff]")
# Detected values are searched for like terms, and a shorter one would match all over.
SHORTEST_VALUE = 6
LONGEST_VALUE = 1000


def kind_of(detected: str) -> str:
    return detected if detected in PERSONAL_KINDS else "secret"


def _is_json(text: str) -> bool:
    try:
        return text.lstrip()[:1] in ("{", "[") and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False


def _redact_json(text: str, terms: Sequence[str], depth: int = 1) -> str:
    def redact_value(value: re.Match[str]) -> str:
        plain = value[0] if value[1] is None else unescape(value[1])
        if not mentions_any(plain, terms):
            return value[0]
        if value[1] is None:
            return f'"{REDACTED}"'
        nested = depth < DEEPEST_ESCAPING and _is_json(plain)
        redacted = _redact_json(plain, terms, depth + 1) if nested else replace(plain, terms)
        if redacted == plain:
            return value[0]
        return json.dumps(redacted, ensure_ascii=bool(SURROGATE.search(redacted)))[:-1] + value[2]

    return VALUE.sub(redact_value, text)


def _redact(data: bytes, terms: Sequence[str]) -> bytes:
    """Replaces the terms record by record. An unreadable record is plain text, where quotation marks mean nothing."""
    pieces = []
    done = 0
    for record in read_records(data):
        start = data.index(record.raw, done)
        text = record.raw.decode(errors="surrogateescape")
        if record.value is None:
            text = replace(text, terms)
        elif search_log(record.raw, terms):
            text = _redact_json(text, terms)
        pieces += [data[done:start], text.encode(errors="surrogateescape")]
        done = start + len(record.raw)
    return b"".join([*pieces, data[done:]])


def _detected_values(data: bytes, kinds: Collection[str]) -> list[str]:
    values: set[str] = set()
    for record in read_records(data):
        for leaf in leaves(record.raw.decode(errors="replace") if record.value is None else record.value):
            text = IMAGE.sub("", leaf)
            found = (text[start:end] for kind, start, end in scan_for_sensitive(text) if kind_of(kind) in kinds)
            values.update(line for value in found for line in value.splitlines())
    parts = {value[at:][:LONGEST_VALUE] for value in values for at in range(0, len(value), LONGEST_VALUE // 2)}
    return sorted(part for part in parts if len(part.strip()) >= SHORTEST_VALUE)


def _shape(data: bytes) -> tuple:
    """What redaction must not change."""
    session = read_log(data)
    return session.format, [(event.kind, event.at, event.pair, event.images) for event in session.events]


def redact(data: bytes, terms: Sequence[str], kinds: Collection[str] = ()) -> bytes:
    """Replaces the terms, and every value of those detected kinds. Refuses unless the copy is sound and clean."""
    terms = [*terms, *(_detected_values(data, kinds) if kinds else ())]
    copy = _redact(data, terms)
    if terms and search_log(copy, terms):
        raise Invalid("The text stands where it cannot be replaced, such as inside a signed envelope.")
    if copy == data:
        raise Invalid("It has none of the text that would be replaced.")
    if _shape(copy) != _shape(data):
        raise Invalid("The text is also part of the log's own structure, which replacing it would break.")
    return copy
