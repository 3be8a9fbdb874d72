from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.urls import reverse

from apeportal.errors import Conflict
from apeportal.jobs.models import Job
from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.records.models import BY_REPOSITORY, ERASED, UNCHECKED, Envelope, Log, Note, Subject
from evidence.runtime.models import Execution

BY_PLACE = (BY_REPOSITORY, "ended_at", "subject")


class Status(models.TextChoices):
    AFFECTED = "affected"
    POSSIBLE = "possible"


class Advisory(WorkspaceModel):
    """The latest revision of an OSV record."""

    identifier = models.TextField(db_collation="C")
    # Its identifier and every alias that it has had, in upper case.
    names = ArrayField(models.TextField())
    summary = models.TextField(blank=True)
    record = models.BinaryField()
    modified_at = models.DateTimeField(null=True)
    withdrawn_at = models.DateTimeField(null=True)
    packages = ArrayField(models.TextField())
    # The names under which a log might know those packages.
    stems = ArrayField(models.TextField())
    revisions = models.IntegerField(default=1)
    received_at = models.DateTimeField()
    # The portal has saved a search for it. It does so once, so that people can stop watching.
    announced = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "identifier", name="advisory_identifier")]
        indexes = [
            GinIndex("names", name="advisory_names"),
            GinIndex("stems", name="advisory_stems"),
            models.Index("workspace", "received_at", "id", name="advisory_time"),
        ]

    def get_absolute_url(self) -> str:
        return reverse("advisory", args=[self.pk])


class Feed(WorkspaceModel):
    """An address that serves OSV records, and is read on a schedule."""

    url = models.TextField()
    etag = models.TextField(blank=True)
    read_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "url", name="feed_url")]

    @property
    def host(self) -> str:
        """The only part of the address that is shown, since the rest may contain a token."""
        return urlsplit(self.url).netloc


class Label(WorkspaceModel):
    """A person's word that the server or harness which logs call `label` is, or is not, this package."""

    package = models.TextField()
    label = models.TextField()
    confirmed = models.BooleanField()
    decided_by = models.TextField()
    decided_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "package", "label", name="label_package")]

    @property
    def name(self) -> str:
        """The package as people write it. One of any ecosystem has no prefix."""
        return self.package.removeprefix(":")


class SavedSearch(WorkspaceModel):
    name = models.TextField()
    # The parameters of `Query.read`.
    query = models.JSONField()
    # Its matches are right for this reading of the workspace's clock, and for the advisories and labels of this digest.
    clock = models.BigIntegerField(default=0)
    basis = models.TextField(blank=True)
    ran_at = models.DateTimeField(null=True)
    affected = models.IntegerField(default=0)
    possible = models.IntegerField(default=0)
    saved_by = models.TextField()
    saved_at = models.DateTimeField(auto_now_add=True)
    freezing = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")

    def get_absolute_url(self) -> str:
        return reverse("saved-search", args=[self.pk])

    @property
    def is_current(self) -> bool:
        return self.ran_at is not None and self.clock == self.workspace.clock


class Activity(WorkspaceModel):
    """The components in an execution's events that are in no log: before it is sealed, or late ones."""

    execution = models.ForeignKey(Execution, models.CASCADE, related_name="+", db_index=False)
    late = models.BooleanField()
    components = ArrayField(models.IntegerField(), default=list)

    class Meta:
        constraints = [models.UniqueConstraint("execution", "late", name="activity_once")]


class Match(WorkspaceModel):
    """A hit: a subject, a log that no evidence cites, or a running execution.

    It is of a saved search when that last ran, or of an incident when that was closed.
    """

    search = models.ForeignKey(SavedSearch, models.CASCADE, null=True, related_name="matches", db_index=False)
    incident = models.ForeignKey("Incident", models.PROTECT, null=True, related_name="final_matches", db_index=False)
    subject = models.ForeignKey(Subject, null=True, related_name="+", **UNCHECKED)
    log = models.ForeignKey(Log, null=True, related_name="+", **UNCHECKED)
    execution = models.ForeignKey(Execution, null=True, related_name="+", **UNCHECKED)
    status = models.TextField(choices=Status)
    logs = ArrayField(models.TextField())
    # As the hit has them, so that very many matches can be sorted and traced without reading their subjects.
    # The first two are empty unless it is a subject.
    commit = DigestField(blank=True)
    repository = models.TextField(blank=True, db_collation="C")
    ended_at = models.DateTimeField()

    class Meta:
        indexes = [
            models.Index("search", "subject", "log", name="match_subject"),
            models.Index("search", "status", "id", name="match_status"),
            models.Index("search", "commit", "id", name="match_commit"),
            models.Index("search", *BY_PLACE, name="match_repository"),
            models.Index("incident", *BY_PLACE, name="match_final_repository", condition=Q(incident__isnull=False)),
            models.Index("incident", "subject", name="match_incident", condition=Q(incident__isnull=False)),
        ]

    @property
    def key(self) -> "MatchKey":
        return self.subject_id, self.log_id, str(self.execution_id) if self.execution_id else None


# What a hit and its match have in common: the id of a subject, or else of a log, or else of an execution.
MatchKey = tuple[int | None, int | None, str | None]


