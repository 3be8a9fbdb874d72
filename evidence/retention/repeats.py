"""Knowing a later snapshot or fork of an erased session, which repeats its text under a new digest.

A snapshot has the session's id, and a child names it as its parent. A fork may have neither, but it opens with the same
events at the same times.
"""

import contextlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.urls import reverse

from apeportal.errors import Refusal
from apeportal.notices.models import Topic
from apeportal.notices.sending import notify
from apeportal.workspaces.actors import Actor
from evidence.formats.logs.reading import read_log
from evidence.formats.logs.session import Event, EventKind
from evidence.formats.values import canonical
from evidence.records.logs import body
from evidence.records.models import Log
from evidence.retention.ledger import mark
from evidence.retention.mentions import event_text, mentions_any
from evidence.retention.models import Deletion, Redaction, Restriction
from evidence.retention.restrictions import impose

# A fork copies the conversation, and may leave out the harness's bookkeeping before it.
SPOKEN = (EventKind.PROMPT, EventKind.REPLY, EventKind.CALL, EventKind.RESULT)
SAME_START = timedelta(minutes=5)


def _conversation(log: Log) -> list[Event]:
    return [event for event in read_log(body(log)).events if event.kind in SPOKEN]


def _opening_mark(events: Sequence[Event]) -> str:
    return mark(canonical([(event.kind, str(event.at), event_text(event)) for event in events]), 8)


def marks_of(log: Log, terms: Sequence[str]) -> dict[str, Any]:
    """The opening runs to the first mention of the person or, without one, to the first reply."""
    marks: dict[str, Any] = {"session_mark": log.claimed_id and mark(log.claimed_id)}
    with contextlib.suppress(Refusal):  # a log that is missing or damaged can still be erased
        if log.started_at and (events := _conversation(log)):
            ends = [n for n, event in enumerate(events, 1) if mentions_any(event_text(event), terms)]
            ends += [n for n, event in enumerate(events, 1) if event.kind == EventKind.REPLY] + [len(events)]
            opening = events[: ends[0]]
            marks |= {"opening_mark": _opening_mark(opening), "opening_events": ends[0], "started_at": log.started_at}
    return marks


def repeating(actor: Actor, logs: Sequence[Log]) -> list[Log]:
    erased = Deletion.objects.of(actor.workspace).filter(cause=Deletion.Cause.ERASURE)
    names = {log: {mark(name) for name in (log.claimed_id, log.parent_id) if name} for log in logs}
    known = set(erased.filter(session_mark__in=set().union(*names.values())).values_list("session_mark", flat=True))
    openings = []
    if starts := [log.started_at for log in logs if log.started_at]:
        near = erased.filter(started_at__range=(min(starts) - SAME_START, max(starts) + SAME_START))
        openings = list(near.values_list("started_at", "opening_events", "opening_mark"))

    def is_fork(log: Log) -> bool:
        start = log.started_at
        alike = {(n, found) for at, n, found in openings if at and start and abs(at - start) <= SAME_START}
        events = _conversation(log) if alike else []
        return any(_opening_mark(events[:count]) == found for count, found in alike)

    found = [log for log in logs if names[log] & known or is_fork(log)]
    redactions = Redaction.objects.of(actor.workspace).filter(copy__in=[log.digest for log in found])
    copies = set(redactions.values_list("copy", flat=True))
    return [log for log in found if log.digest not in copies]


def restrict_repeats(actor: Actor, logs: Sequence[Log]) -> None:
    if count := impose(Actor.portal(actor.workspace), found := repeating(actor, logs), Restriction.Cause.REPEAT):
        for log in found:
            log.restricted = True
        title = f"Logs that repeat an erased session were restricted: {count}"
        notify(actor.workspace, Topic.RETENTION, title, "An officer must decide on them.", reverse("restricted-logs"))
