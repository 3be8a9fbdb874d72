"""APE's own session log: one document with a timeline."""

import functools

from evidence.formats.components import provider_components
from evidence.formats.json_records import Record
from evidence.formats.logs import cursor_hooks
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of, unquoted
from evidence.formats.values import Json, as_text, count, items, mappings, moment, text

SPEECH = {
    "beforeSubmitPrompt": EventKind.PROMPT,
    "agentThought": EventKind.THOUGHT,
    "afterAgentThought": EventKind.THOUGHT,
    "afterAgentResponse": EventKind.REPLY,
}
NOTICES = ("sessionStart", "sessionEnd", "processEnd", "stop", "preCompact", "subagentStart", "subagentStop")


def _is_log(document: Json) -> bool:
    return isinstance(document.get("timeline"), list) and any(
        key in document for key in ("sessionId", "conversation_id", "provider")
    )


def recognises(records: list[Record]) -> bool:
    return _is_log(next(rows_of(records), {}))


def _as_payload(row: Json) -> Json:
    return row | {"hook_event_name": row.get("event") or row.get("hook_event_name")}


class Reader:
    def __init__(self) -> None:
        self.session = ParsedLog("ape")
        self.timeline: list[Json] = []

    @functools.cached_property
    def cursor(self) -> cursor_hooks.Reader:
        """The reader for Cursor's hooks.

        APE takes its event names from Cursor, and a log may hold Cursor's other hooks too.
        """
        reader = cursor_hooks.Reader([_as_payload(row) for row in mappings(self.timeline)])
        reader.session = self.session
        return reader

    def add_event(self, row: Json) -> None:
        session = self.session
        label = text(row.get("event") or row.get("hook_event_name"))
        at = moment(row.get("ts"))
        if kind := SPEECH.get(label):
            session.cwd = session.cwd or text(row.get("cwd"))
            session.add(Event(kind, as_text(row.get("prompt") or row.get("text")), at, label))
            return
        tool = text(row.get("tool_name"))
        call_id = text(row.get("tool_use_id"))
        if "reported" in row:
            self.add_reported(Event(EventKind.NOTICE, text(row.get("text")), at, label, tool, call_id), row)
        elif label in ("postToolUse", "postToolUseFailure"):
            if "tool_input" in row and call_id not in session.calls and not session.waiting.get(tool):
                self.add_call(Event(EventKind.CALL, "", at, label, tool, call_id), row)
            output = row.get("tool_result") or row.get("tool_output") or row.get("error") or row.get("path_hashes")
            failed = label != "postToolUse"
            session.add_result(Event(EventKind.RESULT, as_text(output), at, label, tool, call_id, is_error=failed))
        elif label == "preToolUse":
            self.add_call(Event(EventKind.CALL, "", at, label, tool, call_id), row)
        elif label in cursor_hooks.PARTICULAR or label in cursor_hooks.MCP:
            self.cursor.add_row(_as_payload(row))
        else:
            session.add_other(row, label, at, known=label in NOTICES)

    def add_call(self, call: Event, row: Json) -> None:
        call.data = unquoted(row.get("tool_input"))
        self.session.add_call(call, text(row.get("mcp_server_name")))

    def add_reported(self, event: Event, row: Json) -> None:
        """Adds an event that a runtime sent to the executions API, which takes no arguments and no results."""
        event.data = row["reported"]
        event.is_error = bool(row.get("failed"))
        event.reported = True
        self.session.saw_model(row.get("model"))
        if event.label == "preToolUse":
            event.kind = EventKind.CALL
            self.session.add_call(event, text(row.get("mcp_server")), version=text(row.get("tool_version")))
        else:
            self.session.add(event)

    def add_document(self, document: Json) -> None:
        session = self.session
        if not _is_log(document):
            session.add_other(document, "", None, known=False)
            return
        session.session_id = session.session_id or text(document.get("sessionId") or document.get("conversation_id"))
        session.parent_id = session.parent_id or text(document.get("parentSessionId"))
        session.tokens += count(document.get("tokens"))
        for provider in items(document.get("provider")):
            session.saw(*provider_components(provider))
        self.timeline = document["timeline"]
        session.read_members(self.timeline, self.add_event)


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    reader.session.read(records, reader.add_document)
    return reader.session
