"""OpenTelemetry traces in the GenAI or OpenInference conventions, and Claude Code's own spans."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from evidence.formats.addresses import repository_name
from evidence.formats.components import Component, Kind, Use
from evidence.formats.json_records import Record
from evidence.formats.logs.events import (
    LONGEST_SHARED_NAME,
    Event,
    EventKind,
    ParsedLog,
    content_of,
    rows_of,
    since_epoch,
    unquoted,
)
from evidence.formats.values import EARLIEST, Json, as_text, count, items, mapping, mappings, text

# Per convention, the attributes that hold what a model was given and what it answered.
INPUTS = ("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt")
OUTPUTS = ("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion", "response.model_output")


def _value(typed: Any) -> Any:
    kind, value = next(iter(mapping(typed).items()), ("", typed))
    if kind == "arrayValue":
        return [_value(item) for item in items(mapping(value).get("values"))]
    if kind == "kvlistValue":
        return _attributes(mapping(value).get("values"))
    return int(value) if kind == "intValue" and text(value).isdecimal() and len(text(value)) < 20 else value


def _attributes(pairs: Any) -> Json:
    if isinstance(pairs, dict):
        return pairs
    return {text(pair.get("key")): _value(pair.get("value")) for pair in mappings(pairs)}


def _numbered(flat: Json, prefix: str) -> list[Json]:
    """The list that is spelled as `PREFIX.0.name`, `PREFIX.1.name` and so on."""
    found: dict[str, Json] = {}
    for key, value in flat.items():
        if key.startswith(f"{prefix}."):
            index, _, name = key[len(prefix) + 1 :].partition(".")
            if index.isdecimal():
                found.setdefault(index.zfill(9), {})[name.removeprefix("message.").removeprefix("tool_call.")] = value
    return [found[index] for index in sorted(found)]


def _parts(message: Json) -> list[Json]:
    """A message of any convention, as GenAI's parts."""
    if "parts" in message:
        return [
            part if isinstance(part, dict) else {"type": "text", "content": part} for part in items(message["parts"])
        ]
    contents = [part.get("message_content.text", part) for part in _numbered(message, "contents")]
    if content := message.get("content") or contents:
        is_result = message.get("role") == "tool"
        answered = message.get("tool_call_id") or message.get("id")
        parts = [{"type": "tool_call_response" if is_result else "text", "id": answered, "content": content}]
    else:
        parts = []
    for call in _numbered(message, "tool_calls") or mappings(unquoted(message.get("tool_calls"))):
        function = {key.removeprefix("function."): value for key, value in call.items()} | mapping(call.get("function"))
        parts.append(function | {"type": "tool_call"})
    return parts


@dataclass
class Span:
    id: tuple[str, str]
    parent: tuple[str, str]
    name: str
    start: datetime | None
    end: datetime | None
    failed: bool
    attributes: Json
    resource: Json
    events: list[tuple[str, Json]]

    def get(self, *names: str) -> Any:
        return next((self.attributes[name] for name in names if name in self.attributes), None)

    def _messages(self, names: tuple[str, ...], role: str) -> Iterator[tuple[str, Json]]:
        for attributes in (self.attributes, *(attributes for _, attributes in self.events)):
            for name in names:
                whole = unquoted(attributes.get(name))
                listed = [{"content": whole}] if isinstance(whole, str) else mappings(whole)
                for message in listed or _numbered(attributes, name):
                    yield from ((text(message.get("role")) or role, part) for part in _parts(message))

    def inputs(self) -> Iterator[tuple[str, Json]]:
        """Each part of each message, with its role."""
        yield from (("system", part) for part in _parts({"parts": unquoted(self.get("gen_ai.system_instructions"))}))
        yield from self._messages(INPUTS, "user")
        for name, attributes in self.events:
            if name.startswith("gen_ai.") and name.endswith(".message"):
                role = name.split(".")[1]
                yield from ((role, part) for part in _parts(attributes | {"role": role}))

    def outputs(self) -> Iterator[tuple[str, Json]]:
        yield from self._messages(OUTPUTS, "assistant")
        for name, attributes in self.events:
            if name == "gen_ai.choice":
                message = unquoted(attributes.get("message"))
                yield from (("assistant", part) for part in _parts(mapping(message) or {"content": message}))


