"""The pages for incidents and saved searches."""

from collections import Counter
from contextlib import AbstractContextManager
from datetime import datetime

from django import forms
from django.contrib import messages
from django.db.models import Exists, Max, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from apeportal.errors import Conflict, Invalid, Refusal
from apeportal.web.edits import precondition, unless_changed
from apeportal.web.lists import listing, listing_in_parts
from apeportal.web.numbers import read_number
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import READERS, Actor
from evidence.impact.exports import TYPES
from evidence.impact.filters import INCIDENT_STATES, IncidentFilter, MatchFilter
from evidence.impact.frozen import FrozenResult, coverage_of, entries_of, result_of, start_freeze
from evidence.impact.incidents import close_incident, find_incident, hits_since_closing, open_incident
from evidence.impact.models import Incident, Match, SavedSearch, Status, Triage
from evidence.impact.reporting import (
    DUTIES,
    correct_awareness,
    note_fix,
    note_report,
    reporting_clocks,
    reporting_deadlines,
)
from evidence.impact.saved_searches import (
    LONGEST_TITLE,
    RESPONDERS,
    forget_search,
    is_in_use,
    match_key,
    rerun_if_quick,
    roles_to_forget,
    save_without_running,
)
from evidence.impact.search.candidates import Narrowing
from evidence.impact.search.coverage import coverage
from evidence.impact.search.details import HitDetails, with_details
from evidence.impact.search.hits import AT_ONCE, Search
from evidence.impact.search.query import Query, read_time
from evidence.impact.secret_scan import start_secret_scan
from evidence.impact.triage import MOST_TRIAGED, UNTRIAGED, count_cleared, latest_decisions, triage, triage_list

TRIAGE_FILTERS = [UNTRIAGED, *Triage.State.values]
AWARENESS = "the time of becoming aware"
FIX_TIME = "the time of the fix"
LEFT_AS_DECIDED = "Left as they were decided: {:,}. To change those too, tick the box under the button."


class IncidentForm(forms.Form):
    title = forms.CharField(
        widget=forms.TextInput({"maxlength": LONGEST_TITLE}), help_text="Developers read it in the gate's answer."
    )
    aware_at = forms.CharField(
        label="When the organisation became aware (UTC)",
        help_text="The reporting clocks start here.",
        widget=forms.TextInput({"type": "datetime-local"}),
    )

    def clean_aware_at(self) -> datetime:
        try:
            return read_time(self.cleaned_data["aware_at"])
        except Invalid as refusal:
            raise forms.ValidationError(str(refusal)) from None


def _next_due_at(incident: Incident) -> datetime | None:
    return min((deadline.due_at for deadline in reporting_deadlines(incident) if not deadline.noted_at), default=None)


