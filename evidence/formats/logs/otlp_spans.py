"""OTLP's JSON encoding, as plain spans and the messages in them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from evidence.formats.logs.content import since_epoch, unquoted
from evidence.formats.logs.session import LONGEST_SHARED_NAME
from evidence.formats.values import Json, items, mapping, mappings, text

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
    """Every span of a resource shares its attributes, so only those that are named are kept."""
    for resource in resources_of(document):
        stated = _attributes(mapping(resource.get("resource")).get("attributes"))
        about = {name: text(stated[name])[:LONGEST_SHARED_NAME] for name in resource_facts if name in stated}
        for written in (span for scope in _scopes(resource) for span in mappings(scope.get("spans"))):
            span = {key.replace("_", "").lower(): value for key, value in written.items()}
            trace, attributes = text(span.get("traceid")), _attributes(span.get("attributes"))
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
