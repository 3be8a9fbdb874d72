"""Refusing files and evidence that are too large or too deep to read safely."""

import itertools
import re

import msgspec

from apeportal.errors import TooLarge
from evidence.formats.dsse import (
    LARGEST_ENVELOPE,
    Envelope,
)
from evidence.formats.json_records import refuse_oversize
from evidence.formats.statements import Claims

MOST_LINES = 2_000_000
MOST_PUNCTUATION = 20_000_000
MOST_REFERENCES = 10_000
# The index lists every component of a statement for each of its subjects.
MOST_INDEXED = 250_000
# How deep a parser can go depends on its caller's stack, and stored evidence must read the same for every caller.
DEEPEST_EVIDENCE = 100
STRINGS_AND_SCALARS = re.compile(rb'"(?>[^"\\]++|\\.)*+"?|[^][{}"]++', re.DOTALL)


def _is_one_document(data: bytes) -> bool:
    try:
        msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=msgspec.Raw)  # checks it, and builds nothing
    except (ValueError, RecursionError):
        return False
    return True


def refuse_crowded(data: bytes) -> None:
    """Refuses a file that is too large, or has more lines or JSON values than can safely be parsed."""
    refuse_oversize(len(data))
    if len(data) > MOST_PUNCTUATION and sum(map(data.count, b",[{")) > MOST_PUNCTUATION:
        raise TooLarge(f"It is over the limit of {MOST_PUNCTUATION:,} commas and opening brackets for one file.")
    if len(data) > MOST_LINES and data.count(b"\n") > MOST_LINES and not _is_one_document(data):
        raise TooLarge(f"It is over the limit of {MOST_LINES:,} lines for one file.")


def _is_too_deep(data: bytes) -> bool:
    if data.count(b"[") + data.count(b"{") <= DEEPEST_EVIDENCE:
        return False
    steps = (1 if bracket in b"[{" else -1 for bracket in STRINGS_AND_SCALARS.sub(b"", data))
    return any(depth > DEEPEST_EVIDENCE for depth in itertools.accumulate(steps))


def refuse_excessive(envelope: Envelope, claims: Claims) -> None:
    """Refuses evidence that is too large, nested too deeply, or names too many things to index."""
    if len(envelope.raw) > LARGEST_ENVELOPE:
        raise TooLarge(f"It is over the limit of {LARGEST_ENVELOPE >> 20} MB for one envelope.")
    if _is_too_deep(envelope.raw) or (envelope.payload_type.endswith("json") and _is_too_deep(envelope.payload)):
        raise TooLarge(f"Its JSON is nested deeper than the limit of {DEEPEST_EVIDENCE} levels for evidence.")
    if len(claims.subjects) + len(claims.logs) + len(claims.components) > MOST_REFERENCES:
        raise TooLarge(f"It is over the limit of {MOST_REFERENCES:,} subjects, logs and components for one statement.")
    if len(claims.subjects) * len(claims.components) > MOST_INDEXED:
        raise TooLarge(f"Its subjects times its components are over the limit of {MOST_INDEXED:,}. Split it.")
