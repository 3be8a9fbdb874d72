"""Testigo proof packets. A packet that fails a check is read all the same, and the failure counts as unreadable."""

import functools
from dataclasses import dataclass, field

from apeportal.errors import Invalid
from evidence.formats.components import Component, Kind, provider_components
from evidence.formats.json_records import Record
from evidence.formats.logs.content import rows_of, since_epoch, unquoted
from evidence.formats.logs.session import Event, EventKind, Session
from evidence.formats.logs.testigo_packet import Packet, is_packet, line_of
from evidence.formats.values import Json, as_text, mapping, text

NOTICES = (
    "approval_decision", "snapshot", "session_start", "model_switch", "external_evidence", "check_run", "commit",
    "case_link", "job_run", "turn_end",
)  # fmt: skip


def recognises(records: list[Record]) -> bool:
    return is_packet(next(rows_of(records), {}))


@dataclass
class Progress:
    has_harness: bool = False
    # Oldest first. Some may have been answered since.
    calls: list[Event] = field(default_factory=list)

    def awaited_tool(self) -> str:
        """That of the latest call which has no result."""
        while self.calls and self.calls[-1].pair is not None:
            self.calls.pop()
        return self.calls[-1].tool if self.calls else ""


def _add_entry(session: Session, progress: Progress, entry: Json, following: Json) -> None:
    session.source = line = line_of(entry)
    if not line:
        session.add_unreadable(Record(None, as_text(entry).encode(errors="replace"), 0))
        return
    label, payload, at = text(line.get("kind")), mapping(line.get("payload")), since_epoch(line.get("ts"), 1000)
    session.session_id = session.session_id or text(line.get("sessionId"))
    session.cwd = session.cwd or text(payload.get("cwd"))
    session.saw_model(payload.get("model"), payload.get("to") if label == "model_switch" else None)
    event, tool = Event(EventKind.PROMPT, at=at, label=label), text(payload.get("tool"))
    if "line" not in entry:
        event = session.add_other(line, f"{label} (left out)", None, known=True)
    elif label == "prompt":
        event.text = as_text(payload.get("prompt"))
        session.add(event)
    elif label in ("approval_request", "tool_call"):
        # Where the request is redacted, the decision on it may still name the tool.
        decided = mapping(following.get("payload")).get("tool") if following.get("kind") == "approval_decision" else ""
        event.kind, event.tool, event.data = EventKind.CALL, tool or text(decided), unquoted(payload.get("input"))
        session.add_call(event)
        progress.calls.append(event)
    elif label == "tool_result":
        event.kind, event.text = EventKind.RESULT, as_text(payload.get("excerpt"))
        event.tool = tool or progress.awaited_tool()
        session.add_result(event)
    else:
        event = session.add_other(line, label, at, known=label in NOTICES)
        event.text = " ".join(text(payload[name]) for name in ("decision", "tool", "reason") if name in payload)
    event.redacted = bool(entry.get("redacted")) or "line" not in entry


def _add_problem(session: Session, problem: str) -> None:
    session.unreadable_records += 1
    session.add(Event(EventKind.UNREADABLE, problem, label="failed check"))
    session.remarks.append(f"This packet fails a check. {problem}")


def _add_packet(session: Session, progress: Progress, document: Json) -> None:
    try:
        packet = Packet.open(document)
    except Invalid as error:
        _add_problem(session, str(error))
        return
    predicate, entries = packet.predicate, packet.entries
    provided = list(provider_components(predicate.get("provider")))
    session.saw(*provided)
    progress.has_harness |= any(part.kind == Kind.HARNESS and part.name.strip() for part in provided)
    if not progress.has_harness:
        name, _, version = text(predicate.get("generator")).partition("/")
        session.saw(Component(Kind.HARNESS, name, version))
        progress.has_harness = bool(name.strip())
    session.owner = text(predicate.get("owner"))
    for entry, following in zip(entries, [*entries[1:], {}], strict=False):
        _add_entry(session, progress, entry, line_of(following))
    session.source = None
    problems = list(packet.problems())
    for problem in problems:
        _add_problem(session, problem)
    if packet.key and not problems:
        session.signer = packet.key.fingerprint
    if packet.redacted or packet.stubs:
        session.remarks.append(
            f"Its producer redacted {packet.redacted} and left out {packet.stubs} of its {len(entries)} entries."
        )


def read(records: list[Record]) -> Session:
    session = Session("testigo")
    session.read(records, functools.partial(_add_packet, session, Progress()))
    return session