def resources_of(document: Json) -> list[Json]:
    document = mapping(document.get("trace") or document.get("result")) or document  # Tempo's and Jaeger's answers
    resources = mappings(document.get("resourceSpans") or document.get("resource_spans") or document.get("batches"))
    return [resource for resource in resources if _scopes(resource)]


def _scopes(resource: Json) -> list[Json]:
    return mappings(
        resource.get("scopeSpans") or resource.get("scope_spans") or resource.get("instrumentationLibrarySpans")
    )


def spans_of(document: Json, resource_facts: tuple[str, ...]) -> Iterator[Span]:
    """The spans of an export. Every span of a resource shares its attributes, so only those that are named are kept."""
    for resource in resources_of(document):
        stated = _attributes(mapping(resource.get("resource")).get("attributes"))
        about = {name: text(stated[name])[:LONGEST_SHARED_NAME] for name in resource_facts if name in stated}
        for written in (span for scope in _scopes(resource) for span in mappings(scope.get("spans"))):
            span = {key.replace("_", "").lower(): value for key, value in written.items()}
            trace = text(span.get("traceid"))
            attributes = _attributes(span.get("attributes"))
            failed = mapping(span.get("status")).get("code") in (2, "STATUS_CODE_ERROR")
            yield Span(
                (trace, text(span.get("spanid"))),
                (trace, text(span.get("parentspanid"))),
                text(span.get("name")),
                since_epoch(span.get("starttimeunixnano"), 1e9),
                since_epoch(span.get("endtimeunixnano"), 1e9),
                failed or attributes.get("success") is False,
                attributes,
                about,
                [(text(e.get("name")), _attributes(e.get("attributes"))) for e in mappings(span.get("events"))],
            )


# From spans to events. Spans are exported as they end, so they are read in the order in which they began.

ROLES = {"user": EventKind.PROMPT, "human": EventKind.PROMPT, "assistant": EventKind.REPLY, "model": EventKind.REPLY}
MODELS = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name", "embedding.model_name")
# All that is read of a resource.
RESOURCE_FACTS = (
    *MODELS, "model", "service.name", "service.version", "gen_ai.conversation.id", "session.id", "user.email",
    "vcs.repository.url.full",
)  # fmt: skip
TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt", "input_tokens"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion", "output_tokens"),
    # Claude Code's own spans leave these out of `input_tokens`.
    ("cache_read_tokens",),
    ("cache_creation_tokens",),
)
CLAUDE_ARGUMENTS = {"bash_command": "command", "full_command": "command"} | {
    name: name for name in ("file_path", "content", "skill_name", "subagent_type")
}
CLAUDE_RUN = "claude_code.tool.execution"
DEEPEST = 100


def recognises(records: list[Record]) -> bool:
    return any(resources_of(row) for row in rows_of(records))


def _tokens(span: Span) -> int:
    return sum(count(span.get(*names)) for names in TOKENS) or count(span.get("llm.token_count.total"))


def _is_agent(span: Span) -> bool:
    return span.get("gen_ai.operation.name", "openinference.span.kind") in ("invoke_agent", "AGENT")


def _is_tool(span: Span) -> bool:
    kinds = (span.get("gen_ai.operation.name"), span.get("openinference.span.kind"), span.name)
    return span.name != CLAUDE_RUN and any(kind in ("execute_tool", "TOOL", "claude_code.tool") for kind in kinds)


