"""Starting an execution, buffering its events, and sealing it into a log with evidence.

Starting, appending and completing lock the execution's row and not the workspace, so runtimes wait neither for each
other nor for an import. Sealing takes the workspace's lock first and the row's second, and nothing does the reverse.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

import msgspec
from django.core.cache import caches
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.db.locks import exclusively, lock_until_commit
from apeportal.errors import Conflict, Forbidden, Gone, Invalid, TooLarge
from apeportal.jobs.runner import describe_crash
from apeportal.storage import store
from apeportal.storage.cipher import Damaged
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import APE, Resource
from evidence.formats.values import Json, timestamp
from evidence.records.facts import LONGEST_ID
from evidence.records.keys import sign_evidence, store_issued
from evidence.records.logs import find_log, read_body, require_readable, staging, store_logs
from evidence.records.prepared import prepare_log
from evidence.records.uploaders import require_within
from evidence.runtime.boundary import screen
from evidence.runtime.documents import events_in, log_of, predicate_of, subject_of
from evidence.runtime.events import Completion, Event, EventType, Start, plain, read_as, read_events
from evidence.runtime.findings import EVENTS_LOST, NEVER_COMPLETED, Watch, keyed_hash
from evidence.runtime.models import Delivery, Execution, Replay

# Someone who watches live goes in the trail this often, rather than at every refresh.
WATCHING_SECONDS = 600
MOST_EVENTS = 100_000
LARGEST_EXECUTION = 64 * 2**20
ABANDONED_AFTER = timedelta(days=7)
LOST_AFTER = timedelta(days=1)


@contextlib.contextmanager
def _locked(actor: Actor, execution_id: UUID) -> Iterator[Execution]:
    with transaction.atomic():
        execution = Execution.objects.of(actor.workspace).select_for_update().find(pk=execution_id, stream="")
        if execution.reporter_id != actor.person.pk:
            raise Forbidden("Another user started this execution. Only that user's tokens can add to it.")
        if execution.erased_at:
            raise Gone("This execution's events were deleted, and it takes no more.")
        yield execution


def _deliver(execution: Execution, events: Sequence[Event], name: str, fingerprint: str = "") -> Delivery:
    """Checks the events' order and the limits, and stores them as one delivery. The execution must be locked."""
    last = execution.last_sequence
    late = not execution.is_running
    sequences = [number for number in (last, *(event.sequence for event in events)) if number is not None]
    for before, after in itertools.pairwise(sequences):
        if after <= before:
            raise Conflict(f"Sequence numbers only move forward, and {after} comes after {before}. Nothing was stored.")
    data = msgspec.json.encode(events)
    if late:
        execution.late_events += len(events)
    else:
        watch = Watch.load(execution.watch)
        watch.see(events, last)
        execution.keep_watch(watch)
        execution.events += len(events)
    execution.size += len(data)
    is_full = execution.events + execution.late_events > MOST_EVENTS or execution.size > LARGEST_EXECUTION
    if is_full and events[0].type != EventType.COMPLETED:
        limit = f"{MOST_EVENTS:,} events and {LARGEST_EXECUTION >> 20} MB"
        raise TooLarge(f"An execution holds at most {limit}. Complete this one and start another.")
    execution.last_sequence = max(sequences, default=None)
    execution.heard_at = timezone.now()
    execution.save()
    blob, key = store.put(data)
    return execution.deliveries.create(
        workspace_id=execution.workspace_id,
        name=name,
        fingerprint=fingerprint,
        count=len(events),
        last_sequence=execution.last_sequence,
        late=late,
        unindexed=True,
        received_at=execution.heard_at,
        blob=blob,
        key=key,
    )


def _answered_replay(actor: Actor, key: UUID) -> Replay:
    replay = Replay.objects.of(actor.workspace).filter(key=key, attempts__gt=0, adapter__reporter=actor.person).first()
    if replay is None:
        raise Invalid("`replay` is not the key of an approved replay of one of your executions.")
    if replay.arrived:
        raise Conflict("This replay already has its variant. Send that variant's `external_id` to continue it.")
    return replay


def _require_own_repository(actor: Actor, subject: Json | None) -> None:
    if subject:
        require_within(actor.limit(Role.COLLECTOR), Resource(subject.get("uri", ""), subject["digest"]).repository)


