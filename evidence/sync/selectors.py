"""What is still to be sent to a registry, and what was rejected from it."""

from django.db.models import Exists, OuterRef, QuerySet

from evidence.records.copies import VANISHED
from evidence.records.models import Copy, Envelope
from evidence.sync.models import Connection, Publication


def unpublished(connection: Connection) -> QuerySet[Envelope]:
    """The portal's envelopes that have not yet arrived at the registry."""
    issued = Envelope.objects.filter(workspace_id=connection.workspace_id, issued=True)
    arrived = Publication.objects.filter(connection=connection, envelope=OuterRef("pk"), arrived_at__isnull=False)
    return issued.filter(~Exists(arrived)) if connection.writes else issued.none()


def rejected(connection: Connection) -> QuerySet[Copy]:
    """The registry's files that were not imported."""
    return connection.copies.exclude(refusal="").exclude(stamp=VANISHED)
