"""OTLP/JSON export requests, taken apart into spans and log records."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from evidence.formats.components import Component
from evidence.formats.logs.events import LONGEST_SHARED_NAME, since_epoch
from evidence.formats.values import Json, items, mapping, mappings, moment, text

SESSION_IDS = (
    "gen_ai.conversation.id", "session.id", "conversation.id", "langfuse.session.id", "ai.telemetry.metadata.sessionId",
    "traceloop.association.properties.session_id",
)  # fmt: skip
MODELS = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name", "embedding.model_name", "ai.model.id")
# All that is read of a resource. Every span of a resource shares its attributes, so the others are not kept.
RESOURCE_FACTS = (
    *MODELS,
    *SESSION_IDS,
    "model",
    "service.name",
    "service.version",
    "user.email",
    "vcs.repository.url.full",
)


@dataclass
class Span:
    """A span, or a log record, which is read as a span that takes no time and lies inside the span that it names."""

    id: tuple[str, str]
    parent: tuple[str, str]
    name: str
    start: datetime | None
    end: datetime | None
    failed: bool
    attributes: Json
    resource: Json = field(default_factory=dict)
    events: list[tuple[str, Json]] = field(default_factory=list)
    scope: str = ""
    is_record: bool = False
    # The rest is filled in by `otlp_dialects`, which also gives `attributes` the names of the GenAI conventions.
    written: Json = field(default_factory=dict)
    is_known: bool = False
    # It stands for a whole run, and repeats the first and the last of what the spans inside it say.
    wraps: bool = False
    # The subagent that it is part of, where the span itself says so, and the one that it starts.
    agent: str | None = None
    starts: str = ""
    components: list[Component] = field(default_factory=list)

    def get(self, *names: str) -> Any:
        for name in names:
            if name in self.attributes:
                return self.attributes[name]
        return None

    def begins_during(self, earlier: "Span") -> bool:
        return bool(self.start and earlier.end and self.start < earlier.end)


def _value(typed: Any) -> Any:
    kind, value = next(iter(mapping(typed).items()), ("", typed))
    if kind == "arrayValue":
        return [_value(item) for item in items(mapping(value).get("values"))]
    if kind == "kvlistValue":
        return _attributes(mapping(value).get("values"))
    if typed == {}:  # an attribute with no value
        return None
    return int(value) if kind == "intValue" and text(value).isdecimal() and len(text(value)) < 20 else value


def _attributes(pairs: Any) -> Json:
    if isinstance(pairs, dict):
        return pairs
    return {text(pair.get("key")): _value(pair.get("value")) for pair in mappings(pairs)}


def session_named(attributes: Json) -> str:
    if attributes.get("event.name") == "codex.agent_communication":  # a subagent's task belongs to the subagent
        return text(attributes.get("receiver_thread_id" if attributes.get("kind") == "spawn" else "sender_thread_id"))
    if text(attributes.get("event.name")).startswith("codex.") and "conversation.id" not in attributes:
        return text(attributes.get("thread_id"))[:LONGEST_SHARED_NAME]
    return next(filter(None, (text(attributes.get(name)) for name in SESSION_IDS)), "")[:LONGEST_SHARED_NAME]


def session_of(resource: Json, record: Json) -> str:
    """The session that a span or a log record says it belongs to, or "". Both are as OTLP/JSON writes them.

    Often only a trace's root says so, and the others belong with it.
    """
    own = session_named(_attributes(record.get("attributes")))
    return own or session_named(_attributes(resource.get("attributes")))


def _scopes(resource: Json) -> list[Json]:
    names = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs")
    return [scope for name in names for scope in mappings(resource.get(name))]


def resources_of(document: Json) -> list[Json]:
    document = mapping(document.get("trace") or document.get("result")) or document  # Tempo's and Jaeger's answers
    names = ("resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs")
    return [
        resource for name in names if name in document for resource in mappings(document[name]) if _scopes(resource)
    ]


def _span(span: Json) -> Span:
    trace = text(span.get("traceid"))
    attributes = _attributes(span.get("attributes"))
    failed = mapping(span.get("status")).get("code") in (2, "STATUS_CODE_ERROR")
    return Span(
        (trace, text(span.get("spanid"))),
        (trace, text(span.get("parentspanid"))),
        text(span.get("name")),
        since_epoch(span.get("starttimeunixnano"), 1e9),
        since_epoch(span.get("endtimeunixnano"), 1e9),
        failed or attributes.get("success") is False,
        attributes,
        events=[(text(e.get("name")), _attributes(e.get("attributes"))) for e in mappings(span.get("events"))],
    )


def _log_record(record: Json) -> Span:
    attributes = _attributes(record.get("attributes"))
    body = _value(record.get("body"))
    name = text(attributes.get("event.name") or record.get("eventname"))
    if isinstance(body, dict):
        attributes = body | attributes
    elif text(body).endswith(f".{name}"):  # Claude Code has the whole name only here
        name = body
    elif body:
        attributes = {"body": body} | attributes
    nanoseconds = next(
        (n for key in ("timeunixnano", "observedtimeunixnano") if (n := text(record.get(key)).lstrip("0"))), ""
    )
    at = since_epoch(nanoseconds, 1e9) or moment(attributes.get("event.timestamp"))
    failed = attributes.get("success") in (False, "false") or name.endswith("error")
    inside = (text(record.get("traceid")), text(record.get("spanid")))
    # It has no id. A batch that is sent twice gives the same record twice.
    return Span((nanoseconds, str(hash(repr(record)))), inside, name, at, at, failed, attributes, is_record=True)


def spans_of(document: Json) -> Iterator[Span]:
    for resource in resources_of(document):
        stated = _attributes(mapping(resource.get("resource")).get("attributes"))
        about = {name: text(stated[name])[:LONGEST_SHARED_NAME] for name in RESOURCE_FACTS if name in stated}
        for scope in _scopes(resource):
            for key, read in (("spans", _span), ("logRecords", _log_record), ("log_records", _log_record)):
                for written in mappings(scope.get(key)):
                    span = read({key.replace("_", "").lower(): value for key, value in written.items()})
                    span.resource = about
                    span.scope = text(mapping(scope.get("scope")).get("name"))[:LONGEST_SHARED_NAME]
                    yield span
