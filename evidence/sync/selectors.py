"""A registry's failures, and what is still to be sent to it or was rejected from it."""

from datetime import timedelta
from typing import Literal

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from apeportal.core.text import storable
from apeportal.errors import Refusal
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from evidence.records.copies import VANISHED
from evidence.records.models import Copy, Envelope
from evidence.registries.protocol import Throttled
from evidence.sync.models import Connection, Publication


def note_failure(connection: Connection, field: Literal["error", "publishing_error"], refusal: Refusal) -> None:
    """Keeps a failure in the registry's row. People are told when it starts to fail, not at every attempt."""
    row = Connection.objects.filter(pk=connection.pk)
    message = storable(str(refusal))
    with transaction.atomic():
        if row.filter(error="", publishing_error="").exists():
            title = f"Registry {connection.name} is failing"
            notify(connection.workspace, Topic.REGISTRIES, title, message, connection.get_absolute_url())
        row.update(**{field: message})
        if isinstance(refusal, Throttled):
            row.update(paused_until=timezone.now() + timedelta(seconds=refusal.seconds))


def unpublished(connection: Connection) -> QuerySet[Envelope]:
    """The portal's envelopes that have not yet arrived at the registry."""
    issued = Envelope.objects.filter(workspace_id=connection.workspace_id, issued=True)
    arrived = Publication.objects.filter(connection=connection, envelope=OuterRef("pk"), arrived_at__isnull=False)
    return issued.filter(~Exists(arrived)) if connection.writes else issued.none()


def rejected(connection: Connection) -> QuerySet[Copy]:
    """The registry's files that were not imported."""
    return connection.copies.exclude(refusal="").exclude(stamp=VANISHED)
