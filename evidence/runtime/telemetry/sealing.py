"""Sealing buffered telemetry into logs, which no evidence signs.

A session's log is a snapshot: the one before it, and the lines that have come since. Telemetry has no end, so a
snapshot is made soon after anything that an impact search could look for, and otherwise once the session is quiet.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from django.db import transaction
from django.db.models import F, Q
from django.db.models.functions import Coalesce
from django.utils import timezone

from apeportal.core.batching import groups
from apeportal.errors import Refusal
from apeportal.jobs.runner import describe_crash
from apeportal.storage.cipher import Damaged
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.logs import body, staging, store_logs
from evidence.records.models import Log
from evidence.records.prepared import PreparedLog, prepare_log
from evidence.records.sessions import join
from evidence.runtime.executions import forget, read_waiting
from evidence.runtime.findings import keyed_hash
from evidence.runtime.models import Delivery, Execution, Trace

FIRST_LOOK = timedelta(seconds=15)
QUIET = timedelta(minutes=2)
LONGEST_WAIT = timedelta(minutes=15)
TRACES_KEPT = timedelta(days=7)
# Past this, the session's next log starts afresh.
LARGEST_SNAPSHOT = 16 * 2**20
EXECUTIONS_PER_BATCH = 500
BYTES_PER_BATCH = 32 * 2**20
# In the place of a delivery that the store has lost. Readers count it as a damaged record, which escalates.
LOST = b"[records that the portal's log store lost]\n"


@dataclass
class Snapshot:
    """The next log of one session."""

    stream: str
    # The executions whose deliveries it adds.
    waiting: list[Execution] = field(default_factory=list)
    # The latest sealed execution of the session, and of each trace that has since turned out to be the session's.
    earlier: list[Execution] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(execution.size for execution in self.waiting) + sum(log.size for log in self.carried)

    @property
    def earlier_logs(self) -> list[Log]:
        return [execution.log for execution in self.earlier if execution.log]

    @property
    def carried(self) -> list[Log]:
        """The logs that it starts with. What was deleted or restricted must not come back in a new one."""
        logs = [log for log in self.earlier_logs if log.state == Log.State.PRESENT and not log.restricted]
        size = sum(log.size for log in logs) + sum(execution.size for execution in self.waiting)
        return logs if size <= LARGEST_SNAPSHOT else []


Ready = list[tuple[Snapshot, PreparedLog]]


def _snapshots(workspace: Workspace, waiting: Collection[Execution]) -> list[Snapshot]:
    traces = Trace.objects.of(workspace).values_list("stream", "home")
    homes = dict(traces.filter(stream__among={execution.stream for execution in waiting}))
    snapshots: dict[str, Snapshot] = {}
    for execution in waiting:
        home = homes.get(execution.stream, execution.stream)
        snapshots.setdefault(home, Snapshot(home)).waiting.append(execution)
    homes = dict(traces.filter(home__among=snapshots)) | {home: home for home in snapshots}
    sealed = Execution.objects.of(workspace).filter(stream__among=homes, log__isnull=False).select_related("log")
    latest = sealed.order_by("stream", "-completed_at").distinct("stream")
    # The session's own comes first, which keeps it a prefix.
    for execution in sorted(latest, key=lambda one: (one.stream not in snapshots, one.started_at)):
        snapshots[homes[execution.stream]].earlier.append(execution)
    return list(snapshots.values())


def _marks(prepared: PreparedLog) -> set[str]:
    """Stands for the log's components. Their names could be erased later, so they are kept as keyed hashes."""
    return {keyed_hash(component)[:12] for component in prepared.facts.components}


def _lines(execution: Execution, deliveries: Iterable[Delivery]) -> list[bytes]:
    return [LOST if line is None else line for line in read_waiting(execution, deliveries)]


def _can_wait(snapshot: Snapshot) -> bool:
    """Whether the session is still active, and has used nothing that its latest log does not show."""
    now = timezone.now()
    known = {mark for execution in snapshot.earlier for mark in execution.component_marks}
    if not snapshot.carried or len(snapshot.carried) < len(snapshot.earlier):
        return False
    for execution in snapshot.waiting:
        if not execution.is_open or now - execution.heard_at > QUIET or now - execution.started_at > LONGEST_WAIT:
            return False
        unseen = execution.deliveries.filter(received_at__gt=execution.checked_at or execution.started_at - QUIET)
        try:
            if _marks(prepare_log(b"".join(_lines(execution, unseen.order_by("pk"))))) - known:
                return False
        except Damaged:
            return False
    return True


def _close(workspace: Workspace, executions: Iterable[Execution]) -> None:
    """From here on, their streams' records go to new executions."""
    rows = Execution.objects.of(workspace).filter(pk__in=[execution.pk for execution in executions])
    with transaction.atomic():
        list(rows.select_for_update().order_by("stream").values_list("pk"))  # in the order of the intake's locks
        rows.update(is_open=None)


