"""Events wait in the log store. These rows hold ids, counts and times."""

import uuid
from datetime import timedelta
from functools import cached_property

import msgspec
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from apeportal.storage import store
from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.records.models import UNCHECKED, Envelope, Log, Subject
from evidence.runtime.findings import NEVER_COMPLETED, Finding, Watch

STALLED_AFTER = timedelta(hours=1)


class Execution(WorkspaceModel):
    """An agent's run that a runtime reports as events. Once it ends, it is sealed into a log with evidence.

    Or, if it has a `stream`, the OpenTelemetry that has come for one session since its last log. That gets no evidence.
    """

    class Status(models.TextChoices):
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"
        ABANDONED = "abandoned"  # the portal gave up waiting
        ERASED = "erased"  # before it was sealed

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    reporter = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    # Erased with the events, since an id can name a person. Its keyed hash still recognises a retry.
    external_id = models.TextField()
    external_hash = DigestField()
    # The keyed hash of what the start said about the agent, subject, parent and replay.
    identity = DigestField()
    agent_name = models.TextField()
    agent_version = models.TextField(blank=True)
    harness = models.JSONField(null=True)
    subject = models.JSONField(null=True)
    parent = models.ForeignKey("self", models.PROTECT, null=True, related_name="children")
    replay = models.OneToOneField("Replay", models.PROTECT, null=True, related_name="variant")

    status = models.TextField(choices=Status, default=Status.RUNNING)
    started_at = models.DateTimeField()
    heard_at = models.DateTimeField()
    completed_at = models.DateTimeField(null=True)
    last_sequence = models.BigIntegerField(null=True)
    events = models.IntegerField(default=0)
    late_events = models.IntegerField(default=0)
    size = models.BigIntegerField(default=0)
    watch = models.JSONField(default=dict)
    has_findings = models.BooleanField(default=False)

    log = models.ForeignKey(Log, null=True, related_name="+", **UNCHECKED)
    envelope = models.ForeignKey(Envelope, null=True, related_name="+", **UNCHECKED)
    # From then on it takes no events.
    erased_at = models.DateTimeField(null=True)

    # The keyed hash of the reporter, and of the session or trace that its telemetry is of.
    stream = DigestField(blank=True, default="")
    # True while the stream's records go here. Then null, which lets another row be the stream's open one.
    is_open = models.BooleanField(null=True)
    # Up to then, it named no component that the stream's latest log lacks.
    checked_at = models.DateTimeField(null=True)
    component_marks = ArrayField(models.TextField(), default=list)

    class Meta:
        constraints = [
            models.UniqueConstraint("workspace", "reporter", "external_hash", name="execution_once"),
            models.UniqueConstraint("workspace", "stream", "is_open", name="execution_stream"),
        ]
        indexes = [
            models.Index("workspace", "started_at", "id", name="execution_time"),
            models.Index("workspace", "heard_at", name="execution_unsealed", condition=Q(log=None, erased_at=None)),
            models.Index("workspace", "started_at", name="execution_findings", condition=Q(has_findings=True)),
            models.Index("workspace", "external_hash", name="execution_external"),
            models.Index("log", name="execution_log"),
        ]

    def get_absolute_url(self) -> str:
        return reverse("execution", args=[self.pk])

    @property
    def session_id(self) -> str:
        return session_id_of(self.pk)

    @cached_property
    def within_replay(self) -> "Replay | None":
        """The replay whose variant this is, or whose variant delegated it."""
        execution = self
        while execution.replay_id is None and execution.parent:
            execution = execution.parent
        return execution.replay

    @property
    def is_running(self) -> bool:
        return self.status == self.Status.RUNNING

    @property
    def findings(self) -> list[Finding]:
        findings = list(Watch.load(self.watch).findings.values())
        if self.is_running and not self.stream and timezone.now() - self.heard_at > STALLED_AFTER:
            findings.insert(0, Finding(NEVER_COMPLETED, 1))
        return findings

    @property
    def tone(self) -> str:
        return {"running": "quiet", "succeeded": "good", "abandoned": "warn", "erased": "quiet"}.get(self.status, "bad")

    def keep_watch(self, watch: Watch) -> None:
        self.watch = msgspec.to_builtins(watch)
        self.has_findings = bool(watch.findings)


def session_id_of(execution: uuid.UUID) -> str:
    return f"execution-{execution}"


