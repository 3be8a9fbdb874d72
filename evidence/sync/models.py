import json
from datetime import timedelta

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apeportal.errors import NotFound
from apeportal.storage import secrets
from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.records.models import UNCHECKED, Copy, Envelope
from evidence.registries.lookup import is_folder, open_registry
from evidence.registries.protocol import Credentials, Registry

# A sync that takes long is followed by a rest this many times as long, so that listing never hogs a worker.
REST = 4
NOTHING_FOUND = "No file is at that address. Either it is mistyped, or nothing has been uploaded yet."


class Connection(WorkspaceModel):
    """A registry that is synced on a schedule."""

    name = models.SlugField(db_index=False)
    url = models.TextField()
    kind = models.TextField(default="Folder")
    credentials = models.BinaryField(null=True)
    writes = models.BooleanField(default=False)
    erases = models.BooleanField(default=False)
    # When the last sync that read everything began. What the registry had then is here.
    synced_at = models.DateTimeField(null=True)
    tried_at = models.DateTimeField(null=True)
    seconds = models.FloatField(default=0)
    files = models.BigIntegerField(default=0)
    error = models.TextField(blank=True)
    publishing_error = models.TextField(blank=True)
    # From the registry's Retry-After.
    paused_until = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "registry"
        constraints = [models.UniqueConstraint("workspace", "name", name="connection_name")]

    def get_absolute_url(self) -> str:
        return reverse("registry", args=[self.name])

    def require_connected(self) -> None:
        """Refuses if the registry was disconnected, and keeps it connected until the caller's transaction ends."""
        if not Connection.objects.filter(pk=self.pk).select_for_update(no_key=True).values("pk"):
            raise NotFound(f"{self.name} has been disconnected.")

    def keep_credentials(self, credentials: Credentials) -> None:
        self.credentials = secrets.conceal(json.dumps(credentials).encode()) if any(credentials) else None

    def open(self) -> Registry:
        stored = json.loads(secrets.reveal(self.credentials)) if self.credentials else []
        return open_registry(self.url, Credentials(*stored))

    @property
    def copies(self) -> models.QuerySet[Copy]:
        return Copy.objects.filter(origin__workspace_id=self.workspace_id, origin__url=self.url)

    @property
    def lag(self) -> timedelta | None:
        return timezone.now() - self.synced_at if self.synced_at else None

    @property
    def is_paused(self) -> bool:
        return bool(self.paused_until and self.paused_until > timezone.now())

    @property
    def is_due(self) -> bool:
        rested = not self.tried_at or timezone.now() >= self.tried_at + timedelta(seconds=self.seconds * REST)
        return rested and not self.is_paused

    @property
    def found_nothing(self) -> bool:
        """Whether a server listed no file, which it also does for a mistyped path. A missing folder is an error."""
        return self.synced_at is not None and not self.files and not is_folder(self.url)

    @property
    def state(self) -> str:
        if self.error or self.publishing_error:
            return "failing"
        if self.lag is None:
            return "not synced yet"
        if self.found_nothing:
            return "nothing found"
        expected = max(settings.SYNC_SECONDS, self.seconds * (REST + 1))
        return "behind" if self.lag.total_seconds() > max(3 * expected, 60) else "in sync"

    @property
    def tone(self) -> str:
        return {"failing": "bad", "behind": "warn", "nothing found": "warn", "in sync": "good"}.get(self.state, "quiet")


class Publication(WorkspaceModel):
    """One of the portal's envelopes at one registry. With no row, it is still to be sent."""

    connection = models.ForeignKey(Connection, models.CASCADE, related_name="publications", db_index=False)
    envelope = models.ForeignKey(Envelope, related_name="publications", **UNCHECKED)
    path = models.TextField(blank=True)
    arrived_at = models.DateTimeField(null=True)
    # Why the registry refused this envelope in particular.
    error = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint("connection", "envelope", name="publication_once")]


class Drift(WorkspaceModel):
    """A registry's file that is no longer what the portal read there. The portal keeps what it read."""

    class State(models.TextChoices):
        OPEN = "open"
        RESTORED = "restored"
        ACCEPTED = "accepted"
        SUPERSEDED = "superseded"  # not reported: the log grew or was deleted, or the place had drifted

    connection = models.ForeignKey(Connection, models.CASCADE, related_name="drifts")
    path = models.TextField(db_collation="C")
    expected = DigestField(db_index=True)
    # Empty if the file has vanished.
    found = DigestField(blank=True)
    state = models.TextField(choices=State, default=State.OPEN)
    noticed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index("connection", "state", "path", name="drift_place")]

    @property
    def change(self) -> str:
        return "changed" if self.found else "vanished"

    @property
    def tone(self) -> str:
        return {"open": "warn", "restored": "good"}.get(self.state, "quiet")
