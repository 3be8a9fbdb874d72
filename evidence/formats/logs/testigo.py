"""Testigo proof packets. A packet that fails a check is read all the same, and the failure counts as unreadable."""

import base64
import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from apeportal.errors import Invalid
from evidence.formats.components import Component, Kind, provider_components
from evidence.formats.dsse import IN_TOTO_TYPES, Envelope, read_envelope
from evidence.formats.json_records import Record, read_records
from evidence.formats.keys import PublicKey
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of, since_epoch, unquoted
from evidence.formats.values import Json, as_text, items, mapping, mappings, moment, sha256, text, timestamp

FORMAT = "testigo-proofpack/v0.1"
OWN_HASH = re.compile(r'("hash"\s*:\s*")[0-9a-f]{64}("\s*}\s*)\Z')


def is_packet(document: Json) -> bool:
    return text(document.get("format")).startswith("testigo-proofpack/")


def line_of(entry: Json) -> Json:
    """An entry's ledger line, or the stub that stands for a line that was left out."""
    return mapping(unquoted(entry["line"]) if isinstance(entry.get("line"), str) else entry.get("stub"))


def _digest(words: str) -> str:
    return sha256(words.encode(errors="backslashreplace"))  # JavaScript writes a lone surrogate as its escape


@dataclass
class Packet:
    document: Json
    envelope: Envelope
    statement: Json

    @classmethod
    def open(cls, document: Json) -> "Packet":
        envelope = read_envelope(Record(document, b"", 1))
        records = read_records(envelope.payload)
        if len(records) != 1 or not isinstance(records[0].value, dict):
            raise Invalid("The packet's payload is not a statement.")
        return cls(document, envelope, records[0].value)

    @property
    def predicate(self) -> Json:
        return mapping(self.statement.get("predicate"))

    @property
    def entries(self) -> list[Json]:
        return [mapping(entry) for entry in items(self.predicate.get("events"))]

    @property
    def redacted(self) -> int:
        return sum(bool(entry.get("redacted")) for entry in self.entries if "line" in entry)

    @property
    def stubs(self) -> int:
        return sum("line" not in entry for entry in self.entries)

    @property
    def raw_key(self) -> bytes:
        try:
            return base64.b64decode(text(self.document.get("publicKey")))
        except ValueError:
            return b""

    @property
    def key(self) -> PublicKey | None:
        """The key that the packet carries, which says nothing about who holds it."""
        return PublicKey(Ed25519PublicKey.from_public_bytes(self.raw_key)) if len(self.raw_key) == 32 else None

    def _signature_problems(self) -> Iterator[str]:
        signatures = mappings(mapping(self.document.get("envelope")).get("signatures"))
        if not any(signature.get("keyid") == sha256(self.raw_key) for signature in signatures):
            yield "Its keyid is not the sha256 of its public key."
        if not (key := self.key) or not self.envelope.signers({"own": key}):
            yield "Its signature does not verify under its own public key."

    def _chain_problems(self) -> Iterator[str]:
        previous = mapping(self.predicate.get("range")).get("prevHashBefore", "genesis")
        for position, entry in enumerate(self.entries):
            line = line_of(entry)
            if not line or line.get("prevHash") != previous:
                yield f"Entry {position} does not follow the entry before it."
                return
            previous = line.get("hash")
            is_whole = "line" in entry and not entry.get("redacted")
            if is_whole and _digest(OWN_HASH.sub(r"\1\2", text(entry["line"]))) != previous:
                yield f"Entry {position} does not match its hash."
                return

    def _period_holds(self) -> bool:
        stated = [self.predicate.get(name) for name in ("startTimestamp", "endTimestamp")]
        if stated == [None, None]:
            return True
        times = [since_epoch(line_of(entry).get("ts"), 1000) for entry in self.entries if "line" in entry]
        return bool(times) and all(
            (said := moment(value)) and at and timestamp(said) == timestamp(at)
            for value, at in zip(stated, (times[0], times[-1]), strict=True)
        )

    def problems(self) -> Iterator[str]:
        """What is wrong with the packet. Whether its key is trusted is not checked here."""
        if self.document.get("format") != FORMAT or not IN_TOTO_TYPES.fullmatch(self.envelope.payload_type):
            yield f"Its format is not {FORMAT}."
        yield from self._signature_problems()
        events = json.dumps(self.predicate.get("events"), separators=(",", ":"), ensure_ascii=False)
        subject = next(iter(mappings(self.statement.get("subject"))), {})
        if not self.entries or mapping(subject.get("digest")).get("sha256") != _digest(events):
            yield "Its subject is not the digest of its events."
        yield from self._chain_problems()
        if self.predicate.get("redactionCount", 0) != self.redacted:
            yield f"Its count of redactions is wrong: {self.redacted} entries are redacted."
        if not self._period_holds():
            yield "Its start and end are not the times of its first and last events."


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
        """The tool of the latest call that has no result."""
        while self.calls and self.calls[-1].pair is not None:
            self.calls.pop()
        return self.calls[-1].tool if self.calls else ""


def _add_entry(session: ParsedLog, progress: Progress, entry: Json, following: Json) -> None:
    session.source = line = line_of(entry)
    if not line:
        session.add_unreadable(Record(None, as_text(entry).encode(errors="replace"), 0))
        return
    label = text(line.get("kind"))
    payload = mapping(line.get("payload"))
    at = since_epoch(line.get("ts"), 1000)
    session.session_id = session.session_id or text(line.get("sessionId"))
    session.cwd = session.cwd or text(payload.get("cwd"))
    session.saw_model(payload.get("model"), payload.get("to") if label == "model_switch" else None)
    event = Event(EventKind.PROMPT, at=at, label=label)
    tool = text(payload.get("tool"))
    if "line" not in entry:
        event = session.add_other(line, f"{label} (left out)", None, known=True)
    elif label == "prompt":
        event.text = as_text(payload.get("prompt"))
        session.add(event)
    elif label in ("approval_request", "tool_call"):
        # Where the request is redacted, the decision on it may still name the tool.
        decided = mapping(following.get("payload")).get("tool") if following.get("kind") == "approval_decision" else ""
        event.kind = EventKind.CALL
        event.tool = tool or text(decided)
        event.data = unquoted(payload.get("input"))
        session.add_call(event)
        progress.calls.append(event)
    elif label == "tool_result":
        event.kind = EventKind.RESULT
        event.text = as_text(payload.get("excerpt"))
        event.tool = tool or progress.awaited_tool()
        session.add_result(event)
    else:
        event = session.add_other(line, label, at, known=label in NOTICES)
        event.text = " ".join(text(payload[name]) for name in ("decision", "tool", "reason") if name in payload)
    event.redacted = bool(entry.get("redacted")) or "line" not in entry


def _add_problem(session: ParsedLog, problem: str) -> None:
    session.unreadable_records += 1
    session.add(Event(EventKind.UNREADABLE, problem, label="failed check"))
    session.remarks.append(f"This packet fails a check. {problem}")


def _add_packet(session: ParsedLog, progress: Progress, document: Json) -> None:
    try:
        packet = Packet.open(document)
    except Invalid as error:
        _add_problem(session, str(error))
        return
    predicate = packet.predicate
    entries = packet.entries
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


def read(records: list[Record]) -> ParsedLog:
    session = ParsedLog("testigo")
    session.read(records, functools.partial(_add_packet, session, Progress()))
    return session
