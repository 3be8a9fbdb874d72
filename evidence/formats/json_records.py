"""The JSON records in a file: one document or one a line, whole or damaged."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from apeportal.errors import TooLarge

LARGEST_FILE = 300 * 2**20
REPAIR_ATTEMPTS = 500
PADDING = " \t\r\n\ufeff"
BLANK = re.compile(f"[{PADDING}]*+")
OPENING = re.compile(r'\{\s*"')
RECORD_END = re.compile(r"[\s\x00\ufeff]*+(?:\{|\Z)")
LINE_END = re.compile(r"[ \t\r]*+\n")
BEFORE_MEMBER = ('":', '": ', "[", ",", ", ")
STRING_OR_BRACKET = re.compile(r'"(?>[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)
CLOSING = {"{": "}", "[": "]"}

_decode = msgspec.json.Decoder().decode
# msgspec refuses lone surrogates and raw control characters, which real logs hold.
_lenient = json.JSONDecoder(strict=False)


class Record(NamedTuple):
    """One JSON value of a file, with its bytes. `value` is None for bytes that could not be read."""

    value: Any
    raw: bytes
    line: int


def refuse_oversize(size: int, what: str = "It") -> None:
    if size > LARGEST_FILE:
        raise TooLarge(f"{what} is over the limit of {LARGEST_FILE >> 20} MB for one file.")


def _whole(raw: bytes) -> Any:
    try:
        return _decode(raw)
    except (ValueError, RecursionError):
        return None


def _text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape").strip(PADDING)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _value_at(text: str, start: int) -> tuple[Any, int]:
    try:
        return _lenient.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None, start + 1


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Whether an object is a record, and no member of a cut one.

    Where a cut record could have a member, only a line end shows that an object is a record of its own.
    """
    if text.endswith(BEFORE_MEMBER, 0, start):
        return bool(LINE_END.match(text, end))
    return bool(RECORD_END.match(text, end))


def _salvage(text: str, line: int) -> Iterator[Record]:
    """Every whole record in text that is not simply one record, and each stretch between them."""
    unread = start = failures = 0
    while failures < REPAIR_ATTEMPTS and (opening := OPENING.search(text, start)):
        value, end = _value_at(text, opening.start())
        start = end
        is_next = BLANK.fullmatch(text, unread, opening.start())
        if value is None:
            failures += 1
        elif is_next or _stands_alone(text, opening.start(), end):
            skipped = text[unread : opening.start()]
            if not is_next:
                yield Record(None, _bytes(skipped), line)
            yield Record(value, _bytes(text[opening.start() : end]), line + skipped.count("\n"))
            line = line + text.count("\n", unread, end)
            unread = end
    if text[unread:].strip(PADDING):
        yield Record(None, _bytes(text[unread:].removesuffix("\n")), line)


def line_records(lines: list[bytes], first: int = 1) -> list[Record]:
    """The records in a file's last lines, each of which is read by itself. `first` is the number of the first."""
    records: list[Record] = []
    for number, raw in enumerate(lines, first):
        if type(value := _whole(raw)) in (dict, list):
            records.append(Record(value, raw.removesuffix(b"\r"), number))
        elif raw:
            line_end = "\n" if number - first + 1 < len(lines) else ""
            records.extend(_salvage(_text(raw) + line_end, number))
    return records


def is_line_by_line(data: bytes) -> bool:
    """Whether its first line is an object, so that whatever follows is read by `line_records`."""
    return data.startswith(b"{") and _whole(data[: data.find(b"\n") + 1]) is not None


def read_records(data: bytes) -> list[Record]:
    body = data.removeprefix(codecs.BOM_UTF8)
    if (document := _whole(body)) is not None:
        return [Record(document, data, 1)]
    lines = body.split(b"\n")
    if _whole(lines[0]) is None:
        text = _text(body)
        document, end = _value_at(text, 0)
        if document is not None and end == len(text):
            return [Record(document, data, 1)]
        if document is not None and (breaks := text.count("\n", 0, end)):  # an indented document, and more after it
            rest = text[end:] + ("\n" if body.endswith(b"\n") else "")
            return [Record(document, _bytes(text[:end]), 1), *_salvage(rest, 1 + breaks)]
    return line_records(lines)


def mend_document(data: bytes) -> list[Record]:
    """A cut document, closed after the last whole member of its outermost list, and then the rest as unreadable.

    OTLP's outermost list often has one member, so a list of spans counts too.
    """
    text = _text(data)
    opened = ""
    end = 0
    closing = ""
    key = ""
    spans = ""
    if not text.startswith(tuple(CLOSING)):
        return []
    for token in STRING_OR_BRACKET.finditer(text):
        if token[0] in CLOSING:
            opened += token[0]
            if token[0] == "[" and key == '"spans"' and opened.count("[") == 3:
                spans = opened
        elif token[0][0] == '"':
            key = token[0]
        else:
            spans = "" if opened == spans else spans
            opened = opened[:-1]
            if opened.endswith("[") and (opened.count("[") == 1 or opened == spans):
                end = token.end()
                closing = opened
        if len(opened) > sys.getrecursionlimit():
            break
    document, _ = _value_at(text[:end] + "".join(CLOSING[bracket] for bracket in reversed(closing)), 0)
    rest = Record(None, _bytes(text[end:]), 1 + text.count("\n", 0, end))
    return [Record(document, _bytes(text[:end]), 1), rest] if document else []
