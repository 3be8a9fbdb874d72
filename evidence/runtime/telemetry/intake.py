"""Buffering live OpenTelemetry. Each session's records wait as the deliveries of one open execution."""

import uuid
from collections.abc import Collection
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from apeportal.core import budget
from apeportal.storage import cipher, store
from apeportal.workspaces.actors import Actor, Role
from evidence.runtime.findings import keyed_hash
from evidence.runtime.models import Delivery, Execution, Trace
from evidence.runtime.telemetry.requests import Part, split

AGENT = "OpenTelemetry"
# An execution that has this much is closed at once, so that sealing it takes bounded memory.
FULL = 8 * 2**20


def stream_of(actor: Actor, name: str) -> str:
    """Each reporter has streams of their own, so nobody can add to what another is said to have sent."""
    return keyed_hash([actor.person.pk, name.encode(errors="backslashreplace")])


def _open_executions(actor: Actor, streams: Collection[str], now: datetime) -> list[Execution]:
    """The open execution of each stream, made if need be, and locked."""
    wanted = [
        Execution(
            workspace=actor.workspace,
            reporter=actor.person,
            external_hash=uuid.uuid4().hex,
            agent_name=AGENT,
            stream=stream,
            is_open=True,
            started_at=now,
            heard_at=now,
        )
        for stream in sorted(streams)  # everybody locks in this order
    ]
    unique = ["workspace", "stream", "is_open"]
    Execution.objects.bulk_create(wanted, update_conflicts=True, unique_fields=unique, update_fields=["is_open"])
    return list(Execution.objects.of(actor.workspace).filter(stream__among=streams, is_open=True))


def _buffer(actor: Actor, parts: dict[str, Part], deliveries: dict[str, Delivery]) -> None:
    executions = _open_executions(actor, parts, timezone.now())
    now = timezone.now()  # after the locks, so that an execution's deliveries are in the order of their times
    for execution in executions:
        delivery = deliveries[execution.stream]
        delivery.execution = execution
        delivery.received_at = execution.heard_at = now
        execution.events += delivery.count
        execution.size += len(parts[execution.stream].line)
        if execution.size >= FULL:
            execution.is_open = None
    changed = ["heard_at", "events", "size", "is_open"]
    Execution.objects.bulk_create(executions, update_conflicts=True, unique_fields=["id"], update_fields=changed)
    Delivery.objects.bulk_create(deliveries.values())
    homes = {stream_of(actor, trace): stream for stream, part in parts.items() for trace in part.traces}
    traces = [Trace(workspace=actor.workspace, stream=trace, home=homes[trace], seen_at=now) for trace in sorted(homes)]
    Trace.objects.bulk_create(traces, ignore_conflicts=True)


def receive(actor: Actor, body: bytes, signal: str, is_json: bool) -> None:
    """Stores all the records of an OTLP request, or none. They are on disk when it returns."""
    actor.require(Role.COLLECTOR)
    masking_key = keyed_hash(["placeholders", str(actor.workspace.uuid)]).encode()
    found = budget.run(split, body, signal, is_json, timezone.now().date().isoformat(), masking_key)
    parts = {stream_of(actor, part.name): part for part in found}
    if not parts:
        return
    deliveries = {}
    blobs = {}
    for stream, part in parts.items():
        blob, key = store.new_name(), cipher.new_key()
        blobs[blob] = cipher.encrypt(part.line, key)
        name = uuid.uuid4().hex  # a retry is recognised at sealing, where it may span two executions
        deliveries[stream] = Delivery(workspace=actor.workspace, name=name, count=part.records, blob=blob, key=key)
    store.write(blobs)
    with transaction.atomic():
        _buffer(actor, parts, deliveries)
