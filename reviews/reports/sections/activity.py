"""Article 12: the processes, their sessions, and what they were run with."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef

from apeportal.core.text import storable
from apeportal.workspaces.models import Workspace
from evidence.formats.components import Kind, Use
from evidence.formats.json_records import read_records
from evidence.formats.logs.events import rows_of
from evidence.formats.statements import RUNTIME_EXECUTION
from evidence.formats.values import items, mapping, text
from evidence.formats.versions import oldest_first
from evidence.records.models import Citation, Component, Log, Statement, StatementSubject, TrustedKey
from evidence.records.payloads import Payloads
from reviews.reports import rows
from reviews.reports.rows import utc
from reviews.reports.selectors import Selection
from reviews.reports.spools import Ids, Spool

KINDS = (Kind.HARNESS, Kind.AGENT, Kind.MODEL, Kind.MCP_SERVER, Kind.TOOL)
STATEMENT_FIELDS = (
    *("pk", "digest", "trust", "valid_signers", "process_type", "result", "owner", "components"),
    *("started_at", "ended_at", "received_at"),
)
NOT_VERIFIED = {
    Statement.Trust.UNVERIFIED.value: "no trusted key signed it",
    Statement.Trust.REVOKED.value: "its key was revoked",
}


class LogFields(NamedTuple):
    """The columns of `Log` that a report reads."""

    id: int
    components: list[int]
    digest: str
    state: str
    restricted: bool
    format: str
    started_at: datetime | None
    ended_at: datetime | None
    events: int
    tool_calls: int
    unreadable_records: int
    session: int
    claimed_id: str


class Claim(NamedTuple):
    """Who a verified process statement says owned and reviewed the work."""

    process_type: str
    owner: str
    reviewers: tuple[str, ...]


def claim_of(process_type: str, owner: str, payload: bytes) -> Claim:
    """Takes the reviewers from the payload, since they have no column. Reading all its claims is many times slower."""
    predicate = mapping(next(rows_of(read_records(payload)), {}).get("predicate"))
    reviewers = (storable(text(name).strip()) for name in items(predicate.get("reviewers")))
    return Claim(process_type, owner, tuple(filter(None, reviewers)))


class LogTable(Spool[rows.SessionLog]):
    """One row for each log, keyed by its id, in which each tool call counts once."""

    def __init__(self) -> None:
        super().__init__()
        # For each agent of each session, the most calls that one of its logs has.
        self._calls = Spool[int]()

    def add(self, log: LogFields, statement: str, *, session_cited: bool) -> None:
        """Adds the log's row or, if it has one, adds the citing statement's digest to that."""
        if earlier := self.get(log.id):
            row = earlier._replace(statements=f"{earlier.statements} {statement}".strip())
        else:
            row = rows.SessionLog(
                log=log.digest,
                state=log.state,
                restricted=log.restricted,
                statements=statement,
                format=log.format,
                started=utc(log.started_at),
                ended=utc(log.ended_at),
                events=log.events,
                tool_calls=log.tool_calls,
                unreadable_records=log.unreadable_records,
                session=log.session,
                session_cited=session_cited,
                new_tool_calls=self._count_new_calls(log),
            )
        self.append(row, key=log.id)

    def _count_new_calls(self, log: LogFields) -> int:
        agent = f"{log.session} {log.claimed_id}"
        counted = self._calls.get(agent) or 0
        self._calls.append(max(log.tool_calls, counted), agent)
        return max(log.tool_calls - counted, 0)


@dataclass
class Usage:
    """How many processes used a component, in any version, and when the first and the last of them ended."""

    name: str
    first: str
    last: str = ""
    processes: int = 0
    component_ids: set[int] = field(default_factory=set)


class Activity:
    """The tables of processes, logs, days and components.

    Only verified processes with an end are counted. The others are listed as `uncounted`.
    The portal signs whatever a token reports, so executions are listed as `reported` and are not counted either.
    """

    def __init__(self, workspace: Workspace, selection: Selection) -> None:
        self.workspace = workspace
        self.selection = selection
        self.processes = Spool[rows.Process]()
        self.uncounted = Spool[rows.Uncounted]()
        self.reported = Spool[rows.Process]()
        self.sessions = LogTable()
        self.uncited = LogTable()
        # By statement id.
        self.claims = Spool[Claim]()
        # The subjects of counted and reported processes.
        self.subjects = Ids()
        # By subject id, the end of its last counted process.
        self.ends = Spool[str]()
        # Of the logs in scope, those that can be exported and those that were deleted.
        self.readable = Ids()
        self.deleted = Ids()
        # Each with the digest of its statement.
        self._logs_of_executions = Spool[tuple[LogFields, str]]()
        self._days: dict[str, rows.Day] = {}
        self._usage: dict[tuple[str, str], Usage] = {}
        self._keys = dict(TrustedKey.objects.of(workspace).values_list("pk", "name"))
        used = Component.objects.of(workspace).filter(kind__in=KINDS).exclude(use=Use.CONNECTED)
        self._components = {row.pk: row for row in used.values_list("pk", "kind", "key", "name", "version", named=True)}
        for batch in selection.statements.batches():
            self._read(batch)
        self._add_uncited_logs()

    def _add_uncited_logs(self) -> None:
        for log, statement in self._logs_of_executions:
            if self.sessions.get(log.id) is None:
                self._add_log(self.uncited, log, statement, session_cited=False)
        session_cited = Exists(Log.objects.filter(session=OuterRef("session"), attested=True))
        uncited = self.selection.uncited.order_by("dated_at", "pk").values_list(session_cited, *LogFields._fields)
        for is_cited, *fields in uncited.iterator():
            self._add_log(self.uncited, LogFields(*fields), "", session_cited=is_cited)

    def _add_log(self, table: LogTable, log: LogFields, statement: str, *, session_cited: bool) -> None:
        table.add(log, statement, session_cited=session_cited)
        if log.state in Log.DELETED:
            self.deleted.update([log.id])
        elif log.state == Log.State.PRESENT and not log.restricted:
            self.readable.update([log.id])

    def _subjects_of(self, statements: list[int]) -> dict[int, dict[int, str]]:
        """For each statement, the digests of its subjects that are in scope, by id."""
        subjects: dict[int, dict[int, str]] = defaultdict(dict)
        picked = self.selection.subjects
        about = StatementSubject.objects.of(self.workspace).filter(statement__in=statements).order_by("pk")
        links = about.values_list("statement", "subject", "subject__value", "is_primary")
        for statement, subject, value, is_primary in links:
            is_in_scope = is_primary if picked is None else subject in picked
            if is_in_scope:
                subjects[statement][subject] = value
        return subjects

    def _logs_cited_by(self, statements: list[int]) -> dict[int, list[LogFields]]:
        cited = defaultdict(list)
        citations = Citation.objects.of(self.workspace).filter(statement__in=statements).order_by("pk")
        # A subject is its own log only once a log with its digest is known to exist.
        citations = citations.exclude(as_subject=True, log__state=Log.State.MISSING).exclude(as_change=True)
        for statement, *fields in citations.values_list("statement", *(f"log__{name}" for name in LogFields._fields)):
            cited[statement].append(LogFields(*fields))
        return cited

    def _read(self, batch: list[int]) -> None:
        subjects = self._subjects_of(batch)
        cited = self._logs_cited_by(batch)
        statements = Statement.objects.of(self.workspace).filter(pk__in=batch).order_by("ended_at", "pk")
        payloads = Payloads(batch)
        for row in statements.values_list(*STATEMENT_FIELDS, named=True):
            if row.trust in NOT_VERIFIED or not row.ended_at:
                self._add_uncounted(row, subjects[row.pk])
            elif row.process_type == RUNTIME_EXECUTION:
                self.reported.append(self._process(row, subjects[row.pk], cited[row.pk], ()))
                self.subjects.update(subjects[row.pk])
                for log in cited[row.pk]:
                    self._logs_of_executions.append((log, row.digest))
            else:
                self._count(row, payloads.of(row.pk), subjects[row.pk], cited[row.pk])

    def _add_uncounted(self, row: Any, subjects: dict[int, str]) -> None:
        uncounted = rows.Uncounted(
            statement=row.digest,
            subjects=" ".join(subjects.values()),
            why=NOT_VERIFIED.get(row.trust, "it has no end time"),
            process_type=row.process_type,
            owner=row.owner,
            ended=utc(row.ended_at),
            received=utc(row.received_at),
        )
        self.uncounted.append(uncounted)

    def _process(
        self, row: Any, subjects: dict[int, str], logs: list[LogFields], reviewers: Iterable[str]
    ) -> rows.Process:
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

    def _count(self, row: Any, payload: bytes, subjects: dict[int, str], logs: list[LogFields]) -> None:
        claim = claim_of(row.process_type, row.owner, payload)
        self.claims.append(claim, key=row.pk)
        process = self._process(row, subjects, logs, claim.reviewers)
        self.processes.append(process)
        self.subjects.update(subjects)
        for subject in subjects:
            self.ends.append(process.ended, key=subject)
        components = set(row.components)
        for log in logs:
            components.update(log.components)
            self._add_log(self.sessions, log, row.digest, session_cited=True)
        self._note_usage(components, process.ended)
        seconds = (row.ended_at - (row.started_at or row.ended_at)).total_seconds()
        self._note_day(process, max(seconds, 0) / 3600)

    def _note_day(self, process: rows.Process, hours: float) -> None:
        name = process.ended[:10]
        start = process.started or process.ended
        day = self._days.get(name) or rows.Day(name, 0, start, "", 0)
        self._days[name] = rows.Day(
            day=name,
            processes=day.processes + 1,
            first_start=min(day.first_start, start),
            last_end=process.ended,
            hours=day.hours + hours,
        )

    def _note_usage(self, ids: set[int], ended: str) -> None:
        """Counts one process that used these components. Several versions of one count once."""
        seen = set()
        for pk in ids & self._components.keys():
            component = self._components[pk]
            key = component.kind, component.key
            if key not in self._usage:
                self._usage[key] = Usage(component.name, ended)
            usage = self._usage[key]
            usage.component_ids.add(pk)
            if key not in seen:
                seen.add(key)
                usage.processes += 1
                usage.last = ended

    @property
    def days(self) -> list[rows.Day]:
        return [day._replace(hours=round(day.hours, 2)) for day in self._days.values()]

    @property
    def components(self) -> list[rows.UsedComponent]:
        found = []
        for (kind, _), usage in self._usage.items():
            named = {self._components[pk].version for pk in usage.component_ids} - {""}
            versions = ", ".join(sorted(named, key=oldest_first))
            found.append(rows.UsedComponent(kind, usage.name, versions, usage.processes, usage.first, usage.last))
        return sorted(found, key=lambda used: (KINDS.index(Kind(used.kind)), -used.processes, used.name))
