"""Claude Code's headless output, which the Agent SDK and the GitHub action give too.

Qwen Code's command line copies it. A stream lacks the prompt, and most of what a subagent says.
"""

from evidence.formats.components import Component, Kind, Use
from evidence.formats.json_records import Record
from evidence.formats.logs import claude_code, loaded
from evidence.formats.logs.claude_code import HARNESS, tokens_of
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of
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
    def __init__(self, log_format: str = f"{HARNESS}-stream") -> None:
        super().__init__(log_format)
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
    if not reader.harness:
        session.doubt_harness(HARNESS)
    return session
