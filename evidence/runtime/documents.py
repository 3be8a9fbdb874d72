"""What an execution is sealed into: an APE log, and process evidence that says who reported it."""

from collections.abc import Iterable, Sequence

import msgspec

from evidence.formats.statements import RUNTIME_EXECUTION, Claims, Resource
from evidence.formats.values import Json, count, mapping, timestamp
from evidence.runtime.events import Event, EventType, plain
from evidence.runtime.models import Execution, session_id_of

# No profile knows this type, so evidence that has it passes nowhere until the gate has admitted its reporter.
ROW_NAMES = {
    EventType.STARTED: "sessionStart",
    EventType.MODEL_CALL: "modelCall",
    EventType.TOOL_CALL: "preToolUse",
    EventType.DECISION: "governanceDecision",
    EventType.EVALUATION: "evaluation",
    EventType.ERROR: "error",
    EventType.COMPLETED: "sessionEnd",
}
RESULTS = {"succeeded": "COMPLETED", "failed": "FAILED", "cancelled": "CANCELLED", "abandoned": "ABANDONED"}
# Of tools and of models, so that the evidence stays small. The log is indexed in full.
MOST_NAMED = 500
TOKEN_COUNTS = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")


def _filled(**fields: object) -> Json:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value}


def _of_type(events: Iterable[Event], kind: EventType) -> list[Event]:
    return [event for event in events if event.type == kind]


def _tokens(events: Sequence[Event]) -> int:
    return sum(
        count(call.attributes.get("total_tokens")) or sum(count(call.attributes.get(name)) for name in TOKEN_COUNTS)
        for call in _of_type(events, EventType.MODEL_CALL)
    )


def _provider(execution: Execution, events: Sequence[Event]) -> Json:
    agent = _filled(name=execution.agent_name, version=execution.agent_version)
    models = dict.fromkeys(call.attribute("model") for call in _of_type(events, EventType.MODEL_CALL))
    named = [{"resolved": name} for name in models if name][:MOST_NAMED]
    return _filled(harness=execution.harness or agent, agent=agent, languageModels=named)


def _row(position: int, event: Event) -> Json:
    row = {"eventId": f"evt_{position}", "event": ROW_NAMES[event.type], "ts": event.occurred_at, "text": event.summary}
    if event.type == EventType.TOOL_CALL:
        row |= _filled(
            tool_name=event.attribute("tool"),
            tool_use_id=f"call_{event.sequence}",
            tool_version=event.attribute("tool_version"),
            mcp_server=event.attribute("mcp_server"),
        )
    elif event.type == EventType.MODEL_CALL:
        row |= _filled(model=event.attribute("model"))
    return row | _filled(failed=event.is_adverse, reported=event)


def log_of(execution: Execution, events: Sequence[Event]) -> bytes:
    """The execution as an APE log. Each row keeps the event as it was reported."""
    return msgspec.json.encode(
        _filled(
            sessionId=execution.session_id,
            parentSessionId=execution.parent_id and session_id_of(execution.parent_id),
            externalId=execution.external_id,
            provider=_provider(execution, events),
            tokens=_tokens(events),
        )
        | {"timeline": [_row(position, event) for position, event in enumerate(events)]}
    )


def events_in(log: bytes) -> list[Event]:
    return msgspec.convert([row["reported"] for row in msgspec.json.decode(log)["timeline"]], list[Event])


def subject_of(execution: Execution, log: str) -> Resource:
    """What the evidence is about: the reported subject, or else the log. A variant is only ever about its own log."""
    if execution.subject and not execution.within_replay:
        return Resource(execution.subject.get("uri", ""), execution.subject["digest"])
    return Resource(f"urn:uuid:{execution.pk}", {"sha256": log})


def predicate_of(execution: Execution, events: Sequence[Event], log: str) -> Json:
    """The process evidence. Its owner is the token's user, its times are the portal's, and it has no reviewer."""
    calls = _of_type(events, EventType.TOOL_CALL)
    tools = dict.fromkeys((call.attribute("tool"), call.attribute("tool_version")) for call in calls)
    replay = execution.within_replay
    lineage = replay and {
        "source": str(replay.source_id),
        "sourceLog": replay.source.log and replay.source.log.digest,
        "intervention": replay.intervention,
        "sequence": replay.sequence,
        "requestedBy": replay.requester.username,
        "approvedBy": replay.decider and replay.decider.username,
        "costBearer": replay.cost_bearer,
    }
    return {
        "processType": RUNTIME_EXECUTION,
        "processSummary": f"{'Replay' if replay else 'Execution'} of {execution.agent_name}, "
        f"reported by {execution.reporter.username}",
        "providers": [_provider(execution, events)],
        "tools": [_filled(name=name, version=version) for name, version in tools][:MOST_NAMED],
        "sessionsLogs": [{"uri": f"urn:uuid:{execution.pk}", "digest": {"sha256": log}}],
        "result": RESULTS[execution.status],
        "owner": execution.reporter.username,
        "traceId": str(execution.pk),
        "startTimestamp": timestamp(execution.started_at),
        "endTimestamp": timestamp(execution.completed_at or execution.heard_at),
        "custom": {
            "execution": {
                "id": str(execution.pk),
                "workspace": str(execution.workspace.uuid),
                "reportedBy": execution.reporter.username,
                "replay": lineage,
                "findings": plain(execution.findings),
            }
        },
    }


def report_in(claims: Claims) -> Json | None:
    """What signed evidence says about the execution behind it, or None if there is none."""
    return mapping(claims.custom.get("execution")) if claims.process_type == RUNTIME_EXECUTION else None
