"""Claude Code transcripts: one row a line."""

import re
from collections import deque
from typing import Any

import msgspec

from evidence.formats.addresses import repository_name
from evidence.formats.components import Component, Kind, Use, mcp_parts
from evidence.formats.json_records import Record
from evidence.formats.logs import loaded
from evidence.formats.logs.events import Event, EventKind, ParsedLog, content_of, rows_of, status_before
from evidence.formats.values import Json, as_text, count, items, mapping, mappings, moment, text

HARNESS = "claude-code"
BOOKKEEPING = (
    "agent-color", "agent-name", "agent-setting", "ai-title", "attachment", "custom-title", "file-history-snapshot",
    "last-prompt", "mode", "permission-mode", "pr-link", "progress", "queue-operation", "summary", "system", "tag",
    "file-history-delta", "worktree-state",
)  # fmt: skip
# As `BOOKKEEPING`, but too plain to tell the format by.
LATER_BOOKKEEPING = (
    "api-request", "api-request-blob", "api-request-route", "api-request-shape", "atis-latch", "call-started",
    "cost-state", "tools-used",
)  # fmt: skip
USAGE = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
NOT_TYPED = (
    "<command-", "<local-command-", "<system-reminder>", "<task-notification>", "<bash-std", "<ide_",
    "<teammate-message", "<user-prompt-submit-hook>", "[Request interrupted",
)  # fmt: skip
UNNAMED_AGENT = "subagent"
COMMAND_NAME = re.compile(r"<command-name>/?([^<]*+)</command-name>")
# These take arguments, and ask nothing of the model.
SETTINGS_COMMANDS = (
    "add-dir", "color", "compact", "config", "effort", "export", "fast", "ide", "login", "mcp", "model", "output-style",
    "permissions", "plugin", "rename", "resume", "theme",
)  # fmt: skip
# Forks of Gemini CLI write this format with their own tools.
FOREIGN_TOOLS = ("read_file", "write_file", "run_shell_command", "list_directory", "search_file_content", "replace")


def recognises(records: list[Record]) -> bool:
    """Whether these rows are Claude Code's.

    Qwen Code has the same keys, but `parts` for `content`. A session that never began has only bookkeeping.
    """
    return any(
        ("parentUuid" in row and "sessionId" in row and "content" in mapping(row.get("message")))
        or (row.get("type") in ("summary", "file-history-snapshot") and ("leafUuid" in row or "snapshot" in row))
        or (row.get("type") in BOOKKEEPING and "sessionId" in row and (row["type"] != "system" or "isSidechain" in row))
        for row in rows_of(records)
    )


def _blocks(content: Any) -> list[Json]:
    if type(content) is list and len(content) == 1 and type(content[0]) is dict:  # as nearly always
        return content
    return [block if isinstance(block, dict) else {"type": "text", "text": block} for block in items(content)]


def tokens_of(usage: Json) -> int:
    """A reply's tokens. Its totals leave out what an advisor or a compaction used."""
    tokens = sum(map(count, map(usage.get, USAGE)))
    for step in mappings(usage["iterations"]) if "iterations" in usage else ():
        if step.get("type") != "message":
            tokens += sum(map(count, map(step.get, USAGE)))
    return tokens


