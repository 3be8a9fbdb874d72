"""Hook payloads of Claude Code, Codex, Copilot CLI and Gemini CLI, which share their keys."""

import re
from dataclasses import dataclass
from datetime import datetime

from evidence.formats.addresses import repository_name
from evidence.formats.components import configured_server
from evidence.formats.json_records import Record
from evidence.formats.logs.events import (
    LONGEST_SHARED_NAME,
    Event,
    EventKind,
    ParsedLog,
    exited_badly,
    number,
    output_of,
    rows_of,
    unquoted,
)
from evidence.formats.values import Json, as_text, mapping, mappings, moment, text

OUTPUTS = ("tool_response", "tool_output", "tool_result", "result_json", "output", "error", "error_message")
SERVER_FIELDS = ("name", "package", "ecosystem", "version", "url")
# Where Claude Code says that a server comes from, if that is among the settings that the collector reads.
SETTINGS_SOURCES = ("user", "project", "local")
VERSION = re.compile(r"\d{1,4}\.\d{1,4}[\w.+-]{0,20}", re.ASCII)
RESUMED = ("resume", "compact", "fork")
# The collector's row for an event that it did not record.
UNRECORDED = "Unrecorded"
LACKS_BEGINNING = "This log lacks its beginning: the hooks began to record when the session was already under way."
HAS_GAP = "This log lacks what the session did in a repository that is not recorded."


def _doubted_servers(rows: list[Json]) -> set[str]:
    """The labels under which a call went to another server than the one that the collector described."""
    described: dict[str, Json] = {}
    doubted = set()
    for row in rows:
        collector = mapping(row.get("apeportal"))
        described |= {text(server.get("name")): server for server in mappings(collector.get("mcp_servers"))}
        called = mapping(collector.get("mcp_called"))
        if called and described.get(text(called.get("name")), called) != called:
            doubted.add(text(called.get("name")))
        stated = mapping(row.get("mcp_server"))
        name = text(stated.get("name"))
        if stated.get("source") not in (None, *SETTINGS_SOURCES, described.get(name, {}).get("source")):
            doubted.add(name)
    return doubted


def _lacks_beginning(rows: list[Json]) -> bool:
    """Whether the collector's first rows hold no start. A prompt may be logged just before it."""
    if not rows or "apeportal" not in rows[0]:
        return False
    for row in rows:
        label = text(row.get("hook_event_name")).lower()
        if mapping(row.get("apeportal")).get("parent") or row.get("parent_conversation_id"):
            return False
        if label == "sessionstart":
            return row.get("source") in RESUMED
        if label not in ("userpromptsubmit", "beforesubmitprompt", "beforeagent"):
            break
    return True


def remarks_on(rows: list[Json]) -> list[str]:
    """What a hook log with these rows lacks."""
    has_gap = any(row.get("hook_event_name") == UNRECORDED for row in rows)
    return [remark for remark, holds in ((LACKS_BEGINNING, _lacks_beginning(rows)), (HAS_GAP, has_gap)) if holds]


