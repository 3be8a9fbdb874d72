"""Where files came from."""

from django.db import models
from django.db.models import Q

from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.records.models.columns import UNCHECKED


class Origin(WorkspaceModel):
    """A place that files were imported from, connected or not."""

    url = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "url", name="origin_url")]


class Copy(WorkspaceModel):
    """A file at an origin, as it was when last read."""

    origin = models.ForeignKey(Origin, related_name="copies", **UNCHECKED)
    path = models.TextField(db_collation="C")
    # The path's last step, by which cited places are looked up.
    name = models.TextField(db_collation="C")
    stamp = models.TextField()
    digest = DigestField(blank=True)
    # How many envelopes it holds.
    envelopes = models.IntegerField(default=0)
    # Why it was not taken, if it was not.
    refusal = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint("origin", "path", name="copy_path")]
        indexes = [
            models.Index("name", name="copy_name"),
            models.Index("digest", name="copy_digest"),
            models.Index("origin", "path", name="copy_refused", condition=~Q(refusal="")),
        ]
