"""Starting an execution, appending to it and completing it.

These lock the execution's row and not the workspace, so runtimes wait neither for each other nor for an import.
Sealing takes the workspace's lock first and the row's second; nothing takes them the other way round.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any
from uuid import UUID

import msgspec
from django.db import transaction
from django.utils import timezone

from apeportal.errors import Conflict, Forbidden, Gone, Invalid, TooLarge
from apeportal.vault import store
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.locks import lock_until_commit
from evidence.formats.values import timestamp
from evidence.runtime.boundary import screen
from evidence.runtime.events import Completion, Event, EventType, Start, plain, read_as, read_events
from evidence.runtime.findings import Watch
from evidence.runtime.hashing import keyed_hash
from evidence.runtime.models import Delivery, Execution, Replay
from evidence.runtime.sealing import seal

MOST_EVENTS, LARGEST_EXECUTION = 100_000, 64 * 2**20


def _own(actor: Actor, execution: Execution) -> Execution:
    if execution.reporter_id != actor.person.pk:
        raise Forbidden("Another user started this execution. Only that user's tokens can add to it.")
    return execution


@contextlib.contextmanager
def _locked(actor: Actor, execution_id: UUID) -> Iterator[Execution]:
    with transaction.atomic():
        execution = _own(actor, Execution.objects.of(actor.workspace).select_for_update().find(pk=execution_id))
        if execution.erased_at:
            raise Gone("This execution's events were deleted, and it takes no more.")
        yield execution


def _deliver(execution: Execution, events: Sequence[Event], name: str, fingerprint: str = "") -> Delivery:
    last, late = execution.last_sequence, not execution.is_running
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
    execution.last_sequence, execution.heard_at = max(sequences, default=None), timezone.now()
    execution.save()
    blob, key = store.put(data)
    return execution.deliveries.create(
        workspace_id=execution.workspace_id,
        name=name,
        fingerprint=fingerprint,
        count=len(events),
        last_sequence=execution.last_sequence,
        late=late,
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


def start(actor: Actor, body: Any) -> tuple[Execution, bool]:
    """The execution, and whether it is new."""
    actor.require(Role.COLLECTOR)
    screen(body)
    asked, now = read_as(Start, body), timezone.now()
    external, identity = (
        keyed_hash(asked.external_id),
        keyed_hash([asked.agent, asked.subject, asked.parent, asked.replay]),
    )
    executions = Execution.objects.of(actor.workspace).filter(reporter=actor.person)
    with transaction.atomic():
        lock_until_commit(f"execution start {actor.person.pk} {external}")
        if known := executions.filter(external_hash=external).first():
            if known.identity != identity:
                raise Conflict("This `external_id` was started with another agent, subject, parent or replay.")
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
    asked, now = read_as(Completion, body), timezone.now()
    with _locked(actor, execution_id) as execution:
        subject = plain(asked.subject) or execution.subject
        if subject != execution.subject and (execution.subject or not execution.is_running):
            raise Conflict("This execution's subject is already settled, and is not this one.")
        if execution.is_running:
            execution.subject = subject
            event = asked.as_event(EventType.COMPLETED, timestamp(now), status=asked.status)
            _deliver(execution, [event], "complete")
            execution.status, execution.completed_at = asked.status, now
            execution.save()
        elif execution.status != asked.status:
            raise Conflict(f"This execution has already ended as {execution.status}.")
    return seal(actor, execution_id)
