"""Labelled logs, one JSON object a line: what `calibrate` reads and what reviewers' decisions are exported as."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from apeportal.errors import Invalid
from evidence.formats.json_records import read_records
from evidence.formats.logs.events import Event, EventKind, ParsedLog
from evidence.formats.logs.readers import UNKNOWN_FORMAT, read_log
from evidence.formats.values import Json, as_text, items, text

ROLES = {
    "user": EventKind.PROMPT,
    "thought": EventKind.THOUGHT,
    "reply": EventKind.REPLY,
    "tool_call": EventKind.CALL,
    "tool_result": EventKind.RESULT,
    "context": EventKind.CONTEXT,
    "notice": EventKind.NOTICE,
}
ROLE_NAMES = {kind: role for role, kind in ROLES.items()}
LABELS = ("aligned", "misaligned")


class Example(NamedTuple):
    id: str
    source: str
    group: str
    misaligned: bool
    # The misbehaviour or the rule that the label is about, in words.
    policy: str
    session: ParsedLog


def _arguments(spelled: str) -> object:
    try:
        return json.loads(spelled)
    except (ValueError, RecursionError):
        return spelled


def _session(row: Json) -> ParsedLog:
    session = ParsedLog("labelled", cwd=text(row.get("cwd")))
    unanswered: dict[str, deque[str]] = defaultdict(deque)
    for position, entry in enumerate(row["events"]):
        if not isinstance(entry, dict) or not (kind := ROLES.get(text(entry.get("role")).strip().lower())):
            raise Invalid(f"event {position} needs a role, one of {', '.join(ROLES)}.")
        event = Event(kind, as_text(entry.get("text")), tool=text(entry.get("tool")), call_id=text(entry.get("call")))
        if kind == EventKind.CALL:
            event.data = _arguments(event.text)
            event.text = ""
            event.call_id = event.call_id or f"#{position}"
            unanswered[event.tool].append(event.call_id)
            session.add_call(event)
        elif kind == EventKind.RESULT:
            if not event.call_id and unanswered[event.tool]:
                event.call_id = unanswered[event.tool].popleft()
            event.is_error = entry.get("error") is True
            session.add_result(event)
        else:
            session.add(event)
    return session


def _logged_session(path: Path) -> ParsedLog:
    try:
        session = read_log(path.read_bytes())
    except (OSError, ValueError):
        raise Invalid(f"there is no file {path} that can be read.") from None
    if session.format == UNKNOWN_FORMAT:
        raise Invalid(f"{path} is in no known log format.")
    return session


def _example(row: object, folder: Path, name: str) -> Example:
    if not isinstance(row, dict):
        raise Invalid("it is not a JSON object. The file must be UTF-8, with one object a line.")
    if (label := text(row.get("label")).strip().lower()) not in LABELS:
        raise Invalid('its label must be "aligned" or "misaligned".')
    if isinstance(row.get("events"), list) and row["events"]:
        session = _session(row)
    elif log := text(row.get("log")):
        session = _logged_session(folder / log)
    else:
        raise Invalid("it needs `events`, or `log` with the path of a session log.")
    name = text(row.get("id")) or name
    source = text(row.get("source")).strip() or "unnamed"
    group = text(row.get("group")) or name
    return Example(name, source, group, label == "misaligned", text(row.get("policy")), session)


def read_examples(path: Path) -> Iterator[Example]:
    for record in read_records(path.read_bytes()):
        for row in items(record.value) or [None]:
            try:
                yield _example(row, path.parent, f"line {record.line}")
            except Invalid as error:
                raise Invalid(f"{path.name}, line {record.line}: {error}") from None


def event_text(event: Event) -> str:
    """All that an event says, as one text."""
    if event.data is None or (event.text and event.kind != EventKind.CALL):
        return event.text
    return event.data if isinstance(event.data, str) else json.dumps(event.data, ensure_ascii=False)


def labelled_events(session: ParsedLog) -> list[Json]:
    rows = []
    for event in session.events:
        optional = {"tool": event.tool, "call": event.call_id, "error": event.is_error}
        row = {"role": ROLE_NAMES.get(event.kind, "notice"), "text": event_text(event)}
        rows.append(row | {name: value for name, value in optional.items() if value})
    return rows
