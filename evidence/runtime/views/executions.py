from typing import Any
from uuid import UUID

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django_htmx.http import HttpResponseClientRefresh

from apeportal.errors import Refusal
from apeportal.web.listing import listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Scoped
from evidence.records.logs import find_log
from evidence.runtime.hashing import keyed_hash
from evidence.runtime.models import STALLED_AFTER, Allowance, Execution
from evidence.runtime.replays import why_not_replayable
from evidence.runtime.waiting import latest_events

EVENTS_SHOWN = 100
# Spelled so that the index of unsealed executions serves it.
RUNNING = Q(status=Execution.Status.RUNNING, log=None, erased_at=None)


def _executions(actor: Actor) -> Scoped[Execution]:
    return Execution.objects.of(actor.workspace).select_related("reporter")


def _number(request: HttpRequest, name: str) -> int:
    asked = request.GET.get(name, "")
    return int(asked) if asked.isdecimal() and len(asked) < 9 else 0


@page(*READERS)
def executions(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = _executions(actor)
    if query := request.GET.get("q", "").strip():
        rows = rows.filter(Q(external_hash=keyed_hash(query)) | Q(agent_name__istartswith=query))
    if status := request.GET.get("status"):
        rows = rows.filter(RUNNING if status == Execution.Status.RUNNING else Q(status=status))
    if request.GET.get("findings"):
        rows = rows.filter(Q(has_findings=True) | RUNNING & Q(heard_at__lt=timezone.now() - STALLED_AFTER))
    found = listing(request, rows, {"started": "started_at", "events": "events", "agent": "agent_name"}, "-started")
    return render(request, "runtime/executions.html", {"page": found, "statuses": Execution.Status.values})


def _waiting(request: HttpRequest, actor: Actor, execution: Execution) -> dict[str, Any]:
    """A page of the events that are in no log, newest first."""
    skip, total = _number(request, "skip"), execution.late_events if execution.log_id else execution.events
    context = {"execution": execution, "skip": skip, "older": skip + EVENTS_SHOWN if total > skip + EVENTS_SHOWN else 0}
    try:
        return context | {"events": latest_events(actor, execution, EVENTS_SHOWN, skip)[::-1] if total else []}
    except Refusal as refusal:
        return context | {"refusal": refusal}


@page(*READERS)
def execution(request: HttpRequest, actor: Actor, pk: UUID) -> HttpResponse:
    execution = _executions(actor).select_related("log", "envelope", "replay", "workspace").find(pk=pk)
    allowances = Allowance.objects.of(actor.workspace).filter(reporter=execution.reporter).order_by("repository")
    context = {
        "repositories": allowances.values_list("repository", flat=True),
        "replays": execution.replays.order_by("-pk"),
        "children": execution.children.order_by("started_at")[:EVENTS_SHOWN],
        "subject": execution.subject and next(iter(execution.subject["digest"].values())),
        "may_replay": actor.may(Role.AUDITOR) and execution.log and not execution.within_replay,
        "hindrance": why_not_replayable(execution),
    }
    return render(request, "runtime/execution.html", context | _waiting(request, actor, execution))


@page(*READERS)
def live(request: HttpRequest, actor: Actor, pk: UUID) -> HttpResponse:
    """A fragment that polls. `?seen=N` is how many events its last answer knew of."""
    execution = _executions(actor).find(pk=pk)
    if execution.log_id or execution.erased_at:
        return HttpResponseClientRefresh()
    if _number(request, "seen") == execution.events:
        return HttpResponse(status=204)
    return render(request, "runtime/live.html", _waiting(request, actor, execution))


@page(*READERS)
def of_log(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A fragment for the session page. It is empty for a log that the portal did not seal."""
    execution = _executions(actor).filter(log=find_log(actor.workspace, digest)).first()
    return render(request, "runtime/of_log.html", {"execution": execution})
