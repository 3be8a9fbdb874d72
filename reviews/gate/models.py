from typing import Any, cast

import msgspec
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.fields.json import KeyTransform
from django.urls import reverse

from apeportal.workspaces.models import DigestField, WorkspaceModel, append_only
from evidence.findings.holding import FileState
from evidence.records.models import UNCHECKED, Envelope, Log, Subject
from reviews.policies.fixed_checks import NO_COMMIT, REJECTED
from reviews.policies.reasons import Basis, Derived, Reason


class StructField(models.JSONField):
    """A JSON column whose value is a `shape` in Python."""

    shape: Any

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        value = super().from_db_value(value, expression, connection)
        if value is None or isinstance(expression, KeyTransform):
            return value
        return msgspec.convert(value, self.shape)

    def get_prep_value(self, value: Any) -> Any:
        return super().get_prep_value(msgspec.to_builtins(value))

    def deconstruct(self) -> Any:
        """Migrations see plain JSON, so that they do not depend on today's structs."""
        name, _, args, options = super().deconstruct()
        return name, "django.db.models.JSONField", args, options

    def clone(self) -> Any:
        _, _, args, options = self.deconstruct()
        return models.JSONField(*args, **options)


class ReasonsField(StructField):
    shape = list[Reason]


class BasisField(StructField):
    shape = Basis


class DerivedField(StructField):
    shape = list[Derived]


class FileStatesField(StructField):
    shape = list[FileState]


class Outcome(models.TextChoices):
    PASS = "pass"
    BLOCK = "block"
    ESCALATE = "escalate"


class PolicyVersion(WorkspaceModel):
    """A workspace's policy as it was saved. Version 0, with no rules, has no row."""

    number = models.IntegerField()
    document = models.JSONField()
    digest = DigestField()
    author = models.TextField()
    change = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "number", name="policy_number")]
        triggers = append_only()


class Verdict(WorkspaceModel):
    """A subject's verdict for one repository. A new row is made when the outcome or its reasons change."""

    subject = models.ForeignKey(Subject, related_name="verdicts", **UNCHECKED)
    repository = models.TextField(blank=True)
    current = models.BooleanField(default=True)
    outcome = models.TextField(choices=Outcome)
    reasons = cast(list[Reason], ReasonsField())
    # What a reviewer would be signing off.
    basis = cast(Basis, BasisField())
    rules = ArrayField(models.TextField(), default=list)
    # The names of the reviewers whose approvals count, and how many its escalations need.
    approvers = ArrayField(models.TextField(), default=list)
    approvals_needed = models.SmallIntegerField(default=0)
    # The escalations that approvals of something else answer. They are not among its reasons.
    derived = cast(list[Derived], DerivedField(default=list))
    # The digest of the emergency exception's statement, if only that lets it pass.
    exception = models.TextField(blank=True, default="")
    # Of its subject's verdicts, this is the one that its pipeline gets, and that lists show.
    shown = models.BooleanField(default=False)
    # The repository is in observe mode: `outcome` is what would have happened, and the gate answers "pass".
    observed = models.BooleanField(default=False)
    # The policy versions under which it was first reached, and last confirmed.
    first_policy_version = models.IntegerField(default=0)
    policy_version = models.IntegerField(default=0)
    # The ids of the subjects that are other digests of the same thing. Their revisions make it stale too.
    twins = ArrayField(models.BigIntegerField(), default=list)
    # The workspace's clock when it was last worked out. It is stale once a later revision exists.
    clock = models.BigIntegerField()
    # The version of the code that last worked it out. It is stale under any other.
    code = models.TextField(blank=True, default="")
    created_at = models.DateTimeField(auto_now_add=True)

    # True only of one that is not stored, since findings are on their way.
    is_provisional = False

    class Meta:
        constraints = [
            models.UniqueConstraint("subject", "repository", condition=Q(current=True), name="verdict_current")
        ]
        indexes = [
            models.Index("workspace", "created_at", name="verdict_time"),
            models.Index(
                "workspace",
                "outcome",
                "subject",
                name="verdict_not_pass",
                condition=Q(current=True, shown=True) & ~Q(outcome="pass"),
            ),
        ]

    @property
    def needs_reviewer(self) -> bool:
        if self.observed:
            return False
        if NO_COMMIT in self.rules:
            return len(self.approvers) < self.approvals_needed and REJECTED not in self.rules
        return self.outcome == Outcome.ESCALATE or bool(self.exception)

    def is_like(self, other: "Verdict") -> bool:
        """Whether one sign-off would answer both."""
        return (self.outcome, self.basis) == (other.outcome, other.basis)


