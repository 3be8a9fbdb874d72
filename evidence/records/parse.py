"""Telling what a file is, and reading it as evidence or as a log.

This half of an import needs no database and no Django, so it runs in helper processes, within a budget.
`examine_all` is where an import comes in.
"""

import codecs
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

import msgspec

from apeportal.core import budget
from apeportal.core.processes import cores, map_ahead
from apeportal.errors import Invalid, Refusal, TooLarge
from apeportal.storage import cipher
from evidence.findings.names import as_id, is_label, without_text
from evidence.formats.components import Component
from evidence.formats.dsse import (
    LARGEST_ENVELOPE,
    Envelope,
    envelope_member,
    envelope_records,
    known_mistake,
    parse_envelope,
    read_envelope,
)
from evidence.formats.json_records import Record, mend_document, read_records, refuse_oversize
from evidence.formats.keys import PublicKey
from evidence.formats.logs import opencode, side_files
from evidence.formats.logs.captions import caption_of
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.places import place, session_of_side_file
from evidence.formats.logs.readers import UNKNOWN_FORMAT, read_log, recognise, unknown_log
from evidence.formats.packing import SQLITE_JOURNALS, TABLE, decompressed, is_compressed, unpacked
from evidence.formats.statements import Claims, read_claims
from evidence.formats.values import sha256
from evidence.records.contents import content_of_file
from evidence.registries.folder import Folder
from evidence.registries.protocol import Entry, Source

MOST_LINES = 2_000_000
MOST_PUNCTUATION = 20_000_000
MOST_REFERENCES = 10_000
# The index lists every component of a statement for each of its subjects.
MOST_INDEXED = 250_000
# How deep a parser can go depends on its caller's stack, and stored evidence must read the same for every caller.
DEEPEST_EVIDENCE = 100
STRINGS_AND_SCALARS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^][{}"]++', re.DOTALL)

LONGEST_ID = 300
# Some logs state their own totals, and a column has to hold them.
MOST_COUNTED = 2**31 - 1
# The stages at which a log can go over its budget.
PARSING = "parsing"
FINDINGS = "findings"
DETECTION = "detection"
# How many bytes of a log that is over its budget are read for its ids, try by try.
OPENINGS = (200_000, 10_000)
# The members of an envelope and of a process predicate. No log is made of these alone.
EVIDENCE_KEYS = {
    "payload", "payloadType", "signatures", "contextArtifacts", "custom", "endTimestamp", "intents", "owner",
    "processSummary", "processType", "providers", "result", "reviewers", "sessionsLogs", "startTimestamp", "tools",
}  # fmt: skip
TRANSCRIPT_TYPES = ("/testigo/attestation/", "session-chain")

BYTES_PER_GROUP = 64 * 2**20
BYTES_PER_TASK = 8 * 2**20
FILES_PER_TASK = 125
REMOTE_FILES_PER_TASK = 4
REMOTE_THREADS = 8

Item = TypeVar("Item")


def _is_one_document(data: bytes) -> bool:
    try:
        msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=msgspec.Raw)  # checks it, and builds nothing
    except (ValueError, RecursionError):
        return False
    return True


def refuse_crowded(data: bytes) -> None:
    """Refuses a file that is too large, or has more lines or JSON values than can safely be parsed."""
    refuse_oversize(len(data))
    if len(data) > MOST_PUNCTUATION and sum(map(data.count, b",[{")) > MOST_PUNCTUATION:
        raise TooLarge(f"It is over the limit of {MOST_PUNCTUATION:,} commas and opening brackets for one file.")
    if len(data) > MOST_LINES and data.count(b"\n") > MOST_LINES and not _is_one_document(data):
        raise TooLarge(f"It is over the limit of {MOST_LINES:,} lines for one file.")


def _is_too_deep(data: bytes) -> bool:
    if data.count(b"[") + data.count(b"{") <= DEEPEST_EVIDENCE:
        return False
    steps = (1 if bracket in b"[{" else -1 for bracket in STRINGS_AND_SCALARS.sub(b"", data))
    return any(depth > DEEPEST_EVIDENCE for depth in itertools.accumulate(steps))


def refuse_excessive(envelope: Envelope, claims: Claims) -> None:
    """Refuses evidence that is too large, nested too deeply, or names too many things to index."""
    if len(envelope.raw) > LARGEST_ENVELOPE:
        raise TooLarge(f"It is over the limit of {LARGEST_ENVELOPE >> 20} MB for one envelope.")
    if _is_too_deep(envelope.raw) or (envelope.payload_type.endswith("json") and _is_too_deep(envelope.payload)):
        raise TooLarge(f"Its JSON is nested deeper than the limit of {DEEPEST_EVIDENCE} levels for evidence.")
    if len(claims.subjects) + len(claims.logs) + len(claims.components) > MOST_REFERENCES:
        raise TooLarge(f"It is over the limit of {MOST_REFERENCES:,} subjects, logs and components for one statement.")
    if len(claims.subjects) * len(claims.components) > MOST_INDEXED:
        raise TooLarge(f"Its subjects times its components are over the limit of {MOST_INDEXED:,}. Split it.")