class HookReader:
    def __init__(self, harness: str) -> None:
        self.session = ParsedLog(f"{harness.removesuffix('-cli')}-hooks")
        self.harness = harness
        self.previous: Json = {}
        self.at: datetime | None = None
        self.label = self.agent = ""
        self.doubted: set[str] = set()
        self.server_labels: set[str] = set()

    def add_payload(self, row: Json) -> None:
        raise NotImplementedError

    def event(self, kind: EventKind, words: str = "") -> Event:
        return Event(kind, words, self.at, self.label, agent=self.agent)

    def call(self, row: Json) -> Event:
        call = self.event(EventKind.CALL)
        call.tool = text(row.get("tool_name"))
        call.call_id = text(row.get("tool_use_id"))
        call.data = unquoted(row.get("tool_input"))
        return call

    def is_new(self, call: Event) -> bool:
        """Whether to add the call that a result repeats. One with an id may have been rewritten by another hook."""
        return bool(call.call_id) or not self.session.waiting.get(call.tool)

    def add_result(self, row: Json, call: Event) -> None:
        answer = next((unquoted(row[name]) for name in OUTPUTS if name in row), None)
        answer = mapping(answer).get("text_result_for_llm", answer)  # Copilot's
        result = self.event(EventKind.RESULT)
        result.tool = call.tool
        result.call_id = call.call_id
        result.data = call.data
        result.text, result.images = output_of(answer)
        result.seconds = number(row.get("duration_ms", row.get("duration")), 1000)
        failure = any(mapping(answer).get(name) for name in ("error", "isError", "exitCode"))
        result.is_error = self.label.endswith("Failure") or failure or exited_badly(result.text)
        self.session.add_result(result)
        self.session.spawned(text(mapping(answer).get("agent_id") or mapping(answer).get("agentId")), call.call_id)

    def add_row(self, row: Json) -> None:
        session = self.session
        collector = mapping(row.get("apeportal"))
        session.saw_harness(self.harness, collector.get("harness_version"))
        session.saw_model(collector.get("model"))
        session.repository = session.repository or repository_name(text(collector.get("repository")))
        session.owner = session.owner or text(collector.get("owner"))
        if VERSION.fullmatch(version := text(collector.get("collector_version"))):
            session.collector_version = version
        session.parent_id = session.parent_id or text(collector.get("parent"))
        for server in (*mappings(collector.get("mcp_servers")), *mappings(collector.get("mcp_called"))):
            self.server_labels.add(label := text(server.get("name")))
            facts = server | {"version": ""} if label in self.doubted else server
            session.saw(*configured_server(*(text(facts.get(name)) for name in SERVER_FIELDS)))
        payload = row | {"apeportal": None}
        if payload == self.previous:  # a collector that is registered twice
            return
        self.previous = payload
        self.label = text(row.get("hook_event_name"))
        self.at = moment(collector.get("ts") or row.get("timestamp") or row.get("ts"))
        session.session_id = session.session_id or text(row.get("conversation_id") or row.get("session_id"))
        session.cwd = session.cwd or text(row.get("cwd"))
        if self.label == UNRECORDED:
            session.add_other(row, self.label, self.at, known=True)
        else:
            self.add_payload(row)

    def read(self, records: list[Record]) -> ParsedLog:
        rows = list(rows_of(records))
        self.doubted = _doubted_servers(rows)
        self.session.remarks += remarks_on(rows)
        self.session.read(records, self.add_row)
        self.session.name_harness(self.harness)
        return self.session


GEMINI_EVENTS = ("BeforeAgent", "AfterAgent", "BeforeTool", "AfterTool", "BeforeModel", "AfterModel", "PreCompress")
HARNESSES = {"claude": "claude-code", "codex": "codex", "gemini": "gemini-cli"}
NOTICES = (
    "SessionStart", "SessionEnd", "Setup", "Notification", "PermissionRequest", "PermissionDenied", "PreCompact",
    "PostCompact", "SubagentStart", "SubagentStop", "Stop", "StopFailure", "PostToolBatch", "InstructionsLoaded",
    "ConfigChange", "CwdChanged", "FileChanged", "TaskCreated", "TaskCompleted", "TeammateIdle", "WorktreeCreate",
    "WorktreeRemove", "Elicitation", "ElicitationResult", "UserPromptExpansion", "PostModelSwitch",
    "BeforeToolSelection", *GEMINI_EVENTS,
)  # fmt: skip


def recognises(records: list[Record]) -> bool:
    return any(text(row.get("hook_event_name"))[:1].isupper() and "session_id" in row for row in rows_of(records))


def _harness(rows: list[Json]) -> str:
    """The harness that wrote these rows.

    No payload names its harness, so this goes by the collector's word, then by what only one of them writes.
    """
    for row in rows:
        if named := text(mapping(row.get("apeportal")).get("harness")):
            return HARNESSES.get(named, named[:LONGEST_SHARED_NAME])
    for row in rows:
        path = text(row.get("transcript_path")).replace("\\", "/")
        if row.get("hook_event_name") in GEMINI_EVENTS or "/.gemini/" in path:
            return "gemini-cli"
        if "/.copilot/" in path:
            return "copilot-cli"
        if "/.claude/" in path:
            return "claude-code"
        if "/.codex/" in path or ("turn_id" in row and "model" in row):
            return "codex"
    return "claude-code"


