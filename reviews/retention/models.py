import uuid
from datetime import date, datetime
from functools import cached_property

import msgspec
from dateutil.relativedelta import relativedelta
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.urls import reverse
from django.utils import timezone

from apeportal.jobs.models import Job, JobFile
from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.records.models import UNCHECKED, Envelope, Log, Note
from evidence.registries.protocol import Outcome
from evidence.runtime.models import Execution

# For a foreign key that may be null.
OPTIONAL: dict = {"on_delete": models.PROTECT, "null": True, "related_name": "+"}


class Survey(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a request's search covered, and where else the person is mentioned. Nothing is set before a search."""

    # How many logs were searched, and how many could not be.
    searched: int | None = None
    absent: int | None = None
    expired: int | None = None
    damaged: int | None = None
    # The positions of the terms that no log has.
    unmatched: list[int] | None = None
    # How many signed statements mention the person, and the envelopes of the first few.
    statements: int | None = None
    envelopes: list[str] | None = None
    # By kind, how many other records mention the person: those that stay, that are to go, and that have gone.
    staying: dict[str, int] | None = None
    going: dict[str, int] | None = None
    went: dict[str, int] | None = None


class Tally(msgspec.Struct, frozen=True):
    """The totals on a request's page."""

    basis: int = 0
    # The ids of the items, and of the items of events, that a hold kept when they were counted.
    held: list[int] = []
    held_events: list[int] = []
    # By fate, how many logs and executions have it.
    fates: dict[str, int] = {}
    new_files: int = 0
    # The last day on which the floor of a kept log ends, as YYYY-MM-DD.
    floor_ends: str = ""
    # The place, the outcome and the number of copies outside the portal.
    copies: list[tuple[str, str, int]] = []
    # The digests of the signed deletion records.
    records: list[str] = []
    # For a large request: the ids of the first logs of its sessions that it lacks.
    others: list[int] = []
    # None if it was counted as the page opened.
    counted_at: datetime | None = None


class CopyOutcome(msgspec.Struct, frozen=True):
    """What became of one copy of a deleted log outside the portal."""

    digest: str
    # A connected registry's name, or the address that the log was once imported from.
    place: str
    outcome: Outcome
    detail: str = ""


class Hold(WorkspaceModel):
    """A legal hold. It covers the sessions of its logs, of its commits, and of its repositories within its period."""

    logs = ArrayField(models.TextField(), default=list)
    subjects = ArrayField(models.TextField(), default=list)
    # Names or globs. With none, a period covers every repository.
    repositories = ArrayField(models.TextField(), default=list)
    # UTC days, both included.
    first_day = models.DateField(null=True)
    last_day = models.DateField(null=True)
    reason = models.ForeignKey(Note, models.PROTECT, related_name="+")
    # When the answer is due, if a regulator's or a court's request is the reason.
    due_on = models.DateField(null=True)
    placed_by = models.TextField()
    placed_at = models.DateTimeField(auto_now_add=True)
    release_reason = models.ForeignKey(Note, **OPTIONAL)
    released_by = models.TextField(blank=True)
    released_at = models.DateTimeField(null=True)

    def get_absolute_url(self) -> str:
        return reverse("hold", args=[self.pk])

    @property
    def is_broad(self) -> bool:
        return bool(self.repositories or self.first_day or self.last_day)

    @property
    def state(self) -> str:
        return "released" if self.released_at else "active"


class Rule(WorkspaceModel):
    """How long logs are kept. Starting one and ending one both wait for a preview of what would then be deleted."""

    class State(models.TextChoices):
        DRAFT = "draft"
        ACTIVE = "active"
        ENDING = "ending"
        ENDED = "ended"

    IN_FORCE = (State.ACTIVE, State.ENDING)

    # A name or a glob. An empty repository or process type stands for any.
    repository = models.TextField(blank=True)
    process_type = models.TextField(blank=True)
    months = models.IntegerField()
    # Whether an expired log is also deleted from the registries that are connected with `--erase`.
    removes_copies = models.BooleanField(default=False)
    state = models.TextField(choices=State, default=State.DRAFT)
    preview = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    set_by = models.TextField()
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "retention rule"
        constraints = [models.CheckConstraint(condition=Q(months__gte=6), name="rule_floor")]

    def get_absolute_url(self) -> str:
        return reverse("retention-rule", args=[self.pk])


class Erasure(WorkspaceModel):
    """A person's request, to erase their data or to have a copy of it."""

    class Kind(models.TextChoices):
        ERASURE = "erasure"
        ACCESS = "access"

    class State(models.TextChoices):
        SEARCHING = "searching"
        PROPOSED = "proposed"
        RUNNING = "running"
        DONE = "done"
        INCOMPLETE = "incomplete"
        WITHDRAWN = "withdrawn"

    CLOSED = (State.DONE, State.WITHDRAWN)

    # Names it in the ledger, since a restore can give its id to another request.
    uuid = models.UUIDField(default=uuid.uuid4, unique=True)
    kind = models.TextField(choices=Kind, default=Kind.ERASURE)
    state = models.TextField(choices=State, default=State.SEARCHING)
    # Counts changes to what is proposed, so that work which began before one is not stored after it.
    revision = models.IntegerField(default=0)
    # `Preview.basis` as it was last approved.
    basis = models.BigIntegerField(default=0)
    # It has run, and stays `incomplete` since something that was to go had to be kept.
    waiting = models.BooleanField(default=False)
    # When it last came back from waiting, for a new approval.
    returned_at = models.DateTimeField(null=True)
    # The stored files and notes that mention the person: as the search found them, and then as they were approved.
    trace_blobs = ArrayField(models.TextField(), default=list)
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    # One a line. These three notes are destroyed when the request ends.
    terms = models.ForeignKey(Note, **OPTIONAL)
    reason = models.ForeignKey(Note, models.PROTECT, related_name="+")
    extension_reason = models.ForeignKey(Note, **OPTIONAL)
    # Kinds of detected data that redaction replaces, beside the terms.
    redacted_kinds = ArrayField(models.TextField(), default=list)
    survey_json = models.JSONField(default=dict, db_column="survey")
    tally_json = models.JSONField(default=dict, db_column="tally")
    searched_at = models.DateTimeField(null=True)
    received_on = models.DateField()
    identity_confirmed = models.BooleanField(default=False)
    extra_months = models.IntegerField(default=0)
    reminded = models.BooleanField(default=False)
    author = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    approver = models.ForeignKey(settings.AUTH_USER_MODEL, **OPTIONAL)
    # Why the logs that the officers choose to keep may stay, and when they will look at that again.
    keep_ground = models.ForeignKey(Note, **OPTIONAL)
    review_on = models.DateField(null=True)
    review_reminded = models.BooleanField(default=False)
    floor_ground = models.ForeignKey(Note, **OPTIONAL)
    # The legal wording in the latest approval's ground, without anything that could name a person.
    cited_ground = models.TextField(blank=True)
    receipt = models.ForeignKey(Envelope, **OPTIONAL)
    created_at = models.DateTimeField(auto_now_add=True)
    # When the portal's own copies had been dealt with under the latest approval.
    ran_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "request"

    def get_absolute_url(self) -> str:
        return reverse("erasure", args=[self.pk])

    @property
    def survey(self) -> Survey:
        return msgspec.convert(self.survey_json, Survey)

    @property
    def tally(self) -> Tally | None:
        """A large request's totals, as a job last counted them. None while those are out of date."""
        return msgspec.convert(self.tally_json, Tally) if self.tally_json else None

    @cached_property
    def mentions(self) -> list[str]:
        """The terms that it searches for."""
        return self.terms.read().splitlines() if self.terms else []

    @property
    def approvers(self) -> list[str]:
        return [user.username for user in (self.author, self.approver) if user]

    def lacks(self, field: str = "log", outer: str = "pk") -> Q:
        """A condition for rows whose log is not in this request.

        NOT IN would compare every pair, once the items outgrow working memory.
        """
        return ~Q(Exists(self.items.filter(**{field: OuterRef(outer)})))

    def outstanding(self) -> models.QuerySet["Item"]:
        """The items that are still to be deleted. Of an expired log, that is its copies in registries."""
        erased = Deletion.objects.filter(log=OuterRef("log")).exclude(cause=Deletion.Cause.RETENTION, erasure=None)
        chosen = self.items.exclude(choice=Item.Choice.KEEP).exclude(kept=Item.Kept.UNREDACTABLE)
        return chosen.filter(~Exists(erased))

    def outstanding_events(self) -> models.QuerySet["EventsItem"]:
        return self.events.filter(erased=False, execution__erased_at=None).exclude(choice=Item.Choice.KEEP)

    @property
    def went(self) -> dict[str, int]:
        """Counts of what has been erased beside logs."""
        survey = self.survey
        if survey.went is not None:
            return survey.went
        if self.ran_at and survey.going:  # the first release did not count `went`
            return survey.going
        return {}

    def exports(self) -> models.QuerySet[JobFile]:
        return JobFile.objects.of(self.workspace).filter(job__arguments__access=self.pk)

    def private_blobs(self) -> list[str]:
        """The blobs of its notes and exports, which name the person and are destroyed when it ends."""
        notes = (self.terms, self.reason, self.extension_reason)
        return [note.blob for note in notes if note] + [file.blob for file in self.exports()]

    @property
    def due_on(self) -> date:
        return self.received_on + relativedelta(months=1 + self.extra_months)

    @property
    def review_is_due(self) -> bool:
        return (
            self.state != self.State.WITHDRAWN
            and self.review_on is not None
            and self.review_on <= timezone.now().date()
        )

    @property
    def overdue(self) -> bool:
        """Whether the deadline has passed unanswered. A request that has had to wait was answered then."""
        is_answered = self.state in self.CLOSED or self.waiting or self.returned_at is not None
        return not is_answered and self.due_on < timezone.now().date()


class AbstractItem(WorkspaceModel):
    """Something that a request found, and what is to become of it."""

    class Choice(models.TextChoices):
        ERASE = "erase"  # in an access request: include
        REDACT = "redact"
        KEEP = "keep"

    class Source(models.TextChoices):
        PICKED = "picked", "picked directly"
        MENTION = "mention", "mentions the person"
        FRAGMENT = "fragment", "has the text only inside a longer word or name"
        VARIANT = "variant", "has only another spelling of the name"
        SESSION = "session", "shares events or evidence with a log of its session"
        CLAIM = "claim", "only claims the session's id: nothing else ties it to the session"
        ALTERED = "altered", "stands at the cited place of another log here"
        LATE = "late", "arrived after the search"

    class Kept(models.TextChoices):
        HOLD = "hold", "a legal hold, an open review or an open incident covered it"
        FLOOR = "floor", "it was under six months old"
        CHOICE = "choice", "the officers decided to keep it"
        UNREDACTABLE = "unredactable", "it could not be redacted, and is restricted until an officer decides"
        LATE = "late", "it arrived after the search, and waits for an officer to decide"

    # These may be about somebody else, so they are kept unless an officer decides otherwise.
    DOUBTFUL = (Source.FRAGMENT, Source.VARIANT, Source.CLAIM)

    source = models.TextField(choices=Source)
    matches = models.IntegerField(default=0)
    choice = models.TextField(choices=Choice, default=Choice.ERASE)
    # The approver saw it as going. Nothing else is ever deleted.
    approved = models.BooleanField(default=False)
    # Why it stayed under the latest approval.
    kept = models.TextField(choices=Kept, blank=True)

    class Meta:
        abstract = True

    @classmethod
    def default_for(cls, source: str) -> str:
        return cls.Choice.KEEP if source in cls.DOUBTFUL else cls.Choice.ERASE


class EventsItem(AbstractItem):
    """An execution's events that are in no log: it is not sealed yet, or they came late."""

    erasure = models.ForeignKey(Erasure, models.CASCADE, related_name="events", db_index=False)
    execution = models.ForeignKey(Execution, models.PROTECT, related_name="+")
    # Its newest delivery when it was searched. If there is a newer one, nobody has approved that.
    last_delivery = models.BigIntegerField(default=0)
    erased = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint("erasure", "execution", name="events_item_execution")]


