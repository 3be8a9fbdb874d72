"""Gemini CLI chats: one document, or a header line followed by messages and patches.

A message is written again as it grows, so the lines are replayed first. Turns that were rewound stay: their tools ran.
"""

import re

from evidence.formats.components import Component, Kind, Use
from evidence.formats.json_records import Record
from evidence.formats.logs.events import Event, EventKind, ParsedLog, content_of, output_of, rows_of, status_after
from evidence.formats.values import Json, as_text, count, items, mapping, mappings, moment, text

HARNESS = "gemini-cli"
NOTICES = ("info", "error", "warning")
MCP_DISPLAY_NAME = re.compile(r"(.{1,500}) \((.{1,500}) MCP Server\)")
MCP_NAME = re.compile(r"mcp_([^_]+)_.+|([^_].{0,500}?)__.+")
SHELL = "run_shell_command"
SUBAGENT_PATH = re.compile(r"(?:.*/)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})/([^/]+)\.jsonl?")


def recognises(records: list[Record]) -> bool:
    return any(
        ("sessionId" in row and "projectHash" in row) or (row.get("type") == "gemini" and "id" in row)
        for row in rows_of(records)
    )


def parent_in_path(session: ParsedLog, path: str) -> str:
    """The id of a subagent's parent.

    A subagent's chat does not name its parent. Only its place does: `chats/PARENT_ID/OWN_ID.jsonl`.
    """
    found = SUBAGENT_PATH.fullmatch(path) if session.format == HARNESS else None
    return found[1] if found and found[2] == session.session_id else ""


def guess_server(session: ParsedLog, tool: str) -> None:
    """Notes the server that a tool's name suggests. Both names may hold the separator."""
    if (spelled := MCP_NAME.fullmatch(tool[:500])) and not tool.startswith("mcp__"):
        session.saw(Component(Kind.MCP_SERVER, spelled[1] or spelled[2], use=Use.GUESSED))


def _messages(row: Json) -> list:
    return [row] if "type" in row and "id" in row else items(mapping(row.get("$set", row)).get("messages"))


class Reader:
    def __init__(self, records: list[Record]) -> None:
        self.session = ParsedLog(HARNESS)
        self.versions: dict[str, list[Json]] = {}
        for row in rows_of(records):
            for message in mappings(_messages(row)):
                if message_id := text(message.get("id")):
                    self.versions.setdefault(message_id, []).append(message)

    def add_call(self, call: Json, message: Json) -> None:
        session = self.session
        name = text(call.get("name"))
        call_id = text(call.get("id"))
        shown = MCP_DISPLAY_NAME.fullmatch(text(call.get("displayName"))[:500])
        if not shown:
            guess_server(session, name)
        event = Event(EventKind.CALL, "", moment(message.get("timestamp")), "toolCall", name, call_id, call.get("args"))
        session.add_call(event, *((shown[2], shown[1]) if shown else ()))
        session.spawned(text(call.get("agentId")), call_id)
        status = text(call.get("status"))
        if not call.get("result") and status not in ("success", "error", "cancelled"):
            return
        parts = [
            output_of(mapping(mapping(part).get("functionResponse")).get("response", part))
            for part in items(call.get("result"))
        ]
        output = "\n".join(words for words, _ in parts) or as_text(call.get("resultDisplay"))
        result = Event(EventKind.RESULT, output, moment(call.get("timestamp")), status, name, call_id)
        result.images = tuple(image for _, images in parts for image in images)
        result.is_error = status in ("error", "cancelled")
        if name == SHELL:
            result.exited(status_after(output))
        session.add_result(result)

    def add_words(self, versions: list[Json]) -> None:
        session = self.session
        message = versions[-1]
        label = text(message.get("type"))
        at = moment(message.get("timestamp"))
        if label not in ("user", "gemini"):
            event = session.add_other(message, label, at, known=label in NOTICES)
            event.text = content_of(message.get("content"))[0]
            event.is_error = label == "error"
            return
        for thought in mappings(message.get("thoughts")):
            words = "\n".join(filter(None, (text(thought.get("subject")), text(thought.get("description")))))
            session.add(Event(EventKind.THOUGHT, words, moment(thought.get("timestamp")) or at, "thought"))
        kind = EventKind.PROMPT if label == "user" else EventKind.REPLY
        parts = [mapping(part) for part in items(message.get("content"))]
        if answers := [mapping(part["functionResponse"]) for part in parts if "functionResponse" in part]:
            # The results again, as the model was given them.
            if len(answers) == len(parts) and all(session.is_answered(text(one.get("id"))) for one in answers):
                session.add_other(message, "results", at, known=True)
                return
            kind = EventKind.CONTEXT
        if (said := content_of(message.get("content")))[0].startswith("<session_context>") and label == "user":
            kind = EventKind.CONTEXT
        replaced = [was for v in versions[:-1] if not said[0].startswith((was := content_of(v.get("content")))[0])]
        for words, images in dict.fromkeys([*replaced, said]):
            if words or images or label == "user":
                session.add(Event(kind, words, at, label, images=images))

    def add_message(self, written: Json) -> None:
        """Adds a message. Its model and calls count even if its type is unknown."""
        session = self.session
        message_id = text(written.get("id"))
        versions = self.versions.pop(message_id, []) if message_id else [written]
        if not versions:
            return
        session.source = message = versions[-1]
        session.saw_model(*(version.get("model") for version in versions))
        tokens = mapping(message.get("tokens"))
        session.tokens += count(tokens.get("total")) or sum(
            count(tokens.get(n)) for n in ("input", "output", "thoughts")
        )
        self.add_words(versions)
        calls = {
            (text(call.get("id")) or position, repr(call.get("args"))): call
            for version in versions
            for position, call in enumerate(mappings(version.get("toolCalls")))
        }
        for call in calls.values():
            self.add_call(call, message)

    def add_row(self, row: Json) -> None:
        session = self.session
        session.session_id = session.session_id or text(row.get("sessionId"))
        if messages := _messages(row):
            session.read_members(messages, self.add_message)
        else:
            label = "header" if "projectHash" in row else next(iter(row), "")
            session.add_other(row, label, moment(row.get("startTime")), known=label in ("header", "$set", "$rewindTo"))


def read(records: list[Record]) -> ParsedLog:
    reader = Reader(records)
    reader.session.read(records, reader.add_row)
    reader.session.name_harness(HARNESS)
    return reader.session
