"""An index of the statements that count. `evidence.releases.index` adds and removes rows as their trust changes."""

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.formats.releases import UNNAMED
from evidence.records.models import UNCHECKED, Statement


class History(WorkspaceModel):
    """One repository's commit graph."""

    repository = models.TextField(db_collation="C")
    # The default branch, and its latest commit. Empty until the first upload has ended.
    branch = models.TextField(blank=True)
    head = DigestField(blank=True)
    # The time of its latest statement.
    stated_at = models.DateTimeField(null=True)
    # The heads of its branches then, and some of their ancestors.
    tips = ArrayField(models.TextField(), default=list)
    # A statement is missing or no longer counts, so tags and rewrites may be missing too.
    is_broken = models.BooleanField(default=False)
    # Some tag, build or deployment, or the head, descends from a commit whose parents are not known.
    has_gap = models.BooleanField(default=False)
    # Artifacts were built from commits of this repository that it does not have.
    lacks_builds = models.BooleanField(default=False)
    # Some of it is vouched for only by keys that are limited to certain repositories.
    is_limited = models.BooleanField(default=False)
    # How many commits have a number: see `graph`.
    numbered_main = models.IntegerField(default=0)
    numbered_side = models.IntegerField(default=0)
    # The workspace's clock when it last changed.
    clock = models.BigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "repository", name="history_repository")]

    @property
    def name(self) -> str:
        """The repository as a gate can be told it. Empty for a clone that had no remote."""
        return "" if self.repository.startswith(UNNAMED) else self.repository


class Part(WorkspaceModel):
    """A statement that a history was made from."""

    history = models.ForeignKey(History, related_name="parts", **UNCHECKED)
    statement = models.ForeignKey(Statement, related_name="+", **UNCHECKED)
    digest = DigestField()
    follows = DigestField(blank=True)
    stated_at = models.DateTimeField()
    ends_upload = models.BooleanField()
    is_limited = models.BooleanField()

    class Meta:
        indexes = [
            models.Index("history", "stated_at", name="part_time"),
            models.Index("statement", name="part_statement"),
        ]


class Commit(WorkspaceModel):
    history = models.ForeignKey(History, related_name="commits", **UNCHECKED)
    value = DigestField()
    # Null if the commit is known only as a parent, or from a tag: a gap.
    parents = ArrayField(models.TextField(), null=True)
    # Null until something that has a `Reach` descends from it.
    number = models.IntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint("value", "history", name="commit_value")]
        indexes = [models.Index("history", "number", name="commit_number")]


class Reach(WorkspaceModel):
    """A commit with all its ancestors. Each commit that is tagged, built, deployed or was the head has one."""

    history = models.ForeignKey(History, related_name="reaches", **UNCHECKED)
    commit = DigestField()
    # Their numbers, as the bounds of `Spans`; the last of those bounds; and how many they are.
    bounds = ArrayField(models.IntegerField())
    top = models.IntegerField()
    size = models.IntegerField()
    has_gap = models.BooleanField()

    class Meta:
        constraints = [models.UniqueConstraint("commit", "history", name="reach_commit")]
        indexes = [
            models.Index("history", "top", name="reach_top"),
            models.Index("history", name="reach_gap", condition=Q(has_gap=True)),
        ]


class Tag(WorkspaceModel):
    history = models.ForeignKey(History, related_name="tags", **UNCHECKED)
    name = models.TextField(db_collation="C")
    # Empty once it is deleted. The row stays, so that an older statement that arrives late does not bring it back.
    commit = DigestField(blank=True)
    object = DigestField(blank=True)
    stated_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint("history", "name", name="tag_name")]
        indexes = [models.Index("commit", name="tag_commit")]


class Rewrite(WorkspaceModel):
    """A squash, rebase or cherry-pick: `copy` holds the change of `original`."""

    statement = models.ForeignKey(Statement, related_name="+", **UNCHECKED)
    original = DigestField()
    copy = DigestField()

    class Meta:
        indexes = [
            models.Index("original", name="rewrite_original"),
            models.Index("statement", name="rewrite_statement"),
        ]


class Build(WorkspaceModel):
    """One digest of an artifact, and the commit that it was built from."""

    statement = models.ForeignKey(Statement, related_name="+", **UNCHECKED)
    # Empty for an attested release that has no asset.
    digest = DigestField(blank=True)
    # The digest that the artifact goes by, which is its sha256 if it has one.
    artifact = DigestField(blank=True)
    name = models.TextField(blank=True)
    repository = models.TextField(blank=True, db_collation="C")
    # As the statement gives it, and with an annotated tag's id replaced by its commit's.
    stated_commit = DigestField()
    commit = DigestField()
    tag = models.TextField(blank=True)
    is_limited = models.BooleanField()

    class Meta:
        indexes = [
            models.Index("digest", name="build_digest"),
            models.Index("commit", name="build_commit"),
            models.Index("statement", name="build_statement"),
        ]


class Deployment(WorkspaceModel):
    statement = models.ForeignKey(Statement, related_name="+", **UNCHECKED)
    environment = models.TextField()
    service = models.TextField(blank=True)
    # A commit or an artifact.
    subject = DigestField()
    # As the statement gives it, and as the history or the artifact's provenance does.
    stated_repository = models.TextField(blank=True, db_collation="C")
    repository = models.TextField(blank=True, db_collation="C")
    stated_at = models.DateTimeField()
    # No later than its arrival, or one wrong clock would hide every deployment after it.
    at = models.DateTimeField()
    is_limited = models.BooleanField()
    # No key that counts vouches for it. It says nothing, but what was deployed before it may no longer run.
    is_doubtful = models.BooleanField(default=False)

    class Meta:
        indexes = [
            models.Index("workspace", "at", name="deployment_time"),
            models.Index("statement", name="deployment_statement"),
        ]
