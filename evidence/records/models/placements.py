from django.contrib.postgres.fields import ArrayField
from django.db import models

from apeportal.workspaces.models import WorkspaceModel
from evidence.records.models.columns import UNCHECKED
from evidence.records.models.logs import Session
from evidence.records.models.subjects import Repository, Subject


class Placement(WorkspaceModel):
    """The repositories that verified evidence ties something to. `evidence.records.placements` keeps these rows."""

    repository = models.ForeignKey(Repository, related_name="+", **UNCHECKED)
    # The ids of any further ones. Nearly everything has just one, which an index can find.
    others = ArrayField(models.BigIntegerField(), default=list)

    class Meta:
        abstract = True


class SessionPlacement(Placement):
    session = models.OneToOneField(Session, primary_key=True, related_name="+", **UNCHECKED)

    class Meta:
        indexes = [models.Index("repository", name="session_placement")]


class SubjectPlacement(Placement):
    subject = models.OneToOneField(Subject, primary_key=True, related_name="+", **UNCHECKED)

    class Meta:
        indexes = [models.Index("repository", name="subject_placement")]
