"""Plain lists of messages, as a model's API takes them, and Cursor's transcripts, which are one such message a line."""

import re

from evidence.formats.json_records import Record
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of, since_epoch, unquoted
from evidence.formats.logs.messages import CALLS, RESULTS, events_of, is_message, messages_in, tokens_in
from evidence.formats.values import Json, first_of, mapping, mappings, moment, text

CURSOR = "cursor"
BOOKKEEPING = ("turn_ended",)
CONVERSATIONS = ("messages", "contents", "input", "choices")
QUERY = re.compile(r"</?user_query>")


def message_of(row: Json) -> Json | None:
    """The message that the row is or wraps."""
    wrapped = {"role": row.get("role")} | mapping(row.get("message") or row.get("data"))
    return next(filter(is_message, (row, wrapped, wrapped | {"role": row.get("type")})), None)


def listed_in(row: Json) -> list:
    """The messages of a document, if the row is one."""
    return next((row[key] for key in CONVERSATIONS if isinstance(row.get(key), list)), [])


def recognises(records: list[Record]) -> bool:
    return any(
        message and text(message.get("role") or message.get("type")) not in ("system", "tool", "function")
        for row in rows_of(records)
        for message in map(message_of, mappings(listed_in(row)) or [row])
    )


class Reader:
    def __init__(self, log_format: str) -> None:
        self.session = ParsedLog(log_format)

    def add_event(self, event: Event) -> None:
        arguments = mapping(event.data)
        if event.kind == EventKind.CALL and event.tool == "CallMcpTool":  # Cursor's one tool for all servers
            event.tool = f"mcp__{text(arguments.get('server'))}__{text(arguments.get('toolName'))}"
            event.data = unquoted(arguments.get("arguments"))
        elif event.kind == EventKind.PROMPT and event.text.startswith("<user_query>"):
            event.text = QUERY.sub("", event.text).strip()
        self.session.take(event)
        if event.kind == EventKind.RESULT and not event.tool:  # of a call that the log does not show
            self.session.unknown_records += 1

    def note_facts(self, row: Json) -> None:
        session = self.session
        session.session_id = session.session_id or text(first_of(row, ("sessionId", "session_id")))
        session.saw_model(text(row.get("model")), mapping(row.get("modelInfo")).get("id"))
        session.tokens += tokens_in(first_of(row, ("usage", "usage_metadata", "usageMetadata", "metrics")))

    def add_message(self, row: Json) -> None:
        label = text(row.get("type"))
        at = moment(row.get("timestamp")) or since_epoch(row.get("ts"), 1000)
        message = message_of(row)
        self.note_facts(row | (message or {}))
        if message or label == "reasoning" or label.replace("_", "").endswith((*CALLS, *RESULTS)):
            for event in events_of(message or row, Event(EventKind.NOTICE, at=at)):
                self.add_event(event)
        else:
            self.session.add_other(row, label, at, known=label in BOOKKEEPING)

    def add_row(self, row: Json) -> None:
        if not (listed := listed_in(row)):
            self.add_message(row)
            return
        self.note_facts(row)
        opening = [{"role": "system", "content": row[key]} for key in ("system", "instructions") if row.get(key)]
        asked = [] if listed is row.get("choices") else listed
        answer = row.get("choices") or row.get("candidates") or row.get("output")
        self.session.read_members([*opening, *asked, *messages_in(answer, "assistant")], self.add_message)


def read(records: list[Record]) -> ParsedLog:
    is_cursors = any("role" in row and mapping(row.get("message")).keys() == {"content"} for row in rows_of(records))
    reader = Reader(CURSOR if is_cursors else "messages")
    session = reader.session
    session.read(records, reader.add_row)
    if 2 * sum(event.kind == EventKind.UNKNOWN for event in session.events) > len(session.events):
        session.add_gap("This log has some plain messages, but most of it is in a format that is not known.", "format")
    if is_cursors:
        session.name_harness(CURSOR)
        session.remarks.append("Cursor's transcripts have no results, times or models. Its hook log has them.")
    return session
