"""The pages for executions, receipts, replays and runtimes."""

from collections import Counter
from functools import partial
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django_htmx.http import HttpResponseClientRefresh

from apeportal.accounts.forms import ApprovalForm
from apeportal.accounts.models import members_with
from apeportal.core.text import storable
from apeportal.errors import Conflict, Refusal
from apeportal.web.lists import filtered, listing
from apeportal.web.numbers import number_in
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Scoped
from evidence.records.logs import find_log
from evidence.records.selectors import dossiers, find_subject
from evidence.runtime.actions import add_adapter, allow_reporter, disallow_reporter, remove_adapter
from evidence.runtime.comparison import MOST_COMPARED, compare
from evidence.runtime.executions import latest_events, sealed_events
from evidence.runtime.forms import AdapterForm, AllowanceForm, ExecutionFilter, ProposalForm, ReplayFilter
from evidence.runtime.models import Adapter, Allowance, Execution, Replay
from evidence.runtime.receipts import worth_showing
from evidence.runtime.replays import (
    adapters_for,
    approve_replay,
    decline_replay,
    propose_replay,
    retry_replay,
    why_not_replayable,
)

EVENTS_SHOWN = 100


def _executions(actor: Actor) -> Scoped[Execution]:
    return Execution.objects.of(actor.workspace).select_related("reporter")


