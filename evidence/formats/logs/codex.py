"""Codex rollouts. Rows are bare items (before September 2025) or wrap one in `payload`.

A rollout tells most things twice: as the model saw them (`response_item`) and as the person did (`event_msg`, from
0.147 as `item_completed`). Whichever comes first is the event.
"""

import re
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from evidence.formats.addresses import repository_name
from evidence.formats.components import Component, Kind, Use, mcp_parts
from evidence.formats.json_records import Record
from evidence.formats.logs.codex_scripts import ScriptedCalls, is_script
from evidence.formats.logs.events import (
    Event,
    EventKind,
    ParsedLog,
    content_of,
    number,
    output_of,
    rows_of,
    status_before,
    unquoted,
)
from evidence.formats.values import Json, count, items, mapping, mappings, moment, text

HARNESS = "codex"
ROLES = {"user": EventKind.PROMPT, "assistant": EventKind.REPLY}
SPEECH = {
    "user_message": EventKind.PROMPT,
    "UserMessage": EventKind.PROMPT,
    "agent_message": EventKind.REPLY,
    "AgentMessage": EventKind.REPLY,
    "Plan": EventKind.REPLY,
    "inter_agent_communication": EventKind.CONTEXT,
    "agent_reasoning": EventKind.THOUGHT,
    "agent_reasoning_raw_content": EventKind.THOUGHT,
    "Reasoning": EventKind.THOUGHT,
    "reasoning": EventKind.THOUGHT,
}
# What ran, with the tool's usual name where the record gives none. In code mode nothing else records these.
OPERATIONS = {
    "exec_command_end": "exec_command",
    "CommandExecution": "exec_command",
    "patch_apply_end": "apply_patch",
    "FileChange": "apply_patch",
    "mcp_tool_call_end": "",
    "McpToolCall": "",
    "DynamicToolCall": "",
    "CollabAgentToolCall": "",
    "Extension": "",
}
ARGUMENTS = ("command", "cwd", "changes", "prompt", "query", "action")
BOOKKEEPING = re.compile(
    r"session_meta|turn_context|state|world_state|token_count|compacted|compaction\w*|context_compacted|ghost_snapshot"
    r"|(?:task|turn|item|thread|collab|undo)_\w+|\w+_(?:begin|end|review_mode|approval_request)|view_image_tool_call"
    r"|(?:stream_)?error|warning|ContextCompaction|WebSearch|ImageView|SubAgentActivity|HookPrompt|\w+ReviewMode"
    r"|sub_agent_activity|inter_agent_communication_metadata|token_usage_record|additional_tools"
)
INJECTED = re.compile(r"\s*(?:<[a-z_ ]+[ >]|<INSTRUCTIONS>|# AGENTS\.md instructions)")
IMAGE_TAGS = re.compile(r"</?image[^>\n]{0,200}>\n?")
UUID_7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")
# A fork writes all that it copies at once.
COPYING_TAKES = timedelta(seconds=1)
OWN_NAMES = re.compile("codex|gpt|openai|coding agent running", re.IGNORECASE)


def _is_old_header(row: Json) -> bool:
    if "id" not in row or "timestamp" not in row or "type" in row:
        return False
    return "instructions" in row or row.keys() == {"id", "timestamp", "git"}


def recognises(records: list[Record]) -> bool:
    return any(
        (row.get("type") in ("session_meta", "response_item", "event_msg", "turn_context") and "payload" in row)
        or row.get("record_type") == "state"
        or _is_old_header(row)
        for row in rows_of(records)
    )


def _unwrapped(row: Json) -> tuple[str, Json]:
    payload = mapping(row.get("payload", row))
    if payload.get("type") == "item_completed":
        payload = mapping(payload.get("item")) or payload
    label = payload.get("type") or row.get("type") or row.get("record_type")
    return "session_meta" if _is_old_header(row) else text(label), payload


def _id_of(item: Json) -> str:
    return text(item.get("call_id") or item.get("id"))


def _failed(operation: Json) -> bool:
    result = mapping(operation.get("result"))
    return bool(
        operation.get("exit_code")
        or operation.get("success") is False
        or operation.get("status") in ("failed", "declined")
        or "Err" in result
        or mapping(result.get("Ok", result)).get("isError")
    )


def _seconds(operation: Json) -> float | None:
    duration = mapping(operation.get("duration"))
    return number(count(duration.get("secs")) + count(duration.get("nanos")) / 1e9) if duration else None


