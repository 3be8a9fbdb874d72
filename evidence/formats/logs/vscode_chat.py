"""Copilot's chats as VS Code saves them: one document, or a first state and then changes to it, one a line."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from evidence.formats.components import Component, Kind, Use
from evidence.formats.json_records import Record
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of, since_epoch, status_after, unquoted
from evidence.formats.logs.messages import tokens_in
from evidence.formats.values import Json, as_text, count, items, mapping, mappings, text

HARNESS = "copilot-chat"
INITIAL, SET, PUSH, DELETE = range(4)
INVOCATION = "toolInvocationSerialized"
TERMINAL = "run_in_terminal"
# What the window shows beside the reply and the calls.
BOOKKEEPING = (
    "codeblockUri", "command", "confirmation", "elicitation", "elicitationSerialized", "hook", "mcpServersStarting",
    "notebookEditGroup", "prepareToolInvocation", "progressMessage", "progressTask", "progressTaskSerialized",
    "questionCarousel", "textEditGroup", "treeData", "undoStop", "warning", "workspaceEdit",
)  # fmt: skip


def _is_chat(document: Json) -> bool:
    signs = ("responderUsername", "creationDate", "initialLocation", "inputState")
    return isinstance(document.get("requests"), list) and any(key in document for key in signs)


def recognises(records: list[Record]) -> bool:
    return any(_is_chat(mapping(row.get("v")) if row.get("kind") == INITIAL else row) for row in rows_of(records))


def _strings(value: Any) -> Iterator[str]:
    """The text of a tool's result, which is a tree of the pieces of a prompt."""
    for node in items(value):
        if isinstance(node, str):
            yield node
        for key in ("content", "value", "node", "children", "text"):
            yield from _strings(mapping(node).get(key))


def _shown_arguments(invocation: Json) -> Any:
    details = mapping(invocation.get("toolSpecificData"))
    line = mapping(details.get("commandLine"))
    if command := line.get("userEdited") or line.get("toolEdited") or line.get("original") or details.get("command"):
        return {"command": command}
    return unquoted(details.get("rawInput") or mapping(invocation.get("resultDetails")).get("input"))


