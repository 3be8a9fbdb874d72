"""How a connection is doing, as the page, the command and the API tell it."""

from datetime import timedelta
from typing import Literal

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from apeportal.core.text import storable
from apeportal.errors import Refusal
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from evidence.formats.values import Json
from evidence.records.copies import VANISHED
from evidence.records.models import Copy, Envelope
from evidence.registries.protocol import Throttled
from evidence.sync.models import Connection, Drift, Publication


def note_failure(connection: Connection, field: Literal["error", "publishing_error"], refusal: Refusal) -> None:
    """People are told when a registry starts to fail, not at every attempt."""
    row, message = Connection.objects.filter(pk=connection.pk), storable(str(refusal))
    with transaction.atomic():
        if row.filter(error="", publishing_error="").exists():
            title = f"Registry {connection.name} is failing"
            notify(connection.workspace, Topic.REGISTRIES, title, message, connection.get_absolute_url())
        row.update(**{field: message})
        if isinstance(refusal, Throttled):
            row.update(paused_until=timezone.now() + timedelta(seconds=refusal.seconds))


def unpublished(connection: Connection) -> QuerySet[Envelope]:
    issued = Envelope.objects.filter(workspace_id=connection.workspace_id, issued=True)
    arrived = Publication.objects.filter(connection=connection, envelope=OuterRef("pk"), arrived_at__isnull=False)
    return issued.filter(~Exists(arrived)) if connection.writes else issued.none()


def rejected(connection: Connection) -> QuerySet[Copy]:
    return connection.copies.exclude(refusal="").exclude(stamp=VANISHED)


def summary(connection: Connection) -> Json:
    lag = connection.lag
    return {
        "name": connection.name,
        "kind": connection.kind,
        "url": connection.url,
        "write": connection.writes,
        "erase": connection.erases,
        "state": connection.state,
        "synced_at": connection.synced_at,
        "lag_seconds": None if lag is None else round(lag.total_seconds()),
        "error": " ".join(dict.fromkeys(filter(None, [connection.error, connection.publishing_error]))),
        "files": connection.files,
        "drift": connection.drifts.filter(state=Drift.State.OPEN).count(),
        "unpublished": unpublished(connection).count(),
    }
