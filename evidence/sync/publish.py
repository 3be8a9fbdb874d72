"""Sending the portal's own evidence to the registries that take it.

An envelope is sent first and noted after. A crash in between sends it again, which a registry ignores.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from django.db import transaction
from django.utils import timezone

from apeportal.core.text import storable
from apeportal.db.locks import exclusively
from apeportal.errors import Conflict, Invalid, Refusal, TooLarge
from apeportal.jobs.routines import hand_off
from apeportal.workspaces.models import Workspace
from evidence.records.models import Envelope
from evidence.registries.protocol import Registry, evidence_path
from evidence.sync.failures import note_failure
from evidence.sync.models import Connection, Publication
from evidence.sync.selectors import unpublished

BATCH = 32
THREADS = 4
# After one of these refusals, the other envelopes are still sent.
ABOUT_ONE_ENVELOPE = (Conflict, Invalid, TooLarge)


def _send(registry: Registry, envelope: Envelope) -> str | Refusal:
    """The path at which the envelope arrived, or why it did not."""
    try:
        return registry.publish(evidence_path(envelope.digest), bytes(envelope.body))
    except Refusal as refusal:
        return refusal


def _note(connection: Connection, outcomes: list[tuple[Envelope, str | Refusal]]) -> None:
    rows = []
    for envelope, outcome in outcomes:
        row = Publication(workspace_id=connection.workspace_id, connection=connection, envelope=envelope)
        rows.append(row)
        if isinstance(outcome, Refusal):
            row.error = storable(str(outcome))
        else:
            row.path = storable(outcome)
            row.arrived_at = timezone.now()
    with transaction.atomic():
        connection.require_connected()
        Publication.objects.bulk_create(
            rows,
            update_conflicts=True,
            unique_fields=["connection", "envelope"],
            update_fields=["path", "arrived_at", "error"],
        )


def _publish(connection: Connection) -> None:
    registry = connection.open()
    last_id = 0
    first_refusal = None
    with ThreadPoolExecutor(THREADS) as pool:
        while batch := list(unpublished(connection).filter(pk__gt=last_id).order_by("pk")[:BATCH]):
            last_id = batch[-1].pk
            outcomes = list(pool.map(lambda envelope: _send(registry, envelope), batch))
            _note(connection, list(zip(batch, outcomes, strict=True)))
            for outcome in outcomes:
                if isinstance(outcome, ABOUT_ONE_ENVELOPE):
                    first_refusal = first_refusal or outcome
                elif isinstance(outcome, Refusal):
                    raise outcome
    if first_refusal:
        raise first_refusal


def publish(connection: Connection) -> None:
    """Sends the registry every envelope that it still lacks, if the portal may write there."""
    if not Connection.objects.filter(pk=connection.pk, writes=True).exists():  # as it is now, after a long pull
        return
    with exclusively(f"publish {connection.pk}", wait=True):
        try:
            if unpublished(connection).exists():
                _publish(connection)
        except Refusal as refusal:
            note_failure(connection, "publishing_error", refusal)
            raise
        Connection.objects.filter(pk=connection.pk).update(publishing_error="")


def publish_to(workspace: Workspace, connection_id: int) -> None:
    if connection := Connection.objects.of(workspace).filter(pk=connection_id, publishing_error="").first():
        with contextlib.suppress(Refusal):  # the row keeps the error
            publish(connection)


def publish_all(workspace: Workspace) -> None:
    """Has a worker publish to each registry that lacks an envelope.

    It runs often, so that a sign-off need not wait for a sync. After a failure, the next sync tries again.
    """
    for connection in Connection.objects.of(workspace).filter(writes=True, publishing_error=""):
        if not connection.is_paused and unpublished(connection).exists():
            hand_off(publish_to, connection)