@page(*READERS)
def incidents(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace = actor.workspace
    rows = IncidentFilter(workspace, request.GET, Incident.objects.of(workspace).select_related("search")).qs
    found = listing(request, rows, {"title": "title", "aware": "aware_at"}, "-aware")
    context = {"page": found, "rows": [(row, _next_due_at(row)) for row in found.rows], "states": INCIDENT_STATES}
    return render(request, "impact/incidents.html", context)


@page(*RESPONDERS)
def new_incident(request: HttpRequest, actor: Actor) -> HttpResponse:
    actor.require_everywhere(*RESPONDERS)
    query = Query.read(request.GET)
    initial = {
        "title": f"{query.name} {query.versions}".strip()[:LONGEST_TITLE],
        "aware_at": f"{timezone.now():%Y-%m-%dT%H:%M}",
    }
    form = IncidentForm(request.POST or None, initial=initial)
    if opened := submitted(form, lambda **fields: open_incident(actor, save_without_running(actor, query), **fields)):
        start_secret_scan(actor, opened)
        return redirect(opened)
    search = Search.for_request(actor.workspace, query)
    rows = with_details(actor.workspace, search.page(10, effort=AT_ONCE).hits)
    context = {"form": form, "query": query, "rows": rows, "coverage": coverage(search)}
    return render(request, "impact/new_incident.html", context)


def _numbers(request: HttpRequest, name: str) -> list[int]:
    return [number for number in map(read_number, request.POST.getlist(name)) if number is not None]


def _latest_decision(decisions: QuerySet[Triage]) -> int:
    """The id of the latest decision. Deciding again makes a new row, so ids tell what came later."""
    return decisions.aggregate(latest=Max("pk", default=0))["latest"]


def _require_no_new_decision(request: HttpRequest, incident: Incident, matches: QuerySet[Match]) -> None:
    for seen in _numbers(request, "decided"):
        later = incident.triages.filter(subject__in=matches.values("subject"), pk__gt=seen)
        if decision := later.select_related("subject").first():
            raise Conflict(
                f"Nothing was marked, because {decision.decided_by} marked {decision.subject.value[:10]} as "
                f"{decision.state} after you opened the page. Check the list, and apply yours again."
            )


def _clock_settings(incident: Incident) -> dict[str, object]:
    """What the forms of the reporting clocks change, by the names that a conflict's message gives them."""
    incident.refresh_from_db(fields=["aware_at", "fix_available_at", "reported"])
    reports = {_report_name(duty): incident.reported.get(duty, {}).get("outcome") for duty in DUTIES}
    return {AWARENESS: incident.aware_at, FIX_TIME: incident.fix_available_at} | reports


def _report_name(duty: str) -> str:
    return f"the report “{DUTIES[duty].title if duty in DUTIES else duty}”"


def _triage(request: HttpRequest, actor: Actor, incident: Incident) -> str:
    # A match that changes gets a new id, so neither choice reaches a hit that the person has not seen.
    state = request.POST.get("state", "")
    matches = triage_list(incident)
    ids = _numbers(request, "match")
    left = 0
    if newest_seen := _numbers(request, "all"):
        listed = MatchFilter(actor.workspace, request.GET, matches).qs
        every = listed.filter(pk__lte=newest_seen[0]).exclude(subject=None).exclude(triage=state)
        if not (request.POST.get("decided_too") or request.GET.get("triage")):
            left = every.exclude(triage=UNTRIAGED).count()
            every = every.filter(triage=UNTRIAGED)
        ids = list(every.values_list("pk", flat=True)[: MOST_TRIAGED + 1])
        if left and not ids:
            raise Conflict(f"Nothing was marked. {LEFT_AS_DECIDED.format(left)}")
    chosen = matches.filter(pk__in=ids[:MOST_TRIAGED])
    with precondition(actor, lambda: _require_no_new_decision(request, incident, chosen)):
        count = triage(actor, incident, chosen, state, request.POST.get("note", ""))
    more = " That is the most at one time. Apply it again for the rest." if ids[MOST_TRIAGED:] else ""
    more += f" {LEFT_AS_DECIDED.format(left)}" if left else ""
    return f"Marked {count:,} {'commit' if count == 1 else 'commits'} as {state}.{more}"


def _act(request: HttpRequest, actor: Actor, incident: Incident) -> str:
    """Carries out whichever of the page's forms was sent, and returns the message to show."""

    def unless_clock_changed(name: str) -> AbstractContextManager[None]:
        return unless_changed(request, actor, lambda: {name: _clock_settings(incident).get(name)})

    given = request.POST
    if "duty" in given:
        with unless_clock_changed(_report_name(given["duty"])):
            note_report(actor, incident, given["duty"], given.get("outcome", ""))
        return "The reporting clock is updated."
    if "aware_at" in given:
        with unless_clock_changed(AWARENESS):
            correct_awareness(actor, incident, read_time(given["aware_at"]))
        return "The reporting deadlines now count from the new time."
    if "fix_available_at" in given:
        with unless_clock_changed(FIX_TIME):
            note_fix(actor, incident, read_time(given["fix_available_at"]))
        return "The final report on an exploited vulnerability is due 14 days after that."
    if "scan" in given:
        start_secret_scan(actor, incident)
        return "The sessions are being read for secrets and personal data."
    if "freeze" in given:
        start_freeze(actor, incident.search)
        return "The signed result is listed under Frozen results."
    if "conclusion" in given:
        close_incident(actor, incident, given["conclusion"])
        return "The incident is closed."
    return _triage(request, actor, incident)


def _match_rows(
    incident: Incident, result: Search | FrozenResult, matches: list[Match]
) -> list[tuple[Match, HitDetails, Triage | None]]:
    """Each match with its hit, and its triage. A match that is no longer a hit is left out."""
    subjects = [match.subject_id for match in matches if match.subject_id]
    if isinstance(result, Search):
        logs = [match.log_id for match in matches if match.log_id]
        executions = [str(match.execution_id) for match in matches if match.execution_id]
        hits = list(result.hits(Narrowing(subjects, logs, executions=executions)))
    else:
        hits = result.hits_of(entries_of(Match.objects.filter(pk__in=[match.pk for match in matches])))
    details = {match_key(entry.hit): entry for entry in with_details(result.workspace, hits)}
    triages = incident.triages.filter(subject__in=subjects).prefetch_related("reason")
    decisions: dict[int | None, Triage] = {decision.subject_id: decision for decision in triages}
    return [(match, details[match.key], decisions.get(match.subject_id)) for match in matches if match.key in details]


@page(*READERS)
def incident(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    workspace = actor.workspace
    row = find_incident(workspace, pk)
    if request.method == "POST":
        actor.require(*RESPONDERS)
        try:
            messages.success(request, _act(request, actor, row))
            return redirect(f"{row.get_absolute_url()}?{request.GET.urlencode()}".rstrip("?"))
        except Refusal as refusal:
            messages.error(request, str(refusal))
    saved = rerun_if_quick(row.search)
    row.search = saved
    result = result_of(row)
    matches = triage_list(row)
    filters = MatchFilter(workspace, request.GET, matches)
    if (sort := request.GET.get("sort")) in ("triage", "-triage"):
        parts = [filters.filter_triage(filters.qs, "triage", state) for state in sorted(TRIAGE_FILTERS)]
        found = listing_in_parts(request, parts, sort)
    else:
        found = listing(request, filters.qs, {"status": "status", "ended": "ended_at"}, "status")
    # Counted from the decisions and the saved totals, since there can be very many matches.
    counts = Counter(affected=saved.affected, possible=saved.possible) if isinstance(result, Search) else result.counts
    total = counts.total() - row.matches.filter(subject=None).count()
    cleared = count_cleared(row)
    context = {
        "incident": row,
        "saved": saved,
        "query": result.query,
        "counts": {status: counts[status] for status in Status.values},
        "since_closing": hits_since_closing(row) if row.closed_at else 0,
        "page": found,
        "rows": _match_rows(row, result, found.rows),
        "newest": Match.objects.order_by("-pk").values_list("pk", flat=True).first(),
        "is_filtered": any(filters.form.cleaned_data.values()),
        "total": total,
        "cleared": cleared,
        "waiting": total - cleared,
        "statuses": Status.values,
        "states": Triage.State.values,
        "triage_filters": TRIAGE_FILTERS,
        "clocks": reporting_clocks(row),
        "clock_settings": _clock_settings(row),
        "decided": _latest_decision(row.triages.all()),
        "ticked": _numbers(request, "match"),
        "coverage": coverage_of(result),
        "snapshots": saved.snapshots.select_related("envelope").defer("result", "reasons").order_by("-pk"),
        "formats": TYPES,
        "may_respond": actor.may_everywhere(*RESPONDERS),
        "history": latest_decisions(row) if actor.may_wherever_they_read(*RESPONDERS) else [],
        "may_triage": actor.may(*RESPONDERS) and not row.closed_at,
    }
    return render(request, "impact/incident.html", context)


@page(*READERS)
def saved_searches(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        return redirect(save_without_running(actor, Query.read(request.GET)))
    in_incident = Exists(Incident.objects.filter(search=OuterRef("pk"), closed_at=None))
    rows = SavedSearch.objects.of(actor.workspace).annotate(in_incident=in_incident)
    sorts = {"name": "name", "affected": "affected", "possible": "possible", "saved": "saved_at"}
    return render(
        request, "impact/saved_searches.html", {"page": listing(request, rows, sorts, "-saved"), "tab": "saved"}
    )


@page(*READERS)
def saved_search(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    saved = SavedSearch.objects.of(actor.workspace).find(pk=pk)
    if "forget" in request.POST:
        forget_search(actor, saved)
        return redirect("saved-searches")
    if "freeze" in request.POST:
        start_freeze(actor, saved)
        return redirect(saved)
    context = {
        "saved": rerun_if_quick(saved),
        "query": Query.stored(saved.query),
        "page": listing(request, saved.differences.all(), {"at": "at"}, "-at"),
        "snapshots": saved.snapshots.select_related("envelope").defer("result", "reasons").order_by("-pk"),
        "incidents": saved.incidents.order_by("-pk"),
        "may_forget": actor.may_everywhere(*roles_to_forget(actor, saved)) and not is_in_use(saved),
        "may_respond": actor.may_everywhere(*RESPONDERS),
        "tab": "saved",
    }
    return render(request, "impact/saved_search.html", context)
