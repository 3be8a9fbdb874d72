"""Which evidence an export is about."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from django.db.models import Exists, Max, Min, OuterRef, Q, QuerySet
from django.utils import timezone

from apeportal.workspaces.models import Workspace
from evidence.formats.changes import CHANGE_FORMAT
from evidence.formats.statements import RUNTIME_EXECUTION, EvidenceKind
from evidence.formats.values import sha256
from evidence.records.models import Log, Statement, StatementSubject, Subject
from evidence.records.sessions import whole_sessions
from evidence.records.uncited import uncited_logs
from reviews.reports import rows
from reviews.reports.models import Export
from reviews.reports.rows import Period
from reviews.reports.sections.incidents import incident_reach
from reviews.reports.spools import Spool
from reviews.reports.systems import logs_of, statements_of
from reviews.retention.models import Redaction


@dataclass
class Selection:
    """The evidence that a report is about."""

    period: Period
    # The ids of process statements, verified or not, in the order of their ends.
    statements: Spool[int]
    # Logs that no verified process evidence cites.
    uncited: QuerySet[Log]
    # Set where subjects were picked. A statement's other subjects are then left out.
    subjects: set[int] | None = None
    population: Spool[rows.Candidate] = field(default_factory=Spool)


def _ids(statements: QuerySet[Statement]) -> Spool[int]:
    return Spool(statements.order_by("ended_at", "pk").values_list("pk", flat=True).iterator())


def _unsigned_logs(workspace: Workspace) -> QuerySet[Log]:
    """The logs that arrived and that no verified evidence cites, but for redacted copies."""
    logs = Log.objects.of(workspace).filter(attested=False, received_at__isnull=False).exclude(format=CHANGE_FORMAT)
    return logs.filter(~Exists(Redaction.objects.of(workspace).filter(copy=OuterRef("digest"))))


def _period_until_today(statements: QuerySet[Statement], logs: QuerySet[Log]) -> Period:
    """The shortest period that has today and the dates of all these."""
    times = [timezone.now()]
    times += statements.aggregate(Min("ended_at"), Max("ended_at")).values()
    times += logs.aggregate(Min("dated_at")).values()
    known = [at for at in times if at]
    return Period(min(known).date(), max(known).date())


def _for_subjects(export: Export, values: Collection[str], logs: Collection[str] = ()) -> Selection:
    """Selects these commits and logs, with the rest of their sessions."""
    subjects = Subject.objects.of(export.workspace).filter(value__in=values)
    about = StatementSubject.objects.of(export.workspace).filter(subject__in=subjects)
    statements = Statement.objects.of(export.workspace).filter(
        kind=EvidenceKind.PROCESS, pk__in=about.values("statement")
    )
    verified = statements.filter(trust=Statement.Trust.VERIFIED)
    beside_subjects = uncited_logs(export.workspace, list(verified.only("pk")))
    beside_logs = whole_sessions(export.workspace, Log.objects.of(export.workspace).filter(digest__among=logs))
    ids = {*beside_subjects.values_list("pk", flat=True), *beside_logs.values_list("pk", flat=True)}
    uncited = _unsigned_logs(export.workspace).filter(pk__in=ids)
    if export.first_day and export.last_day:
        period = Period(export.first_day, export.last_day)
    else:
        period = _period_until_today(verified, uncited)
    return Selection(period, _ids(statements), uncited, set(subjects.values_list("pk", flat=True)))


def draw(changes: Iterable[str], size: int, seed: str) -> Iterator[rows.Candidate]:
    """Draws a sample. Commits are ranked by a hash, so anyone with the population and the seed gets the same one."""
    ranked = Spool[tuple[str, str]]()
    for change in changes:
        rank = sha256(f"{seed}:{change}".encode())
        ranked.append((change, rank), key=rank, place=rank)
    for place, (change, rank) in enumerate(ranked):
        yield rows.Candidate(change, rank, place < size)


def _sample(export: Export, statements: QuerySet[Statement], listed: Iterable[rows.Coverage] | None) -> Selection:
    """Selects a sample. An independent list, if given, is the population, so commits with no evidence can be drawn."""
    if listed is None:
        counted = statements.filter(trust=Statement.Trust.VERIFIED, ended_at__isnull=False)
        counted = counted.exclude(process_type=RUNTIME_EXECUTION)
        about = StatementSubject.objects.of(export.workspace).filter(is_primary=True, statement__in=counted)
        changes = about.values_list("subject__value", flat=True).iterator()
    else:
        changes = (row.subject or row.commit for row in listed if row.coverage not in rows.OUTSIDE_PERIOD)
    population = Spool(draw(changes, export.sample_size or 0, export.seed))
    selection = _for_subjects(export, [row.change for row in population if row.drawn])
    selection.population = population
    return selection


def select(export: Export, listed: Iterable[rows.Coverage] | None = None) -> Selection:
    workspace = export.workspace
    if export.incident:
        subjects, logs = incident_reach(workspace, export.incident)
        return _for_subjects(export, subjects, logs)
    if not (export.first_day and export.last_day):
        return _for_subjects(export, [export.subject])
    period = Period(export.first_day, export.last_day)
    # A process with no end cannot be counted in any period. It is listed in the one in which it arrived.
    dated = period.covers("ended_at") | Q(ended_at=None) & period.covers("received_at")
    statements = statements_of(export.system, Statement.objects.of(workspace).filter(dated, kind=EvidenceKind.PROCESS))
    if export.kind == Export.Kind.SAMPLE:
        return _sample(export, statements, listed)
    uncited = _unsigned_logs(workspace).filter(period.covers("dated_at"))
    return Selection(period, _ids(statements), logs_of(export.system, uncited))
