"""Claude Code's headless output, which the Agent SDK and the GitHub action give too.

Cursor's and Qwen Code's command lines copy it. A stream lacks the prompt, and most of what a subagent says.
"""

from evidence.formats.components import Component, Kind, Use
from evidence.formats.json_records import Record
from evidence.formats.logs import claude_code, loaded
from evidence.formats.logs.claude_code import HARNESS, tokens_of
from evidence.formats.logs.events import Event, EventKind, ParsedLog, output_of, rows_of
from evidence.formats.values import Json, count, items, mapping, mappings, moment, text

BOOKKEEPING = (
    "system", "result", "stream_event", "rate_limit_event", "tool_progress", "tool_use_summary", "auth_status",
    "prompt_suggestion", "control_request", "control_response", "keep_alive", "thinking",
)  # fmt: skip
MODEL_USAGE = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
ONLY_THE_END = "This output has only the last reply. The calls before it are not in it."


def recognises(records: list[Record]) -> bool:
    return any(
        "session_id" in row
        and (
            (row.get("type") in ("system", "result") and "subtype" in row)
            or (row.get("type") == "assistant" and "content" in mapping(row.get("message")))
        )
        for row in rows_of(records)
    )


class Reader(claude_code.Reader):
    def __init__(self) -> None:
        super().__init__(f"{HARNESS}-stream")
        self.harness = ""
        # By the id of the call that started it, a subagent's name.
        self.agents: dict[str, str] = {}
        self.total = 0
        self.last_reply: str | None = None

    def note_start(self, row: Json) -> None:
        session = self.session
        session.cwd = session.cwd or text(row.get("cwd"))
        session.saw_model(text(row.get("model")).removesuffix("[1m]"))
        for harness, key in ((HARNESS, "claude_code_version"), ("qwen-code", "qwen_code_version")):
            if key in row:
                self.harness = harness
                session.saw_harness(harness, row[key])
        for server in mappings(row.get("mcp_servers")):
            session.saw(Component(Kind.MCP_SERVER, text(server.get("name")), use=Use.CONNECTED))
        for plugin in mappings(row.get("plugins")):
            name = text(plugin.get("source") if "@" in text(plugin.get("source")) else plugin.get("name"))
            session.saw(Component(Kind.PLUGIN, name, text(plugin.get("version")), Use.CONNECTED))
        session.saw(*(part for name in items(row.get("skills")) for part in loaded.skill(name, Use.CONNECTED)))

    def note_end(self, row: Json) -> None:
        """A reply's own usage is written before it is complete. Only the totals here are right."""
        session = self.session
        models = mapping(row.get("modelUsage"))
        session.saw_model(*(name.removesuffix("[1m]") for name in models))
        by_model = sum(count(usage.get(name)) for usage in mappings(list(models.values())) for name in MODEL_USAGE)
        self.total = max(self.total, by_model) if by_model else self.total + tokens_of(mapping(row.get("usage")))
        if self.last_reply is None and not session.tool_calls and count(row.get("num_turns")) != 1:
            session.add_gap(ONLY_THE_END, "result")
        if (words := text(row.get("result"))) and not self.last_reply:
            session.add(Event(EventKind.REPLY, words, label="result", is_error=row.get("is_error") is True))

    def add_cursor_call(self, row: Json) -> None:
        self.harness = "cursor"
        name, call = next(iter(mapping(row.get("tool_call")).items()), ("", None))
        call = mapping(call)
        arguments = call.get("args", call.get("arguments"))
        call_id = text(row.get("call_id"))
        tool = text(call.get("name")) or name.removesuffix("ToolCall")
        server = text(mapping(arguments).get("providerIdentifier"))
        event = Event(EventKind.CALL, "", None, "tool_call", tool, call_id, arguments)
        if call_id not in self.session.calls:
            self.session.add_call(event, server, text(mapping(arguments).get("toolName")))
        if "result" in call:
            outcome, answer = next(iter(mapping(call["result"]).items()), ("", call["result"]))
            result = Event(EventKind.RESULT, output_of(answer)[0], call_id=call_id, is_error=outcome != "success")
            result.exited(mapping(answer).get("exitCode"))
            self.session.add_result(result)

    def add_row(self, row: Json) -> None:
        session = self.session
        label = text(row.get("type"))
        session.session_id = session.session_id or text(row.get("session_id"))
        started_by = text(row.get("parent_tool_use_id"))
        agent = self.agents.setdefault(started_by, text(row.get("agent_id")) or started_by) if started_by else ""
        session.spawned(agent, started_by)
        if label in ("user", "assistant"):
            first = len(session.events)
            self.add_message(row | {"isMeta": row.get("isSynthetic")}, agent)
            if not agent:
                replies = (event.text for event in session.events[first:] if event.kind == EventKind.REPLY)
                self.last_reply = "".join(replies)
            return
        if label == "tool_call":
            self.add_cursor_call(row)
            return
        if label == "result":
            self.note_end(row)
        elif row.get("subtype") == "init":
            self.note_start(row)
        at = moment(row.get("timestamp") or row.get("written_at"))
        event = session.add_other(row, text(row.get("subtype")) or label, at, known=label in BOOKKEEPING, agent=agent)
        event.is_error = row.get("is_error") is True


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    session = reader.session
    session.read(records, reader.add_row)
    session.tokens = max(reader.total, sum(reader.usage.values()))
    session.name_harness(reader.harness or HARNESS)
    if reader.harness in ("", "cursor"):
        session.doubt_harness(reader.harness or HARNESS)
    return session
