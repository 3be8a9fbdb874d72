"""Qwen Code's chats: Claude Code's rows around Gemini's messages."""

from msgspec.structs import replace

from evidence.formats.json_records import Record
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of, status_after
from evidence.formats.logs.gemini import SHELL
from evidence.formats.logs.messages import events_of, tokens_in
from evidence.formats.values import Json, count, mapping, moment, text

HARNESS = "qwen-code"
SPOKEN = ("user", "assistant", "tool_result")


def recognises(records: list[Record]) -> bool:
    return any(
        row.get("type") in SPOKEN and "sessionId" in row and "parts" in mapping(row.get("message"))
        for row in rows_of(records)
    )


class Reader:
    def __init__(self) -> None:
        self.session = ParsedLog(HARNESS)
        # Its telemetry rows also count the requests of subagents and of the harness itself.
        self.reported = 0

    def add_report(self, report: Json, call: Event) -> None:
        """Only its telemetry has the calls of a subagent, which it names inside the prompt's id."""
        session = self.session
        server = text(report.get("mcp_server_name"))
        call.agent = text(report.get("prompt_id")).partition("#")[2].partition("#")[0]
        if not call.agent or call.call_id in session.calls:
            session.saw_tool(call.tool, server=server)
            return
        session.add_call(replace(call, data=report.get("function_args")), server)
        failed = report.get("success") is False
        session.add_result(replace(call, kind=EventKind.RESULT, text=text(report.get("error")), is_error=failed))

    def add_row(self, row: Json) -> None:
        session = self.session
        label = text(row.get("type"))
        at = moment(row.get("timestamp"))
        report = mapping(mapping(row.get("systemPayload")).get("uiEvent"))
        agent = text(row.get("agentId"))
        session.session_id = session.session_id or text(row.get("sessionId"))
        session.cwd = session.cwd or text(row.get("cwd"))
        session.saw_harness(HARNESS, row.get("version"))
        session.saw_model(row.get("model"), report.get("model"))
        session.tokens += tokens_in(row.get("usageMetadata"))
        self.reported += count(report.get("total_token_count"))
        if label not in SPOKEN:
            if tool := text(report.get("function_name")):
                self.add_report(report, Event(EventKind.CALL, "", at, label, tool, text(report.get("call_id"))))
            session.add_other(row, text(row.get("subtype")) or label, at, known=label == "system", agent=agent)
            return
        message = {"role": label} | mapping(row.get("message"))
        for event in events_of(message, Event(EventKind.NOTICE, at=at, agent=agent)):
            if event.kind == EventKind.RESULT:
                event.is_error |= mapping(row.get("toolCallResult")).get("status") in ("error", "cancelled")
                event.exited(status_after(event.text) if event.tool == SHELL else None)
            elif event.kind == EventKind.PROMPT and row.get("provenance", "real_user") != "real_user":
                event.kind = EventKind.CONTEXT
            session.take(event)


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    session = reader.session
    session.read(records, reader.add_row)
    session.tokens = max(session.tokens, reader.reported)
    session.name_harness(HARNESS)
    return session
