"""Article 12: the processes, their sessions, and what they were run with."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef

from apeportal.core.text import storable
from apeportal.workspaces.models import Workspace
from evidence.formats.components import Kind, Use
from evidence.formats.json_records import read_records
from evidence.formats.values import items, mapping, text
from evidence.formats.versions import rank
from evidence.records.models import Citation, Component, Log, Statement, StatementSubject, TrustedKey
from evidence.runtime.documents import PROCESS_TYPE as REPORTED
from reviews.reports import rows
from reviews.reports.rows import utc
from reviews.reports.selectors import Selection
from reviews.reports.spools import Ids, Spool

KINDS = (Kind.HARNESS, Kind.AGENT, Kind.MODEL, Kind.MCP_SERVER, Kind.TOOL)
LOG_FIELDS = ["digest", "state", "restricted", "format", "started_at", "ended_at"]
LOG_FIELDS += ["events", "tool_calls", "unreadable_records", "session", "claimed_id"]
STATEMENT_FIELDS = ["pk", "digest", "trust", "valid_signers", "process_type", "result", "owner", "components"]
STATEMENT_FIELDS += ["started_at", "ended_at", "received_at", "payload"]
NOT_VERIFIED = {
    Statement.Trust.UNVERIFIED.value: "no trusted key signed it",
    Statement.Trust.REVOKED.value: "its key was revoked",
}


class Claim(NamedTuple):
    """Who a verified process statement says owned and reviewed the work."""

    process_type: str
    owner: str
    reviewers: tuple[str, ...]


def claim_of(process_type: str, owner: str, payload: bytes) -> Claim:
    """Reads the one field that has no column: reading all of a statement's claims takes many times as long."""
    predicate = mapping(mapping(read_records(bytes(payload))[0].value).get("predicate"))
    reviewers = (storable(text(name).strip()) for name in items(predicate.get("reviewers")))
    return Claim(process_type, owner, tuple(filter(None, reviewers)))


class LogTable(Spool[rows.Session]):
    """One row for each log, keyed by its id, in which each tool call counts once."""

    def __init__(self) -> None:
        super().__init__()
        # For each agent of each session, the most calls that one of its logs has.
        self._calls = Spool[int]()

    def add(self, pk: int, log: Iterable[Any], statement: str, *, session_cited: bool) -> rows.Session:
        """`log` holds LOG_FIELDS."""
        if earlier := self.get(pk):
            row = earlier._replace(statements=f"{earlier.statements} {statement}".strip())
        else:
            digest, state, restricted, log_format, started, ended, events, calls, unreadable, session, agent = log
            counted = self._calls.get(key := f"{session} {agent}") or 0
            self._calls.append(max(calls, counted), key)
            described = (digest, state, restricted, statement, log_format, utc(started), utc(ended))
            row = rows.Session(*described, events, calls, unreadable, session, session_cited, max(calls - counted, 0))
        self.append(row, key=pk)
        return row


def _in_order(versions: set[str]) -> str:
    """Oldest first, and then those that have no order."""
    return ", ".join(sorted(versions, key=lambda version: ((order := rank(version, "")) is None, order or (), version)))


@dataclass
class Usage:
    name: str
    first: str
    last: str = ""
    processes: int = 0
    component_ids: set[int] = field(default_factory=set)