class Item(AbstractItem):
    """One log in a request."""

    erasure = models.ForeignKey(Erasure, models.CASCADE, related_name="items", db_index=False)
    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    # Digests of files that stand at its cited place with other bytes, and that the portal does not store.
    strays = ArrayField(models.TextField(), default=list)

    class Meta:
        constraints = [models.UniqueConstraint("erasure", "log", name="item_log")]
        indexes = [
            models.Index("erasure", "matches", "id", name="item_matches"),
            models.Index("erasure", name="item_picked", condition=Q(source="picked")),
        ]


class Deletion(WorkspaceModel):
    """Why and on whose approval one log was deleted, and what became of its copies."""

    class Cause(models.TextChoices):
        ERASURE = "erasure"
        RETENTION = "retention"

    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    cause = models.TextField(choices=Cause)
    erasure = models.ForeignKey(Erasure, models.PROTECT, null=True, related_name="deletions")
    # As the signed record gives it. It names nobody.
    ground = models.TextField()
    approvers = ArrayField(models.TextField(), default=list)
    under_floor = models.BooleanField(default=False)
    strays = ArrayField(models.TextField(), default=list)
    # The name of one of its files mentions the person.
    named_in_path = models.BooleanField(default=False)
    # It expired under rules that remove registry copies. An erasure always does.
    removes_copies = models.BooleanField(default=False)
    # Null until the registries are asked.
    copies_json = models.JSONField(null=True, db_column="copies")
    # Null until the outcomes as they stand have been signed.
    record = models.ForeignKey(Envelope, **OPTIONAL)
    # Keyed hashes by which a later snapshot or fork is known: see `successors`.
    session_mark = models.TextField(blank=True)
    opening_mark = models.TextField(blank=True)
    opening_events = models.IntegerField(default=0)
    started_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint("log", name="deletion_log")]
        indexes = [
            models.Index("workspace", "session_mark", name="deletion_session", condition=Q(cause="erasure")),
            models.Index("workspace", "started_at", name="deletion_opening", condition=Q(cause="erasure")),
            models.Index("workspace", "id", name="deletion_unsigned", condition=Q(record=None)),
        ]

    @property
    def copies(self) -> list[CopyOutcome]:
        return msgspec.convert(self.copies_json or [], list[CopyOutcome])


