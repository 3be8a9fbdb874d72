"""Holds, and changes to the retention rules, kept in the ledger's folder.

A restore takes the database back, and the next sweep must not delete what officers have decided to keep since.
"""

from datetime import date, datetime

import msgspec
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces import journal
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.models import Note
from reviews.retention.models import Hold, Rule
from reviews.retention.restrictions import restrict_again

LOST_REASON = "It was placed after the backup that the portal was restored from, so its reason is lost."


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


def note_hold(workspace: Workspace, hold: Hold) -> None:
    terms = None if hold.released_at else msgspec.convert(hold, HoldTerms, from_attributes=True)
    journal.append(workspace, "holds", HoldEntry(hold.placed_at, terms, workspace=workspace.uuid))


def note_rules(workspace: Workspace, changed_at: datetime) -> None:
    journal.append(workspace, "rules", journal.Entry(workspace=workspace.uuid, at=changed_at))


def _place_lost_holds(actor: Actor) -> None:
    """A hold that the backup has stays in force, even if it was released since."""
    workspace = actor.workspace
    entries = journal.read(workspace, "holds", HoldEntry)
    settled = {entry.placed_at for entry in entries if entry.terms is None}
    settled.update(Hold.objects.of(workspace).values_list("placed_at", flat=True))
    for entry in entries:
        if entry.terms and entry.placed_at not in settled:
            terms = msgspec.structs.asdict(entry.terms)
            hold = Hold.objects.create(workspace=workspace, reason=Note.write(workspace, LOST_REASON), **terms)
            Hold.objects.filter(pk=hold.pk).update(placed_at=entry.placed_at)
            record(actor, "hold.place", hold.pk, **{name: value for name, value in terms.items() if value})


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