def _arguments_and_output(span: Span) -> tuple[Any, str]:
    arguments = unquoted(span.get("gen_ai.tool.call.arguments", "input.value", "tool_input"))
    output = span.get("gen_ai.tool.call.result", "output.value", "error.type")
    # Claude Code gives some arguments as attributes, and the rest with the output in an event.
    told = span.attributes | next((attributes for name, attributes in span.events if name == "tool.output"), {})
    if span.get("tool_name") != "Write" and output is None:
        output = told.pop("content", None)
    spelled = {name: told[key] for key, name in CLAUDE_ARGUMENTS.items() if key in told}
    return (spelled or None) if arguments is None else arguments, as_text(
        output or told.get("output", told.get("diff"))
    )


class Reader:
    def __init__(self) -> None:
        self.session = ParsedLog("otlp")
        self.spans: list[Span] = []
        self.by_id: dict[tuple[str, str], Span] = {}
        # Each request repeats the conversation so far: how often each thing has been said in it.
        self.said: Counter[tuple[str, str, str]] = Counter()
        # By tool, the calls that a model asked for and no span has yet run.
        self.requested: dict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)
        self.span_ran: set[str] = set()
        self.parents_of_requests: set[tuple[str, str]] = set()
        # By tool span, its call's id.
        self.calls: dict[tuple[str, str], str] = {}
        # The tool spans whose failure only a span inside them records.
        self.failed_runs: set[tuple[str, str]] = set()

    def add_document(self, document: Json) -> None:
        if not resources_of(document):
            self.session.add_other(document, "", None, known=False)
        for span in spans_of(document, RESOURCE_FACTS):
            if self.by_id.get(span.id) != span:
                self.by_id[span.id] = span
                self.spans.append(span)

    def ancestors(self, span: Span) -> Iterator[Span]:
        for _ in range(DEEPEST):
            if not span.parent[1] or span.parent not in self.by_id:
                return
            yield (span := self.by_id[span.parent])

    def agent_of(self, span: Span) -> str:
        if span.name.startswith("claude_code."):
            return next((name for one in (span, *self.ancestors(span)) if (name := text(one.get("agent_id")))), "")
        agents = [one for one in (span, *self.ancestors(span)) if _is_agent(one)]
        return text(agents[0].get("gen_ai.agent.name", "agent.name")) or agents[0].name if len(agents) > 1 else ""

    def note_facts(self, span: Span) -> None:
        session = self.session
        facts = span.resource | span.attributes
        service = text(facts.get("service.name"))
        own_spans = span.name.startswith("claude_code.")
        if own_spans or not service.startswith("unknown_service"):
            name, use = ("claude-code", Use.USED) if own_spans else (service, Use.GUESSED)
            session.saw(Component(Kind.HARNESS, name, text(facts.get("service.version")), use))
        session.saw(Component(Kind.AGENT, text(span.get("gen_ai.agent.name")), text(span.get("gen_ai.agent.version"))))
        session.saw_model(*map(facts.get, MODELS), facts.get("model") if own_spans else None)
        session.session_id = session.session_id or text(facts.get("gen_ai.conversation.id") or facts.get("session.id"))
        session.owner = session.owner or text(facts.get("user.email"))
        session.repository = session.repository or repository_name(text(facts.get("vcs.repository.url.full")))

    def add_part(self, role: str, part: Json, event: Event) -> None:
        session = self.session
        event.label = text(part.get("type"))
        content = part.get("content", part.get("response", part.get("result", part.get("text"))))
        event.call_id = text(part.get("id"))
        if event.label == "tool_call":
            event.kind = EventKind.CALL
            event.tool = text(part.get("name"))
            event.data = unquoted(part.get("arguments"))
            event.call_id = event.call_id or f"#{len(session.events)}"
            if event.call_id not in session.calls:
                self.requested[event.tool][event.call_id] = None
                session.add_call(event)
        elif event.label == "tool_call_response":
            if event.call_id not in self.span_ran:
                event.kind = EventKind.RESULT
                event.text = content_of(content)[0]
                session.add_result(event)
        else:
            event.kind = EventKind.THOUGHT if event.label == "reasoning" else ROLES.get(role, EventKind.CONTEXT)
            event.text, event.images = content_of(part if content is None else content)
            session.add(event)

    def add_messages(self, span: Span, agent: str) -> None:
        conversation = text(span.get("gen_ai.conversation.id", "session.id"))[:LONGEST_SHARED_NAME]
        here: Counter[tuple[str, str, str]] = Counter()
        # An agent's span repeats the answer of the last request inside it.
        outputs = [] if _is_agent(span) and span.id in self.parents_of_requests else list(span.outputs())
        for at, parts, is_output in ((span.start, span.inputs(), False), (span.end, outputs, True)):
            for role, part in parts:
                words = content_of(part.get("content") or [part.get(n) for n in ("id", "name", "arguments")])[0]
                here[key := (conversation, role[:LONGEST_SHARED_NAME], words.strip())] += 1
                if is_output or here[key] > self.said[key]:
                    self.said[key] = max(self.said[key], here[key])
                    self.add_part(role, part, Event(EventKind.NOTICE, at=at, agent=agent))

    def add_tool(self, span: Span, agent: str) -> None:
        session = self.session
        name = text(span.get("gen_ai.tool.name", "tool.name", "tool_name")) or span.name.removeprefix("execute_tool ")
        call_id = text(span.get("gen_ai.tool.call.id", "tool.id", "tool_use_id"))
        requested = self.requested[name]
        if call_id in requested:
            del requested[call_id]
        elif requested and (not call_id or next(iter(requested)).startswith("#")):
            call_id, _ = requested.popitem(last=False)
        call_id = call_id or f"#{len(session.events)}"
        arguments, output = _arguments_and_output(span)
        self.calls[span.id] = call_id
        server = text(span.get("mcp.server.name", "mcp_server_name"))
        session.add_call(
            Event(EventKind.CALL, "", span.start, span.name, name, call_id, arguments, agent=agent), server
        )
        failed = span.failed or span.id in self.failed_runs
        result = Event(EventKind.RESULT, output, span.end, span.name, name, call_id, is_error=failed, agent=agent)
        result.seconds = (span.end - span.start).total_seconds() if span.start and span.end else None
        session.add_result(result)
        self.span_ran.add(call_id)

    def add_span(self, span: Span) -> None:
        session = self.session
        agent = self.agent_of(span)
        first = len(self.session.events)
        session.source = {"name": span.name, "attributes": span.attributes, "events": span.events}
        self.note_facts(span)
        if agent and agent not in session.spawns:
            session.spawned(agent, next((self.calls[a.id] for a in self.ancestors(span) if a.id in self.calls), ""))
        if _is_tool(span):
            self.add_tool(span, agent)
        elif prompt := text(span.get("user_prompt")):
            session.add(Event(EventKind.PROMPT, prompt, span.start, span.name, agent=agent))
        else:
            self.add_messages(span, agent)
        if len(session.events) == first or (span.failed and not _is_tool(span)):
            session.add_other(session.source, span.name, span.start, known=True, agent=agent).is_error = span.failed

    def add_spans(self) -> None:
        requests = [span for span in self.spans if any(span.outputs())]
        self.parents_of_requests = {above.id for span in requests for above in self.ancestors(span)}
        self.failed_runs = {span.parent for span in self.spans if span.failed and span.name == CLAUDE_RUN}
        counted = [span for span in self.spans if _tokens(span)]
        sums = {above.id for span in counted for above in self.ancestors(span)}
        self.session.tokens = sum(_tokens(span) for span in counted if span.id not in sums)
        for span in sorted(self.spans, key=lambda span: span.start or EARLIEST):
            self.add_span(span)


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    reader.session.read(records, reader.add_document)
    reader.add_spans()
    return reader.session