def _prepared(snapshots: Collection[Snapshot], failures: list[Exception]) -> Iterator[tuple[Snapshot, PreparedLog]]:
    deliveries = defaultdict(list)
    executions = [execution for snapshot in snapshots for execution in snapshot.waiting]
    for delivery in Delivery.objects.filter(execution__in=executions).exclude(key=None).order_by("pk"):
        deliveries[delivery.execution_id].append(delivery)
    for snapshot in snapshots:
        try:
            lines = [line for log in snapshot.carried for line in _carried_lines(log)]
            for execution in snapshot.waiting:
                lines += _lines(execution, deliveries[execution.pk])
            prepared = prepare_log(b"".join(dict.fromkeys(lines)))  # an exporter's retry repeats its line
        except Exception as error:  # one that cannot be sealed must not hold up the rest
            failures.append(error)
            continue
        prepared.facts.owner = prepared.facts.owner or snapshot.waiting[0].reporter.username
        yield snapshot, prepared


def _carried_lines(log: Log) -> list[bytes]:
    try:
        return body(log).splitlines(keepends=True)
    except Damaged:  # `audit` reports it. The new records need not wait for its return.
        return []


def _lost_a_part(snapshots: Collection[Snapshot]) -> bool:
    """Whether anything in them was erased or restricted while they were prepared."""
    executions = Execution.objects.filter(pk__in=[one.pk for snapshot in snapshots for one in snapshot.waiting])
    logs = Log.objects.filter(pk__in=[log.pk for snapshot in snapshots for log in snapshot.carried])
    return (
        executions.exclude(erased_at=None).exists() or logs.exclude(state=Log.State.PRESENT, restricted=False).exists()
    )


def _join_earlier(workspace: Workspace, snapshot: Snapshot, digest: str) -> None:
    """Makes the earlier logs one session with the new one, though some may name none."""
    if snapshot.earlier:
        join(workspace, [digest, *(log.digest for log in snapshot.earlier_logs)])
    if traces := {execution.stream for execution in snapshot.earlier} - {snapshot.stream}:
        Execution.objects.of(workspace).filter(stream__in=traces, log__isnull=False).update(stream=snapshot.stream)


def _mark_sealed(workspace: Workspace, ready: Ready) -> list[Execution]:
    logs = Log.objects.of(workspace).filter(digest__among=[prepared.digest for _, prepared in ready])
    ids = dict(logs.values_list("digest", "pk"))
    sealed = []
    for snapshot, prepared in ready:
        for execution in snapshot.waiting:
            execution.stream = snapshot.stream
            execution.is_open = None
            execution.status = Execution.Status.SUCCEEDED
            execution.completed_at = timezone.now()
            execution.log_id = ids[prepared.digest]
            execution.component_marks = sorted(_marks(prepared))
            sealed.append(execution)
    changed = ["stream", "status", "completed_at", "log", "component_marks"]
    return Execution.objects.bulk_create(sealed, update_conflicts=True, unique_fields=["id"], update_fields=changed)


def _store(workspace: Workspace, ready: Ready) -> None:
    actor = Actor.portal(workspace)
    with staging(actor, [prepared for _, prepared in ready]) as staged:
        if _lost_a_part([snapshot for snapshot, _ in ready]):
            return  # the next run prepares them again
        new = store_logs(actor, staged)
        for snapshot, prepared in ready:
            _join_earlier(workspace, snapshot, prepared.digest)
        deliveries = Delivery.objects.filter(execution__in=_mark_sealed(workspace, ready))
        forget(workspace, deliveries)
        record(actor, "telemetry.seal", "", logs=len(new))
    deliveries.filter(blob="").delete()


def _seal(workspace: Workspace, due: Collection[Execution], at_once: bool, failures: list[Exception]) -> None:
    snapshots = []
    for snapshot in _snapshots(workspace, due):
        if at_once or not _can_wait(snapshot):
            snapshots.append(snapshot)
        else:
            for execution in snapshot.waiting:
                Execution.objects.filter(pk=execution.pk).update(checked_at=execution.heard_at)
    for batch in groups(snapshots, EXECUTIONS_PER_BATCH, lambda snapshot: snapshot.size, BYTES_PER_BATCH):
        _close(workspace, (execution for snapshot in batch for execution in snapshot.waiting))
        if ready := list(_prepared(batch, failures)):
            _store(workspace, ready)


def seal_due(workspace: Workspace, at_once: bool = False) -> None:
    """Seals the telemetry that is due, or `at_once` all of it. Only one call at a time may run for a workspace."""
    now = timezone.now()
    telemetry = Execution.objects.of(workspace).exclude(stream="")
    unsealed = telemetry.filter(log=None, erased_at=None).alias(looked_at=Coalesce("checked_at", "started_at"))
    if not at_once:
        unsealed = unsealed.filter(
            Q(is_open=None)
            | Q(heard_at__gt=F("looked_at"), looked_at__lt=now - FIRST_LOOK)
            | Q(heard_at__lt=now - QUIET)
            | Q(started_at__lt=now - LONGEST_WAIT)
        )
    due = list(unsealed.select_related("reporter").order_by("started_at"))
    failures: list[Exception] = []
    for batch in groups(due, EXECUTIONS_PER_BATCH, lambda execution: execution.size, LARGEST_SNAPSHOT):
        _seal(workspace, batch, at_once, failures)
    if failures:
        cause = failures[0] if isinstance(failures[0], Refusal) else describe_crash("Sealing telemetry", failures[0])
        raise Refusal(f"The telemetry of {len(failures):,} sessions could not be sealed: {cause}")


def forget_old_traces(workspace: Workspace) -> None:
    Trace.objects.of(workspace).filter(seen_at__lt=timezone.now() - TRACES_KEPT).delete()
