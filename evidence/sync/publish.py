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
from evidence.sync.models import Connection, Publication
from evidence.sync.selectors import note_failure, unpublished

BATCH, THREADS = 32, 4
# These are about one envelope, so the others go on.
PARTICULAR = (Conflict, Invalid, TooLarge)


def _send(registry: Registry, envelope: Envelope) -> str | Refusal:
    try:
        return registry.publish(evidence_path(envelope.digest), bytes(envelope.body))
    except Refusal as refusal:
        return refusal


def _note(connection: Connection, outcomes: list[tuple[Envelope, str | Refusal]]) -> None:
    rows = []
    for envelope, outcome in outcomes:
        rows.append(row := Publication(workspace_id=connection.workspace_id, connection=connection, envelope=envelope))
        if isinstance(outcome, Refusal):
            row.error = storable(str(outcome))
        else:
            row.path, row.arrived_at = storable(outcome), timezone.now()
    with transaction.atomic():
        connection.require_connected()
        Publication.objects.bulk_create(
            rows,
            update_conflicts=True,
            unique_fields=["connection", "envelope"],
            update_fields=["path", "arrived_at", "error"],
        )


def _publish(connection: Connection) -> None:
    registry, last, refusals = connection.open(), 0, []
    with ThreadPoolExecutor(THREADS) as pool:
        while batch := list(unpublished(connection).filter(pk__gt=last).order_by("pk")[:BATCH]):
            outcomes, last = list(pool.map(_send, [registry] * len(batch), batch)), batch[-1].pk
            _note(connection, list(zip(batch, outcomes, strict=True)))
            refusals += [outcome for outcome in outcomes if isinstance(outcome, Refusal)]
            if general := next((refusal for refusal in refusals if not isinstance(refusal, PARTICULAR)), None):
                raise general
            del refusals[1:]
    if refusals:
        raise refusals[0]


def publish(connection: Connection) -> None:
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
    """Runs often, so that a sign-off need not wait for a listing. After a failure, the next sync tries again."""
    for connection in Connection.objects.of(workspace).filter(writes=True, publishing_error=""):
        if not connection.is_paused and unpublished(connection).exists():
            hand_off(publish_to, connection)
