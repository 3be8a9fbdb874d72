"""When retention rules let a log go, and the sweep that deletes it then."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from dateutil.relativedelta import relativedelta
from django.utils import timezone

from apeportal.batching import in_batches
from apeportal.jobs.models import Job
from apeportal.jobs.running import start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.repositories import EVERYTHING, matches
from evidence.records.destroying import remove_bodies
from evidence.records.models import Log
from evidence.retention import ledger
from evidence.retention.certifying import certify
from evidence.retention.deleting import destroy, replay
from evidence.retention.keeping import cited_as, counted_from, held, months_after, verified_processes
from evidence.retention.models import Deletion, Rule

BATCH = 500


def rules_in_force(workspace: Workspace) -> list[Rule]:
    return list(Rule.objects.of(workspace).filter(state__in=Rule.IN_FORCE).order_by("pk"))


def _longest(rules: Sequence[Rule], repository: str, process_type: str) -> int:
    return max(
        (
            rule.months
            for rule in rules
            if rule.process_type in ("", process_type.lower()) and matches(repository, [rule.repository or EVERYTHING])
        ),
        default=0,
    )


def expiries(workspace: Workspace, logs: Sequence[Log], rules: Sequence[Rule]) -> dict[Log, tuple[datetime, int]]:
    """When each log expires, and after how many months. One with any use that no rule covers never does."""
    originals, uses = cited_as(workspace, logs), defaultdict(set)
    citations = verified_processes(workspace, list(originals.values()))
    for log_id, *use in citations.values_list("log", "statement__about__repository", "statement__process_type"):
        uses[log_id].add(tuple(use))
    found = {}
    for log, start in counted_from(workspace, logs).items():
        own = uses[originals[log].pk] or {("", "")}
        periods = [_longest(rules, repository or log.repository, process_type) for repository, process_type in own]
        if all(periods):
            found[log] = (months_after(start, max(periods)), max(periods))
    return found


def due(workspace: Workspace, rules: Sequence[Rule], by: datetime) -> Iterator[dict[Log, tuple[datetime, int]]]:
    """In batches, some of them empty, the logs that will have expired by then. Holds are not looked at."""
    if not rules:
        return
    # The extra day: on 31 August, six months back is some hour of 28 February, and all of that day is due.
    cutoff = by - relativedelta(months=min(rule.months for rule in rules)) + timedelta(days=1)
    # A log with no times of its own is dated by its arrival, but counted from the end of its process.
    old = Log.objects.of(workspace).filter(state=Log.State.PRESENT).exclude(ended_at__gt=cutoff)
    for batch in in_batches(old, BATCH):
        yield {log: expiry for log, expiry in expiries(workspace, batch, rules).items() if expiry[0] <= by}


def _expire(actor: Actor, candidates: Sequence[Log]) -> int:
    """Rules, citations and holds may have changed since the batch was read, so all are read again under the lock."""
    workspace, batch = actor.workspace, Log.objects.filter(pk__in=[log.pk for log in candidates])
    with actor.acting():
        logs, now = list(batch.filter(state=Log.State.PRESENT)), timezone.now()
        kept = held(workspace, logs)
        losses = [
            ledger.Loss(log.digest, "expired", Deletion.Cause.RETENTION.value, f"Retention period of {months} months")
            for log, (at, months) in expiries(workspace, logs, rules_in_force(workspace)).items()
            if at <= now and log not in kept
        ]
        if losses:
            destroy(actor, ledger.Entry(losses=losses))
            record(actor, "retention.expire", logs=[loss.digest for loss in losses])
    remove_bodies(batch)
    certify(actor, Deletion.objects.of(workspace).filter(cause=Deletion.Cause.RETENTION))
    return len(losses)


def sweep(job: Job) -> dict[str, int]:
    actor, workspace, expired = job.actor, job.workspace, 0
    replay(workspace)
    remove_bodies(Log.objects.of(workspace))  # what a killed sweep left undone
    certify(actor, Deletion.objects.of(workspace).filter(cause=Deletion.Cause.RETENTION))
    for batch in due(workspace, rules_in_force(workspace), timezone.now()):
        job.progress(expired)
        expired += _expire(actor, list(batch)) if batch else 0
    job.progress(expired)
    return {"expired": expired}


def start_sweep(actor: Actor) -> Job:
    return start_job(actor, "Retention sweep", sweep)


def sweep_if_due(workspace: Workspace) -> None:
    running = Job.objects.of(workspace).filter(function=f"{__name__}.{sweep.__name__}", state__in=Job.UNFINISHED)
    batches = due(workspace, rules_in_force(workspace), timezone.now())
    if not running.exists() and any(batch and batch.keys() - held(workspace, list(batch)) for batch in batches):
        start_sweep(Actor.portal(workspace))
