"""Asking for a report or bundle, handing it out, and scheduling reports."""

import secrets
from collections.abc import Iterator
from datetime import date, timedelta

from django.db.models import Case, Count, OuterRef, QuerySet, Subquery, TextField, Value, When
from django.utils import timezone

from apeportal.core.text import storable
from apeportal.db.locks import writing
from apeportal.errors import Conflict, Forbidden, Gone, Invalid
from apeportal.jobs.exports import destroy_export, read_zip, zip_pieces_of
from apeportal.jobs.runner import start_job
from apeportal.trail.chain import record
from apeportal.web.charts import LENGTHS, start_of
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.values import EARLIEST, sha256
from evidence.records.models import Log
from evidence.records.selectors import find_subject, full_digest
from reviews.reports.commit_lists import ListedCommit, read_commit_list
from reviews.reports.models import Export, Schedule, System
from reviews.reports.rows import Period
from reviews.reports.sections.incidents import incident_title
from reviews.reports.tasks import make_export, store_commit_list

EXPORTERS = (Role.AUDITOR, Role.COMPLIANCE)
LARGEST_SAMPLE = 10_000
LONGEST_TEXT = 300
LAST_YEAR = 2200
# A scheduled report waits this long, since evidence for the period's last hours needs time to arrive.
GRACE = timedelta(hours=6)