def start(actor: Actor, body: Any) -> tuple[Execution, bool]:
    """Starts an execution, or finds the one that has this `external_id`. Returns it, and whether it is new."""
    actor.require(Role.COLLECTOR)
    screen(body)
    asked = read_as(Start, body)
    _require_own_repository(actor, plain(asked.subject))
    now = timezone.now()
    external = keyed_hash(asked.external_id)
    identity = keyed_hash([asked.agent, asked.subject, asked.parent, asked.replay])
    executions = Execution.objects.of(actor.workspace).filter(reporter=actor.person, stream="")
    with transaction.atomic():
        lock_until_commit(f"execution start {actor.person.pk} {external}")
        if known := executions.filter(external_hash=external).first():
            if known.identity != identity:
                raise Conflict("This `external_id` was started with another agent, commit, parent or replay.")
            return known, False
        if asked.parent and not executions.filter(pk=asked.parent).exists():
            raise Invalid("`parent` is not the id of one of your executions.")
        if asked.replay:
            lock_until_commit(f"replay {asked.replay}")
        execution = Execution(
            workspace=actor.workspace,
            reporter=actor.person,
            external_id=asked.external_id,
            external_hash=external,
            identity=identity,
            agent_name=asked.agent.name,
            agent_version=asked.agent.version,
            harness=plain(asked.harness),
            subject=plain(asked.subject),
            parent_id=asked.parent,
            replay=_answered_replay(actor, asked.replay) if asked.replay else None,
            started_at=now,
        )
        _deliver(execution, [asked.as_event(EventType.STARTED, timestamp(now))], "start")
    return execution, True


def append(actor: Actor, execution_id: UUID, body: Any, idempotency_key: str = "") -> tuple[Delivery, bool]:
    """Stores all the events or none. Returns their delivery, and whether it is new. The key defaults to the body."""
    actor.require(Role.COLLECTOR)
    screen(body)
    events = read_events(body)
    fingerprint = keyed_hash([execution_id, events])
    name = keyed_hash(idempotency_key) if idempotency_key else fingerprint
    with _locked(actor, execution_id) as execution:
        if known := execution.deliveries.filter(name=name).first():
            if known.fingerprint != fingerprint:
                raise Conflict("This Idempotency-Key was used for another body.")
            return known, False
        return _deliver(execution, events, name, fingerprint), True


def complete(actor: Actor, execution_id: UUID, body: Any) -> Execution:
    """Closes the execution and seals it. A retry finishes the sealing, if need be, and gets the same answer."""
    actor.require(Role.COLLECTOR)
    screen(body)
    asked = read_as(Completion, body)
    _require_own_repository(actor, plain(asked.subject))
    now = timezone.now()
    with _locked(actor, execution_id) as execution:
        subject = plain(asked.subject) or execution.subject
        if subject != execution.subject and (execution.subject or not execution.is_running):
            raise Conflict("This execution's commit is already settled, and is not this one.")
        if execution.is_running:
            execution.subject = subject
            event = asked.as_event(EventType.COMPLETED, timestamp(now), status=asked.status)
            _deliver(execution, [event], "complete")
            execution.status = asked.status
            execution.completed_at = now
            execution.save()
        elif execution.status != asked.status:
            raise Conflict(f"This execution has already ended as {execution.status}.")
    return seal(actor, execution_id)


def _require_unerased(execution: Execution) -> None:
    if execution.status == Execution.Status.ERASED:
        raise Gone("This execution's events were erased before it was sealed.")


def read_waiting(execution: Execution, deliveries: Iterable[Delivery]) -> Iterator[bytes | None]:
    """What each delivery holds. A store that has lost one gets a day to find it; then it gives None."""
    for delivery in deliveries:
        try:
            yield delivery.read()
        except Damaged:
            if timezone.now() - (execution.completed_at or execution.heard_at) < LOST_AFTER:
                raise
            yield None


def decoded_events(data: bytes) -> list[Event]:
    return msgspec.json.decode(data, type=list[Event])


def _waiting_events(execution: Execution, waiting: QuerySet[Delivery]) -> list[Event]:
    """The events that wait to be sealed. If some are lost, the rest is sealed, with a finding that says so."""
    stored = list(read_waiting(execution, waiting.order_by("pk")))
    events = [event for data in stored if data for event in decoded_events(data)]
    if None in stored:
        watch = Watch()
        watch.see(events, None)
        watch.note(EVENTS_LOST)
        execution.keep_watch(watch)
    return events