class Activity:
    """Only verified processes with an end are counted. The others are listed as `uncounted`.

    The portal signs whatever a token reports, so executions are listed as `reported` and are not counted either.
    """

    def __init__(self, workspace: Workspace, selection: Selection) -> None:
        self.workspace, self.selection = workspace, selection
        self.processes = Spool[rows.Process]()
        self.uncounted = Spool[rows.Uncounted]()
        self.reported = Spool[rows.Process]()
        self.sessions = LogTable()
        self.uncited = LogTable()
        # By statement id.
        self.claims = Spool[Claim]()
        # The subjects of counted and reported processes and, by subject id, the end of the last counted one.
        self.subjects, self.ends = Ids(), Spool[str]()
        # Of the logs in scope, those that can be exported and those that were deleted.
        self.readable, self.deleted = Ids(), Ids()
        self._of_executions = Spool[tuple[int, list[Any], str]]()
        self._days: dict[str, rows.Day] = {}
        self._usage: dict[tuple[str, str], Usage] = {}
        self._keys = dict(TrustedKey.objects.of(workspace).values_list("pk", "name"))
        used = Component.objects.of(workspace).filter(kind__in=KINDS).exclude(use=Use.CONNECTED)
        self._components = {row.pk: row for row in used.values_list("pk", "kind", "key", "name", "version", named=True)}
        for batch in selection.statements.batches():
            self._read(batch)
        for pk, log, statement in self._of_executions:
            if self.sessions.get(pk) is None:
                self._note_state(pk, self.uncited.add(pk, log, statement, session_cited=False))
        session_cited = Exists(Log.objects.filter(session=OuterRef("session"), attested=True))
        uncited = selection.uncited.order_by("dated_at", "pk").values_list("pk", session_cited, *LOG_FIELDS)
        for pk, is_cited, *log in uncited.iterator():
            self._note_state(pk, self.uncited.add(pk, log, "", session_cited=is_cited))

    def _note_state(self, pk: int, session: rows.Session) -> None:
        if session.state in Log.DELETED:
            self.deleted.update([pk])
        elif session.state == Log.State.PRESENT and not session.restricted:
            self.readable.update([pk])

    def _read(self, batch: list[int]) -> None:
        subjects: dict[int, dict[int, str]] = defaultdict(dict)
        cited, picked = defaultdict(list), self.selection.subjects
        about = StatementSubject.objects.of(self.workspace).filter(statement__in=batch).order_by("pk")
        for statement, subject, value, is_primary in about.values_list(
            "statement", "subject", "subject__value", "is_primary"
        ):
            if is_primary if picked is None else subject in picked:
                subjects[statement][subject] = value
        citations = Citation.objects.of(self.workspace).filter(statement__in=batch).order_by("pk")
        # A subject is its own log only once a log with its digest is known to exist.
        citations = citations.exclude(as_subject=True, log__state=Log.State.MISSING)
        for statement, *log in citations.values_list(
            "statement", "log", "log__components", *(f"log__{name}" for name in LOG_FIELDS)
        ):
            cited[statement].append(log)
        statements = Statement.objects.of(self.workspace).filter(pk__in=batch).order_by("ended_at", "pk")
        for row in statements.values_list(*STATEMENT_FIELDS, named=True):
            if why := NOT_VERIFIED.get(row.trust) or ("" if row.ended_at else "it has no end time"):
                named, times = " ".join(subjects[row.pk].values()), (utc(row.ended_at), utc(row.received_at))
                self.uncounted.append(rows.Uncounted(row.digest, named, why, row.process_type, row.owner, *times))
            elif row.process_type == REPORTED:
                self.reported.append(self._process(row, subjects[row.pk], cited[row.pk], ()))
                self.subjects.update(subjects[row.pk])
                for pk, _, *log in cited[row.pk]:
                    self._of_executions.append((pk, log, row.digest))
            else:
                self._count(row, subjects[row.pk], cited[row.pk])

    def _process(self, row: Any, subjects: dict[int, str], logs: list[Any], reviewers: Iterable[str]) -> rows.Process:
        return rows.Process(
            statement=row.digest,
            subjects=" ".join(subjects.values()),
            process_type=row.process_type,
            result=row.result,
            owner=row.owner,
            reviewers=", ".join(reviewers),
            started=utc(row.started_at),
            ended=utc(row.ended_at),
            logs=len(logs),
            signed_by=", ".join(self._keys.get(key, "") for key in row.valid_signers),
        )

    def _count(self, row: Any, subjects: dict[int, str], logs: list[list[Any]]) -> None:
        self.claims.append(claim := claim_of(row.process_type, row.owner, row.payload), key=row.pk)
        self.processes.append(process := self._process(row, subjects, logs, claim.reviewers))
        self.subjects.update(subjects)
        for subject in subjects:
            self.ends.append(process.ended, key=subject)
        components = set(row.components)
        for pk, shown, *log in logs:
            components.update(shown)
            self._note_state(pk, self.sessions.add(pk, log, row.digest, session_cited=True))
        self._note_usage(components, process.ended)
        name, start = process.ended[:10], process.started or process.ended
        day = self._days.get(name) or rows.Day(name, 0, start, "", 0)
        spent = max((row.ended_at - (row.started_at or row.ended_at)).total_seconds(), 0) / 3600
        self._days[name] = rows.Day(
            name, day.processes + 1, min(day.first_start, start), process.ended, day.hours + spent
        )

    def _note_usage(self, ids: set[int], ended: str) -> None:
        seen = set()
        for pk in ids & self._components.keys():
            component = self._components[pk]
            key = component.kind, component.key
            usage = self._usage.get(key) or self._usage.setdefault(key, Usage(component.name, ended))
            usage.component_ids.add(pk)
            if key not in seen:
                seen.add(key)
                usage.processes, usage.last = usage.processes + 1, ended

    @property
    def days(self) -> list[rows.Day]:
        return [day._replace(hours=round(day.hours, 2)) for day in self._days.values()]

    @property
    def components(self) -> list[rows.Used]:
        found = []
        for (kind, _), usage in self._usage.items():
            versions = _in_order({self._components[pk].version for pk in usage.component_ids} - {""})
            found.append(rows.Used(kind, usage.name, versions, usage.processes, usage.first, usage.last))
        return sorted(found, key=lambda used: (KINDS.index(Kind(used.kind)), -used.processes, used.name))
