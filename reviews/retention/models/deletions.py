"""What a deletion leaves on record."""

import msgspec
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.records.models import UNCHECKED, Envelope, Log
from evidence.registries.protocol import Outcome


class CopyOutcome(msgspec.Struct, frozen=True):
    """What became of one copy of a deleted log outside the portal."""

    digest: str
    # A connected registry's name, or the address that the log was once imported from.
    place: str
    outcome: Outcome
    detail: str = ""


class Deletion(WorkspaceModel):
    """Why and on whose approval one log was deleted, and what became of its copies."""

    class Cause(models.TextChoices):
        ERASURE = "erasure"
        RETENTION = "retention"

    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    cause = models.TextField(choices=Cause)
    erasure = models.ForeignKey("retention.Erasure", models.PROTECT, null=True, related_name="deletions")
    # As the signed record gives it. It names nobody.
    ground = models.TextField()
    approvers = ArrayField(models.TextField(), default=list)
    under_floor = models.BooleanField(default=False)
    strays = ArrayField(models.TextField(), default=list)
    # The name of one of its files mentions the person.
    named_in_path = models.BooleanField(default=False)
    # It expired under rules that remove registry copies. An erasure always does.
    removes_copies = models.BooleanField(default=False)
    # Null until the registries are asked.
    copies_json = models.JSONField(null=True, db_column="copies")
    # Null until the outcomes as they stand have been signed.
    record = models.ForeignKey(Envelope, models.PROTECT, null=True, related_name="+")
    # Keyed hashes by which a later snapshot or fork is known: see `successors`.
    session_mark = models.TextField(blank=True)
    opening_mark = models.TextField(blank=True)
    opening_events = models.IntegerField(default=0)
    started_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint("log", name="deletion_log")]
        indexes = [
            models.Index("workspace", "session_mark", name="deletion_session", condition=Q(cause="erasure")),
            models.Index("workspace", "started_at", name="deletion_opening", condition=Q(cause="erasure")),
            models.Index("workspace", "id", name="deletion_unsigned", condition=Q(record=None)),
        ]

    @property
    def copies(self) -> list[CopyOutcome]:
        return msgspec.convert(self.copies_json or [], list[CopyOutcome])


class Redaction(WorkspaceModel):
    """Links a log to the redacted copy that replaced it."""

    original = DigestField(db_index=True)
    copy = DigestField(db_index=True)
    # The log that evidence cites, which differs from `original` when a copy is redacted again.
    first = DigestField()
    statement = models.ForeignKey(Envelope, models.PROTECT, related_name="+")


class AppliedEntry(WorkspaceModel):
    """A ledger entry that this database has applied, or has passed over for good."""

    name = models.TextField()

    class Meta:
        db_table = "retention_replayed"
        constraints = [models.UniqueConstraint("workspace", "name", name="replayed_name")]


class Residue(WorkspaceModel):
    """A table whose files may still hold a name that was blanked in it."""

    table = models.TextField()
    # The dead rows are gone, and only a rewrite of the table is still to come.
    vacuumed = models.BooleanField(default=False)
