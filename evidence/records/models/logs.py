"""Logs and their sessions."""

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.db.models.functions import Concat, Left, Upper
from django.urls import reverse

from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.records.models.columns import LINE_END, UNCHECKED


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
    # The longest stored log with which its bytes begin, and that one's length. Its own file holds only the rest.
    prefix = models.ForeignKey("self", null=True, related_name="+", **UNCHECKED)
    prefix_length = models.IntegerField(null=True)
    # In bytes, as it was received. Null for a log of an earlier release, until `compaction` has read it.
    length = models.IntegerField(null=True)
    # False while `compaction` has yet to look at it.
    is_compact = models.BooleanField(default=False, db_default=False)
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
    # Its end, a change's commit time or, where it has no times, when the portal learned of it.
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
            models.Index("prefix", name="log_prefix", condition=Q(prefix__isnull=False)),
            models.Index("workspace", "id", name="log_to_compact", condition=Q(state="present", is_compact=False)),
            models.Index("workspace", name="log_key_kept", condition=~Q(state="present") & Q(key__isnull=False)),
            GinIndex("components", name="log_components", gin_pending_list_limit=256),
        ]

    def get_absolute_url(self) -> str:
        return reverse("session", args=[self.digest])

    @property
    def shown_state(self) -> str:
        return "restricted" if self.restricted and self.state == self.State.PRESENT else self.state


class Leftover(WorkspaceModel):
    """A file in the log store that its log no longer needs. The row stays until the file is seen to be gone."""

    name = models.TextField()


class Caption(WorkspaceModel):
    """What lists call a stored log, encrypted. `evidence.records.captions` writes and reads it."""

    log = models.OneToOneField(Log, related_name="+", on_delete=models.DO_NOTHING, db_constraint=False)
    of_change = models.BooleanField()
    sealed = models.BinaryField()
