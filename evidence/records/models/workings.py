"""What was worked out from a log, and is kept for a while so as not to read it all again."""

from django.db import models

from apeportal.workspaces.models import WorkspaceModel
from evidence.records.models.columns import UNCHECKED
from evidence.records.models.logs import Log


class Working(WorkspaceModel):
    """It can hold the log's text, so it is a file in the log store, under its own key."""

    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    name = models.TextField()
    blob = models.TextField()
    key = models.BinaryField()
    saved_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index("log", "name", name="working_of_log")]
