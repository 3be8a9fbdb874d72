from django.contrib.postgres.fields import ArrayField
from django.db import models

from apeportal.workspaces.models import WorkspaceModel


class Topic(models.TextChoices):
    REVIEWS = "reviews", "Reviews: opened, overdue, handed over, discussed"
    ALERTS = "alerts", "Alerts from policy rules"
    INCIDENTS = "incidents", "Incidents and advisories"
    RETENTION = "retention", "Retention, holds and erasure"
    REGISTRIES = "registries", "Registries"
    REPORTS = "reports", "Reports and audits"
    TOKENS = "tokens", "API tokens that will soon stop working"


class Channel(WorkspaceModel):
    """A mailbox or chat room."""

    name = models.TextField()
    service = models.TextField()
    # An Apprise URL, encrypted, since it holds a password or token.
    address = models.BinaryField()
    # With none, it gets every topic.
    topics = ArrayField(models.TextField(), default=list)
    # A mail server through which each notice goes to the people whom it concerns, and to nobody else.
    personal = models.BooleanField(default=False)
    delivered_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "name", name="channel_name")]


class Notice(WorkspaceModel):
    """A message that has yet to be delivered."""

    channel = models.ForeignKey(Channel, models.CASCADE, related_name="notices")
    recipient = models.TextField(blank=True)
    title = models.TextField()
    body = models.TextField()
    attempts = models.IntegerField(default=0)
    due_at = models.DateTimeField(auto_now_add=True)