class LogFacts(msgspec.Struct):
    """All that the database keeps from reading a log. Only the caption is text, and it is kept encrypted."""

    size: int
    format: str
    claimed_id: str
    parent_id: str
    repository: str
    owner: str
    started_at: datetime | None
    ended_at: datetime | None
    events: int
    tool_calls: int
    unreadable_records: int
    unknown_records: int
    collector_version: str
    tokens: int
    names_left_out: int
    # Each with the position of the first event that shows it.
    components: dict[Component, int]
    over_budget: str = ""
    caption: str = ""


@dataclass
class PreparedLog:
    """A log that has been read and encrypted, and is ready to be stored."""

    digest: str
    key: bytes
    ciphertext: bytes
    facts: LogFacts
    # By number of events, the mark of its opening, where that must be compared with an erased log's.
    # None if it could not be read.
    openings: dict[int, str | None] = field(default_factory=dict)
    is_loose: bool = False

    @property
    def size(self) -> int:
        return self.facts.size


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


def _facts_of(log: ParsedLog, size: int) -> LogFacts:
    """Sums up a parsed log. A name that is really other text, such as a whole command, is left out and counted."""
    components: dict[Component, int] = {}
    left_out = 0
    for component, position in log.components.items():
        kept = without_text(component)
        components.setdefault(kept, position)
        if kept != component:
            left_out += 1
    repository = log.repository
    if not is_label(repository):
        repository = ""
        left_out += 1
    owner = log.owner.strip()
    if not is_label(owner):
        owner = ""
        left_out += 1
    started_at, ended_at = log.period
    return LogFacts(
        size=size,
        format=log.format,
        claimed_id=as_id(log.session_id),
        parent_id=as_id(log.parent_id),
        repository=repository,
        owner=owner,
        started_at=started_at,
        ended_at=ended_at,
        events=len(log.events),
        tool_calls=min(log.tool_calls, MOST_COUNTED),
        unreadable_records=log.unreadable_records,
        unknown_records=min(log.unknown_records, MOST_COUNTED),
        collector_version=log.collector_version,
        tokens=min(log.tokens, 2**62),
        names_left_out=left_out,
        components=components,
        caption=caption_of(log),
    )


def read_facts(data: bytes) -> LogFacts:
    """Parses a log's content and sums it up. Run it within a budget."""
    return _facts_of(read_log(data), len(data))


def _encrypted(data: bytes, digest: str, facts: LogFacts) -> PreparedLog:
    key = cipher.new_key()
    return PreparedLog(digest, key, cipher.encrypt(data, key), facts)


def _read_opening(opening: bytes, path: str) -> LogFacts:
    log = read_log(opening)
    place(log, path)
    return _facts_of(log, len(opening))


def _prepare_unread(data: bytes, path: str = "") -> PreparedLog:
    """Prepares a log that is over its budget, as one unreadable record.

    Its opening says which session it is of, so that a hold on that session keeps it. The opening's times are not
    taken, since they would cut its period short.
    """
    content = decompressed(data)
    facts = _facts_of(ParsedLog(UNKNOWN_FORMAT, unreadable_records=1), len(content))
    facts.over_budget = PARSING
    for length in OPENINGS:
        try:
            opening = budget.run(_read_opening, content[:length], path)
        except budget.OverBudget:
            continue
        facts.format = opening.format
        facts.claimed_id = opening.claimed_id
        facts.parent_id = opening.parent_id
        break
    return _encrypted(data, sha256(data), facts)


def prepare_log(data: bytes, digest: str = "") -> PreparedLog:
    """Reads a log within its budget, and encrypts it. A packed one has the same limits as its content."""
    try:
        if (content := content_of_file(data)) is not data:
            refuse_crowded(content)
        return _encrypted(data, digest or sha256(data), budget.run(read_facts, content))
    except budget.OverBudget:
        return _prepare_unread(data)


def _log_in(records: list[Record]) -> ParsedLog | None:
    """As `recognise`, but ordinary evidence is not shown to every reader."""
    is_evidence = all(isinstance(record.value, dict) and record.value.keys() <= EVIDENCE_KEYS for record in records)
    return None if is_evidence else recognise(records)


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
    if isinstance(error, MemoryError):
        return "There is not enough memory to read it."
    return f"The portal failed on it ({type(error).__name__})."  # the error's message could quote the file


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
    entry: Entry, data: bytes, ape_types: Collection[str], *, cited: bool = False, folder: str = ""
) -> Examined:
    """Reads a file as a log or as evidence. With `cited`, evidence cites it, so it is a log whatever it holds."""
    content = unpacked(data)
    refuse_crowded(content)
    found = Examined(entry, sha256(data))
    path = f"{folder}/{entry.path}"
    records = read_records(content)
    if not cited:
        _refuse_as_a_log(content, records)
    session = _log_in(records)
    # A log with calls is read as what it is, or moving it would hide them.
    if not (session and session.tool_calls) and content.strip() and (parent_id := session_of_side_file(path)):
        found.log = _encrypted(data, found.digest, read_facts(side_files.wrapped(as_id(parent_id), content)))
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
        found.log = _encrypted(data, found.digest, _facts_of(session or unknown_log(content), len(content)))
    elif not found.evidence and not found.refusals:
        found.refusals.append(_why_unknown(data, records))
    return found


