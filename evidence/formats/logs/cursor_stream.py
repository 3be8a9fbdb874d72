"""The headless output of Cursor's command line: Claude Code's, but with rows of its own for calls and thoughts."""

from datetime import datetime
from typing import Any

from evidence.formats.json_records import Record
from evidence.formats.logs import claude_stream
from evidence.formats.logs.chats import CURSOR
from evidence.formats.logs.events import (
    UNNAMED_SERVER,
    Event,
    EventKind,
    ParsedLog,
    output_of,
    rows_of,
    since_epoch,
    unquoted,
)
from evidence.formats.values import Json, as_text, count, items, mapping, text

USAGE = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
CALL_SUFFIX = "ToolCall"


def recognises(records: list[Record]) -> bool:
    return claude_stream.recognises(records) and any(
        row.get("type") in ("tool_call", "thinking")
        or (row.get("type") == "assistant" and "timestamp_ms" in row)
        or (row.get("type") == "result" and USAGE[0] in mapping(row.get("usage")))
        for row in rows_of(records)
    )


def _asked(kind: str, call: Json) -> tuple[str, Any]:
    """A call's tool and arguments."""
    arguments = unquoted(call.get("args", call.get("arguments")))
    if kind != f"mcp{CALL_SUFFIX}":
        return text(call.get("name")) or kind.removesuffix(CALL_SUFFIX), arguments
    about = mapping(arguments)
    server = text(about.get("providerIdentifier") or about.get("serverIdentifier"))
    tool = text(about.get("toolName") or about.get("name"))
    return f"mcp__{server}__{tool}" if server else f"MCP:{tool}", about.get("args", about.get("arguments"))


def _result(outcomes: Json) -> Event:
    """A result has one member that names its outcome, among flags."""
    outcome = next((name for name, value in outcomes.items() if isinstance(value, dict)), "")
    answer = dict(outcomes[outcome] if outcome else outcomes)
    if isinstance(content := answer.get("content"), list):  # each block of an MCP server's is wrapped once more
        answer["content"] = [mapping(mapping(block).get("text")) or block for block in content]
    result = Event(EventKind.RESULT, is_error=outcome != "success" or answer.get("isError") is True)
    result.text, result.images = output_of(content if isinstance(content, str) else answer)
    result.exited(answer.get("exitCode"))
    return result


def _words(row: Json) -> str | None:
    """What a reply says, if it has only text."""
    blocks = [mapping(block) for block in items(mapping(row.get("message")).get("content"))]
    return "".join(text(b.get("text")) for b in blocks) if all(b.get("type") == "text" for b in blocks) else None


class Reader(claude_stream.Reader):
    def __init__(self) -> None:
        super().__init__(f"{CURSOR}-stream")
        # A thought or a reply that is still coming, piece by piece.
        self.unfinished: Event | None = None
        self.pieces: list[str] = []

    def add_piece(self, kind: EventKind, words: str, at: datetime | None) -> None:
        if not self.unfinished or self.unfinished.kind != kind:
            self.finish()
            self.unfinished = Event(kind, at=at)
            self.session.add(self.unfinished)
        self.pieces.append(words)

    def finish(self) -> str:
        """Ends the text that was coming in pieces. Returns it, if it is a reply."""
        event, self.unfinished = self.unfinished, None
        if not event:
            return ""
        event.text, self.pieces = "".join(self.pieces), []
        if event.kind != EventKind.REPLY:
            return ""
        self.last_reply = event.text
        return event.text

    def add_call(self, row: Json, at: datetime | None) -> None:
        session = self.session
        members = mapping(row.get("tool_call"))
        kind = next((name for name in members if name.endswith(CALL_SUFFIX) or name == "function"), "")
        if not (call := mapping(members.get(kind))):
            session.add_gap(as_text(row), "tool_call", at)
            return
        # The id may have a second line at the start, and lack it at the end.
        call_id = text(row.get("call_id") or members.get("toolCallId")).partition("\n")[0]
        tool, arguments = _asked(kind, call)
        if call_id not in session.calls or arguments is not None:
            if tool.startswith("MCP:"):
                session.saw(UNNAMED_SERVER)
            session.add_call(Event(EventKind.CALL, "", at, "tool_call", tool, call_id, arguments))
        if "result" in call:
            result = _result(mapping(call["result"]))
            result.at, result.call_id = at, call_id
            session.add_result(result)

    def add_row(self, row: Json) -> None:
        label = row.get("type")
        at = since_epoch(row.get("timestamp_ms"), 1000)
        words = _words(row) if label == "assistant" else None
        self.session.session_id = self.session.session_id or text(row.get("session_id"))
        if label == "thinking" and "text" in row:
            self.add_piece(EventKind.THOUGHT, text(row["text"]), at)
            return
        if words and at and "model_call_id" not in row:
            self.add_piece(EventKind.REPLY, words, at)
            return
        said = self.finish()
        if label == "tool_call":
            self.add_call(row, at)
        elif not (said and words == said):  # after its pieces, a reply comes again as a whole
            self.total += sum(count(mapping(row.get("usage")).get(name)) for name in USAGE)
            super().add_row(row | {"timestamp": at.isoformat()} if at else row)


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    session = reader.session
    session.read(records, reader.add_row)
    reader.finish()
    session.tokens = reader.total
    session.name_harness(CURSOR)
    session.doubt_harness(CURSOR)
    return session