def _seal(actor: Actor, execution: Execution) -> None:
    workspace = actor.workspace
    waiting = execution.deliveries.filter(late=False)
    events = _waiting_events(execution, waiting)
    watch = Watch.load(execution.watch)
    data = log_of(execution, events)
    prepared = prepare_log(data)
    subject = subject_of(execution, prepared.digest)
    predicate = predicate_of(execution, events, prepared.digest)
    prepared.facts.owner = execution.reporter.username
    prepared.facts.repository = subject.repository[:LONGEST_ID]
    signed = sign_evidence(workspace, APE, [subject], predicate)
    with staging(actor, [prepared]) as staged:
        execution = Execution.objects.select_for_update().get(pk=execution.pk)
        _require_unerased(execution)
        store_logs(actor, staged)
        execution.log = find_log(workspace, prepared.digest)
        execution.envelope = store_issued(workspace, signed)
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
    """Turns a closed execution into a log and signed evidence. It is safe to repeat.

    A closed execution takes only late events, so none can slip in while its log is built.
    """
    found = Execution.objects.of(actor.workspace).select_related("workspace", "reporter", "log", "envelope")
    with exclusively(f"seal {execution_id}", wait=True):
        execution = found.get(pk=execution_id)
        _require_unerased(execution)
        if execution.log_id is None:
            _seal(actor, execution)
    return found.get(pk=execution_id)


def finish_leftovers(workspace: Workspace) -> None:
    """Seals executions that a crash left closed, or that their runtime abandoned."""
    unsealed = Execution.objects.of(workspace).filter(log=None, erased_at=None, stream="")
    now = timezone.now()
    with transaction.atomic():
        silent = unsealed.filter(status=Execution.Status.RUNNING, heard_at__lt=now - ABANDONED_AFTER)
        for execution in silent.select_for_update(skip_locked=True)[:1000]:
            watch = Watch.load(execution.watch)
            watch.note(NEVER_COMPLETED)
            execution.keep_watch(watch)
            execution.status = Execution.Status.ABANDONED
            execution.completed_at = now
            execution.save()
    for execution_id in unsealed.exclude(status=Execution.Status.RUNNING).values_list("pk", flat=True):
        try:
            seal(Actor.portal(workspace), execution_id)
        except Exception as error:  # one that cannot be sealed must not hold up the rest
            describe_crash(f"Sealing execution {execution_id}", error)
    remove_forgotten(workspace)


def forget(workspace: Workspace, deliveries: QuerySet[Delivery]) -> None:
    """Destroys these deliveries' events: their keys in this transaction, and their ciphertext after it."""
    deliveries.update(key=None)
    transaction.on_commit(lambda: remove_forgotten(workspace), robust=True)


def remove_forgotten(workspace: Workspace) -> None:
    """Deletes the blobs of deliveries that have no key. It is safe to repeat."""
    deliveries = Delivery.objects.of(workspace)
    blobs = dict(deliveries.filter(key=None).exclude(blob="").values_list("pk", "blob"))
    for blob in blobs.values():
        store.delete(blob)
    deliveries.filter(pk__in=blobs).update(blob="")


def sealed_events(actor: Actor, execution: Execution) -> list[Event]:
    """The events in a sealed execution's log. The trail records the reading."""
    if execution.log is None:
        raise Gone("This execution has no sealed log.")
    return events_in(read_body(actor, execution.log))


def latest_events(actor: Actor, execution: Execution, most: int, skip: int = 0) -> list[Event]:
    """Of the events that are in no log (not yet sealed, or late), the last `most` before the last `skip`."""
    actor.require(*READERS)
    if execution.log:
        require_readable(actor, execution.log)
    if caches["process"].add(f"watching:{execution.pk}:{actor.name}", True, WATCHING_SECONDS):
        record(actor, "execution.read", execution.pk)
    events: list[Event] = []
    for delivery in execution.deliveries.exclude(key=None).order_by("-pk")[: skip + most]:
        if skip >= delivery.count:
            skip -= delivery.count
            continue
        events = decoded_events(delivery.read())[: delivery.count - skip] + events
        skip = 0
        if len(events) >= most:
            break
    return events[-most:]
