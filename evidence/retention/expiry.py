"""The sweep, which deletes the sessions that have expired."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from dateutil.relativedelta import relativedelta
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from apeportal.batching import in_batches
from apeportal.jobs.models import Job
from apeportal.jobs.running import start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.destroying import finish_reading, remove_bodies
from evidence.records.models import Log
from evidence.retention import ledger
from evidence.retention.certifying import certify
from evidence.retention.deleting import destroy, replay
from evidence.retention.keeping import kept_from_expiry
from evidence.retention.models import Deletion, Rule
from evidence.retention.outside import REFUSED, erase_outside
from evidence.retention.periods import Expiry, expiries, rules_in_force

BATCH = 500


def due(workspace: Workspace, rules: Sequence[Rule], by: datetime) -> Iterator[dict[Log, Expiry]]:
    """In batches of whole sessions, some empty, the logs that will have expired by then. Holds are not looked at."""
    if not rules:
        return
    # The extra day: on 31 August, six months back is some hour of 28 February, and all of that day is due.
    cutoff = by - relativedelta(months=min(rule.months for rule in rules)) + timedelta(days=1)
    stored = Log.objects.of(workspace).filter(state=Log.State.PRESENT)
    # A session is looked at once, by its first stored log.
    firsts = stored.filter(~Exists(stored.filter(session=OuterRef("session"), pk__lt=OuterRef("pk"))))
    # A log with no times of its own is dated by its arrival, but counted from the end of its process.
    for batch in in_batches(firsts.exclude(ended_at__gt=cutoff), BATCH):
        yield {log: expiry for log, expiry in expiries(workspace, batch, rules).items() if expiry.at <= by}


def _expire(actor: Actor, candidates: Sequence[Log]) -> int:
    """Sessions, rules and holds may have changed since the batch was read, so all are read again under the lock."""
    workspace = actor.workspace
    finish_reading(actor.workspace, candidates)
    with actor.acting():
        found, now = expiries(workspace, candidates, rules_in_force(workspace)), timezone.now()
        kept = kept_from_expiry(workspace, list(found))
        going = {log: expiry for log, expiry in found.items() if expiry.at <= now and log not in kept}
        losses = [_loss(log, expiry) for log, expiry in going.items()]
        if losses:
            destroy(actor, ledger.Entry(losses=losses))
            record(actor, "retention.expire", logs=[loss.digest for loss in losses])
    remove_bodies(Log.objects.filter(pk__in=[log.pk for log in going]))
    _settle(actor)
    return len(losses)


def _settle(actor: Actor, *, retry: bool = False) -> None:
    """Removes the registry copies that are to go, and signs. `retry` also asks again for those that were refused."""
    expired = Deletion.objects.of(actor.workspace).filter(cause=Deletion.Cause.RETENTION)
    waiting = Q(copies__isnull=True) | REFUSED if retry else Q(copies__isnull=True, record=None)
    erase_outside(actor, expired.filter(waiting, removes_copies=True, erasure=None))
    certify(actor, expired)


def _loss(log: Log, expiry: Expiry) -> ledger.Loss:
    ground = f"Retention period of {expiry.months} months"
    cause = Deletion.Cause.RETENTION.value
    return ledger.Loss(log.digest, Log.State.EXPIRED.value, cause, ground, removes_copies=expiry.removes_copies)


def sweep(job: Job) -> dict[str, int]:
    actor, workspace, expired = job.actor, job.workspace, 0
    replay(workspace)
    remove_bodies(Log.objects.of(workspace))  # what a killed sweep left undone
    _settle(actor, retry=True)
    for batch in due(workspace, rules_in_force(workspace), timezone.now()):
        job.progress(expired)
        expired += _expire(actor, list(batch)) if batch else 0
    job.progress(expired)
    return {"expired": expired}


def start_sweep(actor: Actor) -> Job:
    return start_job(actor, "Retention sweep", sweep)


def sweep_if_due(workspace: Workspace) -> None:
    running = Job.objects.of(workspace).filter(function=f"{__name__}.{sweep.__name__}", state__in=Job.UNFINISHED)
    if running.exists():
        return
    actor = Actor.portal(workspace)
    batches = due(workspace, rules_in_force(workspace), timezone.now())
    if any(batch.keys() - kept_from_expiry(workspace, list(batch)) for batch in batches):
        start_sweep(actor)
    else:
        _settle(actor, retry=True)
