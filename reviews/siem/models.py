from django.db import models

from apeportal.workspaces.models import WorkspaceModel


class Webhook(WorkspaceModel):
    """A receiver that is sent the feed of events."""

    name = models.TextField()
    host = models.TextField()
    # Encrypted: the URL, which may hold a token, the key that signs, and the Authorization header's value.
    address = models.BinaryField()
    key = models.BinaryField()
    authorization = models.BinaryField(null=True)
    # It has acknowledged every event up to here.
    cursor = models.TextField()
    delivered_at = models.DateTimeField(null=True)
    attempts = models.IntegerField(default=0)
    due_at = models.DateTimeField(auto_now_add=True)
    error = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "name", name="webhook_name")]
