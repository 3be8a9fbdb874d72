from django.db import models

from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.impact.models import Incident


class Fix(WorkspaceModel):
    """A person's word that a commit undoes the harm of the incident's hits that came before it.

    A history only grows, so without one every later release still holds those hits.
    """

    incident = models.ForeignKey(Incident, models.PROTECT, related_name="fixes", db_index=False)
    commit = DigestField()
    named_by = models.TextField()
    named_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint("incident", "commit", name="fix_commit")]
