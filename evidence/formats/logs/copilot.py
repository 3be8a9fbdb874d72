"""GitHub Copilot CLI's events.jsonl, and its headless output, which has the same rows with no header."""

import re
from typing import NamedTuple

import msgspec

from evidence.formats.addresses import repository_name
from evidence.formats.components import Component, Kind, Use
from evidence.formats.json_records import Record
from evidence.formats.logs import loaded
from evidence.formats.logs.events import (
    Event,
    EventKind,
    Images,
    ParsedLog,
    content_of,
    rows_of,
    status_after,
    unquoted,
)
from evidence.formats.values import Json, as_text, count, items, mapping, mappings, moment, text

HARNESS = "copilot-cli"
SIGNS = ("session.start", "user.message", "assistant.message", "tool.execution_start", "tool.execution_complete")
SPEECH = {
    "user.message": EventKind.PROMPT,
    "assistant.message": EventKind.REPLY,
    "assistant.reasoning": EventKind.THOUGHT,
    "system.message": EventKind.CONTEXT,
    "system.notification": EventKind.CONTEXT,
    "skill.invoked": EventKind.CONTEXT,
}
BOOKKEEPING = re.compile(
    r"(?:session|hook|permission|subagent|model)\.\w+|assistant\.(?:turn_\w+|usage|intent|idle|message_start|\w+_delta)"
    r"|tool\.(?:execution_\w+|shell_output)|abort|result"
)


class Usage(NamedTuple):
    requests: int = 0
    output: int = 0
    tokens: int = 0


def recognises(records: list[Record]) -> bool:
    return any(row.get("type") in SIGNS and isinstance(row.get("data"), dict) for row in rows_of(records))


