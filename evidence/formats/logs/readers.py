"""Recognising a log by its content."""

from evidence.formats.json_records import Record, mend_document, read_records
from evidence.formats.logs import (
    ape,
    atif,
    change,
    claude_code,
    codex,
    copilot,
    cursor_hooks,
    gemini,
    hooks,
    otlp,
    testigo,
)
from evidence.formats.logs.calls import command_of
from evidence.formats.logs.events import EventKind, ParsedLog
from evidence.formats.packages import package_components
from evidence.formats.values import as_text

READERS = (change, ape, atif, testigo, claude_code, codex, copilot, gemini, cursor_hooks, hooks, otlp)
UNKNOWN_FORMAT = "unknown"
FORMATS = (
    "ape", "atif", "claude-code", "claude-code-hooks", "codex", "codex-hooks", "copilot-cli", "cursor-hooks",
    "gemini-cli", "gemini-hooks", "otlp", "testigo", UNKNOWN_FORMAT,
)  # fmt: skip


def _spread(records: list[Record]) -> list[Record]:
    """Takes a JSON list of rows apart, so that it reads like those rows, one a line."""
    if not records or not isinstance(rows := records[0].value, list):
        return records
    members = [Record(row, b"" if isinstance(row, dict) else as_text(row).encode(errors="replace"), 0) for row in rows]
    return members + records[1:]


def _index_packages(session: ParsedLog) -> None:
    for position, event in enumerate(session.events):
        if event.kind is EventKind.CALL and (command := command_of(event)):
            for package in package_components(command):
                session.components.setdefault(package, position)


def recognise(records: list[Record]) -> ParsedLog | None:
    """Parses the records with the first reader that knows them. None if no reader does."""
    try:
        records = _spread(records)
        session = next((reader.read(records) for reader in READERS if reader.recognises(records)), None)
    except RecursionError:
        return None
    if session:
        _index_packages(session)
    return session


def unknown_log(data: bytes) -> ParsedLog:
    """Reads a file that no reader recognises: what is whole in a cut document, or else one unreadable record."""
    if session := recognise(mend_document(data)):
        return session
    session = ParsedLog(UNKNOWN_FORMAT)
    session.add_unreadable(Record(None, data, 1))
    return session


def read_log(data: bytes) -> ParsedLog:
    """Parses a log of any format. It never fails: what cannot be read becomes unreadable records."""
    return recognise(read_records(data)) or unknown_log(data)
