"""Cursor's hook payloads.

A shell, file or MCP call fires a hook of its own, without an id, as well as `preToolUse`. That hook is the call only
where the general one was not logged.
"""

import re
from collections import defaultdict, deque

from evidence.formats.components import Component, Kind, Use
from evidence.formats.json_records import Record
from evidence.formats.logs.calls import command_of, path_of
from evidence.formats.logs.events import UNNAMED_SERVER, Event, EventKind, ParsedLog, rows_of
from evidence.formats.logs.hooks import HookReader
from evidence.formats.values import Json, as_text, count, items, text

HARNESS = "cursor"
SPEECH = {
    "beforeSubmitPrompt": EventKind.PROMPT,
    "afterAgentThought": EventKind.THOUGHT,
    "afterAgentResponse": EventKind.REPLY,
}
GENERAL = ("preToolUse", "postToolUse", "postToolUseFailure")
MCP = ("beforeMCPExecution", "afterMCPExecution")
PARTICULAR = {
    "beforeShellExecution": ("Shell", ("command", "cwd")),
    "afterShellExecution": ("Shell", ("command", "cwd")),
    "beforeReadFile": ("Read", ("file_path",)),
    "beforeTabFileRead": ("Read", ("file_path",)),
    "afterFileEdit": ("Write", ("file_path", "edits")),
    "afterTabFileEdit": ("Write", ("file_path", "edits")),
}
NOTICES = ("sessionStart", "sessionEnd", "stop", "preCompact", "subagentStart", "subagentStop", "workspaceOpen")
HOST = re.compile(r"\w+://(?:[^/@]*@)?([^/:?#]+)")


def recognises(records: list[Record]) -> bool:
    return any(
        text(row.get("hook_event_name"))[:1].islower()
        and any(key in row for key in ("generation_id", "workspace_roots", "cursor_version"))
        for row in rows_of(records)
    )


def _bare(tool: str) -> str:
    return tool.removeprefix("MCP:")


def _target(call: Event) -> tuple[bool, str]:
    return call.tool == "Read", command_of(call) or path_of(call)


class Reader(HookReader):
    def __init__(self, rows: list[Json]) -> None:
        super().__init__(HARNESS)
        general = [self.call(row) for row in rows if row.get("hook_event_name") in GENERAL]
        self.tools = {_bare(call.tool) for call in general}
        self.targets = {_target(call) for call in general}
        # By tool, the server of each call in turn, since two servers may have a tool of one name.
        named: dict[tuple[str, str], deque[str]] = defaultdict(deque)
        for row in rows:
            if row.get("hook_event_name") in MCP:
                named[row["hook_event_name"], _bare(text(row.get("tool_name")))].append(
                    text(row.get("mcp_server_name"))
                )
        self.next_servers = {
            tool: names for hook in reversed(MCP) for (fired, tool), names in named.items() if fired == hook
        }
        self.server_of: dict[str, str] = {}
        self.tokens: dict[str, int] = {}

    def next_server(self, call: Event) -> str:
        if not call.call_id or call.call_id not in self.server_of:
            names = self.next_servers.get(_bare(call.tool))
            self.server_of[call.call_id] = names.popleft() if names else ""
        return self.server_of[call.call_id]

    def add_tool(self, row: Json, call: Event, use: str = Use.USED) -> None:
        ran = self.label.startswith(("post", "after"))
        if not ran or self.is_new(call):
            is_mcp = call.tool.startswith("MCP:") or self.label in MCP
            server = text(row.get("mcp_server_name")) or (self.next_server(call) if is_mcp else "")
            if is_mcp and not server:
                self.session.saw(UNNAMED_SERVER)
            self.session.add_call(call, server, _bare(call.tool) if server else "", use)
        if ran:
            self.add_result(row, call)

    def note_server(self, row: Json) -> None:
        if name := text(row.get("mcp_server_name")):
            self.session.saw(Component(Kind.MCP_SERVER, name))
        elif host := HOST.match(text(row.get("mcp_server_url") or row.get("url"))):
            self.session.saw(Component(Kind.MCP_SERVER, host[1], use=Use.GUESSED))

    def note_facts(self, row: Json) -> None:
        session = self.session
        session.saw_harness(HARNESS, row.get("cursor_version"))
        session.saw_model(row.get("model"), row.get("model_id"), row.get("subagent_model"))
        session.cwd = session.cwd or next(map(text, items(row.get("workspace_roots"))), "")
        if "@" in (address := text(row.get("user_email"))):
            session.owner = session.owner or address
        if tokens := count(row.get("input_tokens")) + count(row.get("output_tokens")):
            self.tokens[text(row.get("generation_id"))] = tokens  # on both `afterAgentResponse` and `stop`

    def add_payload(self, row: Json) -> None:
        label = self.label
        call = self.call(row)
        self.note_facts(row)
        if label in MCP:
            self.note_server(row)
        if label in PARTICULAR:
            call.tool, names = PARTICULAR[label]
            call.data = {name: row[name] for name in names if name in row}
        if label in SPEECH:
            self.session.add(self.event(SPEECH[label], as_text(row.get("prompt") or row.get("text"))))
        elif label in GENERAL or (label in MCP and _bare(call.tool) not in self.tools):
            self.add_tool(row, call)
        elif label in PARTICULAR and _target(call) not in self.targets:
            self.add_tool(row, call, Use.GUESSED)
        else:
            self.session.add_other(row, label, self.at, known=label in (*NOTICES, *MCP, *PARTICULAR))


def read(records: list[Record]) -> ParsedLog:
    reader = Reader(list(rows_of(records)))
    session = reader.read(records)
    session.tokens = sum(reader.tokens.values())
    return session