def _checked_text(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise Invalid(f"A recipient or a seed can have {LONGEST_TEXT} characters at most.")
    return storable(text.strip())


def _start(
    actor: Actor, export: Export, recipient: str, with_logs: bool, listed: list[ListedCommit] | None = None
) -> Export:
    """Saves the request, and starts the job that makes its zip."""
    with actor.acting(*EXPORTERS, on=()):
        if limit := actor.limit(*EXPORTERS):
            export.scope += f", limited to {', '.join(limit)}"
        export.workspace = actor.workspace
        export.author = actor.name
        export.recipient = _checked_text(recipient)
        export.with_logs = with_logs
        export.job = start_job(
            actor, f"{export.get_kind_display()}: {export.shown_scope}", make_export, roles=EXPORTERS
        )
        export.save()
        if listed is not None:
            store_commit_list(export.job, listed)
        details = {"scope": export.scope, "recipient": export.recipient, "with_logs": with_logs}
        record(actor, "export.request", export.pk, kind=export.kind, **details)
    return find_export(actor.workspace, export.pk)


def export_period(
    actor: Actor,
    first_day: date,
    last_day: date,
    *,
    system: System | None = None,
    commit_list: bytes | None = None,
    date_order: str = "",
    date_column: str = "",
    sample_size: int | None = None,
    seed: str = "",
    recipient: str = "",
    with_logs: bool = False,
) -> Export:
    """Starts the AI Act report or, given a size, a sample of the period's changes."""
    actor.require(*EXPORTERS)
    if first_day > last_day:
        raise Invalid(f"The period starts on {first_day}, after it ends on {last_day}.")
    if first_day < EARLIEST.date() or last_day.year > LAST_YEAR:
        raise Invalid(f"The period must lie in the years {EARLIEST.year} to {LAST_YEAR}.")
    scope = f"{system or f'workspace {actor.workspace}'}, {first_day} to {last_day}"
    export = Export(kind=Export.Kind.AI_ACT, scope=scope, first_day=first_day, last_day=last_day, system=system)
    if sample_size is not None:
        if not 0 < sample_size <= LARGEST_SAMPLE:
            raise Invalid(f"A sample has from 1 to {LARGEST_SAMPLE:,} commits.")
        export.kind = Export.Kind.SAMPLE
        export.sample_size = sample_size
        export.seed = _checked_text(seed) or secrets.token_hex(4)
        export.scope = f"{sample_size:,} from {scope}, seed {export.seed}"
    listed = None
    if commit_list is not None:
        listed = read_commit_list(commit_list, date_order, date_column)
        export.commit_list_digest = sha256(commit_list)
    return _start(actor, export, recipient, with_logs, listed)


def export_subject(actor: Actor, subject: str, *, recipient: str = "", with_logs: bool = False) -> Export:
    actor.require(*EXPORTERS)
    value = find_subject(actor.workspace, full_digest(subject)).value
    return _start(
        actor, Export(kind=Export.Kind.SUBJECT, scope=f"subject {value}", subject=value), recipient, with_logs
    )


def export_incident(actor: Actor, incident: int, *, recipient: str = "", with_logs: bool = False) -> Export:
    actor.require(*EXPORTERS)
    scope = f"incident {incident}, {incident_title(actor.workspace, incident)}"
    return _start(actor, Export(kind=Export.Kind.INCIDENT, scope=scope, incident=incident), recipient, with_logs)


def _read_zip(export: Export) -> Iterator[bytes]:
    """The zip's bytes. If it cannot be had, this refuses at once, before anything is sent."""
    if not export.pieces:
        is_coming = export.job and not export.job.is_finished
        raise Conflict("This export is not ready." if is_coming else "This export failed.")
    pieces = list(zip_pieces_of(export.job).defer("logs"))
    if len(pieces) != export.pieces:
        raise Gone("This zip is no longer stored: it was removed, or had something that has since been erased.")
    restricted = Log.objects.of(export.workspace).filter(restricted=True)
    if export.with_logs and restricted.exists():
        listed = zip_pieces_of(export.job).values_list("logs", flat=True).iterator(1)
        if any(restricted.filter(digest__in=logs).exists() for logs in listed):
            raise Forbidden("This zip has a log that has since been restricted from reading. Export again.")
    return read_zip(pieces)


def hand_out(actor: Actor, export: Export, recipient: str = "") -> Iterator[bytes]:
    """The zip's bytes. The trail records who took it, for whom, and which logs were in it."""
    actor.require(*EXPORTERS)
    pieces = _read_zip(export)
    recipient = _checked_text(recipient) or export.recipient
    record(actor, "export.download", export.pk, sha256=export.digest, recipient=recipient)
    for logs in zip_pieces_of(export.job).exclude(logs=[]).values_list("logs", flat=True).iterator(1):
        record(actor, "log.export", export=export.pk, recipient=recipient, logs=logs)
    return pieces


def remove_zip(actor: Actor, export: Export) -> None:
    with actor.acting(*EXPORTERS, on=[export]):
        if not export.pieces:
            raise Conflict("This export has no zip to remove.")
        destroy_export(export.job)
        record(actor, "export.remove", export.pk)


def with_state(made: QuerySet[Export]) -> QuerySet[Export]:
    """Adds `state`: its job's until the zip is complete, then ready, or removed if any piece of it has gone."""
    pieces = zip_pieces_of(OuterRef("job")).order_by().values("job")
    kept = Subquery(pieces.annotate(kept=Count("pk")).values("kept"))
    state = Case(
        When(pieces=0, then="job__state"),
        When(pieces=kept, then=Value("ready")),
        default=Value("removed"),
        output_field=TextField(),
    )
    return made.select_related("job").annotate(state=state)


def find_export(workspace: Workspace, pk: int) -> Export:
    return with_state(Export.objects.of(workspace)).find(pk=pk)  # type: ignore[attr-defined]


def next_period(schedule: Schedule) -> Period:
    return Period(schedule.next_day, schedule.next_day + LENGTHS[schedule.every] - timedelta(days=1))


def due_day(schedule: Schedule) -> date:
    return (next_period(schedule).end + GRACE).date()


def add_schedule(actor: Actor, every: str, system: System | None = None, recipient: str = "") -> Schedule:
    """Schedules a report after each week, month, quarter or year, starting with the one that is running now."""
    with actor.acting(*EXPORTERS):
        schedule, new = Schedule.objects.get_or_create(
            workspace=actor.workspace,
            every=every,
            system=system,
            recipient=_checked_text(recipient),
            defaults={"next_day": start_of(every, timezone.now().date())},
        )
        if not new:
            raise Conflict("That schedule exists already.")
        record(actor, "schedule.add", schedule.pk, every=every, system=system and system.name, recipient=recipient)
    return schedule


def remove_schedule(actor: Actor, schedule: Schedule) -> None:
    with actor.acting(*EXPORTERS):
        record(actor, "schedule.remove", schedule.pk)
        schedule.delete()


def run_schedules(workspace: Workspace) -> None:
    """Starts the scheduled reports that are due. After an outage, each period that was missed gets its own."""
    with writing(workspace):
        for schedule in Schedule.objects.of(workspace).select_related("system"):
            while (period := next_period(schedule)).end + GRACE <= timezone.now():
                export_period(
                    Actor.portal(workspace),
                    period.first_day,
                    period.last_day,
                    system=schedule.system,
                    recipient=schedule.recipient,
                )
                schedule.next_day = period.end.date()
                schedule.save()
