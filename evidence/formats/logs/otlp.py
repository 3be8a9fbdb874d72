"""OpenTelemetry traces and logs, in the GenAI or OpenInference conventions or a dialect that `otlp_dialects` knows.

Spans are exported as they end, so they are read in the order in which they began.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from evidence.formats.addresses import repository_name
from evidence.formats.components import Component, Kind
from evidence.formats.json_records import Record
from evidence.formats.logs import otlp_dialects as dialects
from evidence.formats.logs.events import (
    Event,
    EventKind,
    ParsedLog,
    rows_of,
    unquoted,
)
from evidence.formats.logs.messages import events_of
from evidence.formats.logs.otlp_calls import Calls
from evidence.formats.logs.otlp_export import MODELS, Span, resources_of, session_named, spans_of
from evidence.formats.values import EARLIEST, Json, as_text, count, mapping, mappings, text

# Per convention, the attributes that hold what a model was given and what it answered.
INPUTS = (dialects.INPUT, "llm.input_messages", "gen_ai.prompt")
OUTPUTS = (dialects.OUTPUT, "llm.output_messages", "gen_ai.completion")
TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt", "input_tokens"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion", "output_tokens"),
)
# The conventions' operations other than a tool's. Such a span is known, even if it adds nothing to the conversation.
OPERATIONS = (
    "chat", "create_agent", "embeddings", "execute_hook", "generate_content", "invoke_agent", "invoke_workflow",
    "retrieval", "text_completion",
)  # fmt: skip
# How a harness's records refer to a call.
CALL_IDS = ("call_id", "tool_use_id")
PLUMBING = ("http.", "url.", "db.", "rpc.", "messaging.", "mcp.method.")
OF_A_TOOL = re.compile(r"tool(?!s\b|_choice|\.definitions)|function.?call", re.IGNORECASE)
OF_A_CALL = re.compile(f"{OF_A_TOOL.pattern}|command|shell", re.IGNORECASE)
DEEPEST = 100


def recognises(records: list[Record]) -> bool:
    return any(resources_of(row) for row in rows_of(records))


def _numbered(flat: Json, prefix: str) -> list[Json]:
    """The list that is spelled as `PREFIX.0.name`, `PREFIX.1.name` and so on."""
    found: dict[str, Json] = {}
    start = f"{prefix}."
    for key, value in flat.items():
        if key.startswith(start):
            index, _, name = key[len(start) :].partition(".")
            if index.isdecimal():
                found.setdefault(index.zfill(9), {})[name.removeprefix("message.").removeprefix("tool_call.")] = value
    return [found[index] for index in sorted(found)]


def _nested(flat: Json) -> Json:
    """A message that is spelled as numbered attributes."""
    contents = [part.get("message_content.text") or as_text(part) for part in _numbered(flat, "contents")]
    calls = [
        {key.removeprefix("function."): value for key, value in call.items()} for call in _numbered(flat, "tool_calls")
    ]
    content = flat.get("content") or "\n".join(map(as_text, contents))
    return flat | {"content": content, "tool_calls": calls or flat.get("tool_calls")}


def _messages(span: Span, names: tuple[str, ...], role: str) -> Iterator[Json]:
    for attributes in (span.attributes, *(attributes for _, attributes in span.events)):
        for name in names:
            whole = unquoted(attributes.get(name))
            listed = [{"content": whole}] if isinstance(whole, str) else mappings(whole)
            for message in listed or map(_nested, _numbered(attributes, name)):
                yield message if message.get("role") or "type" in message else message | {"role": role}


def _inputs(span: Span) -> Iterator[Json]:
    yield {"role": "system", "parts": unquoted(span.get("gen_ai.system_instructions"))}
    yield from _messages(span, INPUTS, "user")
    for name, attributes in span.events:
        if name.startswith("gen_ai.") and name.endswith(".message"):
            yield attributes | {"role": name.split(".")[1]}


def _outputs(span: Span) -> Iterator[Json]:
    yield from _messages(span, OUTPUTS, "assistant")
    for name, attributes in span.events:
        if name == "gen_ai.choice":
            message = unquoted(attributes.get("message"))
            yield (mapping(message) or {"content": message}) | {"role": "assistant"}


def _events(messages: Iterable[Json], at: datetime | None) -> list[Event]:
    like = Event(EventKind.NOTICE, at=at)
    return [event for message in messages for event in events_of(message, like)]


def _tokens(span: Span) -> int:
    return sum(count(span.get(*names)) for names in TOKENS) or count(span.get("llm.token_count.total", dialects.TOKENS))


def _is_agent(span: Span) -> bool:
    return span.get(dialects.OPERATION, "openinference.span.kind") in ("invoke_agent", "AGENT")


def _is_tool(span: Span) -> bool:
    kinds = (span.get(dialects.OPERATION), span.get("openinference.span.kind"), span.get("mcp.method.name"), span.name)
    if any(kind in ("execute_tool", "TOOL", "tools/call") for kind in kinds):
        return True
    return span.get("gen_ai.tool.call.arguments") is not None and not span.get(dialects.OPERATION)


def _is_named_like_a_call(span: Span) -> bool:
    """By its operation, or by its name without any route."""
    return bool(OF_A_TOOL.search(text(span.get(dialects.OPERATION))[:200] or span.name[:200].partition(" /")[0]))


def _may_be_a_call(span: Span) -> bool:
    operation = text(span.get(dialects.OPERATION))
    names = (span.name, operation) if operation else (span.name, *span.attributes)
    return any(OF_A_CALL.search(name[:200]) for name in names)


def _is_of_known_kind(span: Span) -> bool:
    if span.is_known or _tokens(span):
        return True
    if span.get(dialects.OPERATION) in OPERATIONS or span.get("openinference.span.kind") not in (None, "UNKNOWN"):
        return True
    return bool(span.get(*MODELS)) and not _is_named_like_a_call(span)


class Reader:
    def __init__(self, log_format: str = "otlp") -> None:
        self.session = ParsedLog(log_format)
        self.calls = Calls(self.session)
        self.spans: list[Span] = []
        self.by_id: dict[tuple[str, str], Span] = {}
        # Each request repeats the conversation so far: how often each thing has been said in it.
        self.said: Counter[tuple[str, str, str]] = Counter()
        self.outputs: dict[tuple[str, str], list[Event]] = {}
        self.parents_of_requests: set[tuple[str, str]] = set()
        # The requests that another instrumentation's span has told.
        self.repeats: set[tuple[str, str]] = set()
        self.known: set[tuple[str, str]] = set()

    def collect(self, spans: Iterable[Span]) -> None:
        for span in spans:
            if self.by_id.get(span.id) != span:
                if span.id in self.by_id:  # another span under the same id, or none
                    span.id = (span.id[0], f"{span.id[1]} {len(self.spans)}")
                self.by_id[span.id] = span
                self.spans.append(span)

    def add_document(self, document: Json) -> None:
        if not resources_of(document):
            self.session.add_other(document, "", None, known="resourceMetrics" in document)
        self.collect(spans_of(document))

    def ancestors(self, span: Span) -> Iterator[Span]:
        for _ in range(DEEPEST):
            if not span.parent[1] or span.parent not in self.by_id:
                return
            yield (span := self.by_id[span.parent])

    def agent_of(self, span: Span) -> str:
        line = [span, *self.ancestors(span)]
        if (stated := next((one.agent for one in line if one.agent is not None), None)) is not None:
            return "" if stated == self.session.session_id else stated
        agents = [one for one in line if _is_agent(one)]
        return text(agents[0].get("gen_ai.agent.name", "agent.name")) or agents[0].name if len(agents) > 1 else ""

    def note_facts(self, span: Span) -> None:
        session = self.session
        facts = span.resource | span.written
        session.saw(*span.components)
        session.saw(Component(Kind.AGENT, text(span.get("gen_ai.agent.name")), text(span.get("gen_ai.agent.version"))))
        session.saw_model(*(span.get(name) or span.resource.get(name) for name in MODELS))
        session.session_id = session.session_id or session_named(span.written) or session_named(span.resource)
        if span.get(dialects.PARENT) and session_named(span.written) == session.session_id:
            session.parent_id = text(span.get(dialects.PARENT))
        session.owner = session.owner or text(facts.get("user.email"))
        session.repository = session.repository or repository_name(text(facts.get("vcs.repository.url.full")))

    def add_said(self, span: Span, agent: str, old: list[Event], new: list[Event]) -> None:
        """Adds what a span says. Of `old`, that is only what has not been said before."""
        conversation = session_named(span.attributes)
        here: Counter[tuple[str, str, str]] = Counter()
        for is_new, events in ((False, old), (True, new)):
            for event in events:
                called = f"{event.call_id} {event.tool} {as_text(event.data)} " if event.call_id or event.data else ""
                here[key := (conversation, event.kind, called + event.text.strip())] += 1
                if is_new or here[key] > self.said[key]:
                    self.said[key] = max(self.said[key], here[key])
                    event.agent = agent
                    if event.kind == EventKind.CALL:
                        self.calls.add_request(event)
                    elif event.kind == EventKind.RESULT:
                        self.calls.add_answer(event)
                    else:
                        self.session.add(event)

    def add_messages(self, span: Span, agent: str) -> None:
        outputs = self.outputs[span.id]
        if span.wraps or (_is_agent(span) and span.id in self.parents_of_requests):
            outputs = []  # it repeats the answer of the last request inside it
        if span.id in self.repeats:
            self.add_said(span, agent, _events(_inputs(span), span.start) + outputs, [])
        else:
            self.add_said(span, agent, _events(_inputs(span), span.start), outputs)

    def add_span(self, span: Span) -> None:
        session = self.session
        first = len(session.events)
        session.source = {"name": span.name, "attributes": span.written, "events": span.events}
        self.note_facts(span)
        agent = self.agent_of(span)
        inside = next((one for one in self.ancestors(span) if one.id in self.calls.ids or _is_agent(one)), None)
        if agent and agent not in session.spawns:
            above = (self.calls.ids[one.id] for one in self.ancestors(span) if one.id in self.calls.ids)
            session.spawned(agent, next(above, self.calls.last_spawning))
        if _is_tool(span):
            self.calls.add_span(span, agent, inside)
            return
        if prompt := text(span.get(dialects.PROMPT)):
            session.add(Event(EventKind.PROMPT, prompt, span.start, span.name, agent=agent))
        else:
            self.add_messages(span, agent)
        if len(session.events) > first and not span.failed:
            return
        if span.id in self.known or len(session.events) > first:
            session.add_other(session.source, span.name, span.start, known=True, agent=agent).is_error = span.failed
        elif _may_be_a_call(span):
            session.add_gap(as_text(session.source), span.name, span.start)
        else:
            session.add_other(session.source, span.name, span.start, known=False, agent=agent)

    def join_records(self) -> None:
        """The GenAI conventions may put a request's messages in log records, which are then that span's events."""
        kept = []
        for span in self.spans:
            is_message = span.is_record and span.name.startswith("gen_ai.")
            if is_message and span.parent in self.by_id and span.resource.get("service.name") != "gemini-cli":
                self.by_id[span.parent].events.append((span.name, span.attributes))
                continue
            if is_message and (span.name.endswith(".message") or span.name == "gen_ai.choice"):
                span.events.append((span.name, span.attributes))
                span.is_known = True
            kept.append(span)
        self.spans = kept

    def survey(self) -> None:
        """Works out all that one span's reading needs to know of the others."""
        responses: dict[str, Span] = {}
        like_calls = {span.id for span in self.spans if _is_named_like_a_call(span)}
        for span in self.spans:
            above = list(self.ancestors(span))
            self.outputs[span.id] = outputs = _events(_outputs(span), span.end)
            if outputs:
                self.parents_of_requests.update(one.id for one in above)
            if _is_tool(span):
                self.known.update(one.id for one in (span, *above))
            elif outputs or _is_of_known_kind(span):  # a tool, too, can ask a model
                self.known.update([span.id, *(one.id for one in above if one.id not in like_calls)])
            elif any(name.startswith(PLUMBING) for name in span.attributes) and span.id not in like_calls:
                self.known.add(span.id)
            if span.failed and span.name == dialects.CLAUDE_RUN and above:  # only it records that the tool failed
                above[0].failed = True
            if above and self.outputs.get(above[0].id) and not (above[0].wraps or _is_agent(above[0])):
                self.repeats.add(span.id)
            response = text(span.get("gen_ai.response.id"))
            twin = responses.setdefault(response, span) if response else span
            if twin is not span and span.begins_during(twin) and all(one is not twin for one in above):
                self.repeats.add(span.id)
                span.attributes = {key: value for key, value in span.attributes.items() if "token" not in key}

    def count_untold_calls(self) -> None:
        """Counts the calls that a harness's records mention, and none tells: those still running, or cut off."""
        mentioned = {
            text(attributes[name])
            for span in self.spans
            for attributes in (span.written, *(attributes for _, attributes in span.events))
            for name in CALL_IDS
            if name in attributes and "tool_name" in attributes and attributes["tool_name"] != "exec"
        }
        self.session.unknown_records += len(mentioned - self.session.calls.keys() - {""})

    def add_spans(self) -> ParsedLog:
        self.join_records()
        self.spans.sort(key=lambda span: span.start or EARLIEST)
        translator = dialects.Dialects(self.spans)
        for span in self.spans:
            translator.translate(span)
        self.spans.sort(key=lambda span: span.start or EARLIEST)
        self.survey()
        counted = [span for span in self.spans if _tokens(span)]
        sums = {above.id for span in counted for above in self.ancestors(span)}
        self.session.tokens = sum(_tokens(span) for span in counted if span.id not in sums)
        last_inside = {one.id: span for span in self.spans for one in (span, *self.ancestors(span)) if one.wraps}
        for span in self.spans:
            self.add_span(span)
            for run in (one for one in (span, *self.ancestors(span)) if last_inside.get(one.id) is span):
                self.add_said(run, self.agent_of(run), self.outputs[run.id], [])
        self.count_untold_calls()
        return self.session


def read(records: list[Record]) -> ParsedLog:
    reader = Reader()
    reader.session.read(records, reader.add_document)
    return reader.add_spans()
