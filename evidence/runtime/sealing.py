"""Turning a closed execution's waiting events into an ordinary log with evidence."""

from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.errors import Gone
from apeportal.jobs.running import describe_crash
from apeportal.trail.chain import record
from apeportal.vault.cipher import Damaged
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.locks import exclusively
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import APE
from evidence.records.examining import LONGEST_ID, prepare_log
from evidence.records.issuing import issue
from evidence.records.logs import find_log, staging, store_logs
from evidence.runtime.documents import log_of, predicate_of, subject_of
from evidence.runtime.events import Event
from evidence.runtime.findings import EVENTS_LOST, NEVER_COMPLETED, Watch
from evidence.runtime.models import Delivery, Execution, Replay
from evidence.runtime.waiting import forget, remove_forgotten

ABANDONED_AFTER, LOST_AFTER = timedelta(days=7), timedelta(days=1)


def _require_unerased(execution: Execution) -> None:
    if execution.status == Execution.Status.ERASED:
        raise Gone("This execution's events were erased before it was sealed.")


def _gather(execution: Execution, waiting: QuerySet[Delivery]) -> list[Event]:
    """A store that has lost events gets a day to find them. Then the rest is sealed, with a finding that says so."""
    events, lost = [], False
    for delivery in waiting.order_by("pk"):
        try:
            events += delivery.read()
        except Damaged:
            if timezone.now() - (execution.completed_at or execution.heard_at) < LOST_AFTER:
                raise
            lost = True
    if lost:
        watch = Watch()
        watch.see(events, None)
        watch.note(EVENTS_LOST)
        execution.keep_watch(watch)
    return events


def _seal(actor: Actor, execution: Execution) -> None:
    workspace, waiting = actor.workspace, execution.deliveries.filter(late=False)
    events = _gather(execution, waiting)
    watch = Watch.load(execution.watch)
    data = log_of(execution, events)
    prepared = prepare_log(data)
    subject, predicate = subject_of(execution, prepared.digest), predicate_of(execution, events, prepared.digest)
    prepared.facts |= {"owner": execution.reporter.username, "repository": subject.repository[:LONGEST_ID]}
    with staging(workspace, [prepared]) as staged, actor.acting():
        execution = Execution.objects.select_for_update().get(pk=execution.pk)
        _require_unerased(execution)
        store_logs(actor, staged)
        execution.log, execution.envelope = (
            find_log(workspace, prepared.digest),
            issue(workspace, APE, [subject], predicate),
        )
        execution.keep_watch(watch)
        execution.save()
        forget(workspace, waiting)
        record(actor, "execution.seal", execution.pk, log=prepared.digest, evidence=execution.envelope.digest)
        if replay := execution.replay:
            finished = execution.status != Execution.Status.ABANDONED
            replay.state = Replay.State.DONE if finished else Replay.State.FAILED
            replay.error = "" if finished else "The variant was never completed."
            replay.save()


def seal(actor: Actor, execution_id: UUID) -> Execution:
    """Safe to repeat. The execution is closed already, so no event can slip in while its log is built."""
    found = Execution.objects.of(actor.workspace).select_related("workspace", "reporter", "log", "envelope")
    with exclusively(f"seal {execution_id}", wait=True):
        execution = found.get(pk=execution_id)
        _require_unerased(execution)
        if execution.log_id is None:
            _seal(actor, execution)
    return found.get(pk=execution_id)


def finish_leftovers(workspace: Workspace) -> None:
    """Seals what a crash left closed, and what its runtime has abandoned: unsealed, no search or rule would see it."""
    unsealed, now = Execution.objects.of(workspace).filter(log=None, erased_at=None), timezone.now()
    with transaction.atomic():
        silent = unsealed.filter(status=Execution.Status.RUNNING, heard_at__lt=now - ABANDONED_AFTER)
        for execution in silent.select_for_update(skip_locked=True)[:1000]:
            watch = Watch.load(execution.watch)
            watch.note(NEVER_COMPLETED)
            execution.keep_watch(watch)
            execution.status, execution.completed_at = Execution.Status.ABANDONED, now
            execution.save()
    for execution_id in unsealed.exclude(status=Execution.Status.RUNNING).values_list("pk", flat=True):
        try:
            seal(Actor.portal(workspace), execution_id)
        except Exception as error:  # one that cannot be sealed must not hold up the rest
            describe_crash(f"Sealing execution {execution_id}", error)
    remove_forgotten(workspace)