class Review(WorkspaceModel):
    """An escalated subject in one repository. With no repository, it is for the one that the evidence claims."""

    class State(models.TextChoices):
        OPEN = "open"
        APPROVED = "approved"
        REJECTED = "rejected"
        # No longer needed: the subject passes or is blocked for another reason.
        CLOSED = "closed"

    class Severity(models.IntegerChoices):
        HIGH = 0
        NORMAL = 1
        LOW = 2

    subject = models.ForeignKey(Subject, related_name="reviews", **UNCHECKED)
    repository = models.TextField(blank=True)
    state = models.TextField(choices=State, default=State.OPEN)
    basis = DigestField()
    reasons = cast(list[Reason], ReasonsField())
    opened_at = models.DateTimeField()
    # The rules that escalated, sorted. Reviews with the same rules have one cause.
    rules = ArrayField(models.TextField(), default=list)
    severity = models.SmallIntegerField(choices=Severity, default=Severity.NORMAL)
    # As the evidence that counts for this repository claims them.
    title = models.TextField(blank=True)
    owner = models.TextField(blank=True)
    claimed_repository = models.TextField(blank=True)
    pull_request = models.TextField(blank=True)
    # The id of one of its sessions. Reviews with no pull request are queued together by it.
    session = models.BigIntegerField(null=True)
    # As its verdict has them.
    approvals = models.SmallIntegerField(default=0)
    approvals_needed = models.SmallIntegerField(default=1)
    has_exception = models.BooleanField(default=False)
    due_at = models.DateTimeField(null=True)
    # People have yet to be told that it waits, or what the evaluator found.
    notice_due = models.BooleanField(default=False)
    overdue_announced = models.BooleanField(default=False)
    assignee = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    awaits_answer = models.BooleanField(default=False)
    # The owner has had the last word in its thread.
    is_answered = models.BooleanField(default=False)
    # False if it opened only because the process is recent.
    asked = models.BooleanField(default=False)
    # A reviewer reopened it, and nobody has signed since.
    reopened = models.BooleanField(default=False)
    # The statement digests of approvals that stopped counting when it was reopened.
    set_aside = ArrayField(models.TextField(), default=list)

    class Meta:
        constraints = [models.UniqueConstraint("subject", "repository", name="review_once")]
        indexes = [models.Index("workspace", "state", "opened_at", name="review_queue")]

    def get_absolute_url(self) -> str:
        return reverse("review", args=[self.pk])

    def fellows(self) -> "models.QuerySet[Review]":
        """The other open reviews of its pull request or, if it has none, of its session."""
        same = Q(pull_request=self.pull_request) & (Q() if self.pull_request else Q(session=self.session or 0))
        here = Q(repository=self.place) & ~Q(repository="") | Q(repository="", claimed_repository=self.place)
        return Review.objects.filter(same, here, workspace=self.workspace_id, state=self.State.OPEN).exclude(pk=self.pk)

    @property
    def shown_title(self) -> str:
        return self.subject.shown_title or self.title

    @property
    def place(self) -> str:
        """The repository to show: the one that the gate was told, or else the one that the evidence claims."""
        return self.repository or self.claimed_repository


class SignOff(WorkspaceModel):
    """An index of the sign-offs made here. The gate reads the signed statements."""

    class Decision(models.TextChoices):
        APPROVE = "approve"
        REJECT = "reject"

    review = models.ForeignKey(Review, models.PROTECT, related_name="sign_offs")
    envelope = models.OneToOneField(Envelope, models.PROTECT, related_name="+")
    reviewer = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    decision = models.TextField(choices=Decision)
    reason = models.TextField()
    basis = DigestField()
    signed_at = models.DateTimeField()
    rules = ArrayField(models.TextField(), default=list)
    with_passkey = models.BooleanField(default=False)

    class Meta:
        triggers = append_only()