class Reader:
    def __init__(self, log_format: str = HARNESS) -> None:
        self.session = ParsedLog(log_format)
        self.placed = False
        # As the last rows named them. Nearly every row repeats both.
        self.version = self.model = ""
        # One reply is several rows that repeat its usage, and the largest is the whole.
        self.usage: dict[str, int] = {}
        self.messages: dict[str, Any] = {}
        # Before 2.0, a subagent's rows do not name it. By row, the name that it is given here.
        self.sidechains: dict[str, str] = {}
        self.unnamed = 0
        # By subagent, the texts that it has relayed, and the calls whose results it has.
        self.relayed: set[tuple[str, str]] = set()
        # By prompt, the calls that gave it to a subagent which has not yet begun.
        self.tasks: dict[str, deque[str]] = {}

    def add_block(self, block: Json, event: Event) -> None:
        event.label = label = text(block.get("type"))
        if label.endswith("tool_use"):
            event.kind = EventKind.CALL
            event.tool = text(block.get("name"))
            event.data = block.get("input")
            event.call_id = text(block.get("id"))
            if event.tool == "Task" and event.call_id not in self.session.calls:
                self.tasks.setdefault(text(mapping(event.data).get("prompt")), deque()).append(event.call_id)
            return self.session.add_call(event, text(block.get("server_name")))
        if label.endswith("tool_result"):
            event.kind = EventKind.RESULT
            event.call_id = text(block.get("tool_use_id"))
            event.is_error = bool(block.get("is_error"))
            event.text, event.images = content_of(block.get("content"))
            if event.is_error:  # otherwise the command itself printed that line
                event.exited(status_before(event.text))
            return self.session.add_result(event)
        if label in ("thinking", "redacted_thinking"):
            event.kind = EventKind.THOUGHT
            event.text = as_text(block.get("thinking"))
        elif label in ("text", "image"):
            event.text, event.images = content_of(block)
            if event.kind == EventKind.PROMPT and event.text.lstrip().startswith(NOT_TYPED):
                event.kind = EventKind.CONTEXT
                self.read_slash_command(event)
        else:
            event.kind = EventKind.UNKNOWN
            event.data = block
        return self.session.add(event)

    def read_slash_command(self, event: Event) -> None:
        """Gives a slash command as it was typed. One that sets the model to work is a prompt."""
        written = event.text.strip()
        is_only_tags = written.startswith("<command-") and written.endswith(("-name>", "-message>", "-args>"))
        if not is_only_tags or not (named := COMMAND_NAME.search(written)):
            return
        arguments = written.partition("<command-args>")[2].rpartition("</command-args>")[0]
        event.text = f"/{named[1]} {arguments}".strip()
        if written.startswith("<command-message>") or (arguments.strip() and named[1] not in SETTINGS_COMMANDS):
            event.kind = EventKind.PROMPT
            self.session.saw(*loaded.skill(named[1]))

    def add_message(self, row: Json, agent: str, *, is_history: bool = False) -> None:
        message = mapping(row.get("message"))
        uuid = text(row.get("uuid"))
        inherited = "forkedFrom" in row
        content = message.get("content")
        speech = EventKind.CONTEXT if row.get("isMeta") or row.get("isCompactSummary") else EventKind.PROMPT
        if row.get("type") == "assistant":
            speech = EventKind.REPLY
            if (model := text(message.get("model"))) != self.model:
                self.model = model
                self.session.saw_model(message.get("model"))
            reply = text(message.get("id")) or uuid
            usage = mapping(message.get("usage"))
            if "iterations" in usage:
                self.session.saw_model(*(step.get("model") for step in mappings(usage["iterations"])))
            if not inherited:
                self.usage[reply] = max(self.usage.get(reply, 0), tokens_of(usage))
        if is_history:
            blocks = [block for block in _blocks(content) if not self.was_relayed(block, agent)]
        elif uuid in self.messages and self.messages[uuid] == content:
            return
        else:
            blocks = _blocks(content) or [row]
            if uuid:
                self.messages[uuid] = content
        failed = bool(row.get("isApiErrorMessage"))
        event = Event(speech, at=moment(row.get("timestamp")), agent=agent, inherited=inherited, is_error=failed)
        started = text(mapping(row["toolUseResult"]).get("agentId")) if "toolUseResult" in row else ""
        for block in blocks:
            self.add_block(block, msgspec.structs.replace(event))
            if started:
                self.session.spawned(started, text(block.get("tool_use_id")))

    def was_relayed(self, block: Json, agent: str) -> bool:
        """Notes a block of a subagent's history, which gives its rows new ids. `add_call` knows a repeated call."""
        if block.get("type") == "tool_use":
            return False
        key = (agent, text(block.get("tool_use_id") or block.get("text") or block.get("thinking")))
        is_known = key in self.relayed or not key[1]
        self.relayed.add(key)
        return is_known

    def add_relayed(self, row: Json, data: Json) -> None:
        """Adds a turn that a subagent relayed.

        `normalizedMessages` repeats its history, and may hold steps that were not relayed.
        """
        call_id = text(row.get("parentToolUseID"))
        agent = text(data.get("agentId")) or call_id or UNNAMED_AGENT
        self.session.spawned(agent, call_id)
        self.add_message(data["message"], agent)
        for block in _blocks(mapping(data["message"].get("message")).get("content")):
            self.was_relayed(block, agent)
        for earlier in mappings(data.get("normalizedMessages")):
            self.add_message(earlier, agent, is_history=True)

    def note_loaded(self, attachment: Json) -> None:
        session = self.session
        kind = attachment.get("type")
        if kind in ("instructions", "nested_memory"):
            paths = (text(file.get("path")) for file in mappings(attachment.get("files") or attachment))
            session.saw(*(loaded.instructions(path, session.cwd) for path in paths))
        elif kind == "skill_listing":
            session.saw(*(c for name in items(attachment.get("names")) for c in loaded.skill(name, Use.CONNECTED)))
        elif kind == "invoked_skills":
            session.saw(*(c for skill in mappings(attachment.get("skills")) for c in loaded.skill(skill.get("name"))))

    def add_bookkeeping(self, row: Json, label: str, agent: str) -> None:
        session = self.session
        attachment = mapping(row.get("attachment"))
        data = mapping(row.get("data"))
        detail = text(row.get("subtype") or attachment.get("type") or data.get("type"))
        at = row.get("timestamp")
        if "addedNames" in attachment:
            names = [text(name) for name in items(attachment["addedNames"])]
            if detail != "mcp_instructions_delta":
                names = [parts[0] for name in names if (parts := mcp_parts(name))]
            session.saw(*(Component(Kind.MCP_SERVER, name, use=Use.CONNECTED) for name in names))
        if "serverName" in data:
            session.saw(Component(Kind.MCP_SERVER, text(data["serverName"])))
        if label == "pr-link":
            session.repository = session.repository or repository_name(text(row.get("prUrl")).partition("/pull/")[0])
        self.note_loaded(attachment)
        known = label in BOOKKEEPING or label in LATER_BOOKKEEPING
        event = session.add_other(row, detail or label, moment(at), known=known, agent=agent)
        if label in ("system", "summary"):
            event.text = text(row.get("content") or row.get("summary"))
            event.is_error = row.get("level") == "error"
        if detail == "queued_command":  # typed while the agent was working
            event.data = None
            event.text, event.images = content_of(attachment.get("prompt"))
            event.kind = EventKind.CONTEXT if event.text.startswith(NOT_TYPED) else EventKind.PROMPT

    def sidechain_of(self, row: Json) -> str:
        """The inline subagent that a row belongs to.

        A row with no parent begins a subagent, with the prompt of the call that started it.
        """
        uuid = text(row.get("uuid"))
        parent = text(row.get("parentUuid") or row.get("logicalParentUuid"))
        if not (agent := self.sidechains.get(uuid) or self.sidechains.get(parent)):
            self.unnamed += not (parent and self.unnamed)  # a missing parent begins no other
            agent = f"{UNNAMED_AGENT} {self.unnamed}"
            if calls := self.tasks.get(content_of(mapping(row.get("message")).get("content"))[0]):
                self.session.spawned(agent, calls.popleft())
        if uuid:
            self.sidechains[uuid] = agent
        return agent

    def identify(self, row: Json) -> str:
        """The subagent that the row belongs to, unless the whole file is that subagent's."""
        session = self.session
        session_id = text(row.get("sessionId"))
        agent = (text(row.get("agentId")) or self.sidechain_of(row)) if row.get("isSidechain") else ""
        if not self.placed and session_id and "isSidechain" in row:
            self.placed = True
            session.session_id = session_id
            if agent and row.get("agentId"):
                session.agent_id = agent
                session.parent_id = session_id
                session.session_id = f"{session_id}/{agent}"
        elif session_id and session_id != session.session_id and row.get("parentUuid") and not session.agent_id:
            # A resumed session starts with a copy of the rows that it continues.
            session.parent_id = session.session_id
            session.session_id = session_id
        session.session_id = session.session_id or session_id
        if "forkedFrom" in row:
            session.parent_id = session.parent_id or text(mapping(row["forkedFrom"]).get("sessionId"))
        session.cwd = session.cwd or text(row.get("cwd"))
        if (version := text(row.get("version"))) != self.version:
            self.version = version
            session.saw_harness(HARNESS, version)
        return "" if agent == session.agent_id else agent

    def add_row(self, row: Json) -> None:
        agent = self.identify(row)
        label = text(row.get("type"))
        if label in ("user", "assistant"):
            self.add_message(row, agent)
        elif label == "progress" and "message" in mapping(mapping(row.get("data")).get("message")):
            self.add_relayed(row, row["data"])
        elif label == "call-started" and text(row.get("toolUseId")) not in self.session.calls:
            call = Event(EventKind.CALL, at=moment(row.get("timestamp")), agent=agent)
            self.add_block(row | {"type": "tool_use", "id": row.get("toolUseId")}, call)
        else:
            self.add_bookkeeping(row, label, agent)

    def read_on(self, records: list[Record]) -> ParsedLog:
        """The log so far. It is a copy with the same events, so that more records can follow."""
        self.session.read(records, self.add_row)
        so_far = self.session
        session = msgspec.structs.replace(so_far, events=so_far.events.copy(), components=so_far.components.copy())
        session.tokens = sum(self.usage.values())
        session.name_harness(HARNESS)
        if _is_lookalike(session):
            session.doubt_harness(HARNESS)
        return session


def _is_lookalike(session: ParsedLog) -> bool:
    """The format never names its harness. Claude Code's ids have no prefix, and its tools have other names."""
    return session.session_id.startswith("session-") or any(tool in FOREIGN_TOOLS for tool in session.names(Kind.TOOL))


def read(records: list[Record]) -> ParsedLog:
    return Reader().read_on(records)
