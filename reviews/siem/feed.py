"""The feed of events. It is read from the trail, the verdicts and the findings, so no act pays for it.

A cursor has the last number taken from each. That misses nothing only if rows commit in the order of their numbers.
Entries and verdicts do, since each is written under a lock. Findings do not, so only settled numbers are read.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple, Self

from django.db.models import Exists, Max, OuterRef

from apeportal.errors import Conflict, Invalid
from apeportal.trail.chain import head
from apeportal.trail.models import Entry
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json
from evidence.impact.models import Incident
from reviews.assessments.actions import chosen_effects, effect_of
from reviews.assessments.findings import last_settled_finding
from reviews.assessments.models import Finding
from reviews.gate.models import Review, Verdict
from reviews.siem import ocsf

HASH_LENGTH = 12
CURSOR = re.compile(r"(\d{1,18})\.(\d{1,18})\.(\d{1,18})\.([0-9a-f]*)", re.ASCII)


class Cursor(NamedTuple):
    entry: int = 0
    verdict: int = 0
    finding: int = 0
    # The start of that entry's hash, by which a restored database is noticed.
    hash: str = ""

    def __str__(self) -> str:
        return ".".join(map(str, self))

    @classmethod
    def read(cls, text: str) -> Self:
        if not text:
            return cls()
        if not (parts := CURSOR.fullmatch(text)):
            raise Invalid("That is not a cursor that this feed gave.")
        return cls(int(parts[1]), int(parts[2]), int(parts[3]), parts[4])


class Item(NamedTuple):
    at: datetime
    event: Json
    # The fields of the cursor that it moves.
    position: Json


def present(workspace: Workspace) -> Cursor:
    """The cursor after everything so far."""
    sequence, entry_hash = head(workspace)
    verdict = Verdict.objects.of(workspace).aggregate(last=Max("pk"))["last"] or 0
    return Cursor(sequence, verdict, last_settled_finding(workspace), entry_hash[:HASH_LENGTH])


def _targets(entries: Sequence[Entry], noun: str) -> list[str]:
    return [entry.target for entry in entries if entry.noun == noun and entry.target.isdecimal()]


def _entries(workspace: Workspace, after: int, most: int) -> Iterator[Item]:
    entries = list(Entry.objects.of(workspace).filter(sequence__gt=after).order_by("sequence")[:most])
    reviews = Review.objects.of(workspace).filter(pk__in=_targets(entries, "review")).select_related("subject")
    review_by_target = {str(review.pk): review for review in reviews}
    incidents = Incident.objects.of(workspace).filter(pk__in=_targets(entries, "incident"))
    incident_by_target = {str(incident.pk): incident for incident in incidents}
    for entry in entries:
        if entry.action in ocsf.SIGNED_ACTS and (review := review_by_target.get(entry.target)):
            event = ocsf.sign_off_event(workspace, entry, review)
        elif entry.noun == "incident" and (incident := incident_by_target.get(entry.target)):
            event = ocsf.incident_event(workspace, entry, incident)
        else:
            event = ocsf.activity_event(workspace, entry)
        yield Item(entry.at, event, {"entry": entry.sequence, "hash": entry.hash[:HASH_LENGTH]})


def _verdicts(workspace: Workspace, after: int, most: int) -> Iterator[Item]:
    earlier = Verdict.objects.filter(
        subject=OuterRef("subject"), repository=OuterRef("repository"), pk__lt=OuterRef("pk")
    )
    verdicts = Verdict.objects.of(workspace).filter(pk__gt=after).annotate(is_first=~Exists(earlier))
    for verdict in verdicts.select_related("subject").defer("reasons", "basis", "derived").order_by("pk")[:most]:
        event = ocsf.verdict_event(workspace, verdict, verdict.is_first)
        yield Item(verdict.created_at, event, {"verdict": verdict.pk})


def _findings(workspace: Workspace, after: int, most: int) -> Iterator[Item]:
    """Each snapshot of a session repeats its findings. Only the first is an event."""
    findings = Finding.objects.of(workspace).filter(pk__gt=after)
    if not findings.exists():
        return
    earlier = Finding.objects.exclude(fingerprint="").filter(
        log__session=OuterRef("log__session"), fingerprint=OuterRef("fingerprint"), pk__lt=OuterRef("pk")
    )
    findings = findings.filter(~Exists(earlier), pk__lte=last_settled_finding(workspace)).select_related("log")
    effects = chosen_effects(workspace)
    for finding in findings.order_by("pk")[:most]:
        event = ocsf.finding_event(workspace, finding, effect_of(effects, finding.rule, finding.asked))
        yield Item(finding.log.received_at or finding.dated_at, event, {"finding": finding.pk})


def events_after(workspace: Workspace, cursor: Cursor, most: int) -> tuple[list[Json], Cursor]:
    """The next events, and the cursor after them."""
    if cursor.entry and not Entry.objects.of(workspace).filter(sequence=cursor.entry, hash__startswith=cursor.hash):
        raise Conflict("This cursor is of another workspace, or from before a restore. Start again without one.")
    sources = (
        _entries(workspace, cursor.entry, most),
        _verdicts(workspace, cursor.verdict, most),
        _findings(workspace, cursor.finding, most),
    )
    events = []
    for item in islice(heapq.merge(*sources, key=lambda item: item.at), most):
        events.append(item.event)
        cursor = cursor._replace(**item.position)
    return events, cursor