def _examine_file(
    entry: Entry, content: bytes | Folder, ape_types: Collection[str], keys: list[PublicKey], cited: bool, size: int
) -> Examined | int:
    """Examines one file in a helper, and checks its signatures there, so that the importer need not.

    The helper reads a folder's file itself. The files of one task share `keys`. For a compressed file that holds more
    than the `size` that its budget is for, it returns how much.
    """
    data = content if isinstance(content, bytes) else content.fetch(entry.path)
    if is_compressed(data) and (held := len(decompressed(data))) > size:
        return held
    try:
        found = examine(
            entry, data, ape_types, cited=cited, folder="" if isinstance(content, bytes) else str(content.root)
        )
    except RecursionError:
        raise Invalid("Its JSON is nested too deeply.") from None
    for item in found.evidence:
        if signers := item.envelope.signers({key: key for key in keys}):
            keys[:] = dict.fromkeys([*signers, *keys])  # the next envelope is likely by the same key
    return found


def _refused(entry: Entry, error: Exception) -> Examined:
    """A file that could not be read. It gets no stamp, so that the next sync tries it again."""
    return Examined(entry._replace(stamp=""), refusals=[_why_failed(error)])


def _over_budget(entry: Entry, content: bytes | Folder) -> Examined:
    try:
        log = _prepare_unread(content if isinstance(content, bytes) else content.fetch(entry.path), entry.path)
    except Exception as error:
        return _refused(entry, error)
    return Examined(entry, log.digest, log)


def fetch_and_examine(
    source: Source, ape_types: Collection[str], keys: list[PublicKey], cited: bool, entries: list[Entry]
) -> list[Examined]:
    """Fetches these files and has a helper examine them. One bad file never stops the rest."""
    examined: dict[Entry, Examined] = {}
    contents: dict[Entry, bytes | Folder] = {}
    for entry in entries:
        try:
            refuse_oversize(entry.size)
            contents[entry] = source if isinstance(source, Folder) else source.fetch(entry.path)
        except Exception as error:
            examined[entry] = _refused(entry, error)
    calls = []
    for entry, content in contents.items():
        size = len(content) if isinstance(content, bytes) else entry.size
        calls.append(budget.Call((entry, content, ape_types, keys, cited, size), size))
    for entry, call, outcome in zip(contents, calls, budget.run_each(_examine_file, calls), strict=True):
        while isinstance(outcome, int):
            (outcome,) = budget.run_each(_examine_file, [budget.Call((*call.arguments[:-1], outcome), outcome)])
        if isinstance(outcome, budget.OverBudget):
            examined[entry] = _over_budget(entry, contents[entry])
        elif isinstance(outcome, Refusal):
            examined[entry] = _refused(entry, outcome)
        else:
            examined[entry] = outcome
    return [examined[entry] for entry in entries]


def groups(
    items: Iterable[Item], most: int, size: Callable[[Item], int], most_bytes: int = BYTES_PER_GROUP
) -> Iterator[list[Item]]:
    """Cuts the items into lists, each of which ends when it has `most` items or `most_bytes` bytes."""
    group: list[Item] = []
    total = 0
    for item in items:
        group.append(item)
        total += size(item)
        if len(group) >= most or total >= most_bytes:
            yield group
            group = []
            total = 0
    if group:
        yield group


def examine_all(
    source: Source,
    entries: Iterable[Entry],
    ape_types: Collection[str],
    keys: list[PublicKey],
    *,
    cited: bool,
    remote: bool,
    on_every_core: bool,
) -> Iterator[Examined]:
    """Examines the files on several threads, each with one helper, and yields them in order."""
    if remote:
        threads = REMOTE_THREADS
    elif on_every_core:
        threads = cores() + 1  # a helper rests while its thread takes in the results
    else:
        threads = 2
    files_per_task = REMOTE_FILES_PER_TASK if remote else FILES_PER_TASK
    tasks = groups(entries, files_per_task, lambda entry: entry.size, BYTES_PER_TASK)
    run = functools.partial(fetch_and_examine, source, ape_types, keys, cited)
    for examined in map_ahead(ThreadPoolExecutor(threads), run, tasks, lambda task: sum(entry.size for entry in task)):
        yield from examined
