"""A chat message as events, in any of the dialects that models' APIs and agent frameworks speak.

They are Anthropic's, OpenAI's two, Gemini's, the Vercel AI SDK's, LangChain's, pi's and OpenTelemetry's. A reader
gives `events_of` a message, and `ParsedLog.take` the events.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from evidence.formats.logs.events import Event, EventKind, content_of, output_of, unquoted
from evidence.formats.values import Json, as_text, count, first_of, items, mapping, mappings, text

ROLES = {
    **dict.fromkeys(("user", "human"), EventKind.PROMPT),
    **dict.fromkeys(("assistant", "model", "ai"), EventKind.REPLY),
    **dict.fromkeys(("system", "developer"), EventKind.CONTEXT),
    **dict.fromkeys(("tool", "function", "toolResult"), EventKind.RESULT),
}
# A part's type is compared in lower case, with no hyphens or underscores.
CALLS = ("tooluse", "call")
RESULTS = ("toolresult", "toolerror", "callresponse", "calloutput")
THOUGHTS = ("thinking", "reasoning", "reasoningcontent")
SAID = ("text", "inputtext", "outputtext", "refusal", "")
ATTACHED = ("image", "imageurl", "inputimage", "file", "inputfile", "document", "blob", "uri", "audio", "inputaudio")
# What a part with no type has, if it is text or an attachment. Gemini's and Bedrock's parts have none.
UNTYPED_SAID = {"text", "content", "refusal", "inlineData", "inline_data", "fileData", "image", "image_url", "document"}
CALL_IDS = ("call_id", "tool_use_id", "tool_call_id", "toolCallId", "toolUseID", "toolUseId", "id")
NAMES = ("name", "toolName", "tool_name")
ARGUMENTS = ("arguments", "args", "input", "action")
ANSWERS = ("content", "response", "result", "output", "error")
# What a request or a response has its messages in.
WRAPPERS = ("messages", "contents", "choices", "candidates", "message", "output", "input", "prompt")
DEEPEST_WRAPPING = 4
# Each dialect's names for the tokens that add up to a reply's.
USAGES = (
    ("total_tokens",), ("totalTokens",), ("totalTokenCount",), ("total",),
    ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
    ("prompt_tokens", "completion_tokens"), ("promptTokens", "completionTokens"), ("inputTokens", "outputTokens"),
    ("input", "output", "cacheRead", "cacheWrite"),
)  # fmt: skip


def tokens_in(usage: Any) -> int:
    usage = mapping(usage)
    return next(filter(None, (sum(count(usage.get(name)) for name in names) for names in USAGES)), 0) if usage else 0


def _type_of(part: Json) -> str:
    return text(part.get("type"))[:100].lower().replace("_", "").replace("-", "")


def is_message(value: Any) -> bool:
    message = mapping(value)
    role = text(message.get("role") or message.get("type"))
    return role in ROLES and any(key in message for key in ("content", "parts", "tool_calls"))


def messages_in(value: Any, role: str, depth: int = 0) -> Iterator[Json]:
    """The messages in a request or a response, or in any part of one. What has no role is given this one."""
    for member in items(unquoted(value)):
        outer = mapping(member)
        inner = first_of(outer, WRAPPERS) or ("parts" in mapping(outer.get("content")) and outer["content"])
        if isinstance(outer.get("system"), str | list):
            yield {"role": "system", "content": outer["system"]}
        if is_message(outer):
            yield outer
        elif inner and "type" not in outer and "toolName" not in outer and depth < DEEPEST_WRAPPING:
            yield from messages_in(inner, role, depth + 1)
        elif any(key in outer for key in ("content", "parts", "tool_calls")) and not _type_of(outer).endswith(RESULTS):
            yield {"role": role} | outer
        else:
            yield {"role": role, "content": [member if "type" in outer or "toolName" in outer else as_text(member)]}


def _call(part: Json, like: Event) -> Event:
    call = part | mapping(part.get("function"))
    name = text(first_of(call, NAMES)) or like.label.removesuffix("_call")
    if server := text(call.get("server_name") or call.get("server_label")):
        name = f"mcp__{server}__{name}"
    arguments = unquoted(first_of(call, ARGUMENTS))
    return replace(like, kind=EventKind.CALL, tool=name, call_id=text(first_of(call, CALL_IDS)), data=arguments)


def _result(part: Json, like: Event) -> Event:
    answer = first_of(part, ANSWERS) if any(name in part for name in ANSWERS) else part
    wrapped = mapping(answer)
    result = replace(like, kind=EventKind.RESULT, tool=text(first_of(part, NAMES)))
    result.call_id = text(first_of(part, CALL_IDS))
    if wrapped.keys() in ({"type", "value"}, {"error"}):
        answer = first_of(wrapped, ("value", "error"))
    result.text, result.images = output_of(answer)
    result.is_error = bool(part.get("is_error") or part.get("isError") or part.get("error") or wrapped.get("error"))
    result.is_error |= part.get("status") == "error" or text(wrapped.get("type")).startswith("error")
    return result


def _part_events(part: Json, like: Event) -> Iterator[Event]:
    kind = _type_of(part)
    like = replace(like, label=text(part.get("type")))
    if call := mapping(part.get("functionCall") or part.get("function_call") or part.get("toolUse")):
        yield _call(call, like)
    elif answer := mapping(part.get("functionResponse") or part.get("function_response") or part.get("toolResult")):
        yield _result(answer, like)
    elif kind.endswith(RESULTS):
        yield _result(part, like)
    elif "toolCallId" in part and "state" in part:  # the Vercel AI SDK's messages for display hold both
        named = {"name": like.label.removeprefix("tool-") if "toolName" not in part else None} | part
        yield _call(named, like)
        if "output" in part or "errorText" in part:
            yield _result(named | {"error": part.get("errorText")}, like)
    elif kind.endswith(CALLS) or (not kind and "toolName" in part):
        yield _call(part, like)
        if kind == "mcpcall":
            yield _result(part | {"name": None}, like)
    elif kind.endswith(THOUGHTS) or part.get("thought") is True:
        words = content_of(first_of(part, ("thinking", "text", "content", "summary")))[0]
        yield replace(like, kind=EventKind.THOUGHT, text=words)
    elif kind in ATTACHED or (kind in SAID and (kind or not UNTYPED_SAID.isdisjoint(part))):
        said = first_of(part, ("content", "refusal")) if kind in SAID else None
        words, images = content_of(part if said is None else said)
        yield replace(like, text=words, images=images)
    else:
        yield replace(like, kind=EventKind.NOTICE if kind == "stepstart" else EventKind.UNKNOWN, data=part)


def events_of(message: Json, like: Event) -> Iterator[Event]:
    """A message's events, with the time and the agent of `like`."""
    role = text(message.get("role") or message.get("type"))
    if "role" not in message and role not in ROLES:  # an item of OpenAI's Responses, which is a part by itself
        yield from _part_events(message, like)
        return
    like = replace(like, kind=ROLES.get(role, EventKind.CONTEXT))
    if message.get("tool_call_id"):  # LangChain may give the tool's name for a role
        like.kind = EventKind.RESULT
    content = first_of(message, ("parts", "content"))
    parts = [part if isinstance(part, dict) else {"type": "text", "text": as_text(part)} for part in items(content)]
    if like.kind == EventKind.RESULT:
        if not any(_type_of(part).endswith(RESULTS) or "functionResponse" in part for part in parts):
            yield _result(message | {"content": content or ""}, replace(like, label=role))
            return
        like.kind = EventKind.CONTEXT
    extras = mapping(message.get("additional_kwargs")) | message
    if thought := text(extras.get("reasoning_content") or extras.get("reasoning")):
        yield replace(like, kind=EventKind.THOUGHT, text=thought)
    for part in parts if content else ():
        yield from _part_events(part, like)
    if refusal := text(extras.get("refusal")):
        yield replace(like, text=refusal)
    for call in mappings(unquoted(first_of(extras, ("tool_calls", "toolCalls", "function_call")))):
        yield _call(call, replace(like, label="tool_call"))
