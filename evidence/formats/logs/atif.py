"""Harbor's Agent Trajectory Interchange Format: one document of steps."""

import functools

import msgspec

from evidence.formats.components import Component, Kind, Use, mcp_parts
from evidence.formats.json_records import Record
from evidence.formats.logs.events import Event, EventKind, ParsedLog, content_of, rows_of, unquoted
from evidence.formats.values import Json, as_text, count, items, mapping, mappings, moment, text

SOURCES = {"user": EventKind.PROMPT, "agent": EventKind.REPLY, "system": EventKind.CONTEXT}


def _is_trajectory(document: Json) -> bool:
    return text(document.get("schema_version")).startswith("ATIF-v")


def recognises(records: list[Record]) -> bool:
    return _is_trajectory(next(rows_of(records), {}))


def _id_of(trajectory: Json) -> str:
    return text(trajectory.get("trajectory_id") or trajectory.get("session_id"))


def _add_results(session: ParsedLog, step: Json, like: Event) -> None:
    calls = [text(call.get("tool_call_id")) for call in mappings(step.get("tool_calls"))]
    results = mappings(mapping(step.get("observation")).get("results"))
    for position, result in enumerate(results):
        # The step's time is the call's, so a result has none of its own.
        event = msgspec.structs.replace(like, kind=EventKind.RESULT, label="observation", at=None)
        in_order = calls[position] if len(calls) == len(results) else ""
        event.call_id = text(result.get("source_call_id")) or in_order
        event.text, event.images = content_of(result.get("content"))
        session.add_result(event)
        for child in mappings(result.get("subagent_trajectory_ref")):
            session.spawned(_id_of(child), event.call_id)


def _add_step(session: ParsedLog, agent: str, step: Json) -> None:
    source = text(step.get("source"))
    at = moment(step.get("timestamp"))
    session.saw_model(step.get("model_name"))
    like = Event(EventKind.NOTICE, at=at, label=source, agent=agent, inherited=bool(step.get("is_copied_context")))
    if thought := as_text(step.get("reasoning_content")):
        session.add(msgspec.structs.replace(like, kind=EventKind.THOUGHT, text=thought))
    words, images = content_of(step.get("message"))
    if source not in SOURCES:
        session.add_other(step, source, at, known=False, agent=agent)
    elif words or images or not step.get("tool_calls"):
        session.add(msgspec.structs.replace(like, kind=SOURCES[source], text=words, images=images))
    for call in mappings(step.get("tool_calls")):
        event = msgspec.structs.replace(like, kind=EventKind.CALL, data=unquoted(call.get("arguments")))
        event.tool = text(call.get("function_name"))
        event.call_id = text(call.get("tool_call_id"))
        session.add_call(event)
    _add_results(session, step, like)


def _tokens(trajectory: Json) -> int:
    """Counts the tokens of its own steps, since `final_metrics` may take in subagents and earlier runs."""
    metrics = [mapping(s.get("metrics")) for s in mappings(trajectory.get("steps")) if not s.get("is_copied_context")]
    final = mapping(trajectory.get("final_metrics"))
    names = ("prompt_tokens", "completion_tokens")
    own = sum(count(step.get(name)) for step in metrics for name in names)
    return own or sum(count(final.get(f"total_{name}")) for name in names)


def _add_trajectory(session: ParsedLog, trajectory: Json, agent: str = "") -> None:
    about = mapping(trajectory.get("agent"))
    session.saw(Component(Kind.AGENT if agent else Kind.HARNESS, text(about.get("name")), text(about.get("version"))))
    session.saw_model(about.get("model_name"))
    for offered in mappings(about.get("tool_definitions")):
        if parts := mcp_parts(text(mapping(offered.get("function", offered)).get("name"))):
            session.saw(Component(Kind.MCP_SERVER, parts[0], use=Use.CONNECTED))
    session.tokens += _tokens(trajectory)
    session.read_members(items(trajectory.get("steps")), functools.partial(_add_step, session, agent))
    for child in mappings(trajectory.get("subagent_trajectories")):
        _add_trajectory(session, child, _id_of(child) or "subagent")


def _add_document(session: ParsedLog, document: Json) -> None:
    if _is_trajectory(document):
        session.session_id = session.session_id or text(document.get("session_id")) or _id_of(document)
        _add_trajectory(session, document)
    else:
        session.add_other(document, "", None, known=False)


def read(records: list[Record]) -> ParsedLog:
    session = ParsedLog("atif")
    session.read(records, functools.partial(_add_document, session))
    return session
