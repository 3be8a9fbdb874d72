"""What keeps a stored log, for how long, who may read it, and what it holds."""

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.urls import reverse

from apeportal.jobs.models import Job
from apeportal.workspaces.models import WorkspaceModel
from evidence.records.models import UNCHECKED, Log, Note


class Hold(WorkspaceModel):
    """A legal hold. It covers the sessions of its logs, of its commits, and of its repositories within its period."""

    logs = ArrayField(models.TextField(), default=list)
    subjects = ArrayField(models.TextField(), default=list)
    # Names or globs. With none, a period covers every repository.
    repositories = ArrayField(models.TextField(), default=list)
    # UTC days, both included.
    first_day = models.DateField(null=True)
    last_day = models.DateField(null=True)
    reason = models.ForeignKey(Note, models.PROTECT, related_name="+")
    # When the answer is due, if a regulator's or a court's request is the reason.
    due_on = models.DateField(null=True)
    placed_by = models.TextField()
    placed_at = models.DateTimeField(auto_now_add=True)
    release_reason = models.ForeignKey(Note, models.PROTECT, null=True, related_name="+")
    released_by = models.TextField(blank=True)
    released_at = models.DateTimeField(null=True)

    def get_absolute_url(self) -> str:
        return reverse("hold", args=[self.pk])

    @property
    def is_broad(self) -> bool:
        return bool(self.repositories or self.first_day or self.last_day)

    @property
    def state(self) -> str:
        return "released" if self.released_at else "active"


class Rule(WorkspaceModel):
    """How long logs are kept. Starting one and ending one both wait for a preview of what would then be deleted."""

    class State(models.TextChoices):
        DRAFT = "draft"
        ACTIVE = "active"
        ENDING = "ending"
        ENDED = "ended"

    IN_FORCE = (State.ACTIVE, State.ENDING)

    # A name or a glob. An empty repository or process type stands for any.
    repository = models.TextField(blank=True)
    process_type = models.TextField(blank=True)
    months = models.IntegerField()
    # Whether an expired log is also deleted from the registries that are connected with `--erase`.
    removes_copies = models.BooleanField(default=False)
    state = models.TextField(choices=State, default=State.DRAFT)
    preview = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    set_by = models.TextField()
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "retention rule"
        constraints = [models.CheckConstraint(condition=Q(months__gte=6), name="rule_floor")]

    def get_absolute_url(self) -> str:
        return reverse("retention-rule", args=[self.pk])


class Restriction(WorkspaceModel):
    """Why a stored log may not be read."""

    class Cause(models.TextChoices):
        OFFICER = "officer", "A compliance officer restricted it."
        REPEAT = "repeat", "It continues or repeats a session that was erased."
        REQUEST = "request", "An erasure request concerns it, and could not deal with it."
        LEDGER = "ledger", "It was deleted, but a hold covers the copy that came back. It goes when the hold ends."

    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    cause = models.TextField(choices=Cause)
    # The request from whose page an officer placed it. Withdrawing that request lifts it.
    erasure = models.ForeignKey("retention.Erasure", models.PROTECT, null=True, related_name="+")
    placed_by = models.TextField()
    placed_at = models.DateTimeField(auto_now_add=True)
    lifted_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index("log", name="restriction_log")]


class Inventory(WorkspaceModel):
    """The kinds of personal data and secrets that were detected in one log."""

    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    kinds = ArrayField(models.TextField(), default=list)
    # By kind, how many there are.
    counts = models.JSONField(default=dict)
    # The first of each kind, as kind, event, start and end.
    positions = models.JSONField(default=list)

    class Meta:
        constraints = [models.UniqueConstraint("log", name="inventory_log")]
        indexes = [GinIndex("kinds", name="inventory_kinds")]
