"""Envelopes and log bodies are the record. Every other row here is an index of them."""

from collections.abc import Iterable
from functools import cached_property

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q, Value
from django.db.models.functions import Concat, Left, Upper
from django.urls import reverse

from apeportal.storage import store
from apeportal.storage.cipher import Damaged
from apeportal.workspaces.models import DigestField, Workspace, WorkspaceModel, append_only
from evidence.formats.keys import PublicKey
from evidence.formats.statements import Claims, EvidenceKind, Resource, read_claims
from evidence.records.captions import ChangeTitles

# For rows that imports write by the thousand, and whose targets are never deleted.
UNCHECKED: dict = {"on_delete": models.DO_NOTHING, "db_constraint": False, "db_index": False}
# An index entry holds 2,700 bytes at most, so text from outside is sorted by its start.
INDEXED_LENGTH = 200
BY_REPOSITORY = Left("repository", INDEXED_LENGTH)
BY_OWNER = Left("owner", INDEXED_LENGTH)
LINE_END = Value("\n")
# Stands where an erasure has blanked a name.
ERASED = "[erased]"


class Purpose(models.TextChoices):
    PROCESS = "process"
    ALIGNMENT = "alignment"
    SIGN_OFF = "sign-off"
    RECEIPT = "receipt"
    # Provenance, release attestations and deployments.
    BUILD = "build"
    # Deletion records and the portal's other statements about itself. Only its own keys have this.
    PORTAL = "portal"


class TrustedRoot(WorkspaceModel):
    """Sigstore's authorities, as an admin gave them. Many identities share one."""

    digest = DigestField()
    body = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "digest", name="trusted_root_digest")]


class TrustedKey(WorkspaceModel):
    """A public key, or a CI job's identity, which has a trusted root and no `pem`."""

    name = models.TextField()
    pem = models.TextField()
    # The fields of `evidence.formats.identities.Identity`.
    identity = models.JSONField(null=True)
    root = models.ForeignKey(TrustedRoot, models.PROTECT, null=True, related_name="+", db_index=False)
    fingerprint = DigestField()
    purposes = ArrayField(models.TextField(choices=Purpose))
    # Repository names or globs. A limited key counts only at a gate that is told the repository.
    repositories = ArrayField(models.TextField(), default=list)
    # The private half, encrypted, if this is one of the workspace's own signing keys.
    secret = models.BinaryField(null=True)
    added_at = models.DateTimeField(auto_now_add=True)
    retired_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "key"
        constraints = [
            models.UniqueConstraint("workspace", "name", name="key_name"),
            models.UniqueConstraint("workspace", "fingerprint", name="key_fingerprint"),
        ]

    @cached_property
    def public(self) -> PublicKey:
        return PublicKey.from_pem(self.pem.encode())

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "retired" if self.retired_at else "trusted"


class Component(WorkspaceModel):
    """One spelling and version of a tool, server, model and so on. Logs, statements and subjects list these ids."""

    kind = models.TextField()
    name = models.TextField()
    version = models.TextField(blank=True)
    use = models.TextField()
    key = models.TextField(db_collation="C")
    # The sha256 of the five fields above, since a name can be too long for an index.
    identity = DigestField()
    first_seen = models.DateTimeField()
    last_seen = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "identity", name="component_identity")]
        # Lock files bring very many packages, which other searches need not read.
        indexes = [models.Index("workspace", "kind", "use", name="component_kind")]


class Repository(WorkspaceModel):
    """A repository that evidence, a log or a question to the gate has named.

    One that is neither `in_evidence` nor `at_gate` is only claimed by logs, and goes when an erasure blanks them.
    """

    name = models.TextField(db_collation="C")
    # The sha256 of the name, which can be too long for an index.
    identity = DigestField()
    # A statement names it, verified or not.
    in_evidence = models.BooleanField(default=False)
    at_gate = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "identity", name="repository_identity")]


