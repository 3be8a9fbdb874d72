"""Recognising a log by its content."""

import contextlib
from types import ModuleType
from typing import Any

import msgspec

from apeportal.core.memo import remembered
from apeportal.errors import TooLarge
from evidence.formats.components import Component
from evidence.formats.json_records import Record, mend_document, read_records
from evidence.formats.logs import (
    ape,
    atif,
    chainloop,
    change,
    chats,
    claude_code,
    claude_stream,
    cline,
    codex,
    codex_stream,
    copilot,
    cursor_hooks,
    cursor_stream,
    gemini,
    gemini_stream,
    hooks,
    langfuse,
    loaded,
    opencode,
    otlp,
    pi,
    qwen,
    side_files,
    testigo,
    vscode_chat,
)
from evidence.formats.logs.calls import command_of, hides_command
from evidence.formats.logs.events import EventKind, ParsedLog
from evidence.formats.packages import package_components
from evidence.formats.packing import SQLITE, unpacked
from evidence.formats.values import as_text

# The first that recognises a log reads it, so those that go by the least come last.
READERS = (
    change, side_files, ape, atif, testigo, chainloop, claude_code, codex, copilot, gemini, cursor_hooks, hooks, otlp,
    cursor_stream, claude_stream, codex_stream, gemini_stream, qwen, pi, opencode, vscode_chat, langfuse, cline, chats,
)  # fmt: skip
UNKNOWN_FORMAT = "unknown"
FORMATS = (
    "ape", "atif", "chainloop", "claude-code", "claude-code-hooks", "claude-code-stream", "cline", "codex",
    "codex-hooks", "codex-stream", "copilot-chat", "copilot-cli", "copilot-cli-stream", "copilot-hooks", "cursor",
    "cursor-hooks", "cursor-stream", "gemini-cli", "gemini-cli-stream", "gemini-hooks", "langfuse", "messages",
    "opencode", "otlp", "pi", "qwen-code", "side-file", "testigo", UNKNOWN_FORMAT,
)  # fmt: skip
# An unknown record with one of these may be a call.
CALL_KEYS = frozenset(
    (
        "args",
        "arguments",
        "cmd",
        "command",
        "functionCall",
        "input",
        "parameters",
        "toolCalls",
        "tool_calls",
        "tool_input",
    )
)
DEEPEST_CALL = 5
COMMAND_NOT_READ = "The command of this call is cut short, or in a form that is not known:\n\n"


def _spread(records: list[Record]) -> list[Record]:
    """Takes a JSON list of rows apart, so that it reads like those rows, one a line."""
    if not records or not isinstance(rows := records[0].value, list):
        return records
    members = [Record(row, b"" if isinstance(row, dict) else as_text(row).encode(errors="replace"), 0) for row in rows]
    return members + records[1:]


def _may_be_a_call(record: Any) -> bool:
    level = [record]
    for _ in range(DEEPEST_CALL):
        objects = [one for one in level if isinstance(one, dict)]
        if any(one[key] for one in objects for key in CALL_KEYS.intersection(one)):
            return True
        level = [member for one in level if isinstance(one, list) for member in one]
        level += [member for one in objects for member in one.values()]
    return False


def _count_unknown(session: ParsedLog, position: int) -> None:
    """Every release of a harness adds bookkeeping, so an unknown record is only a gap in a search's coverage.

    One that may be a call is unreadable, which the gate does not pass.
    """
    event = session.events[position]
    if _may_be_a_call(event.data):
        unreadable = msgspec.structs.replace(event, kind=EventKind.UNREADABLE, text=as_text(event.data), data=None)
        session.events[position] = unreadable
        session.unreadable_records += 1
    else:
        session.unknown_records += 1


@remembered
def _packages_in(command: str) -> list[Component]:
    return list(package_components(command))


def finish(session: ParsedLog) -> ParsedLog:
    """Indexes what is read alike in every format, and counts what the reader did not understand.

    It changes no event, since a reader that goes on still has them.
    """
    call, context, unknown = EventKind.CALL, EventKind.CONTEXT, EventKind.UNKNOWN  # an enum's members are slow to get
    hidden = []
    for position, event in enumerate(session.events):
        if event.kind is call:
            command = command_of(event)
            found = loaded.loaded_by(event, command)
            if command:
                found += _packages_in(command)
            if hides_command(event, command):
                hidden.append(event)
        elif event.kind is context:
            found = list(loaded.loaded_as(event, session.cwd))
        else:
            if event.kind is unknown:
                _count_unknown(session, position)
            continue
        for component in found:
            if component.name:
                session.components.setdefault(component, position)
    for event in hidden:
        session.source = event.source
        session.add_gap(COMMAND_NOT_READ + as_text(event.data), event.label, event.at)
    return session


def reader_of(records: list[Record]) -> ModuleType | None:
    return next((reader for reader in READERS if reader.recognises(records)), None)


def recognise(records: list[Record]) -> ParsedLog | None:
    """Parses the records with the first reader that knows them. None if no reader does."""
    if records and records[0].raw.startswith(SQLITE):  # whole records may stand in a database, among much else
        return None
    try:
        records = _spread(records)
        reader = reader_of(records)
        return finish(reader.read(records)) if reader else None
    except RecursionError:
        return None


def unknown_log(data: bytes) -> ParsedLog:
    """Reads a file that no reader recognises: what is whole in a cut document, or else one unreadable record."""
    if session := recognise(mend_document(data)):
        return session
    session = ParsedLog(UNKNOWN_FORMAT)
    session.add_unreadable(Record(None, data, 1))
    return session


def read_log(data: bytes) -> ParsedLog:
    """Parses a log of any format, packed or not. It never fails: what cannot be read becomes unreadable records."""
    with contextlib.suppress(TooLarge):
        data = unpacked(data)
    return recognise(read_records(data)) or unknown_log(data)