class Reader:
    def __init__(self) -> None:
        self.session = ParsedLog(HARNESS)
        self.harness = HARNESS
        self.assets: dict[str, Images] = {}
        self.rows: dict[str, Json] = {}
        # Since the last shutdown, whose usage stands for all that went before it: output tokens by message, and
        # all tokens of the requests that newer releases record one by one.
        self.unsettled: dict[str, int] = {}
        self.recorded = 0
        self.settled = Usage()
        # By agent, its latest thought, which the headless output gives twice.
        self.thoughts: dict[str, str] = {}

    def images(self, attached: object) -> Images:
        return tuple(
            image
            for item in mappings(attached)
            for image in self.assets.get(text(item.get("assetId"))) or content_of(item)[1]
        )

    def start(self, data: Json) -> None:
        session = self.session
        context = mapping(data.get("context"))
        if "vscode" in text(data.get("producer")).lower() or "vscodeVersion" in data:
            self.harness = "copilot-chat"  # its versions are on another release line
        session.saw_harness(self.harness, data.get("copilotVersion"))
        session.session_id = session.session_id or text(data.get("sessionId"))
        session.cwd = session.cwd or text(context.get("cwd"))
        if (name := text(context.get("repository"))) and not session.repository:
            host = text(context.get("repositoryHost")) or ("github.com" if name.count("/") == 1 else "")
            session.repository = repository_name(f"{host}/{name}" if host else name)

    def settle(self, metrics: Json) -> None:
        self.session.saw_model(*metrics)
        models = [mapping(model) for model in metrics.values()]
        output = sum(count(mapping(model.get("usage")).get("outputTokens")) for model in models)
        total = Usage(
            sum(count(mapping(model.get("requests")).get("count")) for model in models),
            output,
            output + sum(count(mapping(model.get("usage")).get("inputTokens")) for model in models),
        )
        if total.tokens:
            self.session.tokens += total.tokens - (self.settled.tokens if self.runs_on(total) else 0)
            self.settled = total
            self.unsettled.clear()
            self.recorded = 0

    def runs_on(self, total: Usage) -> bool:
        """Whether a resumed session's total takes in the one before, as in some releases. The rows between tell."""
        if any(now < before for now, before in zip(total, self.settled, strict=True)):
            return False
        seen = Usage(len(self.unsettled), sum(self.unsettled.values()), self.recorded)
        measure = max((n for n, amount in enumerate(seen) if amount), default=0)  # the finest that was seen
        return abs(total[measure] - self.settled[measure] - seen[measure]) <= abs(total[measure] - seen[measure])

    def add_call(self, request: Json, like: Event) -> None:
        name = text(request.get("toolName") or request.get("name"))
        call_id = text(request.get("toolCallId"))
        call = msgspec.structs.replace(like, kind=EventKind.CALL, tool=name, call_id=call_id)
        call.data = unquoted(request.get("arguments"))
        self.session.add_call(call, text(request.get("mcpServerName")), text(request.get("mcpToolName")))

    def add_result(self, data: Json, event: Event) -> None:
        result = mapping(data.get("result"))
        error = data.get("error")
        event.kind = EventKind.RESULT
        event.call_id = text(data.get("toolCallId"))
        event.text = as_text(result.get("content") or mapping(error).get("message") or error or data.get("result"))
        event.images = self.images(result.get("binaryResultsForLlm"))
        event.is_error = data.get("success") is False
        status = mapping(data.get("shellExecution")).get("exitCode")
        event.exited(status_after(event.text[-80:]) if status is None and ">" in event.text[-5:] else status)
        self.session.add_result(event)

    def add_speech(self, data: Json, event: Event) -> None:
        if event.label == "skill.invoked":
            self.session.saw(*loaded.skill(data.get("name")))
            self.session.saw(Component(Kind.PLUGIN, text(data.get("pluginName")), text(data.get("pluginVersion"))))
        if thought := text(data.get("reasoningText")):
            self.thoughts[event.agent] = thought
            self.session.add(msgspec.structs.replace(event, kind=EventKind.THOUGHT, text=thought))
        words = as_text(data.get("content"))
        images = self.images(data.get("attachments"))
        if words or images or event.kind == EventKind.PROMPT:
            self.session.add(msgspec.structs.replace(event, text=words, images=images))
        if event.kind == EventKind.REPLY:
            self.unsettled[text(data.get("messageId")) or str(len(self.session.events))] = count(
                data.get("outputTokens")
            )
        for request in mappings(data.get("toolRequests")):
            self.add_call(request, event)

    def add_bookkeeping(self, row: Json, data: Json, like: Event) -> None:
        session = self.session
        label = like.label
        if label in ("session.start", "session.resume"):
            self.start(data)
        elif label == "session.shutdown":
            self.settle(mapping(data.get("modelMetrics")))
        elif label in ("session.usage_record", "assistant.usage"):
            usage = mapping(data.get("usage")) or data
            session.saw_model(usage.get("model"))
            self.recorded += count(usage.get("inputTokens")) + count(usage.get("outputTokens"))
        elif label == "result":
            session.session_id = session.session_id or text(row.get("sessionId"))
        elif label == "session.skills_loaded":
            offered = (skill.get("name") for skill in mappings(data.get("skills")) if skill.get("enabled") is not False)
            session.saw(*(component for name in offered for component in loaded.skill(name, Use.CONNECTED)))
        elif label == "session.binary_asset":
            self.assets[text(data.get("assetId"))] = content_of(data)[1]
        elif label == "subagent.started":
            session.spawned(like.agent or text(data.get("toolCallId")), text(data.get("toolCallId")))
        elif label == "session.mcp_servers_loaded":
            names = (mapping(server).get("name", server) for server in items(data.get("servers")))
            session.saw(*(Component(Kind.MCP_SERVER, text(name), use=Use.CONNECTED) for name in names))
        event = session.add_other(row, label, like.at, known=bool(BOOKKEEPING.fullmatch(label)), agent=like.agent)
        event.text = text(data.get("message") or data.get("summaryContent"))
        event.is_error = label == "session.error"

    def add_row(self, row: Json) -> None:
        if row_id := text(row.get("id")):
            if self.rows.get(row_id) == row:
                return
            self.rows[row_id] = row
        label = text(row.get("type"))
        data = mapping(row.get("data"))
        self.session.saw_model(data.get("model"), data.get("newModel"), data.get("selectedModel"))
        agent = text(row.get("agentId") or data.get("parentToolCallId"))
        event = Event(SPEECH.get(label, EventKind.NOTICE), at=moment(row.get("timestamp")), label=label, agent=agent)
        if label == "assistant.reasoning" and self.thoughts.pop(agent, False) == data.get("content"):
            self.session.add_other(row, label, event.at, known=True, agent=agent)
        elif label in SPEECH:
            self.add_speech(data, event)
        elif label in ("tool.execution_start", "tool.user_requested"):
            self.add_call(data, event)
        elif label == "tool.execution_complete":
            self.add_result(data, event)
        else:
            self.add_bookkeeping(row, data, event)


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    session = reader.session
    session.read(records, reader.add_row)
    session.tokens += reader.recorded or sum(reader.unsettled.values())
    if any(row.get("ephemeral") or row.get("type") == "result" for row in rows_of(records)):
        session.format = f"{HARNESS}-stream"
    session.name_harness(reader.harness)
    return session
