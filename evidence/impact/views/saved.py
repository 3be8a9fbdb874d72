from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.web.listing import listing
from apeportal.web.pages import download, page
from apeportal.workspaces.actors import READERS, Actor
from evidence.impact.freezing import start_freeze
from evidence.impact.models import Incident, SavedSearch, Snapshot
from evidence.impact.queries import Query
from evidence.impact.saved import RESPONDERS, forget_search, is_in_use, keep_search, rerun_if_quick, roles_to_forget


@page(*READERS)
def saved_searches(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        return redirect(keep_search(actor, Query.read(request.GET)))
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
        "snapshots": saved.snapshots.select_related("envelope").defer("result").order_by("-pk"),
        "incidents": saved.incidents.order_by("-pk"),
        "may_forget": actor.may(*roles_to_forget(actor, saved)) and not is_in_use(saved),
        "may_respond": actor.may(*RESPONDERS),
        "tab": "saved",
    }
    return render(request, "impact/saved_search.html", context)


@page(*READERS)
def frozen_result(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    snapshot = Snapshot.objects.of(actor.workspace).find(pk=pk)
    return download(bytes(snapshot.result), "impact-result.json", "application/json")
