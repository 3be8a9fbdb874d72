"""A person's request, and what it found."""

import uuid
from datetime import date, datetime
from functools import cached_property

import msgspec
from dateutil.relativedelta import relativedelta
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.urls import reverse
from django.utils import timezone

from apeportal.jobs.models import Job, JobFile
from apeportal.workspaces.models import WorkspaceModel
from evidence.records.models import UNCHECKED, Envelope, Log, Note
from evidence.runtime.models import Execution
from reviews.retention.models.deletions import Deletion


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
    terms = models.ForeignKey(Note, models.PROTECT, null=True, related_name="+")
    reason = models.ForeignKey(Note, models.PROTECT, related_name="+")
    extension_reason = models.ForeignKey(Note, models.PROTECT, null=True, related_name="+")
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
    approver = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    # Why the logs that the officers choose to keep may stay, and when they will look at that again.
    keep_ground = models.ForeignKey(Note, models.PROTECT, null=True, related_name="+")
    review_on = models.DateField(null=True)
    review_reminded = models.BooleanField(default=False)
    floor_ground = models.ForeignKey(Note, models.PROTECT, null=True, related_name="+")
    # The legal wording in the latest approval's ground, without anything that could name a person.
    cited_ground = models.TextField(blank=True)
    receipt = models.ForeignKey(Envelope, models.PROTECT, null=True, related_name="+")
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
