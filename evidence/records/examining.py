"""What a file is. This half of an import needs no database, so it runs in other processes."""

import codecs
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from apeportal.errors import Invalid, Refusal
from apeportal.text import storable
from apeportal.vault import cipher
from evidence.formats.components import Component
from evidence.formats.dsse import Envelope, envelope_member, known_mistake, read_envelope
from evidence.formats.json_records import Record, mend_document, read_records, refuse_oversize
from evidence.formats.keys import PublicKey
from evidence.formats.logs.gemini import parent_in_path
from evidence.formats.logs.reading import recognise, unknown_log
from evidence.formats.logs.session import Session
from evidence.formats.statements import Claims, read_claims
from evidence.formats.values import sha256
from evidence.records.limits import refuse_crowded, refuse_excessive
from evidence.registries.protocol import Entry, Source

LONGEST_ID = 300
TRANSCRIPT_TYPES = ("/testigo/attestation/", "session-chain")


@dataclass
class PreparedLog:
    digest: str
    size: int
    key: bytes
    ciphertext: bytes
    # The columns of its row that come from reading it.
    facts: dict[str, Any]
    components: dict[Component, int]


@dataclass
class Evidence:
    envelope: Envelope
    claims: Claims
    issued: bool = False


@dataclass
class Examined:
    entry: Entry
    digest: str = ""
    log: PreparedLog | None = None
    evidence: list[Evidence] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)


def log_facts(session: Session) -> dict[str, Any]:
    started_at, ended_at = session.period
    names = {
        "claimed_id": session.session_id,
        "parent_id": session.parent_id,
        "repository": session.repository,
        "owner": session.owner,
    }
    return {column: storable(name)[:LONGEST_ID] for column, name in names.items()} | {
        "format": session.format,
        "started_at": started_at,
        "ended_at": ended_at,
        "events": len(session.events),
        "tool_calls": session.tool_calls,
        "unreadable_records": session.unreadable_records,
        "tokens": min(session.tokens, 2**62),
    }


def prepare_log(data: bytes, session: Session, digest: str = "") -> PreparedLog:
    key = cipher.new_key()
    return PreparedLog(
        digest or sha256(data), len(data), key, cipher.encrypt(data, key), log_facts(session), session.components
    )


class CarriesTranscript(Invalid):
    """Evidence can never be erased, so such an envelope is stored as a log."""


def read_evidence(envelope: Envelope, ape_types: Collection[str]) -> Evidence:
    claims = read_claims(envelope.payload_type, envelope.payload, ape_types)
    carried = [Record(claims.predicate, b"", 1)] if claims.predicate_type else read_records(envelope.payload)
    if any(mark in claims.predicate_type + envelope.payload_type for mark in TRANSCRIPT_TYPES) or recognise(carried):
        raise CarriesTranscript("This envelope carries a transcript. Upload it as a log.")
    refuse_excessive(envelope, claims)
    return Evidence(envelope, claims)


def _why_unknown(data: bytes, records: list[Record]) -> str:
    first = Record(records[0].value, data, 1) if records else Record(None, b"", 1)
    if mistake := known_mistake(first):
        return mistake
    if first.value is None and data[:100].lstrip(codecs.BOM_UTF8 + b" \t\r\n").startswith((b"{", b"[")):
        return "It is not valid JSON (it may be cut short), and no evidence cites it."
    return "It is neither an envelope nor a known log format, and no evidence cites it."


def _why_failed(error: Exception) -> str:
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, RecursionError):
        return "Its JSON is nested too deeply."
    if isinstance(error, MemoryError):
        return "There is not enough memory to read it."
    return f"The portal failed on it ({type(error).__name__})."  # the error's message could quote the file


def examine(entry: Entry, data: bytes, ape_types: Collection[str], *, cited: bool = False) -> Examined:
    """A file that evidence cites is a log, whatever it holds."""
    refuse_crowded(data)
    found, records = Examined(entry, sha256(data)), read_records(data)
    session = recognise(records)
    if session is None and not cited and any(envelope_member(record.value) for record in records):
        for record in records:
            try:
                found.evidence.append(read_evidence(read_envelope(record), ape_types))
            except CarriesTranscript:
                cited = True
            except Refusal as refusal:
                found.refusals.append(f"Line {record.line}: {refusal}" if len(records) > 1 else str(refusal))
    elif session is None and records and records[0].value is None:
        session = recognise(mend_document(data))
    if session and not session.parent_id:
        session.parent_id = parent_in_path(session, entry.path)
    if session or cited:
        found.log = prepare_log(data, session or unknown_log(data), found.digest)
    elif not found.evidence and not found.refusals:
        found.refusals.append(_why_unknown(data, records))
    return found


def fetch_and_examine(
    source: Source, ape_types: Collection[str], keys: list[PublicKey], cited: bool, entries: list[Entry]
) -> list[Examined]:
    """One bad file never stops the rest."""
    examined = []
    for entry in entries:
        try:
            refuse_oversize(entry.size)
            examined.append(examine(entry, source.fetch(entry.path), ape_types, cited=cited))
        except Exception as error:
            # With no stamp, it is tried again next time.
            examined.append(Examined(entry._replace(stamp=""), refusals=[_why_failed(error)]))
    for item in (item for file in examined for item in file.evidence):
        if signers := item.envelope.signers({key: key for key in keys}):
            keys = list(dict.fromkeys([*signers, *keys]))  # the next envelope is likely by the same key
    return examined
