"""Telling what a file is, and reading it as evidence or as a log.

This half of an import needs no database and no Django, so it runs in helper processes, within a budget.
"""

import codecs
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from apeportal.errors import Invalid, Refusal
from evidence.findings.names import as_id
from evidence.formats.dsse import (
    IN_TOTO,
    Envelope,
    envelope_member,
    envelope_records,
    known_mistake,
    parse_envelope,
    read_envelope,
)
from evidence.formats.json_records import Record, mend_document, read_records
from evidence.formats.logs import opencode, side_files
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.places import place, session_of_side_file
from evidence.formats.logs.readers import recognise, unknown_log
from evidence.formats.packing import SQLITE_JOURNALS, TABLE, unpacked
from evidence.formats.statements import Claims, read_claims
from evidence.formats.values import Json, sha256
from evidence.records.facts import facts_of, read_facts
from evidence.records.last_file import LastFile
from evidence.records.limits import refuse_crowded, refuse_excessive
from evidence.records.prepared import PreparedLog, encrypted
from evidence.registries.protocol import Entry

# The members of an envelope and of a process predicate. No log is made of these alone.
EVIDENCE_KEYS = {
    "payload", "payloadType", "signatures", "contextArtifacts", "custom", "endTimestamp", "intents", "owner",
    "processSummary", "processType", "providers", "result", "reviewers", "sessionsLogs", "startTimestamp", "tools",
}  # fmt: skip
# In bytes. A smaller file is parsed as if it had no snapshots.
WORTH_FOLLOWING = 2**17
TRANSCRIPT_TYPES = ("/testigo/attestation/", "session-chain")


@dataclass
class Evidence:
    """A parsed envelope, with what its statement claims. `issued` is true if the portal signed it."""

    envelope: Envelope
    claims: Claims
    issued: bool = False


@dataclass
class Examined:
    """What one file turned out to be: a log, evidence, or something that is refused, with the reasons."""

    entry: Entry
    digest: str = ""
    log: PreparedLog | None = None
    evidence: list[Evidence] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)


def _log_in(records: list[Record], read: Callable[[list[Record]], ParsedLog | None] = recognise) -> ParsedLog | None:
    """Ordinary evidence is not shown to every reader."""
    is_evidence = all(isinstance(record.value, dict) and record.value.keys() <= EVIDENCE_KEYS for record in records)
    return None if is_evidence else read(records)


class CarriesTranscript(Invalid):
    """Evidence can never be erased, so such an envelope is stored as a log."""


def read_evidence(envelope: Envelope, ape_types: Collection[str]) -> Evidence:
    """Reads an envelope's claims. Refuses one that carries a transcript or is over a limit."""
    claims = read_claims(envelope.payload_type, envelope.payload, ape_types)
    carried = [Record(claims.predicate, b"", 1)] if claims.predicate_type else read_records(envelope.payload)
    if any(mark in claims.predicate_type + envelope.payload_type for mark in TRANSCRIPT_TYPES) or _log_in(carried):
        raise CarriesTranscript("This envelope carries a transcript. Upload it as a log.")
    refuse_excessive(envelope, claims)
    return Evidence(envelope, claims)


def evidence_in(data: bytes, ape_types: Collection[str]) -> Evidence:
    """Reads an uploaded envelope. It needs a budget, since it may carry a transcript that is costly to read."""
    refuse_crowded(data)
    return read_evidence(parse_envelope(data), ape_types)


def unsigned_statement(data: bytes, ape_types: Collection[str]) -> tuple[Json, Claims]:
    """Reads a statement that is yet to be signed, and refuses it as `evidence_in` would refuse its envelope."""
    refuse_crowded(data)
    claims = read_evidence(Envelope(data, IN_TOTO, data, []), ape_types).claims
    if not claims.predicate_type or not claims.subjects:
        raise Invalid("The body is not an in-toto statement with a subject.")
    return read_records(data)[0].value, claims


def _why_unknown(data: bytes, records: list[Record]) -> str:
    first = Record(records[0].value, data, 1) if records else Record(None, b"", 1)
    if mistake := known_mistake(first):
        return mistake
    if first.value is None and data[:100].lstrip(codecs.BOM_UTF8 + b" \t\r\n").startswith((b"{", b"[")):
        return "It is not valid JSON (it may be cut short), and no evidence cites it."
    return "It is neither an envelope nor a known log format, and no evidence cites it."


def _envelopes_in(found: Examined, records: list[Record], ape_types: Collection[str]) -> bool:
    """Adds the records' evidence to `found`, and returns whether any carries a transcript."""
    carries_transcript = False
    for record in records:
        try:
            found.evidence.append(read_evidence(read_envelope(record), ape_types))
        except CarriesTranscript:
            carries_transcript = True
        except Refusal as refusal:
            found.refusals.append(f"Line {record.line}: {refusal}" if len(records) > 1 else str(refusal))
    return carries_transcript


def _refuse_as_a_log(content: bytes, records: list[Record]) -> None:
    """Refuses what a reader would take, but that holds far more than a log."""
    if content[257:262] == b"ustar":
        raise Invalid("It is a tar archive. Unpack it first.")
    if content.startswith(SQLITE_JOURNALS):
        raise Invalid("It holds the newest rows of a SQLite database, which lacks them. Close its program first.")
    if (
        isinstance(first := records[0].value if records else None, dict)
        and TABLE in first
        and opencode.has_logins(records)
    ):
        raise Invalid("This database also holds OpenCode's logins. Import what `opencode export` writes instead.")


def examine(
    entry: Entry,
    data: bytes,
    ape_types: Collection[str],
    *,
    cited: bool = False,
    folder: str = "",
    last: LastFile | None = None,
) -> Examined:
    """Reads a file as a log or as evidence. With `cited`, evidence cites it, so it is a log whatever it holds."""
    content = unpacked(data)
    refuse_crowded(content)
    found = Examined(entry, sha256(data))
    path = f"{folder}/{entry.path}"
    last = last if content is data and len(data) >= WORTH_FOLLOWING else None
    prepare = last.encrypted if last else encrypted
    if last and (session := last.turn_to(data)) and session.tool_calls:
        found.log = prepare(data, found.digest, facts_of(session, len(data)))
        return found
    records = read_records(content)
    if not cited:
        _refuse_as_a_log(content, records)
    session = _log_in(records, last.begin if last else recognise)
    # A log with calls is read as what it is, or moving it would hide them.
    if not (session and session.tool_calls) and content.strip() and (parent_id := session_of_side_file(path)):
        found.log = encrypted(data, found.digest, read_facts(side_files.wrapped(as_id(parent_id), content)))
        found.log.is_loose = True
        return found
    if session is None and not cited and content is data:
        records = envelope_records(records)
        if any(envelope_member(record.value) for record in records):
            cited = _envelopes_in(found, records, ape_types)
    if session is None and not found.evidence and not found.refusals and records and records[0].value is None:
        session = recognise(mend_document(content))
    if session:
        place(session, path)
    if session or cited:
        found.log = prepare(data, found.digest, facts_of(session or unknown_log(content), len(content)))
    elif not found.evidence and not found.refusals:
        found.refusals.append(_why_unknown(data, records))
    return found
