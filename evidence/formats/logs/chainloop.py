"""Chainloop's record of an AI coding session: totals, and usually the harness's own rows for each agent."""

import functools

from evidence.formats.addresses import repository_name
from evidence.formats.json_records import Record
from evidence.formats.logs import claude_code
from evidence.formats.logs.events import ParsedLog, rows_of
from evidence.formats.logs.messages import is_message
from evidence.formats.values import Json, count, items, mapping, mappings, moment, text

KIND = "CHAINLOOP_AI_CODING_SESSION"


def _session_in(document: Json) -> Json:
    if document.get("chainloop.material.evidence.id") == KIND:
        return mapping(document.get("data"))
    return document if {"schema_version", "agent", "session"} <= document.keys() else {}


def recognises(records: list[Record]) -> bool:
    return bool(_session_in(next(rows_of(records), {})))


class Reader(claude_code.Reader):
    def add_raw(self, agent: str, row: Json) -> None:
        """Its rows are Claude Code's, or Cursor's, which have the role outside the message."""
        role = text(row.get("type") or row.get("role"))
        if is_message({"role": role} | mapping(row.get("message"))):
            self.add_message(row | {"type": role}, agent)
        else:
            self.add_bookkeeping(row, role, agent)

    def add_document(self, document: Json) -> None:
        session = self.session
        if not (data := _session_in(document)):
            session.add_other(document, "", None, known=False)
            return
        about, git, model = (mapping(data.get(name)) for name in ("session", "git_context", "model"))
        session.session_id = session.session_id or text(about.get("id"))
        session.cwd = text(git.get("work_dir"))
        session.repository = repository_name(text(git.get("repository")))
        harness = mapping(data.get("agent"))
        session.saw_harness(text(harness.get("name")), harness.get("version"))
        session.saw_model(model.get("primary"), *items(model.get("models_used")))
        session.tokens += claude_code.tokens_of(mapping(data.get("usage")))
        session.add_other(data | {"raw_session": None}, "summary", moment(about.get("started_at")), known=True)
        for agent, rows in sorted(mapping(data.get("raw_session")).items(), key=lambda entry: entry[0] != "main"):
            session.read_members(items(rows), functools.partial(self.add_raw, "" if agent == "main" else agent))
        tools = mappings(mapping(data.get("tools_used")).get("summary"))
        for tool in tools:
            session.saw_tool(text(tool.get("tool_name")))
        missing = sum(count(tool.get("invocation_count")) for tool in tools) - session.tool_calls
        if missing > 0:
            session.tool_calls += missing
            session.add_gap(f"Its summary counts {missing:,} more calls than it holds.", "summary")
        session.add_other(about, "end", moment(about.get("ended_at")), known=True)
        if name := text(harness.get("name")):
            session.name_harness(name)


def read(records: list[Record]) -> ParsedLog:
    reader = Reader("chainloop")
    session = reader.session
    session.read(records, reader.add_document)
    session.tokens = session.tokens or sum(reader.usage.values())
    return session
