"""Incidents: a saved search whose hits are stopped at the gate and held, until people have triaged them."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, NamedTuple
from uuid import UUID

from dateutil.relativedelta import relativedelta
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery, TextField, Value, prefetch_related_objects
from django.db.models.functions import Coalesce
from django.utils import timezone

from apeportal.db.bulk import save_many
from apeportal.db.locks import writing
from apeportal.db.prepared import select
from apeportal.db.sight import seeing
from apeportal.errors import Conflict, Forbidden, Invalid
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.trail.models import Entry
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.values import moment, timestamp
from evidence.impact.frozen import FrozenResult, freeze
from evidence.impact.models import Incident, Match, SavedSearch, Snapshot, Status, Triage
from evidence.impact.saved_searches import RESPONDERS, match_key, read_words, rerun, rerun_if_quick, search_of
from evidence.impact.search.hits import Hit
from evidence.impact.search.sql import Narrowing
from evidence.impact.selectors import second_digests
from evidence.records.models import ERASED, Log, Note
from evidence.records.revisions import revise
from evidence.records.selectors import all_names, owner_names, subjects_citing
from evidence.records.sessions import whole_sessions

UNTRIAGED = "untriaged"
LONGEST_NOTE = 2000
# Triage holds the write lock, so one act takes only this many subjects.
MOST_TRIAGED = 10_000
DECISIONS_SHOWN = 50
REPORTED = "reported"
OUTCOMES = (REPORTED, "not applicable")
FIX = "fix"


class ReportingDuty(NamedTuple):
    title: str
    source: str
    within: relativedelta
    # Where awareness does not start this clock: the duty whose report does, or `FIX`.
    follows: str = ""


DUTIES = {
    "cra-warning": ReportingDuty("Early warning", "CRA Art. 14, 24 hours", relativedelta(hours=24)),
    "ai-act-widespread": ReportingDuty(
        "Widespread infringement or critical infrastructure", "AI Act Art. 73, 2 days", relativedelta(days=2)
    ),
    "cra-notification": ReportingDuty("Notification", "CRA Art. 14, 72 hours", relativedelta(hours=72)),
    "gdpr": ReportingDuty("Personal data breach", "GDPR Art. 33, 72 hours", relativedelta(hours=72)),
    "ai-act-death": ReportingDuty("Death of a person", "AI Act Art. 73, 10 days", relativedelta(days=10)),
    "ai-act": ReportingDuty("Other serious incident", "AI Act Art. 73, 15 days", relativedelta(days=15)),
    "cra-vulnerability": ReportingDuty(
        "Final report on an exploited vulnerability",
        "CRA Art. 14, 14 days after a fix or mitigation is available",
        relativedelta(days=14),
        FIX,
    ),
    "cra-final": ReportingDuty(
        "Final report on a severe incident",
        "CRA Art. 14, a month after the notification",
        relativedelta(months=1),
        "cra-notification",
    ),
}


class ReportingDeadline(NamedTuple):
    duty: str
    title: str
    source: str
    due_at: datetime
    # "running", "overdue", or one of `OUTCOMES`.
    state: str
    noted_at: datetime | None
    noted_by: str


class WaitingClock(NamedTuple):
    """A duty whose time has not begun to run."""

    duty: str
    title: str
    source: str
    state: str
    noted_at: datetime | None
    noted_by: str
    due_at: None = None


def reporting_clocks(incident: Incident) -> list[ReportingDeadline | WaitingClock]:
    """When each of the `DUTIES` is due, and whether it has been met."""
    clocks: dict[str, ReportingDeadline | WaitingClock] = {}
    for name, duty in DUTIES.items():
        start = incident.fix_available_at if duty.follows == FIX else incident.aware_at
        if earlier := clocks.get(duty.follows):
            start = earlier.noted_at if earlier.state == REPORTED and earlier.noted_at else earlier.due_at
        noted = incident.reported.get(name, {})
        outcome, noted_at, noted_by = noted.get("outcome"), moment(noted.get("at")), noted.get("by", "")
        if start:
            due_at = start + duty.within
            state = outcome or ("overdue" if due_at < timezone.now() else "running")
            clocks[name] = ReportingDeadline(name, duty.title, duty.source, due_at, state, noted_at, noted_by)
        else:
            clocks[name] = WaitingClock(name, duty.title, duty.source, outcome or "not started", noted_at, noted_by)
    return list(clocks.values())


def reporting_deadlines(incident: Incident) -> list[ReportingDeadline]:
    """Those of its clocks that have started."""
    return [clock for clock in reporting_clocks(incident) if isinstance(clock, ReportingDeadline)]


def open_incidents(workspace: Workspace) -> list[Incident]:
    incidents = select(Incident, "WHERE workspace_id = %s AND closed_at IS NULL ORDER BY id", [workspace.pk])
    prefetch_related_objects(incidents, "search__workspace")
    return incidents


def _require_open(incident: Incident) -> None:
    incident.refresh_from_db()
    if incident.closed_at:
        raise Conflict("This incident is closed.")


def _require_person(actor: Actor) -> None:
    if actor.via != "page":
        raise Forbidden("This lets commits through the gate, so it needs a person signed in to the pages, not a token.")


def _refuse_owner(actor: Actor, subjects: list[int]) -> None:
    owned = owner_names(subjects)
    if own := all_names(actor.person) & owned.keys():
        raise Forbidden(f"You own the process of {owned[min(own)][:10]}, so someone else must clear it.")


def _require_past(at: datetime, what: str = "becoming aware") -> None:
    if at > timezone.now() + timedelta(minutes=1):
        raise Invalid(f"The time of {what} is in the future. Times are in UTC.")


def open_incident(actor: Actor, saved: SavedSearch, title: str, aware_at: datetime) -> Incident:
    title = read_words(title, "a title")
    _require_past(aware_at)
    actor.require_everywhere(*RESPONDERS)
    saved = rerun_if_quick(saved)  # the gate searches for itself, so a long count must not delay the stop
    with actor.acting(*RESPONDERS):
        if already := saved.incidents.filter(closed_at=None).first():
            raise Conflict(f"Incident {already.pk} is already open on this search.")
        incident = saved.incidents.create(
            workspace=actor.workspace,
            title=title,
            aware_at=aware_at,
            opened_by=actor.name,
            basis=search_of(saved).basis,
        )
        if saved.is_current:
            counts = {"affected": saved.affected, "possible": saved.possible}
            hits = f"{saved.affected:,} affected and {saved.possible:,} possible"
        else:
            counts = {}
            hits = "Hits are being counted"
        actor.workspace.revise()
        record(actor, "incident.open", incident.pk, search=saved.pk, aware_at=aware_at, **counts)
        body = f"{hits}. Opened by {actor.name}."
        notify(actor.workspace, Topic.INCIDENTS, f"Incident {incident.pk}: {title}", body, incident.get_absolute_url())
    return incident


def triage_list(incident: Incident) -> QuerySet:
    """The matches, each with `triage`, its state. A clearance that no longer covers the hit counts as none."""
    covers = Q(logs__contains=OuterRef("logs")) & (Q(status=Status.AFFECTED) | Q(status=OuterRef("status")))
    decisions = incident.triages.filter(covers | ~Q(state__in=Triage.CLEARING), subject=OuterRef("subject"))
    state = Coalesce(Subquery(decisions.values("state")), Value(UNTRIAGED), output_field=TextField())
    return incident.matches.annotate(triage=state)


def triage(actor: Actor, incident: Incident, matches: QuerySet[Match], state: str, note: str = "") -> int:
    """Decides on these matches as they stand. Returns how many subjects that was."""
    if state not in Triage.State.values:
        raise Invalid(f"A triage state is one of: {', '.join(Triage.State.values)}.")
    if state in Triage.CLEARING:
        _require_person(actor)
    if state in Triage.CLEARING or note:
        note = read_words(note, "a reason", LONGEST_NOTE)
    if actor.limit(*RESPONDERS) is not None:
        with seeing(actor.sight(*RESPONDERS)):
            matches = Match.objects.filter(pk__in=list(matches.values_list("pk", flat=True)))
    with actor.acting(*RESPONDERS, on=[incident]):
        _require_open(incident)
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
            _require_person(actor)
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


def correct_awareness(actor: Actor, incident: Incident, aware_at: datetime) -> None:
    """Changes when the organisation became aware. That moves every deadline, so the trail keeps both times."""
    _require_past(aware_at)
    with actor.acting(*RESPONDERS):
        _require_open(incident)
        record(actor, "incident.aware", incident.pk, before=incident.aware_at, aware_at=aware_at)
        incident.aware_at = aware_at
        incident.save(update_fields=["aware_at"])


def note_fix(actor: Actor, incident: Incident, available_at: datetime) -> None:
    """Says when a fix or a mitigation became available. Its report can fall due after the incident is closed."""
    _require_past(available_at, "the fix")
    with actor.acting(*RESPONDERS):
        incident.refresh_from_db()
        record(actor, "incident.fix", incident.pk, before=incident.fix_available_at, available_at=available_at)
        incident.fix_available_at = available_at
        incident.save(update_fields=["fix_available_at"])


def note_report(actor: Actor, incident: Incident, duty: str, outcome: str) -> None:
    """Stops a reporting clock or, with no outcome, starts it again."""
    if duty not in DUTIES or outcome not in ("", *OUTCOMES):
        raise Invalid(f"A duty is one of {', '.join(DUTIES)}; its outcome is {' or '.join(OUTCOMES)}.")
    with actor.acting(*RESPONDERS):
        incident.refresh_from_db()
        incident.reported.pop(duty, None)
        if outcome:
            incident.reported[duty] = {"outcome": outcome, "at": timestamp(timezone.now()), "by": actor.name}
        incident.save(update_fields=["reported"])
        record(actor, "incident.report", incident.pk, duty=duty, outcome=outcome)


def _require_all_cleared(incident: Incident, saved: SavedSearch) -> None:
    waiting = triage_list(incident).exclude(subject=None).exclude(triage__in=Triage.CLEARING).count()
    if not waiting:  # a hit may have arrived since the search ran
        late = list(search_of(saved).hits(Narrowing(logs=(), changed_after=saved.clock)))
        decided = {row.subject_id: row for row in incident.triages.filter(subject__in=[hit.id for hit in late])}
        waiting = sum(hit.id not in decided or not decided[hit.id].clears(hit.status, hit.logs) for hit in late)
    if waiting:
        raise Conflict(f"Every commit must be cleared or remediated first. Still waiting: {waiting:,}.")


def _final_matches(incident: Incident, snapshot: Snapshot) -> list[Match]:
    matches = []
    for _, hits in FrozenResult.of_snapshot(snapshot).batches():
        for hit in hits:
            subject, log, execution = match_key(hit)
            match = Match(workspace_id=incident.workspace_id, incident_id=incident.pk, status=hit.status, logs=hit.logs)
            match.subject_id, match.log_id, match.execution_id = subject, log, UUID(execution) if execution else None
            matches.append(match)
    return matches


def close_incident(actor: Actor, incident: Incident, conclusion: str) -> None:
    """Lets the hits through the gate and releases their logs, so every commit must have been cleared first.

    The result is frozen and signed, and is the incident's record from then on.
    """
    actor.require_everywhere(*RESPONDERS)
    _require_person(actor)
    conclusion = read_words(conclusion, "a conclusion", LONGEST_NOTE)
    saved = rerun(incident.search)
    _require_open(incident)
    _require_all_cleared(incident, saved)
    snapshot = freeze(actor, saved)
    matches = _final_matches(incident, snapshot)
    with actor.acting(*RESPONDERS):
        _require_open(incident)
        if search_of(saved).basis != saved.basis:
            raise Conflict("An advisory or a label has just changed. Check the hits, and close it again.")
        _require_all_cleared(incident, saved)
        save_many(matches)
        incident.closed_at = timezone.now()
        incident.record = snapshot
        incident.conclusion_note = Note.write(actor.workspace, conclusion)
        incident.save(update_fields=["closed_at", "record", "conclusion_note"])
        kept = incident.triages.filter(was_compromised=True).values_list("subject", flat=True)
        revise(actor.workspace, subjects=list(kept))  # so that the search looks at them again
        actor.workspace.revise()
        evidence = snapshot.envelope.digest
        record(actor, "incident.close", incident.pk, note_id=incident.conclusion_note_id, evidence=evidence)
        title = f"Incident {incident.pk} is closed: {incident.title}"
        notify(actor.workspace, Topic.INCIDENTS, title, f"Closed by {actor.name}.", incident.get_absolute_url())


def hits_since_closing(incident: Incident) -> int:
    """How many commits its search now hits that its record lacks, or has with a milder status or fewer logs."""
    recorded = incident.final_matches.filter(
        Q(status=Status.AFFECTED) | Q(status=OuterRef("status")),
        subject=OuterRef("subject"),
        logs__contains=OuterRef("logs"),
    )
    return incident.search.matches.exclude(subject=None).exclude(Exists(recorded)).count()


def _changed_bases(workspace: Workspace) -> dict[Incident, str]:
    bases = {incident: search_of(incident.search).basis for incident in open_incidents(workspace)}
    return {incident: basis for incident, basis in bases.items() if basis != incident.basis}


def revise_for_incidents(workspace: Workspace) -> bool:
    """Makes every verdict stale if an open incident now matches other components. Call it under the write lock.

    One log can show that a label is a compromised package, which bears on every commit that has that label.
    """
    changed = _changed_bases(workspace)
    for incident, basis in changed.items():
        Incident.objects.filter(pk=incident.pk).update(basis=basis)
    if changed:
        workspace.revise()
    return bool(changed)


def follow_incidents(workspace: Workspace) -> None:
    """As `revise_for_incidents`, on the schedule: which package a label means also goes by which logs are signed."""
    if _changed_bases(workspace):
        with writing(workspace):
            revise_for_incidents(workspace)


@contextlib.contextmanager
def changing_what_searches_match(actor: Actor) -> Iterator[None]:
    """Wraps a change of advisories or labels. Call it under the write lock.

    Saved searches then run again. If the change alters what an open incident hits, so do verdicts, and a token may
    not make it.
    """
    revise_for_incidents(actor.workspace)
    yield
    if not revise_for_incidents(actor.workspace):
        actor.workspace.tick()
    elif actor.via == "token":
        raise Forbidden("This would change what an open incident stops, which a token may not. Do it in the pages.")


def held_executions(workspace: Workspace) -> set[str]:
    """The ids of the running executions that an open incident hits."""
    searches = (search_of(incident.search) for incident in open_incidents(workspace))
    return {hit.execution for search in searches for hit in search.hits(Narrowing(subjects=())) if hit.execution}


def held_logs(workspace: Workspace, logs: Sequence[Log]) -> set[int]:
    """The ids of those of the logs whose session an open incident hits. Triage releases none of them."""
    if not (incidents := open_incidents(workspace)):
        return set()
    around = list(whole_sessions(workspace, logs).only("session"))
    citing = subjects_citing(workspace, around)
    subjects = {subject.pk for subject in chain.from_iterable(citing.values())}
    narrowing = Narrowing(subjects, logs=[log.pk for log in around])
    hits: list[Hit] = []
    for incident in incidents:
        hits += search_of(incident.search).hits(narrowing)
    hit_subjects = {hit.id for hit in hits if hit.subject}
    hit_logs = {hit.id for hit in hits if hit.logs and not hit.subject}
    sessions = {
        log.session_id
        for log in around
        if log.pk in hit_logs or any(subject.pk in hit_subjects for subject in citing[log.pk])
    }
    return {log.pk for log in around if log.session_id in sessions}.intersection(log.pk for log in logs)