class Subject(WorkspaceModel):
    """What evidence is about. Each digest value that a statement gives is a subject that can be asked for."""

    algorithm = models.TextField()
    value = DigestField()
    # False for a second digest of the same thing, and for a log that only alignment evidence is about.
    listed = models.BooleanField(default=False)
    revision = models.BigIntegerField(default=0)
    # The rest sums up its evidence, verified process evidence first.
    uri = models.TextField(blank=True)
    repository = models.TextField(blank=True)
    title = models.TextField(blank=True)
    owner = models.TextField(blank=True)
    process_type = models.TextField(blank=True)
    verified = models.BooleanField(default=False)
    ended_at = models.DateTimeField()
    # False if `repository` and `ended_at` stand for all its process evidence: every statement is verified and dated,
    # they name one repository, and they and their logs span at most a day. A search can then go by this row alone.
    needs_scope_check = models.BooleanField(default=False)
    components = ArrayField(models.IntegerField(), default=list)
    # What the rest of its sessions list: see `uncited`.
    uncited_components = ArrayField(models.IntegerField(), default=list)
    # A search reads every row, and folding the case there would take most of its time.
    search_text = models.GeneratedField(
        expression=Upper(Concat("title", LINE_END, "repository", LINE_END, "owner", output_field=models.TextField())),
        output_field=models.TextField(),
        db_persist=True,
    )

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "value", name="subject_value")]
        indexes = [
            models.Index("workspace", "ended_at", "id", name="subject_time", condition=Q(listed=True)),
            models.Index(
                "workspace",
                "ended_at",
                "id",
                name="subject_needs_scope_check",
                condition=Q(listed=True, needs_scope_check=True),
            ),
            models.Index("workspace", BY_REPOSITORY, "id", name="subject_repository", condition=Q(listed=True)),
            models.Index("workspace", BY_OWNER, "id", name="subject_owner", condition=Q(listed=True)),
            models.Index("workspace", "revision", "id", name="subject_revision"),
            GinIndex("components", name="subject_components", gin_pending_list_limit=256),
            GinIndex(
                "uncited_components", name="subject_uncited", condition=~Q(uncited_components=[]), fastupdate=False
            ),
        ]

    def get_absolute_url(self) -> str:
        return reverse("subject", args=[self.value])

    @cached_property
    def change_titles(self) -> ChangeTitles:
        return ChangeTitles([self.pk])

    @property
    def shown_title(self) -> str:
        """Its commit's subject line, or else what its evidence calls it. This is log text: show it, never store it."""
        return self.change_titles.of(self.pk) or self.title

    @staticmethod
    def share_titles(subjects: Iterable["Subject"]) -> None:
        """Lets one query serve the `shown_title` of all these."""
        subjects = list(subjects)
        titles = ChangeTitles(subject.pk for subject in subjects)
        for subject in subjects:
            subject.change_titles = titles

    @property
    def resource(self) -> Resource:
        return Resource(self.uri, {self.algorithm: self.value})


class Session(WorkspaceModel):
    """All that one agent run left: its snapshots, hook log and transcript, and those of its subagents and forks.

    `evidence.records.sessions` says which logs belong together. The columns sum those logs up, for the list.
    """

    log_count = models.IntegerField(default=1)
    dated_at = models.DateTimeField()
    # Each agent's longest log counts, since its other logs repeat the same events.
    events = models.IntegerField(default=0)
    tool_calls = models.IntegerField(default=0)

    class Meta:
        indexes = [
            models.Index("workspace", "dated_at", "id", name="session_time"),
            models.Index("workspace", "events", "id", name="session_events"),
            models.Index("workspace", "tool_calls", "id", name="session_calls"),
        ]


class Log(WorkspaceModel):
    """A log that is stored, was stored, or is only cited."""

    class State(models.TextChoices):
        PRESENT = "present"
        MISSING = "missing"
        ALTERED = "altered"
        ERASED = "erased"
        EXPIRED = "expired"
        REDACTED = "redacted"

    ABSENT = (State.MISSING, State.ALTERED)
    DELETED = (State.ERASED, State.EXPIRED, State.REDACTED)

    digest = DigestField()
    session = models.ForeignKey(Session, related_name="logs", **UNCHECKED)
    state = models.TextField(choices=State, default=State.MISSING)
    # Kept, but not to be read.
    restricted = models.BooleanField(default=False)
    # Whether any process evidence cites it, and whether verified process evidence does.
    cited = models.BooleanField(default=False)
    attested = models.BooleanField(default=False)
    blob = models.TextField(blank=True)
    key = models.BinaryField(null=True)
    # In bytes, once it is unpacked.
    size = models.BigIntegerField(default=0)
    # Null if it was never stored.
    received_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)
    deletion = models.ForeignKey("Statement", null=True, related_name="+", **UNCHECKED)

    format = models.TextField(blank=True)
    # The id that the log gives its own session, and that of the session which started it or which it continues.
    claimed_id = models.TextField(blank=True, db_collation="C")
    parent_id = models.TextField(blank=True, db_collation="C")
    repository = models.TextField(blank=True)
    owner = models.TextField(blank=True)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    # Its end or, where it has no times, when the portal learned of it.
    dated_at = models.DateTimeField()
    events = models.IntegerField(default=0)
    tool_calls = models.IntegerField(default=0)
    unreadable_records = models.IntegerField(default=0)
    # Records of a type that its reader does not know, and calls whose arguments it lacks.
    unknown_records = models.IntegerField(default=0)
    # Of the collector whose hooks wrote it.
    collector_version = models.TextField(blank=True, default="", db_default="")
    # A side file as its harness wrote it. Only its path said that it is one, and whose.
    is_loose = models.BooleanField(default=False)
    # The version of the readers that gave these facts.
    reader = models.IntegerField(default=0)
    # How many of its names were other text, such as a whole command, and so are not in the database.
    names_left_out = models.IntegerField(default=0)
    # "parsing", "findings" or "detection" if that went over the log's budget. Only `reindex` or new rules try it again.
    over_budget = models.TextField(blank=True, default="")
    tokens = models.BigIntegerField(default=0)
    components = ArrayField(models.IntegerField(), default=list)
    # For each of `components`, the position of the first event that shows it.
    component_events = ArrayField(models.IntegerField(), default=list)
    # Few values differ, and a search reads each of those once.
    search_text = models.GeneratedField(
        expression=Left(Upper(Concat("repository", LINE_END, "owner", output_field=models.TextField())), 650),
        output_field=models.TextField(),
        db_persist=True,
    )

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "digest", name="log_digest")]
        indexes = [
            models.Index("workspace", "dated_at", "id", name="log_time"),
            models.Index("workspace", "search_text", name="log_search", condition=Q(search_text__gt="\n")),
            models.Index("session", name="log_of_session"),
            models.Index("workspace", "claimed_id", name="log_claimed_id", condition=~Q(claimed_id="")),
            models.Index("workspace", "parent_id", name="log_parent", condition=~Q(parent_id="")),
            models.Index("workspace", "attested", "format", name="log_kind"),
            models.Index("workspace", name="log_unreadable", condition=Q(unreadable_records__gt=0)),
            models.Index("workspace", "state", name="log_not_present", condition=~Q(state="present")),
            models.Index("workspace", "dated_at", "id", name="log_uncited", condition=Q(cited=False)),
            GinIndex("components", name="log_components", gin_pending_list_limit=256),
        ]

    def get_absolute_url(self) -> str:
        return reverse("session", args=[self.digest])

    @property
    def shown_state(self) -> str:
        return "restricted" if self.restricted and self.state == self.State.PRESENT else self.state


