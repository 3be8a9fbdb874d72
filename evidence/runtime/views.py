"""The pages for executions, receipts, replays and runtimes."""

from collections import Counter
from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django_htmx.http import HttpResponseClientRefresh

from apeportal.accounts.credentials import ApprovalForm
from apeportal.accounts.models import Membership
from apeportal.core.text import printable, storable
from apeportal.errors import Conflict, Refusal
from apeportal.web.listing import listing
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Scoped
from evidence.records.forms import PatternInput
from evidence.records.logs import find_log
from evidence.records.selectors import dossiers, find_subject
from evidence.runtime.actions import DEFAULT_TIMEOUT, add_adapter, allow_reporter, disallow_reporter, remove_adapter
from evidence.runtime.events import Event
from evidence.runtime.executions import latest_events, sealed_events
from evidence.runtime.hashing import keyed_hash
from evidence.runtime.models import STALLED_AFTER, Adapter, Allowance, Execution, Replay
from evidence.runtime.receipts import worth_showing
from evidence.runtime.replays import (
    MOST_COMPARED,
    TARGETS,
    adapters_for,
    approve_replay,
    compare,
    decline_replay,
    propose_replay,
    retry_replay,
    why_not_replayable,
)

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


@page(*READERS)
def verdicts(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A fragment. It is empty where there is nothing to say about receipts."""
    (dossier,) = dossiers(actor.workspace, [find_subject(actor.workspace, digest)])
    return render(request, "runtime/receipts.html", {"subagents": worth_showing(actor.workspace, dossier)})


LONGEST_MENU = 500


class Proposal(forms.Form):
    intervention = forms.ChoiceField(
        choices=Replay.Intervention.choices, widget=forms.RadioSelect, initial=Replay.Intervention.WITHHOLD_RESULT
    )
    sequence = forms.IntegerField(label="At event", min_value=0)
    replacement = forms.CharField(
        required=False,
        max_length=1000,
        help_text="For a result, a reference that the runtime resolves, never the result itself. Or a model's name.",
    )
    replacement_digest = forms.CharField(label="The replacement's sha256", required=False)
    reason = forms.CharField(max_length=1000, help_text="What the replay is to find out. The approver reads this.")
    cost_bearer = forms.CharField(label="Who bears the cost", max_length=200, help_text="A team or a cost centre.")
    adapter = forms.CharField()

    def __init__(self, data: Any, events: list[Event], adapters: list[Adapter]) -> None:
        super().__init__(data)
        self.fields["adapter"].widget = forms.Select(choices=[(adapter.name, adapter.name) for adapter in adapters])
        calls = [(e.sequence, printable(f"{e.sequence} · {e.summary}")) for e in events if e.type in TARGETS.values()]
        if len(calls) <= LONGEST_MENU:
            self.fields["sequence"].widget = forms.Select(choices=[("", "Choose a call"), *calls])


@page(Role.AUDITOR)
def proposal(request: HttpRequest, actor: Actor, pk: UUID) -> HttpResponse:
    source = Execution.objects.of(actor.workspace).find(pk=pk)
    if hindrance := why_not_replayable(source):
        raise Conflict(hindrance)
    form = Proposal(request.POST or None, sealed_events(actor, source), list(adapters_for(source)))
    if replay := submitted(form, partial(propose_replay, actor, source)):
        return redirect(replay)
    return render(request, "runtime/proposal.html", {"source": source, "form": form})


@page(*READERS)
def replays(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = Replay.objects.of(actor.workspace).select_related("source", "requester")
    if state := request.GET.get("state"):
        rows = rows.filter(state=state)
    found = listing(request, rows, {"asked": "created_at", "payer": "cost_bearer"}, "-asked")
    return render(request, "runtime/replays.html", {"page": found, "states": Replay.State.values})


def _comparison(actor: Actor, replay: Replay) -> dict[str, Any]:
    """Until the variant is sealed, only the event that is to be changed."""
    try:
        source = sealed_events(actor, replay.source)
        if not (variant := replay.arrived) or not variant.log_id:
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
        "may_retry": replay.state in Replay.RETRYABLE and actor.may(Role.AUDITOR),
    }
    return render(request, "runtime/replay.html", context | _comparison(actor, replay))


class ForReporter(forms.Form):
    reporter = forms.CharField(help_text="The user whose tokens the runtime holds.")

    def __init__(self, request: HttpRequest, prefix: str, collectors: list[str]) -> None:
        data: Any = request.POST if request.POST.get("act") == prefix else None
        super().__init__(data, prefix=prefix)
        self.fields["reporter"].widget = forms.Select(choices=[(name, name) for name in collectors])


class NewAllowance(ForReporter):
    repository = forms.CharField(
        widget=PatternInput, help_text="Such as git.example.com/shop/*. A lone * is every gate, for cases too."
    )


class NewAdapter(ForReporter):
    name = forms.CharField()
    url = forms.CharField(label="Address", help_text="The portal posts its signed requests here.")
    timeout = forms.IntegerField(label="Seconds until the variant is due", initial=DEFAULT_TIMEOUT)


@page(Role.ADMIN)
def runtimes(request: HttpRequest, actor: Actor) -> HttpResponse:
    members = Membership.objects.of(actor.workspace).filter(roles__contains=[Role.COLLECTOR])
    collectors = sorted(members.values_list("user__username", flat=True))
    allowing, adding = NewAllowance(request, "allow", collectors), NewAdapter(request, "add", collectors)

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
