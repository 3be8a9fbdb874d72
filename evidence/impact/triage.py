"""People's decisions on the hits of an incident."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from apeportal.db.bulk import save_many
from apeportal.db.sight import seeing, whole
from apeportal.errors import Conflict, Forbidden, Invalid
from apeportal.trail.chain import record
from apeportal.trail.models import Entry
from apeportal.workspaces.actors import Actor
from evidence.impact.models import Incident, Match, Status, Triage
from evidence.impact.saved_searches import RESPONDERS, read_words, rerun
from evidence.impact.selectors import second_digests
from evidence.records.models import ERASED, Note
from evidence.records.revisions import revise
from evidence.records.selectors import all_names, owner_names

UNTRIAGED = "untriaged"
LONGEST_NOTE = 2000
# Triage holds the write lock, so one act takes only this many subjects.
MOST_TRIAGED = 10_000
DECISIONS_SHOWN = 50


def require_person(actor: Actor, effect: str = "lets commits through the gate") -> None:
    if actor.via != "page":
        raise Forbidden(f"This {effect}, so it needs a person signed in to the pages, not a token.")


def _refuse_owner(actor: Actor, subjects: list[int]) -> None:
    owned = owner_names(subjects)
    if own := all_names(actor.person) & owned.keys():
        raise Forbidden(f"You own the process of {owned[min(own)][:10]}, so someone else must clear it.")


def _standing_decision(incident: Incident) -> QuerySet[Triage]:
    """A subquery for a match. A clearance that no longer covers the hit counts as none."""
    covers = Q(logs__contains=OuterRef("logs")) & (Q(status=Status.AFFECTED) | Q(status=OuterRef("status")))
    return incident.triages.filter(covers | ~Q(state__in=Triage.CLEARING), subject=OuterRef("subject"))


def triage_list(incident: Incident) -> QuerySet:
    """The matches, each with `triage`, its state."""
    state = Subquery(_standing_decision(incident).values("state"))
    return incident.matches.annotate(triage=Coalesce(state, Value(UNTRIAGED), output_field=TextField()))


def count_cleared(incident: Incident) -> int:
    """How many matches are cleared or remediated. Unlike `triage_list`, PostgreSQL can do it as one join."""
    return incident.matches.filter(Exists(_standing_decision(incident).filter(state__in=Triage.CLEARING))).count()


@whole()
def _with_no_log_hidden(seen: dict[int, list[str]]) -> QuerySet[Match]:
    """Takes each match's logs as a limited person sees them. Nobody decides on a session that they cannot read."""
    stored = Match.objects.filter(pk__in=seen).values_list("pk", "logs")
    return Match.objects.filter(pk__in=[pk for pk, logs in stored if set(logs) == set(seen[pk])])


def triage(actor: Actor, incident: Incident, matches: QuerySet[Match], state: str, note: str = "") -> int:
    """Decides on these matches as they stand. Returns how many subjects that was."""
    if state not in Triage.State.values:
        raise Invalid(f"A triage state is one of: {', '.join(Triage.State.values)}.")
    if state in Triage.CLEARING:
        require_person(actor)
    if state in Triage.CLEARING or note:
        note = read_words(note, "a reason", LONGEST_NOTE)
    if actor.limit(*RESPONDERS) is not None:
        with seeing(actor.sight(*RESPONDERS)):
            seen = dict(matches.values_list("pk", "logs"))
        matches = _with_no_log_hidden(seen)
    with actor.acting(*RESPONDERS, on=[incident]):
        incident.require_open()
        own = matches.filter(search=incident.search_id).exclude(subject=None)
        chosen: list[Any] = list(own.values_list("subject_id", "subject__value", "status", "logs", named=True))
        if not chosen:
            raise Conflict("Nothing was marked. No commit is chosen, or the chosen ones have changed since.")
        if len(chosen) > MOST_TRIAGED:
            raise Invalid(f"Mark at most {MOST_TRIAGED:,} commits at one time.")
        subjects = [match.subject_id for match in chosen]
        others = [second for second, _ in second_digests(actor.workspace).filter(main__in=subjects)]
        if state in Triage.CLEARING:
            _refuse_owner(actor, subjects + others)
        marked = incident.triages.filter(subject__in=subjects, was_compromised=True)
        ever_compromised = dict(marked.values_list("subject", "state"))
        compromised = [subject for subject, was in ever_compromised.items() if was == Triage.State.COMPROMISED]
        if state == Triage.State.INVESTIGATING and compromised:
            require_person(actor)
            _refuse_owner(actor, compromised)
        reason = Note.write(actor.workspace, note).pk if note else None
        now = timezone.now()
        incident.triages.filter(subject__in=subjects).delete()
        decisions = [
            Triage(
                workspace_id=actor.workspace.pk,
                incident_id=incident.pk,
                subject_id=match.subject_id,
                state=state,
                reason_id=reason,
                status=match.status,
                logs=match.logs,
                was_compromised=state == Triage.State.COMPROMISED or match.subject_id in ever_compromised,
                decided_by=actor.name,
                decided_at=now,
            )
            for match in chosen
        ]
        save_many(decisions)
        revise(actor.workspace, subjects=subjects + others)
        values = [match.subject__value for match in chosen]
        record(actor, "incident.triage", incident.pk, state=state, note_id=reason, subjects=values)
    return len(chosen)


def triage_by_digest(actor: Actor, incident: Incident, digests: set[str], state: str, note: str = "") -> int:
    """As `triage`, once the search has run again. It is refused unless every commit is a hit."""
    matches = rerun(incident.search).matches.filter(subject__value__in=digests)
    if strangers := digests - set(matches.values_list("subject__value", flat=True)):
        raise Invalid(f"{min(strangers)[:128]} is not among this incident's hits.")
    return triage(actor, incident, matches, state, note)


@dataclass
class TriageHistoryEntry:
    at: datetime
    by: str
    state: str
    subjects: list[str]
    note: str


def latest_decisions(incident: Incident) -> list[TriageHistoryEntry]:
    """The latest acts of triage, from the trail. That has only the ids of the notes, which an erasure can destroy."""
    trail = Entry.objects.filter(workspace=incident.workspace_id, action="incident.triage", target=str(incident.pk))
    entries = list(trail.order_by("-sequence")[:DECISIONS_SHOWN])
    notes = Note.objects.in_bulk([entry.details["note_id"] for entry in entries if entry.details.get("note_id")])
    decisions = []
    for entry in entries:
        note = notes.get(entry.details.get("note_id"))
        text = (note.text or ERASED) if note else entry.details.get("note", "")
        decisions.append(
            TriageHistoryEntry(entry.at, entry.actor, entry.details["state"], entry.details["subjects"], text)
        )
    return decisions
