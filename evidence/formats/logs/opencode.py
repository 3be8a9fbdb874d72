"""OpenCode's sessions: from `opencode export`, from `opencode run --format json`, or the rows of its database."""

from collections import defaultdict

from msgspec.structs import replace

from evidence.formats.components import Component, Kind, Use
from evidence.formats.json_records import Record
from evidence.formats.logs.events import (
    UNNAMED_SERVER,
    Event,
    EventKind,
    ParsedLog,
    content_of,
    rows_of,
    since_epoch,
    unquoted,
)
from evidence.formats.packing import TABLE
from evidence.formats.values import Json, as_text, count, items, mapping, mappings, text

HARNESS = "opencode"
BOOKKEEPING = ("step-start", "step-finish", "snapshot", "patch", "agent", "retry", "compaction", "subtask")
SWITCHES = ("agent-switched", "model-switched")
LOGINS = ("account", "control_account", "credential")
# Any other name with an underscore is SERVER_TOOL, where both may have more of them.
OWN_TOOLS = ("apply_patch", "plan_enter", "plan_exit")


def _is_export(row: Json) -> bool:
    return "id" in mapping(row.get("info")) and isinstance(row.get("messages"), list)


def _is_streamed(row: Json) -> bool:
    return "sessionID" in row and "type" in row and "messageID" in mapping(row.get("part"))


def recognises(records: list[Record]) -> bool:
    return any(_is_export(row) or _is_streamed(row) or row.get(TABLE) == "session" for row in rows_of(records))


def has_logins(records: list[Record]) -> bool:
    return any(row.get(TABLE) in LOGINS for row in rows_of(records))


def _tokens(message: Json) -> int:
    tokens = mapping(message.get("tokens"))
    cached = sum(map(count, mapping(tokens.get("cache")).values()))
    return count(tokens.get("total")) or cached + sum(count(tokens.get(n)) for n in ("input", "output", "reasoning"))


def _stored(row: Json) -> Json:
    return row | mapping(unquoted(row.get("data"))) | {"data": None}


class Reader:
    def __init__(self, records: list[Record]) -> None:
        self.session = ParsedLog(HARNESS)
        self.roots = 0
        self.agent = ""
        # A database's messages by their session's id, and its parts by their message's.
        self.below: dict[str, list[Json]] = defaultdict(list)
        rows = [row for row in rows_of(records) if row.get(TABLE) in ("message", "session_message", "part")]
        for row in sorted(rows, key=lambda row: (text(row.get("time_created")).zfill(20), text(row.get("id")))):
            self.below[text(row.get("message_id") or row.get("session_id"))].append(_stored(row))

    def add_tool(self, part: Json, like: Event) -> None:
        session = self.session
        state = mapping(part.get("state"))
        times = mapping(state.get("time"))
        metadata = mapping(state.get("metadata"))
        name = text(part.get("tool") or part.get("name"))
        if "_" in name and name not in OWN_TOOLS:
            session.saw(Component(Kind.MCP_SERVER, name.partition("_")[0], use=Use.GUESSED))
            if name.count("_") > 1:
                session.saw(UNNAMED_SERVER)
        call = replace(like, kind=EventKind.CALL, tool=name, call_id=text(part.get("callID") or part.get("id")))
        session.add_call(replace(call, data=state.get("input"), at=since_epoch(times.get("start"), 1000) or like.at))
        session.spawned(text(metadata.get("sessionId")), call.call_id)
        if state.get("status") in ("completed", "error"):
            result = replace(call, kind=EventKind.RESULT, at=since_epoch(times.get("end"), 1000))
            result.text, result.images = content_of(state.get("output") or state.get("error") or state.get("content"))
            result.is_error = state["status"] == "error"
            result.exited(metadata.get("exit"))
            session.add_result(result)

    def add_part(self, part: Json, like: Event) -> None:
        label = text(part.get("type"))
        like = replace(like, label=label, at=since_epoch(mapping(part.get("time")).get("start"), 1000) or like.at)
        if label == "tool":
            self.add_tool(part, like)
        elif label in ("text", "reasoning"):
            kind = EventKind.THOUGHT if label == "reasoning" else EventKind.CONTEXT if part.get("synthetic") else None
            self.session.add(replace(like, kind=kind or like.kind, text=as_text(part.get("text"))))
        elif label == "file":
            words, images = content_of({"image_url": part.get("url")} if "image/" in text(part.get("mime")) else part)
            self.session.add(replace(like, kind=EventKind.CONTEXT, text=words, images=images))
        else:
            self.session.add_other(part, label, like.at, known=label in BOOKKEEPING + SWITCHES, agent=like.agent)

    def add_message(self, written: Json) -> None:
        """The newest layout has a message's parts inside it, and a `type` for its `role`."""
        session = self.session
        message = mapping(written.get("info")) or written
        role = text(message.get("role") or message.get("type"))
        model = mapping(message.get("model"))
        session.saw_model(message.get("modelID"), model.get("modelID") or model.get("id"))
        session.tokens += _tokens(message)
        kind = {"user": EventKind.PROMPT, "assistant": EventKind.REPLY}.get(role, EventKind.CONTEXT)
        like = Event(kind, at=since_epoch(mapping(message.get("time")).get("created"), 1000), agent=self.agent)
        parts = items(written.get("parts") or message.get("content")) or self.below.pop(text(message.get("id")), [])
        if not parts and role not in ("user", "assistant") and "text" not in message:
            parts = [message]
        session.read_members(
            parts or [{"type": "text", "text": message.get("text")}], lambda one: self.add_part(one, like)
        )
        if error := message.get("error"):
            session.add(replace(like, kind=EventKind.NOTICE, text=as_text(error), label="error", is_error=True))

    def add_session(self, about: Json, messages: list) -> None:
        session = self.session
        parent_id = text(about.get("parentID") or about.get("parent_id"))
        if not session.session_id:
            session.session_id, session.parent_id = text(about.get("id")), parent_id
            session.cwd = text(about.get("directory"))
            parent_id = ""
        self.agent = text(about.get("id")) if parent_id else ""
        self.roots += not parent_id
        session.saw_harness(HARNESS, about.get("version"))
        notice = session.add_other(about, "session", None, known=True, agent=self.agent)
        notice.text = text(about.get("title")) if self.roots > 1 and not parent_id else ""
        session.read_members(messages, self.add_message)

    def add_row(self, row: Json) -> None:
        session = self.session
        if _is_export(row):
            self.add_session(row["info"], row["messages"])
        elif row.get(TABLE) == "session":
            self.add_session(row, self.below.pop(text(row.get("id")), []))
        elif _is_streamed(row):
            session.session_id = session.session_id or text(row.get("sessionID"))
            session.tokens += _tokens(row["part"])
            self.add_part(row["part"], Event(EventKind.REPLY, at=since_epoch(row.get("timestamp"), 1000)))
        elif TABLE not in row:
            label = text(row.get("type"))
            session.add_other(row, label, None, known=label == "error").is_error = label == "error"


def read(records: list[Record]) -> ParsedLog:
    reader = Reader(records)
    session = reader.session
    session.read(records, reader.add_row)
    for orphan in (row for rows in reader.below.values() for row in mappings(rows)):
        session.add_other(orphan, text(orphan.get(TABLE)), None, known=False)
    if reader.roots > 1:
        session.remarks.append(
            f"This file has {reader.roots:,} of OpenCode's sessions. They are kept and erased as one."
        )
    session.name_harness(HARNESS)
    return session