class Delivery(WorkspaceModel):
    """The events of one request. Once they are sealed or erased, the row only recognises a retry."""

    execution = models.ForeignKey(Execution, models.PROTECT, related_name="deliveries", db_index=False)
    # Keyed hashes of the Idempotency-Key and of the body.
    name = DigestField()
    fingerprint = DigestField()
    count = models.IntegerField()
    last_sequence = models.BigIntegerField(null=True)
    late = models.BooleanField(default=False)
    # Impact search has not yet read its components.
    unindexed = models.BooleanField(default=False)
    received_at = models.DateTimeField()
    blob = models.TextField(blank=True)
    key = models.BinaryField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint("execution", "name", name="delivery_once")]
        indexes = [
            models.Index("execution", "id", name="delivery_order"),
            models.Index("workspace", "id", name="delivery_stored", condition=~Q(blob="")),
            models.Index("workspace", "id", name="delivery_unindexed", condition=Q(unindexed=True, key__isnull=False)),
            models.Index("workspace", name="delivery_forgotten", condition=Q(key=None) & ~Q(blob="")),
        ]

    def read(self) -> bytes:
        return store.get(self.blob, self.key or b"")


class Trace(WorkspaceModel):
    """Says which session a trace is of. Often only its root span names that, and it arrives last."""

    # The `Execution.stream` of the trace, and of the session.
    stream = DigestField()
    home = DigestField()
    seen_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "stream", name="trace_once")]
        indexes = [
            models.Index("workspace", "home", name="trace_home"),
            models.Index("workspace", "seen_at", name="trace_time"),
        ]


class Allowance(WorkspaceModel):
    """An admin's word that what this user's tokens report counts at the gate."""

    reporter = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    # A name or a glob. Only `*` also covers a gate that is told no repository.
    repository = models.TextField()
    added_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "reporter", "repository", name="allowance_once")]


class Adapter(WorkspaceModel):
    """Where a runtime takes replay requests for the executions that one reporter sends."""

    name = models.TextField()
    url = models.TextField()
    reporter = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    # Seconds from the call until the variant must be complete.
    timeout = models.IntegerField()
    removed_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "name", name="adapter_name", condition=Q(removed_at=None))]

    def __str__(self) -> str:
        return self.name


class Replay(WorkspaceModel):
    """A request to run an execution again with one thing changed. The new execution is its variant."""

    class State(models.TextChoices):
        PROPOSED = "proposed"
        DECLINED = "declined"
        CALLING = "calling"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"
        TIMED_OUT = "timed out"

    class Intervention(models.TextChoices):
        WITHHOLD_RESULT = "withhold-result", "Withhold a tool's result"
        REPLACE_RESULT = "replace-result", "Replace a tool's result"
        REPLACE_MODEL = "replace-model", "Replace the model"

    UNDER_WAY = (State.CALLING, State.RUNNING)
    RETRYABLE = (State.FAILED, State.TIMED_OUT)

    # The idempotency key of every call to the adapter, and what the variant names.
    key = models.UUIDField(default=uuid.uuid4, unique=True)
    source = models.ForeignKey(Execution, models.PROTECT, related_name="replays")
    adapter = models.ForeignKey(Adapter, models.PROTECT, related_name="+")
    intervention = models.TextField(choices=Intervention)
    sequence = models.BigIntegerField()
    # A reference that the runtime resolves, or a model's name.
    replacement = models.TextField(blank=True)
    replacement_digest = DigestField(blank=True)
    reason = models.TextField()
    cost_bearer = models.TextField()
    requester = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    decider = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    state = models.TextField(choices=State, default=State.PROPOSED)
    attempts = models.IntegerField(default=0)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    deadline = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index("workspace", "state", name="replay_state")]

    def get_absolute_url(self) -> str:
        return reverse("replay", args=[self.pk])

    @property
    def tone(self) -> str:
        return "bad" if self.state in self.RETRYABLE else ""

    @property
    def arrived(self) -> Execution | None:
        """Its variant, once the runtime has started that."""
        return getattr(self, "variant", None)


class AwaitedReceipts(WorkspaceModel):
    """A subject whose verdict rests on the receipts for an assignment, and goes stale when those change."""

    assignment = DigestField()
    subject = models.ForeignKey(Subject, related_name="+", **UNCHECKED)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "assignment", "subject", name="awaited_once")]
