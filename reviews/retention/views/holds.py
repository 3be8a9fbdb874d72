"""The pages for holds."""

from functools import partial
from operator import itemgetter

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.web.lists import filtered, listing, listing_in_memory
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import READERS, Actor
from evidence.records.models import Log
from reviews.retention.actions import HOLDERS, place_hold, release_hold
from reviews.retention.forms import HOLD_STATES, HoldFilter, NewHold, Release
from reviews.retention.hold_totals import covered_by
from reviews.retention.models import Hold
from reviews.retention.views.logs import log_rows


@page(*READERS)
def holds(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = Hold.objects.of(actor.workspace).select_related("reason")
    rows = filtered(HoldFilter(request.GET, rows))
    found = listing(request, rows, {"placed": "placed_at", "number": "id"}, "-placed")
    context = {
        "page": found,
        "states": HOLD_STATES,
        "may_hold": actor.may(*HOLDERS),
        "sees_reasons": actor.may_wherever_they_read(*HOLDERS),
    }
    return render(request, "retention/holds.html", context)


@page(*HOLDERS)
def new_hold(request: HttpRequest, actor: Actor) -> HttpResponse:
    """The form for a hold. Other pages link here with `?logs=`, `?subjects=` or `?repositories=`."""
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
        "may_hold": actor.may_on([hold], *HOLDERS),
        "unknown": len(hold.logs) - Log.objects.of(actor.workspace).filter(digest__in=hold.logs).count(),
    }
    return render(request, "retention/hold.html", context)


@page(*READERS)
def held_logs(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    """The logs that a hold covers. Loaded after its page, since a broad hold can take a look at every log."""
    hold = Hold.objects.of(actor.workspace).find(pk=pk)
    total = covered_by(actor.workspace, hold)
    covered, counted_at = total.read()
    # Releasing a hold lets its logs be deleted, so an old count never says that it has none.
    if counted_at and ("now" in request.GET or not covered.logs):
        covered, counted_at = total.count(), None
    found = listing_in_memory(request, list(enumerate(covered.logs)), {"ended": itemgetter(0)}, "-ended")
    logs = Log.objects.of(actor.workspace).in_bulk([pk for _, pk in found.rows])
    found.rows = [logs[pk] for _, pk in found.rows if pk in logs]
    counts = {"covered": covered, "counted_at": counted_at, "hold": hold}
    return render(request, "retention/held_logs.html", log_rows(actor, found) | counts)
