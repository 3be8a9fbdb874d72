"""Holds, incidents, requests that keep logs, and changes to the retention rules, kept in the ledger's folder.

A restore takes the database back, and the next sweep must not delete what officers have decided to keep since.
"""

from datetime import date, datetime

import msgspec
from django.db.models import Q, QuerySet
from django.urls import reverse
from django.utils import timezone

from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces import journal
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.patterns import EVERYTHING
from evidence.impact.models import Incident
from evidence.records.models import Note
from reviews.retention.models import Erasure, Hold, Rule
from reviews.retention.restrictions import restrict_again

LOST_REASON = "It was placed after the backup that the portal was restored from, so its reason is lost."
LOST_KEEPER = "A restore has lost {}, which kept logs since its backup. Enter that again, then release the hold."


class HoldTerms(msgspec.Struct):
    """A hold, but for its reason: that can name a person, and no erasure reaches the ledger."""

    logs: list[str]
    subjects: list[str]
    repositories: list[str]
    first_day: date | None
    last_day: date | None
    due_on: date | None
    placed_by: str


class HoldEntry(journal.Entry):
    # It tells one hold from another, since a restored database gives their numbers out again.
    placed_at: datetime
    # None if the hold was released.
    terms: HoldTerms | None
    # What it stands in for, if that is no hold: "an incident", say.
    keeper: str = ""


def note_hold(workspace: Workspace, hold: Hold) -> None:
    terms = None if hold.released_at else msgspec.convert(hold, HoldTerms, from_attributes=True)
    journal.append(workspace, "holds", HoldEntry(hold.placed_at, terms, workspace=workspace.uuid))


def _note_keeper(workspace: Workspace, keeper: str, since: datetime, by: str, *, has_ended: bool) -> None:
    """As a hold on every log, since a restore can also lose what its search goes by."""
    terms = None if has_ended else HoldTerms([], [], [EVERYTHING], None, None, None, by)
    journal.append(workspace, "holds", HoldEntry(since, terms, keeper, workspace=workspace.uuid))


def note_incident(incident: Incident) -> None:
    has_ended = incident.closed_at is not None
    _note_keeper(incident.workspace, "an incident", incident.opened_at, incident.opened_by, has_ended=has_ended)


def note_request(actor: Actor, erasure: Erasure, *, has_ended: bool = False) -> None:
    """Does nothing for a request that keeps no log."""
    if _keeping_requests(actor.workspace).filter(pk=erasure.pk).exists():
        keeper = "an access request" if erasure.kind == Erasure.Kind.ACCESS else "an erasure request's legal ground"
        _note_keeper(actor.workspace, keeper, erasure.created_at, actor.name, has_ended=has_ended)


def _keeping_requests(workspace: Workspace) -> QuerySet[Erasure]:
    return Erasure.objects.of(workspace).filter(Q(kind=Erasure.Kind.ACCESS) | Q(keep_ground__isnull=False))


def note_rules(workspace: Workspace, changed_at: datetime) -> None:
    journal.append(workspace, "rules", journal.Entry(workspace=workspace.uuid, at=changed_at))


def _place_lost_holds(actor: Actor) -> None:
    """A hold that the backup has stays in force, even if it was released since."""
    workspace = actor.workspace
    entries = journal.read(workspace, "holds", HoldEntry)
    settled = {entry.placed_at for entry in entries if entry.terms is None}
    settled.update(Hold.objects.of(workspace).values_list("placed_at", flat=True))
    settled.update(Incident.objects.of(workspace).values_list("opened_at", flat=True))
    settled.update(_keeping_requests(workspace).values_list("created_at", flat=True))
    for entry in entries:
        if entry.terms and entry.placed_at not in settled:
            settled.add(entry.placed_at)
            terms = msgspec.structs.asdict(entry.terms)
            reason = LOST_KEEPER.format(entry.keeper) if entry.keeper else LOST_REASON
            hold = Hold.objects.create(workspace=workspace, reason=Note.write(workspace, reason), **terms)
            Hold.objects.filter(pk=hold.pk).update(placed_at=entry.placed_at)
            record(actor, "hold.place", hold.pk, **{name: value for name, value in terms.items() if value})
            if entry.keeper:
                notify(workspace, Topic.RETENTION, "Every log is held since a restore", reason, hold.get_absolute_url())


def _end_outdated_rules(actor: Actor) -> None:
    """With no rule nothing expires, so the officers lose nothing while they set the rules again."""
    workspace = actor.workspace
    changes = [entry.at for entry in journal.read(workspace, "rules", journal.Entry)]
    rules = Rule.objects.of(workspace)
    if not changes or rules.filter(Q(started_at__gte=max(changes)) | Q(ended_at__gte=max(changes))).exists():
        return
    for rule in rules.filter(state__in=Rule.IN_FORCE):
        rules.filter(pk=rule.pk).update(state=Rule.State.ENDED, ended_at=timezone.now())
        record(actor, "retention.end", rule.pk, months=rule.months, repository=rule.repository)
    text = "They had changed since the backup that the portal was restored from. Until then, no log expires."
    notify(workspace, Topic.RETENTION, "Set the retention rules again", text, reverse("retention"))


def reapply_keeping_ledger(workspace: Workspace) -> None:
    """Call it after the ledger of deletions: what was deleted before a hold was placed stays deleted."""
    actor = Actor.portal(workspace)
    with actor.acting():
        _place_lost_holds(actor)
        _end_outdated_rules(actor)
        restrict_again(actor)
