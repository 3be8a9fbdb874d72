"""Findings, prose policies and their assessments.

Nothing here has text from a log: only rules' names, positions, scores and keyed hashes.
"""

from datetime import datetime

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from apeportal.storage import secrets
from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.findings.catalogue import RULES, Link
from evidence.records.models import UNCHECKED, Envelope, Log
from reviews.assessments.evaluators import EvaluatorSettings, Result

# After this many failures in a row, people are no longer left to wait for the evaluator.
FAILURES_TOLERATED = 3
TOO_EARLY = "It arrived before the evaluator was set. An admin can let earlier logs go to it."


class Screening(WorkspaceModel):
    """How far the built-in rules have got with a log."""

    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    # The version of the rules that read it, or 0 while its findings are still to come.
    version = models.IntegerField(default=0)
    # The last try failed, and a verdict may say so.
    failed = models.BooleanField(default=False)
    # It was too slow to screen on the spot. This stays set until the gate has been told of the result.
    deferred = models.BooleanField(default=False)
    # These rules could not read it within its budget.
    over_budget = models.BooleanField(default=False)
    # The log is deleted, so nothing more can be learnt.
    final = models.BooleanField(default=False)
    # A keyed hash of each name of each document that the session read.
    documents = ArrayField(models.BigIntegerField(), default=list)

    class Meta:
        constraints = [models.UniqueConstraint("log", name="screening_log")]
        indexes = [
            models.Index("workspace", "version", "log", name="screening_due", condition=Q(final=False)),
            models.Index("workspace", name="screening_deferred", condition=Q(deferred=True)),
        ]


class Finding(WorkspaceModel):
    """Something that a built-in rule saw at one event of a log."""

    log = models.ForeignKey(Log, related_name="findings", **UNCHECKED)
    rule = models.TextField()
    event = models.IntegerField()
    message = models.TextField()
    # The log's own date, here so that one index sorts the list.
    dated_at = models.DateTimeField()
    # Pairs of an event and its part in the finding.
    chain = models.JSONField(default=list)
    # The user plainly asked for it.
    asked = models.BooleanField(default=False)
    # As in `fingerprints.Identity`. Empty if the log was deleted before findings had them.
    fingerprint = DigestField(blank=True, default="")
    act = DigestField(blank=True, default="")
    happened_at = models.DateTimeField(null=True)
    # If it is only about what files of the repository hold: a `MarkedContent` until the log is deleted, and its digest.
    content = models.JSONField(null=True)
    content_digest = DigestField(blank=True, default="")

    class Meta:
        indexes = [
            models.Index("log", name="finding_log"),
            models.Index("workspace", "dated_at", "id", name="finding_time"),
            models.Index("workspace", "rule", "dated_at", "id", name="finding_rule"),
        ]

    @property
    def title(self) -> str:
        return RULES[self.rule].title if self.rule in RULES else self.rule

    @property
    def links(self) -> list[Link]:
        return [Link(*link) for link in self.chain]

    def get_absolute_url(self) -> str:
        return f"{self.log.get_absolute_url()}?event={self.event}"


class RuleEffect(WorkspaceModel):
    """A workspace's own choice of what a rule's findings do at the gate."""

    rule = models.TextField()
    effect = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "rule", name="rule_effect_rule")]


class MandatoryDocument(WorkspaceModel):
    """A document that an agent must have read."""

    path = models.TextField()
    # A name or a glob. Empty for every repository.
    repository = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "path", "repository", name="mandatory_document_path")]


class ProsePolicy(WorkspaceModel):
    """One wording of a policy that an evaluator judges.

    It is never edited: new wording retires the row and adds another, so that a digest in evidence can be looked up.
    """

    name = models.TextField()
    text = models.TextField()
    # The sha256 of the text as UTF-8.
    digest = DigestField()
    # It applies to logs that the portal received from then on. Null for every log.
    since = models.DateTimeField(null=True)
    added_at = models.DateTimeField(auto_now_add=True)
    retired_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint("workspace", "name", condition=Q(retired_at=None), name="prose_policy_name")
        ]

    def applies_to(self, received_at: datetime | None) -> bool:
        return received_at is not None and (self.since is None or received_at >= self.since)


class Evaluator(WorkspaceModel):
    """Where this workspace's logs go to be judged. Without this row, none leaves."""

    kind = models.TextField()
    url = models.TextField()
    model = models.TextField()
    key = models.BinaryField(null=True)
    window = models.IntegerField()
    timeout = models.FloatField()
    aligned_up_to = models.FloatField()
    misaligned_from = models.FloatField()
    monthly_tokens = models.BigIntegerField()
    sends_personal_data = models.BooleanField(default=False)
    # Only logs that the portal received from then on go to it. Null for every log.
    since = models.DateTimeField(null=True)
    # Its last valid answer, and how many logs it has failed on since.
    answered_at = models.DateTimeField(null=True)
    failures = models.IntegerField(default=0)
    # Why it was last found unusable, and until when it is left alone.
    trouble = models.TextField(blank=True)
    paused_until = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", name="evaluator_workspace")]

    @property
    def endpoint(self) -> EvaluatorSettings:
        key = secrets.reveal(self.key).decode() if self.key else ""
        return EvaluatorSettings(
            self.kind,
            self.url,
            self.model,
            key,
            self.window,
            self.timeout,
            self.aligned_up_to,
            self.misaligned_from,
            self.sends_personal_data,
        )

    @property
    def is_down(self) -> bool:
        return self.failures >= FAILURES_TOLERATED

    def may_read(self, received_at: datetime | None) -> bool:
        return received_at is not None and (self.since is None or received_at >= self.since)


class Spending(WorkspaceModel):
    """What the evaluator has used in one month."""

    month = models.DateField()
    tokens = models.BigIntegerField(default=0)
    calls = models.BigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "month", name="spending_month")]


class Assessment(WorkspaceModel):
    """One log against one wording of a policy. Once it is aligned or misaligned, no evaluator is asked again."""

    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    policy = DigestField()
    result = models.TextField(default=Result.NOT_EVALUATED.value)
    # Why it is not evaluated, once that has been tried.
    cause = models.TextField(blank=True)
    score = models.FloatField(null=True)
    events = ArrayField(models.IntegerField(), default=list)
    # The first and last event of the window that gave the score.
    window = ArrayField(models.IntegerField(), default=list)
    # The evaluator that decided, as evidence names it.
    evaluator = models.JSONField(null=True)
    # Every answer that has been paid for, by the digest of its question.
    answers = models.JSONField(default=dict)
    # Null when there is nothing more to try.
    due_at = models.DateTimeField(null=True)
    attempts = models.IntegerField(default=0)
    changed_at = models.DateTimeField(auto_now=True)
    envelope = models.ForeignKey(Envelope, null=True, related_name="+", **UNCHECKED)

    class Meta:
        constraints = [models.UniqueConstraint("log", "policy", name="assessment_once")]
        indexes = [
            models.Index("workspace", "log", name="assessment_due", condition=Q(due_at__isnull=False)),
            models.Index("workspace", "changed_at", "id", name="assessment_time"),
        ]

    @property
    def is_expected_soon(self) -> bool:
        """It is queued, and has met with no more than a transient failure or two."""
        return self.due_at is not None and (not self.cause or 0 < self.attempts < FAILURES_TOLERATED)
