"""Gemini CLI's headless output: a stream of rows, or one document with the last reply and some totals."""

from evidence.formats.json_records import Record
from evidence.formats.logs.claude_stream import ONLY_THE_END
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of, status_after
from evidence.formats.logs.gemini import HARNESS, SHELL, guess_server
from evidence.formats.values import Json, as_text, count, mapping, moment, text


def _is_summary(row: Json) -> bool:
    stats = mapping(row.get("stats"))
    return "type" not in row and "models" in stats and "tools" in stats


def recognises(records: list[Record]) -> bool:
    return any(
        (row.get("type") == "init" and "session_id" in row)
        or (row.get("type") == "tool_use" and "tool_id" in row)
        or _is_summary(row)
        for row in rows_of(records)
    )


class Reader:
    def __init__(self) -> None:
        self.session = ParsedLog(f"{HARNESS}-stream")
        # By its position, the pieces in which a reply came.
        self.pieces: dict[int, list[str]] = {}

    def add_message(self, row: Json, event: Event) -> None:
        last = len(self.session.events) - 1
        event.kind = EventKind.PROMPT if row.get("role") == "user" else EventKind.REPLY
        event.text = as_text(row.get("content"))
        if row.get("delta") and last in self.pieces:
            self.pieces[last].append(event.text)
            return
        if row.get("delta"):
            self.pieces[last + 1] = [event.text]
        self.session.add(event)

    def add_result(self, row: Json, event: Event) -> None:
        session = self.session
        event.kind = EventKind.RESULT
        event.text = as_text(row.get("output") or mapping(row.get("error")).get("message"))
        event.is_error = row.get("status") == "error"
        if event.call_id in session.calls and session.events[session.calls[event.call_id]].tool == SHELL:
            event.exited(status_after(event.text))
        session.add_result(event)

    def add_summary(self, row: Json, stats: Json) -> None:
        session = self.session
        for model in mapping(stats.get("models")).values():
            session.tokens += count(mapping(mapping(model).get("tokens")).get("total"))
        if tools := mapping(mapping(stats.get("tools")).get("byName")):
            for name in tools:
                guess_server(session, name)
                session.saw_tool(name)
            session.tool_calls += count(stats["tools"].get("totalCalls"))
            session.add_gap(ONLY_THE_END, "result")
        session.add(Event(EventKind.REPLY, as_text(row.get("response")), label="result", is_error="error" in row))

    def add_row(self, row: Json) -> None:
        session = self.session
        label = text(row.get("type"))
        stats = mapping(row.get("stats"))
        event = Event(EventKind.CALL, "", moment(row.get("timestamp")), label, call_id=text(row.get("tool_id")))
        session.session_id = session.session_id or text(row.get("session_id"))
        session.saw_model(row.get("model"), *mapping(stats.get("models")))
        if label == "message":
            self.add_message(row, event)
        elif label == "tool_use":
            event.tool = text(row.get("tool_name"))
            event.data = row.get("parameters")
            guess_server(session, event.tool)
            session.add_call(event)
        elif label == "tool_result":
            self.add_result(row, event)
        elif _is_summary(row):
            self.add_summary(row, stats)
        else:
            session.tokens += count(stats.get("total_tokens"))
            if (unseen := count(stats.get("tool_calls")) - session.tool_calls) > 0:
                session.unknown_records += unseen
                session.remarks = ["The calls of subagents are not in this output. The session's chats have them."]
            notice = session.add_other(row, label, event.at, known=label in ("init", "error", "result"))
            notice.text = text((mapping(row.get("error")) or row).get("message"))
            notice.is_error = "error" in (row.get("severity"), row.get("status"))


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    session = reader.session
    session.read(records, reader.add_row)
    for position, pieces in reader.pieces.items():
        session.events[position].text = "".join(pieces)
    session.name_harness(HARNESS)
    return session
