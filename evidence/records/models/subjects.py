"""What evidence is about, and the components and repositories that it names."""

from collections.abc import Iterable
from functools import cached_property

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.db.models.functions import Concat, Upper
from django.urls import reverse

from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.formats.statements import Resource
from evidence.records.captions import ChangeTitles
from evidence.records.models.columns import BY_OWNER, BY_REPOSITORY, LINE_END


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
