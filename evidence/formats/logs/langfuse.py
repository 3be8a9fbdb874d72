"""Langfuse's exports: a trace with its observations, or observations alone. They are read as the spans they were."""

from collections.abc import Iterator

from evidence.formats.json_records import Record
from evidence.formats.logs import otlp
from evidence.formats.logs.events import LONGEST_SHARED_NAME, ParsedLog, rows_of, unquoted
from evidence.formats.logs.otlp_export import Span
from evidence.formats.values import Json, first_of, mapping, mappings, moment, text


def _is_observation(row: Json) -> bool:
    return "type" in row and ({"traceId", "startTime"} <= row.keys() or {"trace_id", "start_time"} <= row.keys())


def _observations(row: Json) -> list[Json]:
    listed = row.get("observations") or mapping(row.get("trace")).get("observations") or row.get("data") or row
    return [one for one in mappings(listed) if _is_observation(one)]


def recognises(records: list[Record]) -> bool:
    return any(_observations(row) for row in rows_of(records))


def _spans(row: Json) -> Iterator[Span]:
    trace = mapping(row.get("trace")) or row
    session_id = text(first_of(trace, ("sessionId", "session_id")))[:LONGEST_SHARED_NAME]
    observations = _observations(row)
    tools = {text(one.get("id")) for one in observations if one["type"] == "TOOL"}
    for written in observations:
        seen = {key.replace("_", "").lower(): value for key, value in written.items()}
        trace_id = text(seen.get("traceid"))
        facts = {
            "type": seen.get("type"),
            "input": seen.get("input"),
            "output": seen.get("output") or seen.get("statusmessage"),
            "model.name": seen.get("model") or seen.get("providedmodelname"),
            "usage_details": seen.get("usagedetails") or seen.get("usage"),
        }
        attributes = {f"langfuse.observation.{name}": value for name, value in facts.items()}
        original = mapping(mapping(unquoted(seen.get("metadata"))).get("attributes"))
        attributes["gen_ai.tool.call.id"] = first_of(original, ("gen_ai.tool.call.id", "ai.toolCall.id"))
        # Earlier releases had no type for a tool, but kept the span's own attributes.
        attributes["gen_ai.tool.name"] = first_of(original, ("gen_ai.tool.name", "ai.toolCall.name", "tool.name"))
        if attributes["gen_ai.tool.name"] and facts["output"] is not None:
            attributes["langfuse.observation.type"] = "TOOL"
        is_subagent = seen.get("type") == "AGENT" and text(seen.get("parentobservationid")) in tools
        yield Span(
            (trace_id, text(seen.get("id"))),
            (trace_id, text(seen.get("parentobservationid"))),
            text(seen.get("name")),
            moment(seen.get("starttime")),
            moment(seen.get("endtime")),
            seen.get("level") == "ERROR",
            {name: value for name, value in attributes.items() if value is not None},
            {"session.id": session_id or text(seen.get("sessionid")) or trace_id},
            agent=text(seen.get("name")) if is_subagent else None,
        )


def read(records: list[Record]) -> ParsedLog:
    reader = otlp.Reader("langfuse")

    def add_row(row: Json) -> None:
        if not _observations(row):
            reader.session.add_other(row, "", None, known=False)
        reader.collect(_spans(row))

    reader.session.read(records, add_row)
    return reader.add_spans()