class Redaction(WorkspaceModel):
    """Links a log to the redacted copy that replaced it."""

    original = DigestField(db_index=True)
    copy = DigestField(db_index=True)
    # The log that evidence cites, which differs from `original` when a copy is redacted again.
    first = DigestField()
    statement = models.ForeignKey(Envelope, models.PROTECT, related_name="+")


class Restriction(WorkspaceModel):
    """Why a stored log may not be read."""

    class Cause(models.TextChoices):
        OFFICER = "officer", "A compliance officer restricted it."
        REPEAT = "repeat", "It continues or repeats a session that was erased."
        REQUEST = "request", "An erasure request concerns it, and could not deal with it."
        LEDGER = "ledger", "It was deleted, but a hold covers the copy that came back. It goes when the hold ends."

    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    cause = models.TextField(choices=Cause)
    # The request from whose page an officer placed it. Withdrawing that request lifts it.
    erasure = models.ForeignKey(Erasure, **OPTIONAL)
    placed_by = models.TextField()
    placed_at = models.DateTimeField(auto_now_add=True)
    lifted_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index("log", name="restriction_log")]


class Inventory(WorkspaceModel):
    """The kinds of personal data and secrets that were detected in one log."""

    log = models.ForeignKey(Log, related_name="+", **UNCHECKED)
    kinds = ArrayField(models.TextField(), default=list)
    # By kind, how many there are.
    counts = models.JSONField(default=dict)
    # The first of each kind, as kind, event, start and end.
    positions = models.JSONField(default=list)

    class Meta:
        constraints = [models.UniqueConstraint("log", name="inventory_log")]
        indexes = [GinIndex("kinds", name="inventory_kinds")]


class AppliedEntry(WorkspaceModel):
    """A ledger entry that this database has applied, or has passed over for good."""

    name = models.TextField()

    class Meta:
        db_table = "retention_replayed"
        constraints = [models.UniqueConstraint("workspace", "name", name="replayed_name")]


class Residue(WorkspaceModel):
    """A table whose files may still hold a name that was blanked in it."""

    table = models.TextField()
    # The dead rows are gone, and only a rewrite of the table is still to come.
    vacuumed = models.BooleanField(default=False)