class Reader:
    def __init__(self, records: list[Record]) -> None:
        self.session = ParsedLog(HARNESS)
        unwrapped = [_unwrapped(row) for row in rows_of(records)]
        self.operations = {_id_of(item): item for label, item in unwrapped if label in OPERATIONS and _id_of(item)}
        self.answered = {_id_of(item) for label, item in unwrapped if label.endswith("_output")}
        # By text and layer, the events that the other layer has not yet repeated.
        self.said: dict[tuple[str, bool], list[Event]] = defaultdict(list)
        self.running_total = 0
        self.inherited = False
        # While a fork's rows may be copies and no turn's id has told: the time of the last of them.
        self.copying: datetime | None = None
        self.is_lookalike = False
        self.scripts = ScriptedCalls(self.session)

    def add_meta(self, meta: Json, at: datetime | None) -> None:
        session = self.session
        session.saw_harness(HARNESS, meta.get("cli_version"))
        if session.session_id:  # a fork holds its parent's too
            if session.parent_id and text(meta.get("id")) != session.session_id:
                self.copying = self.copying or at
            return
        spawn = mapping(mapping(mapping(meta.get("source")).get("subagent")).get("thread_spawn"))
        parent = meta.get("forked_from_id") or meta.get("parent_thread_id") or spawn.get("parent_thread_id")
        session.session_id = text(meta.get("id"))
        session.parent_id = text(parent)
        session.cwd = text(meta.get("cwd"))
        session.repository = repository_name(text(mapping(meta.get("git")).get("repository_url")))
        self.copying = at if meta.get("forked_from_id") else None
        self.scripts.has_operations = meta.get("history_mode") == "paginated"
        # Forks of Codex keep its format, and often its name for the front end, but not its first words to the model.
        opening = text(mapping(meta.get("base_instructions")).get("text"))[:300]
        self.is_lookalike = opening.startswith("You are ") and not OWN_NAMES.search(opening)

    def note_turn(self, turn: str) -> None:
        """Notes whether a turn is inherited.

        These ids sort by time, so a turn that is older than the session was copied from its parent.
        """
        own = self.session.session_id
        if UUID_7.match(own) and UUID_7.match(turn):
            self.inherited = bool(self.session.parent_id) and turn < own
            self.copying = None
        elif not self.copying:
            self.inherited = False

    def note_time(self, at: datetime | None) -> None:
        """Where turns have no such ids, a fork's own rows begin after the first pause."""
        if self.copying and at:
            self.inherited = at - self.copying <= COPYING_TAKES
            self.copying = max(at, self.copying) if self.inherited else None

    def count_tokens(self, info: Json) -> None:
        """Adds a report's new tokens. The total runs on from a parent's, is repeated, and may start again."""
        total = count(mapping(info.get("total_token_usage")).get("total_tokens"))
        last = count(mapping(info.get("last_token_usage")).get("total_tokens"))
        if not total:
            return
        restarted = total < self.running_total or (self.session.parent_id and not self.running_total)
        if not self.inherited:
            self.session.tokens += (last or total) if restarted else total - self.running_total
        self.running_total = total

    def say(self, event: Event, content: Any, *, shown: bool) -> None:
        event.text, event.images = content_of(content)
        words = IMAGE_TAGS.sub("", event.text).strip()
        if words and (earlier := self.said[words, not shown]):
            first = earlier.pop()
            if shown:
                first.kind = event.kind
            first.images = first.images or event.images
            return
        if event.kind == EventKind.PROMPT and not shown and INJECTED.match(words):
            event.kind = EventKind.CONTEXT
        self.said[words, shown].append(event)
        self.session.add(event)

    def add_speech(self, item: Json, label: str, at: datetime | None) -> None:
        kind = SPEECH.get(label) or ROLES.get(text(item.get("role")), EventKind.CONTEXT)
        shown = label not in ("message", "reasoning")
        if "author" in item:  # another agent's, which is a prompt only if that agent is above this one
            from_above = text(item.get("recipient")).startswith(f"{text(item['author'])}/")
            kind = EventKind.PROMPT if from_above else EventKind.CONTEXT
        if kind == EventKind.THOUGHT:
            names = ("text", "summary", "summary_text", "content", "raw_content")
            contents = [part for name in names for part in items(item.get(name))] or ([] if shown else [""])
        else:
            contents = [item.get("content") or item.get("message") or item.get("text")]
        for content in contents:
            self.say(Event(kind, at=at, label=label), content, shown=shown)

    def add_call(self, item: Json, label: str, at: datetime | None) -> None:
        name = text(item.get("name"))
        call_id = _id_of(item)
        arguments = unquoted(item["arguments"]) if "arguments" in item else item.get("input", item.get("action"))
        if is_script(name, arguments):
            self.scripts.add_script(Event(EventKind.CALL, "", at, label, name, call_id, arguments))
            return
        operation = self.operations.get(call_id, {})
        invocation = mapping(operation.get("invocation", operation))
        server = text(invocation.get("server")) or (mcp_parts(text(item.get("namespace"))) or ("",))[0]
        if not server and not mcp_parts(name) and "__" in name:  # early releases wrote SERVER__TOOL
            self.session.saw(Component(Kind.MCP_SERVER, name.partition("__")[0], use=Use.GUESSED))
        call = Event(EventKind.CALL, "", at, label, name or label.removesuffix("_call"), call_id, arguments)
        self.session.add_call(call, server, text(invocation.get("tool")), Use.USED if name else Use.GUESSED)

    def add_output(self, item: Json, label: str, at: datetime | None) -> None:
        session = self.session
        call_id = _id_of(item)
        output = item.get("output", item.get("tools"))
        for offered in mappings(item.get("tools")):
            if parts := mcp_parts(text(offered.get("name"))):
                session.saw(Component(Kind.MCP_SERVER, parts[0], use=Use.CONNECTED))
        if self.scripts.add_output(Event(EventKind.RESULT, at=at, label=label, call_id=call_id), output):
            return
        parsed = mapping(unquoted(output))
        operation = self.operations.get(call_id) or mapping(parsed.get("metadata"))
        result = Event(EventKind.RESULT, at=at, label=label, call_id=call_id, seconds=_seconds(operation))
        result.text, result.images = output_of(parsed if "metadata" in parsed and "output" in parsed else output)
        result.is_error = _failed(operation) or result.text.startswith("unsupported call: ")
        result.exited(operation.get("exit_code", status_before(result.text)))
        session.add_result(result)
        session.spawned(text(parsed.get("agent_id")), call_id)

    def add_operation(self, item: Json, label: str, at: datetime | None) -> None:
        session = self.session
        call_id = _id_of(item)
        invocation = mapping(item.get("invocation", item))
        name = text(invocation.get("tool") or item.get("kind"))
        has_output = call_id in self.answered
        if call_id not in session.calls:
            arguments = invocation.get("arguments") or {key: item[key] for key in ARGUMENTS if key in item}
            call = Event(EventKind.CALL, "", at, label, name or OPERATIONS[label] or label, call_id, arguments)
            server = text(invocation.get("server"))
            if scripted := self.scripts.call_behind(call, server):
                call_id = scripted
            else:
                session.add_call(call, server, use=Use.USED if name else Use.GUESSED)
        for agent in items(item.get("receiver_thread_ids")):
            session.spawned(text(agent), call_id)
        if has_output:
            session.add_other(item, label, at, known=True)
            return
        result = Event(EventKind.RESULT, "", at, label, "", call_id, is_error=_failed(item), seconds=_seconds(item))
        answer = item.get("aggregated_output") or item.get("result") or item.get("error") or item.get("content_items")
        result.text, result.images = output_of(item if not answer and "stdout" in item else answer)
        result.exited(item.get("exit_code"))
        self.scripts.add_result(result)

    def add_row(self, row: Json) -> None:
        session = self.session
        at = moment(row.get("timestamp"))
        label, item = _unwrapped(row)
        first = len(session.events)
        self.note_time(at)
        if label == "session_meta":
            self.add_meta(item, at)
        elif label in ("task_started", "turn_started", "turn_context"):
            self.note_turn(text(item.get("turn_id")))
            session.saw_model(item.get("model"))
        elif label in ("SubAgentActivity", "sub_agent_activity"):
            session.spawned(text(item.get("agent_thread_id")), text(item.get("event_id")) or _id_of(item))
        elif label == "token_count":
            self.count_tokens(mapping(item.get("info")))
        if label == "message" or label in SPEECH:
            self.add_speech(item, label, at)
        elif label in OPERATIONS:
            self.add_operation(item, label, at)
        elif label.endswith("_call") and row.get("type") != "event_msg":
            self.add_call(item, label, at)
        elif label.endswith(("_call_output", "_search_output")):
            self.add_output(item, label, at)
        else:
            event = session.add_other(row, label, at, known=bool(BOOKKEEPING.fullmatch(label)))
            event.text = text(item.get("message"))
            event.is_error = label.endswith("error")
        for event in session.events[first:]:
            event.inherited = self.inherited


def read(records: list[Record]) -> ParsedLog:
    reader = Reader(records)
    reader.session.read(records, reader.add_row)
    reader.scripts.close()
    reader.session.name_harness(HARNESS)
    if reader.is_lookalike:
        reader.session.doubt_harness(HARNESS)
    return reader.session
