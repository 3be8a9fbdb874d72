from django.db import models

from apeportal.workspaces.models import WorkspaceModel
from evidence.records.models import Subject


class Share(WorkspaceModel):
    """How many lines a commit adds, lock files aside, and how many of those were traced to an agent.

    It is a cache, which is worked out again when the subject or the tracing code changes.
    """

    subject = models.OneToOneField(Subject, related_name="+", on_delete=models.DO_NOTHING, db_constraint=False)
    revision = models.BigIntegerField()
    version = models.TextField()
    agent = models.BigIntegerField()
    added = models.BigIntegerField()