class Caption(WorkspaceModel):
    """What lists call a stored log, encrypted. `evidence.records.captions` writes and reads it."""

    log = models.OneToOneField(Log, related_name="+", on_delete=models.DO_NOTHING, db_constraint=False)
    of_change = models.BooleanField()
    sealed = models.BinaryField()


class Statement(WorkspaceModel):
    """A payload, however many envelopes carry it."""

    class Trust(models.TextChoices):
        VERIFIED = "verified"
        REVOKED = "revoked"  # only revoked keys vouch for it, or its registry has revoked it
        UNVERIFIED = "unverified"

    digest = DigestField()
    payload_type = models.TextField()
    payload = models.BinaryField()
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

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "digest", name="statement_digest")]
        indexes = [
            models.Index("workspace", "ended_at", "id", name="statement_time"),
            models.Index("workspace", "id", name="statement_unknown_signer", condition=Q(has_unknown_signer=True)),
            GinIndex("signers", name="statement_signers", gin_pending_list_limit=256),
            GinIndex("changes", name="statement_changes", condition=~Q(changes=[]), fastupdate=False),
        ]

    @cached_property
    def claims(self) -> Claims:
        return read_claims(self.payload_type, bytes(self.payload), settings.APE_PREDICATE_TYPES)

    @property
    def verified(self) -> bool:
        return self.trust == self.Trust.VERIFIED


class Envelope(WorkspaceModel):
    """The bytes as they were received."""

    digest = DigestField()
    statement = models.ForeignKey(Statement, related_name="envelopes", **UNCHECKED)
    body = models.BinaryField()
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


class Origin(WorkspaceModel):
    """A place that files were imported from, connected or not."""

    url = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "url", name="origin_url")]


class Copy(WorkspaceModel):
    """A file at an origin, as it was when last read."""

    origin = models.ForeignKey(Origin, related_name="copies", **UNCHECKED)
    path = models.TextField(db_collation="C")
    # The path's last step, by which cited places are looked up.
    name = models.TextField(db_collation="C")
    stamp = models.TextField()
    digest = DigestField(blank=True)
    # How many envelopes it holds.
    envelopes = models.IntegerField(default=0)
    # Why it was not taken, if it was not.
    refusal = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint("origin", "path", name="copy_path")]
        indexes = [
            models.Index("name", name="copy_name"),
            models.Index("digest", name="copy_digest"),
            models.Index("origin", "path", name="copy_refused", condition=~Q(refusal="")),
        ]


class Note(WorkspaceModel):
    """Free text that could name a person. Like a log, it is encrypted in the log store, and can be destroyed."""

    blob = models.TextField()
    key = models.BinaryField(null=True)

    class Meta:
        db_table = "retention_note"

    @classmethod
    def write(cls, workspace: Workspace, text: str) -> "Note":
        blob, key = store.put(text.encode(errors="replace"))
        return cls.objects.create(workspace=workspace, blob=blob, key=key)

    def read(self) -> str:
        return store.get(self.blob, self.key).decode() if self.key else ""

    @cached_property
    def text(self) -> str:
        """The text, or a placeholder if the log store has lost it, so that a page still opens."""
        try:
            return self.read()
        except Damaged:
            return "(lost from the log store)"

    def destroy(self) -> None:
        store.delete(self.blob)
        self.key = None
        self.save()
