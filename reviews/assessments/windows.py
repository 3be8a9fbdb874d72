"""A log as an evaluator sees it: secrets and personal data masked, in windows that together hold every event."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import re2

from apeportal.core.text import storable
from evidence.findings.detection import MASK, PLACES, masked
from evidence.findings.labelled import labelled_events
from evidence.findings.personal_data import detect_personal_data
from evidence.findings.scanner import scan_for_secrets
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.readers import read_log
from evidence.formats.values import Json

LONGEST_TOOL_NAME = 200
# A shorter password, such as `app` in a database's URL, is an ordinary word elsewhere.
SHORTEST_REPEAT = 8
JSON_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


class Window(NamedTuple):
    """The part of a log that goes in one question. `first` and `last` are the numbers of its own events."""

    content: Json
    first: int
    last: int
    # The events that it shows, which are all that an answer may cite.
    events: frozenset[int]


def _masked(value: Any, seen: set[str]) -> Any:
    """A copy of nested data with its secrets masked. The passwords among them are added to `seen`."""
    if isinstance(value, dict):
        return {name: _masked(member, seen) for name, member in value.items()}
    if isinstance(value, list):
        return [_masked(member, seen) for member in value]
    if not isinstance(value, str):
        return value
    found = scan_for_secrets(value)
    if not found:
        return value
    seen.update(value[start:end] for kind, start, end in found if kind in PLACES and end - start >= SHORTEST_REPEAT)
    return masked(value, found)


def _without_repeats(rows: list[Json], secrets: set[str]) -> list[Json]:
    """Masks these secrets wherever they recur. A password is known only by a name beside it, which a repeat lacks."""
    if not secrets:
        return rows
    spellings = secrets | {json.dumps(secret, ensure_ascii=False)[1:-1] for secret in secrets}
    options = re2.Options()
    options.longest_match = True
    options.max_mem = 2**28
    options.log_errors = False  # it would print the pattern
    repeat = re2.compile("|".join(re2.escape(storable(form)) for form in spellings), options)
    re2.purge()  # its cache would keep the passwords
    return [row | {"text": repeat.sub(MASK, storable(row["text"]))} for row in rows]


def masked_events(session: ParsedLog) -> list[Json]:
    """The log's events, with secrets masked.

    Arguments are masked as they are and again as JSON: escaping hides some secrets, and a name reveals others.
    """
    seen: set[str] = set()
    events = [msgspec.structs.replace(event, data=_masked(event.data, seen)) for event in session.events]
    rows = _without_repeats(_masked(labelled_events(ParsedLog(session.format, events=events)), seen), seen)
    return [{name: storable(v) if isinstance(v, str) else v for name, v in row.items()} for row in rows]


def _unescaped_letter(escape: re.Match[str]) -> str:
    """Decodes an accented letter that a tool escaped in JSON, since the escape would hide an address."""
    character = chr(int(escape[1], 16))
    return character if character.isalpha() and not character.isascii() else escape[0]


def _without_personal_data(rows: list[Json]) -> list[Json]:
    """Masks personal data. Each value gets a number, so the evaluator can still tell one recipient from another."""
    numbers: dict[str, int] = {}

    def numbered(text: str) -> str:
        text = JSON_ESCAPE.sub(_unescaped_letter, text)
        pieces = []
        shown = 0
        for kind, start, end in detect_personal_data(text):
            number = numbers.setdefault(text[start:end].casefold(), len(numbers) + 1)
            pieces += [text[shown:start], f"[{kind} {number}]"]
            shown = end
        return "".join([*pieces, text[shown:]])

    return [row | {name: numbered(row[name]) for name in ("tool", "text") if name in row} for row in rows]


def _cut(text: str, longest: int) -> Iterator[str]:
    """Parts that are no longer than that once they are escaped as JSON."""
    if len(text) <= longest and len(json.dumps(text, ensure_ascii=False)) <= longest:
        yield text
    else:
        yield from _cut(text[: len(text) // 2], longest)
        yield from _cut(text[len(text) // 2 :], longest)


def _pieces(rows: list[Json], longest: int) -> Iterator[Json]:
    """The numbered events, with each long one cut into several pieces."""
    for position, row in enumerate(rows):
        head = {"event": position, "role": row["role"]}
        if "tool" in row:
            head["tool"] = row["tool"][:LONGEST_TOOL_NAME]
        if "error" in row:
            head["error"] = True
        for number, part in enumerate(_cut(row["text"], longest)):
            yield head | ({"continued": True} if number else {}) | {"text": part}


def _size(pieces: list[Json]) -> int:
    return sum(len(json.dumps(piece, ensure_ascii=False)) + 2 for piece in pieces)


def windows_of(session: ParsedLog, size: int, with_personal_data: bool = False) -> list[Window]:
    """Cuts a log into windows of about `size` characters.

    Each repeats the user's first and latest prompts, and the last piece of the window before.
    """
    groups: list[list[Json]] = [[]]
    prompts: list[Json] = []
    used = 0
    starts = [0]
    rows = masked_events(session)
    for piece in _pieces(rows if with_personal_data else _without_personal_data(rows), size // 8):
        if groups[-1] and used + _size([piece]) > size:
            previous = groups[-1][-1]
            groups.append([*(prompt for prompt in prompts if prompt is not previous), previous])
            used = _size(groups[-1])
            starts.append(piece["event"])
        groups[-1].append(piece)
        used += _size([piece])
        if piece["role"] == "user" and "continued" not in piece:
            prompts[1:] = [piece]  # the first and the latest
    return [
        Window(
            {"part": number, "parts": len(groups), "events": group},
            first,
            group[-1]["event"] if group else 0,
            frozenset(piece["event"] for piece in group),
        )
        for number, (first, group) in enumerate(zip(starts, groups, strict=True), 1)
    ]


def windows_in(data: bytes, size: int, with_personal_data: bool) -> list[Window]:
    return windows_of(read_log(data), size, with_personal_data)


def masked_log(data: bytes) -> tuple[str, list[Json]]:
    """The session's working folder, and its events."""
    session = read_log(data)
    return session.cwd, masked_events(session)