@dataclass
class Reply:
    """A reply that arrives in pieces.

    Its event gets its text once the whole log is read: adding each piece to it would copy all before.
    """

    message_id: str
    event: Event
    pieces: list[str]
    _stripped: str | None = None

    def add(self, piece: str) -> None:
        self.pieces.append(piece)
        if piece.strip():
            self._stripped = None

    def says(self, words: str) -> bool:
        if self._stripped is None:
            self._stripped = "".join(self.pieces).strip()
        return self._stripped == words.strip()


class Reader(HookReader):
    def __init__(self, harness: str) -> None:
        super().__init__(harness)
        self.replies: list[Reply] = []
        # By agent, its latest reply of this turn.
        self.latest: dict[str, Reply] = {}

    def copilot_server(self, tool: str) -> str:
        """Copilot names a server's tool SERVER-TOOL, and either part may hold a hyphen."""
        labels = (tool[: hyphen.start()] for hyphen in re.finditer("-", tool[:LONGEST_SHARED_NAME]))
        return (
            max(self.server_labels.intersection(labels), key=len, default="") if self.harness == "copilot-cli" else ""
        )

    def add_tool(self, row: Json, *, ran: bool) -> None:
        call = self.call(row)
        mcp = mapping(row.get("mcp_context"))
        if not ran or self.is_new(call):
            server = text(mcp.get("server_name")) or self.copilot_server(call.tool)
            self.session.add_call(call, server, text(mcp.get("tool_name")) or call.tool.removeprefix(f"{server}-"))
        if ran:
            self.add_result(row, call)

    def add_reply(self, words: str, message_id: str) -> None:
        """Adds a reply once, though it is displayed in pieces and repeated whole when the turn stops."""
        reply = self.latest.get(self.agent)
        if reply and message_id and message_id == reply.message_id:
            reply.add(words)
        elif reply and not message_id and reply.says(words):
            self.session.add_other(self.session.source, self.label, self.at, known=True, agent=self.agent)
        else:
            reply = Reply(message_id, self.event(EventKind.REPLY), [words])
            self.session.add(reply.event)
            self.replies.append(reply)
            self.latest[self.agent] = reply

    def add_payload(self, row: Json) -> None:
        session = self.session
        label = self.label
        self.agent = text(row.get("agent_id"))
        models = (row.get("model"), row.get("to_model"), mapping(row.get("llm_request")).get("model"))
        session.saw_model(*(text(model).removesuffix("[1m]") for model in models))
        reply = row.get("last_assistant_message") or row.get("prompt_response")
        if label in ("UserPromptSubmit", "BeforeAgent"):
            self.latest.pop(self.agent, None)
            session.add(self.event(EventKind.PROMPT, as_text(row.get("prompt"))))
        elif label in ("PreToolUse", "BeforeTool", "PostToolUse", "PostToolUseFailure", "AfterTool"):
            self.add_tool(row, ran=label not in ("PreToolUse", "BeforeTool"))
        elif label == "MessageDisplay":
            self.add_reply(as_text(row.get("delta")), text(row.get("message_id")))
        elif reply and label in NOTICES:
            self.add_reply(as_text(reply), "")
        else:
            for repeated in mappings(row.get("tool_calls")):
                known = session.calls.get(text(repeated.get("tool_use_id")))
                if known is None or session.events[known].pair is None:
                    self.add_tool(repeated, ran=True)
            event = session.add_other(row, label, self.at, known=label in NOTICES, agent=self.agent)
            event.is_error = label == "StopFailure"


def read(records: list[Record]) -> ParsedLog:
    reader = Reader(_harness(list(rows_of(records))))
    session = reader.read(records)
    for reply in reader.replies:
        reply.event.text = "".join(reply.pieces)
    return session