class Reader:
    def __init__(self) -> None:
        self.session = ParsedLog(HARNESS)
        self.state: Json = {}
        # Every request that the chat ever had. Those that were undone stay: their tools ran.
        self.requests: list[Any] = []

    def change(self, row: Json) -> None:
        *path, last = items(row.get("k"))
        holder: Any = self.state
        for key in path:
            holder = holder[key]
        if row["kind"] != PUSH:
            holder[last] = row.get("v")
        else:
            members = holder[last] = holder.get(last) or []
            del members[row.get("i", len(members)) :]
            members += items(row.get("v"))
        if path == ["requests"] or (last == "requests" and not path):
            self.requests += items(row.get("v"))

    def add_row(self, row: Json) -> None:
        document = mapping(row.get("v")) if row.get("kind") == INITIAL else row
        if _is_chat(document):
            self.state = document
            self.requests += document["requests"]
            return
        try:
            if row.get("kind") not in (SET, PUSH, DELETE):
                raise KeyError
            self.change(row)
        except (LookupError, TypeError, ValueError, AttributeError):
            self.session.add_other(row, "change", None, known=False)

    def add_call(self, call: Event, invocation: Json, answer: Any) -> None:
        session = self.session
        source = mapping(invocation.get("source"))
        server = text(source.get("label") or source.get("serverLabel")) if source.get("type") == "mcp" else ""
        if not server and call.tool.startswith("mcp_"):
            session.saw(Component(Kind.MCP_SERVER, call.tool.split("_")[1], use=Use.GUESSED))
        if call.data is None:
            session.unknown_records += 1  # only the window's words for it were saved
            call.data = {"description": "".join(_strings(invocation.get("invocationMessage")))}
        session.add_call(call, server)
        details = mapping(invocation.get("toolSpecificData"))
        shown = mapping(invocation.get("resultDetails"))
        if answer is not None or invocation.get("isComplete"):
            words = "".join(_strings(answer or details.get("terminalCommandOutput") or shown.get("output")))
            result = replace(call, kind=EventKind.RESULT, text=words, data=None, at=None)
            result.is_error = shown.get("isError") is True
            stated = mapping(details.get("terminalCommandState")).get("exitCode")
            result.exited(status_after(words) if stated is None and call.tool == TERMINAL else stated)
            session.add_result(result)

    def add_rounds(self, metadata: Json, shown: list[Json], like: Event) -> None:
        """What the model asked for, which Copilot saves when a request ends. The window's parts add servers."""
        invocations = {text(part.get("toolId")): part for part in shown if part.get("kind") == INVOCATION}
        commands = {as_text(_shown_arguments(part)): part for part in shown if part.get("kind") == INVOCATION}
        results = dict(mapping(metadata.get("toolCallResults")))
        for step in mappings(metadata.get("toolCallRounds")):
            if thought := "".join(_strings(step.get("thinking"))):
                self.session.add(replace(like, kind=EventKind.THOUGHT, text=thought))
            if words := text(step.get("response")):
                self.session.add(replace(like, text=words))
            for asked in mappings(step.get("toolCalls")):
                call = replace(like, kind=EventKind.CALL, tool=text(asked.get("name")), call_id=text(asked.get("id")))
                call.data = unquoted(asked.get("arguments")) or {}
                invocation = commands.pop(as_text({"command": mapping(call.data).get("command")}), None)
                source = {"source": invocations.get(call.tool, {}).get("source")}
                self.add_call(call, invocation or source, results.pop(call.call_id, None))

    def add_shown(self, shown: list[Json], like: Event, *, has_rounds: bool) -> None:
        """What the window showed. With rounds, that adds only a subagent's calls and what the reader does not know."""
        session = self.session
        pieces: list[str] = []
        for part in [*shown, {"kind": "undoStop"}]:
            kind = text(part.get("kind"))
            if kind in ("", "markdownContent", "markdownVuln", "inlineReference"):
                reference = mapping(part.get("inlineReference"))
                pieces += _strings(
                    part.get("value") or part.get("content") or reference.get("name", reference.get("path"))
                )
                continue
            if (words := "".join(pieces).strip("`\n ")) and not has_rounds:
                session.add(replace(like, text=words))
            pieces = []
            agent = text(part.get("subAgentInvocationId"))
            if kind == INVOCATION and (agent or not has_rounds):
                call = replace(like, kind=EventKind.CALL, tool=text(part.get("toolId")), agent=agent)
                self.add_call(
                    replace(call, call_id=text(part.get("toolCallId")), data=_shown_arguments(part)), part, None
                )
            elif kind == "thinking" and not has_rounds:
                session.add(replace(like, kind=EventKind.THOUGHT, text="".join(_strings(part.get("value")))))
            elif kind not in (INVOCATION, "thinking", "undoStop"):
                session.add_other(part, kind, None, known=kind in BOOKKEEPING)

    def add_request(self, request: Json) -> None:
        session = self.session
        result = mapping(request.get("result"))
        metadata = mapping(result.get("metadata"))
        at = since_epoch(request.get("timestamp"), 1000)
        session.session_id = session.session_id or text(metadata.get("sessionId"))
        session.saw_harness(HARNESS, mapping(request.get("agent")).get("extensionVersion"))
        session.saw_model(text(request.get("modelId")).removeprefix("copilot/"), metadata.get("resolvedModel"))
        stated = count(metadata.get("promptTokens")) + count(metadata.get("outputTokens"))
        session.tokens += tokens_in(result.get("usage")) or stated or tokens_in(request)
        session.add(Event(EventKind.PROMPT, "".join(_strings(request.get("message"))), at, "request"))
        for name in ("renderedGlobalContext", "renderedUserMessage"):
            if words := "".join(_strings(metadata.get(name))):
                session.add(Event(EventKind.CONTEXT, words, at, name))
        like = Event(EventKind.REPLY, at=at, label="response")
        shown = mappings(request.get("response"))
        self.add_rounds(metadata, shown, like)
        self.add_shown(shown, like, has_rounds=bool(metadata.get("toolCallRounds")))
        if error := text(mapping(result.get("errorDetails")).get("message")):
            session.add(Event(EventKind.NOTICE, error, at, "error", is_error=True))


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    session = reader.session
    session.read(records, reader.add_row)
    session.session_id = text(reader.state.get("sessionId"))
    latest = {text(mapping(one).get("requestId")) or number: one for number, one in enumerate(reader.requests)}
    session.read_members(list(latest.values()), reader.add_request)
    session.name_harness(HARNESS)
    return session
