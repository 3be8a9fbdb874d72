from collections import Counter
from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django_htmx.http import HttpResponseClientRefresh

from apeportal.accounts.approving import ApprovalForm
from apeportal.errors import Conflict, Refusal
from apeportal.text import printable
from apeportal.web.listing import listing
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.runtime.comparing import MOST_COMPARED, compare
from evidence.runtime.events import Event
from evidence.runtime.models import Adapter, Execution, Replay
from evidence.runtime.replays import (
    TARGETS,
    adapters_for,
    approve_replay,
    decline_replay,
    propose_replay,
    retry_replay,
    why_not_replayable,
)
from evidence.runtime.waiting import sealed_events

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
