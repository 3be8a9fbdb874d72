from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse

from apeportal.jobs.models import Job
from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.records.models import TrustedKey


class System(WorkspaceModel):
    """An AI system in the Act's sense. Evidence does not say which one it concerns, so an officer does."""

    class Role(models.TextChoices):
        PROVIDER = "provider"
        DEPLOYER = "deployer"
        BOTH = "both", "Provider and deployer"

    class Risk(models.TextChoices):
        ANNEX_III = "high-annex-iii", "High-risk under Article 6(2) and Annex III"
        ANNEX_I = "high-annex-i", "High-risk under Article 6(1) and Annex I"
        NOT_HIGH = "not-high", "Not high-risk"
        UNDECIDED = "undecided", "Not yet classified"

    name = models.TextField()
    purpose = models.TextField()
    role = models.TextField(choices=Role)
    risk = models.TextField(choices=Risk)
    overseers = ArrayField(models.TextField(), default=list)
    # A process belongs to it if it matches every one of these lists that is not empty.
    repositories = ArrayField(models.TextField(), default=list)
    agents = ArrayField(models.TextField(), default=list)
    process_types = ArrayField(models.TextField(), default=list)

    class Meta:
        verbose_name = "AI system"
        constraints = [models.UniqueConstraint("workspace", "name", name="system_name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("system", args=[self.pk])


class Export(WorkspaceModel):
    """A report or bundle. Its zip is its job's export: see `apeportal.jobs.exports`."""

    class Kind(models.TextChoices):
        AI_ACT = "ai-act", "AI Act log report"
        SUBJECT = "subject", "Evidence bundle for one commit"
        INCIDENT = "incident", "Evidence bundle for one incident"
        SAMPLE = "sample", "Sample of commits"

    kind = models.TextField(choices=Kind)
    # What was asked for, in words.
    scope = models.TextField()
    first_day = models.DateField(null=True)
    last_day = models.DateField(null=True)
    system = models.ForeignKey(System, models.SET_NULL, null=True, related_name="exports")
    subject = DigestField(blank=True)
    incident = models.BigIntegerField(null=True)
    sample_size = models.IntegerField(null=True)
    seed = models.TextField(blank=True)
    with_logs = models.BooleanField(default=False)
    commit_list_digest = DigestField(blank=True)
    recipient = models.TextField(blank=True)
    author = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)
    job = models.OneToOneField(Job, models.PROTECT, null=True, related_name="+")

    # The rest is filled in when the zip is complete.
    digest = DigestField(blank=True)
    key = models.ForeignKey(TrustedKey, models.PROTECT, null=True, related_name="+")
    size = models.BigIntegerField(default=0)
    pieces = models.IntegerField(default=0)
    totals = models.JSONField(default=dict)
    attention = models.JSONField(default=list)
    # False for a report that was made before `ExportedLogs` were recorded.
    logs_noted = models.BooleanField(default=False)

    class Meta:
        verbose_name = "report"
        indexes = [models.Index("workspace", "created_at", name="export_time")]

    def get_absolute_url(self) -> str:
        return reverse("report", args=[self.pk])

    @property
    def shown_scope(self) -> str:
        """The scope in the glossary's words. The stored one is also in the trail and the API."""
        return f"commit {self.subject}" if self.kind == self.Kind.SUBJECT else self.scope

    @property
    def filename(self) -> str:
        which = self.subject[:12] or self.incident or f"{self.first_day}-to-{self.last_day}"
        return f"{self.kind}-{which}.zip"


class ExportedLogs(WorkspaceModel):
    """A batch of the logs that a report lists or, `with_text`, includes. It outlives the zip."""

    export = models.ForeignKey(Export, models.CASCADE, related_name="logs")
    ids = ArrayField(models.BigIntegerField())
    with_text = models.BooleanField()


class Schedule(WorkspaceModel):
    class Every(models.TextChoices):
        WEEK = "week"
        MONTH = "month"
        QUARTER = "quarter"
        YEAR = "year"

    every = models.TextField(choices=Every)
    system = models.ForeignKey(System, models.CASCADE, null=True, related_name="schedules")
    recipient = models.TextField(blank=True)
    # The first day of the period that it reports on next.
    next_day = models.DateField()
