"""The pages for frozen results."""

from operator import attrgetter

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apeportal.web.lists import listing_in_memory
from apeportal.web.pages import download, page
from apeportal.workspaces.actors import READERS, Actor
from evidence.impact.exports import TYPES
from evidence.impact.frozen import FrozenResult, start_freeze
from evidence.impact.models import Snapshot
from evidence.impact.saved_searches import RESPONDERS, save_without_running
from evidence.impact.search.details import with_details
from evidence.impact.search.query import Query


@require_POST
@page(*RESPONDERS)
def new_frozen(request: HttpRequest, actor: Actor) -> HttpResponse:
    saved = save_without_running(actor, Query.read(request.GET))
    return redirect(start_freeze(actor, saved) or saved)


@page(*READERS)
def frozen(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    snapshot = Snapshot.objects.of(actor.workspace).defer("result", "reasons").find(pk=pk)
    result = FrozenResult.of_snapshot(snapshot)
    found = listing_in_memory(request, result.entries, {"status": attrgetter("status")}, "status")
    context = {
        "snapshot": snapshot,
        "query": result.query,
        "counts": dict(result.counts),
        "page": found,
        "rows": with_details(actor.workspace, result.hits_of(found.rows)),
        "coverage": result.coverage,
        "formats": TYPES,
    }
    return render(request, "impact/frozen.html", context)


@page(*READERS)
def signed_file(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    snapshot = Snapshot.objects.of(actor.workspace).find(pk=pk)
    return download(bytes(snapshot.result), "impact-result.json", "application/json")