class EmergencyException(WorkspaceModel):
    """An index of the times that a waiting commit was let through. The gate reads the signed statements."""

    review = models.ForeignKey(Review, models.PROTECT, related_name="exceptions")
    envelope = models.OneToOneField(Envelope, models.PROTECT, related_name="+")
    author = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    reason = models.TextField()
    signed_at = models.DateTimeField()
    with_passkey = models.BooleanField(default=False)

    class Meta:
        triggers = append_only()


class OwnersSignOff(WorkspaceModel):
    """Before a log lost its owner's name, the sign-off with this statement digest was seen to be that person's."""

    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    digest = DigestField()

    class Meta:
        constraints = [models.UniqueConstraint("log", "digest", name="owners_sign_off_once")]


class ContentMatch(WorkspaceModel):
    """Whether a change holds the content of a finding. It outlives both the change and the log."""

    change = DigestField()
    content = DigestField()
    # The version of the rules that worked it out.
    version = models.IntegerField()
    # The commit that the change says it is of. Empty if it cannot be read.
    commit = models.TextField(blank=True)
    is_held = models.BooleanField()
    files = cast(list[FileState], FileStatesField())

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "change", "content", name="content_match_once")]


class Clearance(WorkspaceModel):
    """Before a component's name was erased, a rule was seen to give a subject the same answer without it."""

    component = models.IntegerField()
    # As `reviews.policies.evaluate.clearance_key` gives it.
    question = DigestField()

    class Meta:
        constraints = [models.UniqueConstraint("component", "question", name="clearance_once")]


class Sweep(WorkspaceModel):
    """Every subject that changed up to this reading of the workspace's clock has been judged."""

    clock = models.BigIntegerField(default=0)
    # Since this revision of the whole workspace, the subjects with ids below `backlog` have yet to be judged.
    revision = models.BigIntegerField(default=0)
    backlog = models.BigIntegerField(default=0)
    # The version of the code that last swept.
    code = models.TextField(blank=True, default="")

    class Meta:
        constraints = [models.UniqueConstraint("workspace", name="sweep_workspace")]


class DeferredQuestion(WorkspaceModel):
    """The gate answered this, but could not yet put it on record or open its review."""

    value = DigestField()
    repository = models.TextField(blank=True)

    class Meta:
        indexes = [models.Index("workspace", name="deferred_question")]


class GateRequest(WorkspaceModel):
    """The gate was asked about this digest for this repository, whether or not any evidence had arrived."""

    value = DigestField()
    repository = models.TextField()
    asked_at = models.DateTimeField(auto_now_add=True)
    outcome = models.TextField(choices=Outcome)
    rules = ArrayField(models.TextField(), default=list)
    # The commit status that the forge has, and when to try to bring it up to date.
    posted = models.TextField(blank=True)
    post_at = models.DateTimeField(null=True)
    attempts = models.IntegerField(default=0)
    error = models.TextField(blank=True)

    class Meta:
        db_table = "gate_inquiry"
        constraints = [models.UniqueConstraint("workspace", "value", "repository", name="inquiry_once")]
        indexes = [
            models.Index("workspace", "asked_at", "id", name="inquiry_time"),
            models.Index("workspace", "post_at", name="inquiry_to_post", condition=Q(post_at__isnull=False)),
        ]


class Forge(WorkspaceModel):
    """A GitHub or GitLab server, which gets commit statuses and gives diffs."""

    class Kind(models.TextChoices):
        GITHUB = "github", "GitHub"
        GITLAB = "gitlab", "GitLab"

    kind = models.TextField(choices=Kind)
    # The repositories at or below this name, such as github.com/acme.
    prefix = models.TextField()
    api_url = models.TextField()
    token = models.BinaryField()
    # The forge asked for no calls until then.
    paused_until = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "prefix", name="forge_prefix")]