class Difference(WorkspaceModel):
    """What one run of a saved search changed."""

    search = models.ForeignKey(SavedSearch, models.CASCADE, related_name="differences")
    at = models.DateTimeField(auto_now_add=True)
    new = models.IntegerField()
    changed = models.IntegerField()
    gone = models.IntegerField()
    # The first of those hits, each with `subject`, `log` or `execution`, `before` and `after`.
    examples = models.JSONField()


class Incident(WorkspaceModel):
    """While it is open, its search's hits are stopped at the gate and their logs are held."""

    title = models.TextField()
    search = models.ForeignKey(SavedSearch, models.PROTECT, related_name="incidents")
    aware_at = models.DateTimeField()
    # When a fix or a mitigation became available, which starts one of the reporting clocks.
    fix_available_at = models.DateTimeField(null=True)
    # Verdicts are right for this `Search.basis`.
    basis = models.TextField(blank=True, default="")
    # For each reporting duty that was met, by name: `at` and `by`.
    reported = models.JSONField(default=dict)
    opened_by = models.TextField()
    opened_at = models.DateTimeField(auto_now_add=True)
    closed_at = models.DateTimeField(null=True)
    # Its search's result when it was closed.
    record = models.ForeignKey("Snapshot", models.PROTECT, null=True, related_name="+")
    conclusion_note = models.ForeignKey(Note, models.PROTECT, null=True, related_name="+")
    # From release 0.1.0, which also wrote it into the trail.
    plain_conclusion = models.TextField(blank=True)
    secrets_job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint("search", condition=Q(closed_at=None), name="incident_open")]

    def get_absolute_url(self) -> str:
        return reverse("incident", args=[self.pk])

    def require_open(self) -> None:
        self.refresh_from_db()
        if self.closed_at:
            raise Conflict("This incident is closed.")

    @property
    def state(self) -> str:
        return "closed" if self.closed_at else "open"

    @property
    def matches(self) -> "models.Manager[Match]":
        return self.final_matches if self.closed_at else self.search.matches

    @property
    def conclusion(self) -> str:
        return (self.conclusion_note.text or ERASED) if self.conclusion_note else self.plain_conclusion

    @property
    def secrets(self) -> dict | None:
        """The result of the latest scan for secrets and personal data, once it has finished."""
        if self.secrets_job and self.secrets_job.result:
            return self.secrets_job.result
        return None


class Triage(WorkspaceModel):
    """The latest decision on a subject. The trail has the earlier ones."""

    class State(models.TextChoices):
        INVESTIGATING = "investigating"
        COMPROMISED = "compromised"
        CLEARED = "cleared"
        REMEDIATED = "remediated"

    CLEARING = (State.CLEARED, State.REMEDIATED)

    incident = models.ForeignKey(Incident, models.PROTECT, related_name="triages", db_index=False)
    subject = models.ForeignKey(Subject, related_name="+", **UNCHECKED)
    state = models.TextField(choices=State)
    reason = models.ForeignKey(Note, models.PROTECT, null=True, related_name="+", db_index=False)
    # From release 0.1.0, which also wrote it into the trail.
    plain_reason = models.TextField(blank=True)
    # The hit as it was decided on. A clearance does not reach a later log, or a graver status.
    status = models.TextField(choices=Status)
    logs = ArrayField(models.TextField())
    # Then it stays a hit while the incident is open, whatever becomes of advisories and labels.
    was_compromised = models.BooleanField(default=False)
    decided_by = models.TextField()
    decided_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint("incident", "subject", name="triage_subject")]

    @property
    def note(self) -> str:
        return (self.reason.text or ERASED) if self.reason else self.plain_reason

    def clears(self, status: str, logs: list[str]) -> bool:
        """Whether this decision lets a hit with that status and those logs through the gate."""
        covers = set(logs) <= set(self.logs) and status in (self.status, Status.POSSIBLE)
        return self.state in self.CLEARING and covers


class Snapshot(WorkspaceModel):
    """A saved search's result, frozen as signed evidence. The statement's subject is the digest of `result`."""

    search = models.ForeignKey(SavedSearch, models.PROTECT, related_name="snapshots")
    envelope = models.ForeignKey(Envelope, models.PROTECT, related_name="+")
    result = models.BinaryField()
    # For each hit its reasons, with line numbers of `messages` for their text. Earlier releases kept none.
    reasons = models.BinaryField(null=True)
    messages = models.ForeignKey(Note, models.PROTECT, null=True, related_name="+")
    hits = models.IntegerField()
    frozen_by = models.TextField()
    frozen_at = models.DateTimeField(auto_now_add=True)

    def get_absolute_url(self) -> str:
        return reverse("frozen", args=[self.pk])


class TextSearch(WorkspaceModel):
    """A search for text inside logs. Its term is the job's file, encrypted in the log store."""

    job = models.OneToOneField(Job, models.CASCADE, related_name="+")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")

    def get_absolute_url(self) -> str:
        return reverse("text-search", args=[self.pk])


class TextHit(WorkspaceModel):
    search = models.ForeignKey(TextSearch, models.CASCADE, related_name="hits", db_index=False)
    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    occurrences = models.IntegerField()

    class Meta:
        constraints = [models.UniqueConstraint("search", "log", name="text_hit_log")]