@page(*READERS)
def executions(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = filtered(ExecutionFilter(request.GET, _executions(actor).filter(stream="")))
    found = listing(request, rows, {"started": "started_at", "events": "events", "agent": "agent_name"}, "-started")
    return render(request, "runtime/executions.html", {"page": found, "statuses": Execution.Status.values})


def _unsealed_events(request: HttpRequest, actor: Actor, execution: Execution) -> dict[str, Any]:
    """A page of the events that are in no log, newest first."""
    skip = number_in(request, "skip") or 0
    total = execution.late_events if execution.log_id else execution.events
    older = skip + EVENTS_SHOWN if total > skip + EVENTS_SHOWN else 0
    context = {"execution": execution, "skip": skip, "older": older}
    try:
        return context | {"events": latest_events(actor, execution, EVENTS_SHOWN, skip)[::-1] if total else []}
    except Refusal as refusal:
        return context | {"refusal": refusal}


@page(*READERS)
def execution(request: HttpRequest, actor: Actor, pk: UUID) -> HttpResponse:
    execution = _executions(actor).select_related("log", "envelope", "replay", "workspace").find(pk=pk)
    if execution.stream:
        if execution.log:
            return redirect(execution.log)
        return render(request, "runtime/telemetry.html", {"execution": execution})
    allowances = Allowance.objects.of(actor.workspace).filter(reporter=execution.reporter).order_by("repository")
    context = {
        "repositories": allowances.values_list("repository", flat=True),
        "replays": execution.replays.order_by("-pk"),
        "children": execution.children.order_by("started_at")[:EVENTS_SHOWN],
        "subject": execution.subject and next(iter(execution.subject["digest"].values())),
        "may_replay": actor.may_everywhere(Role.AUDITOR) and execution.log and not execution.within_replay,
        "hindrance": why_not_replayable(execution),
    }
    return render(request, "runtime/execution.html", context | _unsealed_events(request, actor, execution))


@page(*READERS)
def live(request: HttpRequest, actor: Actor, pk: UUID) -> HttpResponse:
    """A fragment that polls. `?seen=N` is how many events its last answer knew of."""
    execution = _executions(actor).find(pk=pk, stream="")
    if execution.log_id or execution.erased_at:
        return HttpResponseClientRefresh()
    if (number_in(request, "seen") or 0) == execution.events:
        return HttpResponse(status=204)
    return render(request, "runtime/live.html", _unsealed_events(request, actor, execution))


@page(*READERS)
def of_log(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A fragment for the session page. It is empty for a log that the portal did not seal."""
    execution = _executions(actor).filter(log=find_log(actor.workspace, digest)).first()
    return render(request, "runtime/of_log.html", {"execution": execution})


@page(*READERS)
def verdicts(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A fragment. It is empty where there is nothing to say about receipts."""
    (dossier,) = dossiers(actor.workspace, [find_subject(actor.workspace, digest)])
    return render(request, "runtime/receipts.html", {"subagents": worth_showing(actor.workspace, dossier)})


@page(Role.AUDITOR)
def proposal(request: HttpRequest, actor: Actor, pk: UUID) -> HttpResponse:
    source = Execution.objects.of(actor.workspace).find(pk=pk, stream="")
    if hindrance := why_not_replayable(source):
        raise Conflict(hindrance)
    form = ProposalForm(request.POST or None, sealed_events(actor, source), list(adapters_for(source)))
    if replay := submitted(form, partial(propose_replay, actor, source)):
        return redirect(replay)
    return render(request, "runtime/proposal.html", {"source": source, "form": form})


@page(*READERS)
def replays(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = Replay.objects.of(actor.workspace).select_related("source", "requester")
    rows = filtered(ReplayFilter(request.GET, rows))
    found = listing(request, rows, {"asked": "created_at", "payer": "cost_bearer"}, "-asked")
    return render(request, "runtime/replays.html", {"page": found, "states": Replay.State.values})


def _comparison(actor: Actor, replay: Replay) -> dict[str, Any]:
    """The source's events beside the variant's or, until that is sealed, only the event that is to be changed."""
    try:
        source = sealed_events(actor, replay.source)
        variant = replay.arrived
        if not variant or not variant.log_id:
            return {"target": next(event for event in source if event.sequence == replay.sequence)}
        sides = source, sealed_events(actor, variant)
    except Refusal as refusal:
        return {"refusal": refusal}
    pairs = list(compare(*sides))
    return {
        "pairs": pairs,
        "changes": dict(Counter(pair.change for pair in pairs if pair.change != "same")),
        "cut_at": MOST_COMPARED if max(map(len, sides)) > MOST_COMPARED else 0,
    }


@page(*READERS)
def replay(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    """`?while=STATE` polls, and has the page reload once the state is another."""
    replay = Replay.objects.of(actor.workspace).find(pk=pk)
    if state := request.GET.get("while"):
        return HttpResponse(status=204) if state == replay.state else HttpResponseClientRefresh()
    if act := {"decline": decline_replay, "retry": retry_replay}.get(request.POST.get("act", "")):
        act(actor, replay)
        return redirect(replay)
    form = ApprovalForm(request, actor, request.POST or None)
    if submitted(form, partial(approve_replay, actor, replay)):
        return redirect(replay)
    context = {
        "replay": replay,
        "form": form,
        "may_retry": replay.state in Replay.RETRYABLE and actor.may_everywhere(Role.AUDITOR),
    }
    return render(request, "runtime/replay.html", context | _comparison(actor, replay))


@page(Role.ADMIN)
def runtimes(request: HttpRequest, actor: Actor) -> HttpResponse:
    members = members_with(actor.workspace, Role.COLLECTOR)
    collectors = sorted(members.values_list("user__username", flat=True))
    allowing = AllowanceForm(request, "allow", collectors)
    adding = AdapterForm(request, "add", collectors)

    def named(field: str) -> str:
        return storable(request.POST.get(field, ""))

    act = named("act")
    if act == "disallow":
        disallow_reporter(actor, named("reporter"), named("repository"))
    elif act == "remove":
        remove_adapter(actor, named("name"))
    added = submitted(allowing, partial(allow_reporter, actor)) or submitted(adding, partial(add_adapter, actor))
    if added or act in ("disallow", "remove"):
        return redirect("runtimes")
    context = {
        "allowances": Allowance.objects.of(actor.workspace).select_related("reporter").order_by("pk"),
        "adapters": Adapter.objects.of(actor.workspace)
        .filter(removed_at=None)
        .select_related("reporter")
        .order_by("name"),
        "allowing": allowing,
        "adding": adding,
    }
    return render(request, "runtime/runtimes.html", context)
