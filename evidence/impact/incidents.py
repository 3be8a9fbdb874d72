"""Incidents: a saved search whose hits are stopped at the gate and held, until people have triaged them."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain

from django.db.models import Exists, OuterRef, Q, prefetch_related_objects
from django.utils import timezone

from apeportal.db.bulk import save_many
from apeportal.db.locks import writing
from apeportal.db.prepared import select
from apeportal.errors import Conflict, Forbidden
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.wiring import note_incident
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.impact.frozen import FrozenResult, freeze
from evidence.impact.models import Incident, Match, SavedSearch, Snapshot, Status, Triage
from evidence.impact.reporting import require_past
from evidence.impact.saved_searches import RESPONDERS, match_of, read_words, rerun, rerun_if_quick, search_of
from evidence.impact.search.candidates import Narrowing
from evidence.impact.search.hits import Hit
from evidence.impact.triage import LONGEST_NOTE, require_person, triage_list
from evidence.records.models import Log, Note
from evidence.records.revisions import revise
from evidence.records.selectors import subjects_citing
from evidence.records.sessions import whole_sessions


def open_incidents(workspace: Workspace) -> list[Incident]:
    incidents = select(Incident, "WHERE workspace_id = %s AND closed_at IS NULL ORDER BY id", [workspace.pk])
    prefetch_related_objects(incidents, "search__workspace")
    return incidents


def find_incident(workspace: Workspace, pk: int) -> Incident:
    """With its search, but not that one's totals, which for a limited reader are counted on each reading."""
    incidents = Incident.objects.of(workspace).select_related("search", "workspace")
    return incidents.defer("search__affected", "search__possible").find(pk=pk)


def open_incident(actor: Actor, saved: SavedSearch, title: str, aware_at: datetime) -> Incident:
    title = read_words(title, "a title")
    require_past(aware_at)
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
        note_incident(incident)
        body = f"{hits}. Opened by {actor.name}."
        notify(actor.workspace, Topic.INCIDENTS, f"Incident {incident.pk}: {title}", body, incident.get_absolute_url())
    return incident


def _require_all_cleared(incident: Incident, saved: SavedSearch) -> None:
    waiting = triage_list(incident).exclude(subject=None).exclude(triage__in=Triage.CLEARING).count()
    if not waiting:  # a hit may have arrived since the search ran
        late = list(search_of(saved).hits(Narrowing(logs=(), changed_after=saved.clock)))
        decided = {row.subject_id: row for row in incident.triages.filter(subject__in=[hit.id for hit in late])}
        waiting = sum(hit.id not in decided or not decided[hit.id].clears(hit.status, hit.logs) for hit in late)
    if waiting:
        raise Conflict(f"Every commit must be cleared or remediated first. Still waiting: {waiting:,}.")


def _final_matches(incident: Incident, snapshot: Snapshot) -> list[Match]:
    batches = FrozenResult.of_snapshot(snapshot).batches()
    matches = [match_of(incident.workspace_id, hit) for _, hits in batches for hit in hits]
    for match in matches:
        match.incident_id = incident.pk
    return matches


def close_incident(actor: Actor, incident: Incident, conclusion: str) -> None:
    """Lets the hits through the gate and releases their logs, so every commit must have been cleared first.

    The result is frozen and signed, and is the incident's record from then on.
    """
    actor.require_everywhere(*RESPONDERS)
    require_person(actor)
    conclusion = read_words(conclusion, "a conclusion", LONGEST_NOTE)
    saved = rerun(incident.search)
    incident.require_open()
    _require_all_cleared(incident, saved)
    snapshot = freeze(actor, saved)
    matches = _final_matches(incident, snapshot)
    with actor.acting(*RESPONDERS):
        incident.require_open()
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
        note_incident(incident)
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
