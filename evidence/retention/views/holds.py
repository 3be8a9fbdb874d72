from functools import partial

from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.web.listing import listing
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import READERS, Actor
from evidence.records.models import Log
from evidence.retention.forms import NewHold, Release
from evidence.retention.holds import HOLDERS, place_hold, release_hold
from evidence.retention.keeping import covered
from evidence.retention.models import Hold
from evidence.retention.views.tables import log_table


@page(*READERS)
def holds(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = Hold.objects.of(actor.workspace).select_related("reason")
    if state := request.GET.get("state"):
        rows = rows.filter(released_at__isnull=state == "active")
    found = listing(request, rows, {"placed": "placed_at", "number": "id"}, "-placed")
    context = {"page": found, "states": ("active", "released"), "may_hold": actor.may(*HOLDERS)}
    return render(request, "retention/holds.html", context)


@page(*HOLDERS)
def new_hold(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Other pages link here with `?logs=`, `?subjects=` or `?repositories=`."""
    form = NewHold(request.POST or None, initial=request.GET.dict())
    if hold := submitted(form, partial(place_hold, actor)):
        messages.success(request, "The hold is in force.")
        return redirect(hold)
    return render(request, "retention/hold_new.html", {"form": form})


@page(*READERS)
def one_hold(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    hold = Hold.objects.of(actor.workspace).find(pk=pk)
    form = Release(request, actor, request.POST or None)
    if form.is_bound:
        actor.require(*HOLDERS)
    if submitted(form, partial(release_hold, actor, hold)):
        return redirect(hold)
    context = {
        "hold": hold,
        "form": form,
        "may_hold": actor.may(*HOLDERS),
        "unknown": len(hold.logs) - Log.objects.of(actor.workspace).filter(digest__in=hold.logs).count(),
    }
    return render(request, "retention/hold.html", context)


@page(*READERS)
def held_logs(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    """Loaded after the hold's page, since a repository or a period can take a look at every log."""
    logs = covered(actor.workspace, [Hold.objects.of(actor.workspace).find(pk=pk)])
    counts = logs.aggregate(
        sessions=Count("session", distinct=True, filter=~Q(state__in=Log.ABSENT)),
        stored=Count("pk", filter=Q(state=Log.State.PRESENT)),
    )
    return render(request, "retention/held_logs.html", log_table(request, actor, logs) | counts)
