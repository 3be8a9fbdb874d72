"""Envelopes, the statements in them, and what those refer to."""

from collections.abc import Iterable
from functools import cached_property

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.urls import reverse

from apeportal.workspaces.models import DigestField, WorkspaceModel, append_only
from evidence.formats.statements import Claims, EvidenceKind, read_claims
from evidence.records.models.columns import UNCHECKED
from evidence.records.models.logs import Log
from evidence.records.models.subjects import Subject
from evidence.records.payloads import EnvelopeField, Payloads


class Statement(WorkspaceModel):
    """A payload, however many envelopes carry it."""

    class Trust(models.TextChoices):
        VERIFIED = "verified"
        REVOKED = "revoked"  # only revoked keys vouch for it, or its registry has revoked it
        UNVERIFIED = "unverified"

    digest = DigestField()
    payload_type = models.TextField()
    received_at = models.DateTimeField()
    trust = models.TextField(choices=Trust, default=Trust.UNVERIFIED)
    # The ids of the trusted keys that signed it, for whatever purpose, and of those whose signature counts.
    signers = ArrayField(models.IntegerField(), default=list)
    valid_signers = ArrayField(models.IntegerField(), default=list)
    # Only then can a newly trusted key change anything about it.
    has_unknown_signer = models.BooleanField(default=False)
    # The URL of a registry that has revoked it.
    revoked_in = models.TextField(blank=True, default="", db_default="")

    kind = models.TextField(choices=[(kind.value, kind.value) for kind in EvidenceKind])
    predicate_type = models.TextField(blank=True)
    process_type = models.TextField(blank=True)
    result = models.TextField(blank=True)
    owner = models.TextField(blank=True)
    title = models.TextField(blank=True)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    components = ArrayField(models.IntegerField(), default=list)
    # The fingerprints of its change, by which a rebase or squash is tied to its original.
    changes = ArrayField(models.TextField(), default=list)
    # Whether it lists the other commits of a range, and commits whose logs are unavailable.
    is_range = models.BooleanField(db_default=False, default=False)
    lacks_logs = models.BooleanField(db_default=False, default=False)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "digest", name="statement_digest")]
        indexes = [
            models.Index("workspace", "ended_at", "id", name="statement_time"),
            models.Index("workspace", "id", name="statement_unknown_signer", condition=Q(has_unknown_signer=True)),
            models.Index("workspace", "predicate_type", name="statement_doubtful", condition=~Q(trust="verified")),
            GinIndex("signers", name="statement_signers", gin_pending_list_limit=256),
            GinIndex("changes", name="statement_changes", condition=~Q(changes=[]), fastupdate=False),
        ]

    @cached_property
    def payloads(self) -> Payloads:
        return Payloads([self.pk])

    @staticmethod
    def share_payloads(statements: Iterable["Statement"]) -> None:
        """Lets one query serve the `payload` and `claims` of all these."""
        statements = list(statements)
        payloads = Payloads(statement.pk for statement in statements)
        for statement in statements:
            statement.payloads = payloads

    @cached_property
    def payload(self) -> bytes:
        return self.payloads.of(self.pk)

    @cached_property
    def claims(self) -> Claims:
        return read_claims(self.payload_type, self.payload, settings.APE_PREDICATE_TYPES)

    @property
    def verified(self) -> bool:
        return self.trust == self.Trust.VERIFIED


class Envelope(WorkspaceModel):
    """The bytes as they were received."""

    digest = DigestField()
    statement = models.ForeignKey(Statement, related_name="envelopes", **UNCHECKED)
    body = EnvelopeField()
    received_at = models.DateTimeField()
    # True if the portal signed it.
    issued = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "digest", name="envelope_digest")]
        indexes = [
            models.Index("statement", name="envelope_statement"),
            models.Index("workspace", "id", name="envelope_issued", condition=Q(issued=True)),
        ]
        triggers = append_only()

    def get_absolute_url(self) -> str:
        return reverse("evidence", args=[self.digest])


class StatementSubject(WorkspaceModel):
    """A subject that a statement is about, as that statement names it."""

    statement = models.ForeignKey(Statement, related_name="about", **UNCHECKED)
    subject = models.ForeignKey(Subject, related_name="about", **UNCHECKED)
    algorithm = models.TextField()
    uri = models.TextField(blank=True)
    repository = models.TextField(blank=True)
    # False for a second digest of the same thing, and where the subject is a log or one of the portal's own records.
    is_primary = models.BooleanField()

    class Meta:
        db_table = "records_about"
        indexes = [models.Index("subject", name="about_subject"), models.Index("statement", name="about_statement")]


class Citation(WorkspaceModel):
    """A log that a statement cites."""

    statement = models.ForeignKey(Statement, related_name="citations", **UNCHECKED)
    log = models.ForeignKey(Log, related_name="citations", **UNCHECKED)
    uri = models.TextField(blank=True)
    # The log is not in sessionsLogs but is the statement's subject, or might be, or is that subject's change.
    as_subject = models.BooleanField()
    as_change = models.BooleanField(db_default=False)

    class Meta:
        indexes = [models.Index("log", name="citation_log"), models.Index("statement", name="citation_statement")]
