"""Restricting a later snapshot or fork of an erased session, which repeats its text under a new digest.

Most join that session. One whose ids an erasure has blanked is known by the keyed hash of its id. A fork may have no id
in common, but it opens with the same events at the same times.
"""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.urls import reverse

from apeportal.core import budget
from apeportal.errors import Refusal
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.contents import content_of_file
from evidence.records.logs import analyse
from evidence.records.models import Log
from evidence.records.prepared import PreparedLog
from evidence.records.sessions import whole_sessions
from reviews.retention.ledger import mark
from reviews.retention.log_analysis import openings, own_opening
from reviews.retention.models import Deletion, Redaction, Restriction
from reviews.retention.restrictions import impose

SAME_START = timedelta(minutes=5)
OPENING_MARK_LENGTH = 8


@dataclass
class Marks:
    """What a later snapshot or fork of a log is known by."""

    # The keyed hashes of its session id and of its first `opening_events` events.
    session: str = ""
    opening: str = ""
    opening_events: int = 0
    started_at: datetime | None = None


def marks_of(log: Log, terms: Sequence[str]) -> Marks:
    """Reads the log for its marks, so call it before taking the write lock."""
    marks = Marks(session=mark(log.claimed_id) if log.claimed_id else "")
    if log.started_at:
        with contextlib.suppress(Refusal):  # a log that is missing, damaged or over its budget can still be erased
            count, opening = analyse(log, own_opening, terms)
            if count:
                marks.opening = mark(opening, OPENING_MARK_LENGTH)
                marks.opening_events = count
                marks.started_at = log.started_at
    return marks


def _erased(workspace: Workspace) -> QuerySet[Deletion]:
    return Deletion.objects.of(workspace).filter(cause=Deletion.Cause.ERASURE)


def _erased_openings(workspace: Workspace, starts: Collection[datetime]) -> dict[datetime, set[tuple[int, str]]]:
    """For each start, the length and mark of the opening of each erased log that started at about that time."""
    if not starts:
        return {}
    near = _erased(workspace).filter(started_at__range=(min(starts) - SAME_START, max(starts) + SAME_START))
    known = list(near.values_list("started_at", "opening_events", "opening_mark"))
    return {
        start: {(count, found) for at, count, found in known if at and abs(at - start) <= SAME_START}
        for start in starts
    }


def unread_openings(workspace: Workspace, prepared: Sequence[PreparedLog]) -> list[tuple[PreparedLog, set[int]]]:
    """The logs that must still be compared with an erased one, each with the lengths of the openings to read."""
    dated = [(log, log.facts.started_at) for log in prepared if log.facts.started_at]
    erased = _erased_openings(workspace, {start for _, start in dated})
    unread = []
    for log, start in dated:
        if counts := {count for count, _ in erased[start] if count not in log.openings}:
            unread.append((log, counts))
    return unread


def mark_openings(workspace: Workspace, prepared: Sequence[PreparedLog]) -> None:
    """Does the reading that `repeating` needs, before the write lock is taken."""
    for log, counts in unread_openings(workspace, prepared):
        try:
            found = budget.run(openings, content_of_file(log.data()), counts)
        except Refusal:
            log.openings |= dict.fromkeys(counts)
        else:
            log.openings |= {count: mark(opening, OPENING_MARK_LENGTH) for count, opening in found.items()}


def repeating(actor: Actor, logs: Sequence[Log], prepared: Mapping[str, PreparedLog]) -> list[Log]:
    """Those of the new logs that continue or repeat an erased session, apart from redacted copies."""
    names = {log: {mark(name) for name in (log.claimed_id, log.parent_id) if name} for log in logs}
    erased = _erased(actor.workspace).filter(session_mark__in=set().union(*names.values()))
    known = set(erased.values_list("session_mark", flat=True))
    erased_openings = _erased_openings(actor.workspace, {log.started_at for log in logs if log.started_at})

    def may_be_fork(log: Log) -> bool:
        """Whether it may fork an erased log. True too if its opening could not be read."""
        own = prepared[log.digest].openings
        alike = erased_openings[log.started_at] if log.started_at else set()
        return any(own[count] in (None, erased_mark) for count, erased_mark in alike)

    erased_members = whole_sessions(actor.workspace, logs).filter(pk__in=_erased(actor.workspace).values("log"))
    joined = set(whole_sessions(actor.workspace, erased_members).values_list("pk", flat=True))
    found = [log for log in logs if log.pk in joined or names[log] & known or may_be_fork(log)]
    redactions = Redaction.objects.of(actor.workspace).filter(copy__in=[log.digest for log in found])
    copies = set(redactions.values_list("copy", flat=True))
    return [log for log in found if log.digest not in copies]


def restrict_repeats(actor: Actor, logs: Sequence[Log], prepared: Mapping[str, PreparedLog]) -> None:
    """Restricts the new logs that repeat an erased session, and tells the officers. Runs in their import."""
    found = repeating(actor, logs, prepared)
    if count := impose(Actor.portal(actor.workspace), found, Restriction.Cause.REPEAT):
        for log in found:
            log.restricted = True
        title = f"Logs that repeat an erased session were restricted: {count}"
        notify(actor.workspace, Topic.RETENTION, title, "An officer must decide on them.", reverse("restricted-logs"))
