"""Logs as compliance sees them: deleted, restricted, or holding personal data."""

from django.db.models import Exists, F, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.web.listing import listing, long_listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor
from evidence.records.logs import find_log
from evidence.records.models import Log
from evidence.retention.holds import HOLDERS
from evidence.retention.inventory import backlog
from evidence.retention.keeping import held, kept_for_requests
from evidence.retention.models import Deletion, Inventory, Redaction, Restriction
from evidence.retention.periods import expiries, rules_in_force
from evidence.retention.redacting import KINDS
from evidence.retention.restrictions import lift, restrict
from evidence.retention.rules import OVERSEERS


def _found(inventory: Inventory | None) -> list[tuple[str, int, int]]:
    """Each kind's name and count, and the first event that has it."""
    if inventory is None:
        return []
    first = {kind: event for kind, event, _, _ in reversed(inventory.positions)}
    return [(KINDS[kind], inventory.counts[kind], first[kind]) for kind in inventory.kinds]


@page(*READERS)
def standing(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A part of the session page."""
    workspace, log = actor.workspace, find_log(actor.workspace, digest)
    if request.method == "POST":
        (lift if request.POST.get("act") == "lift" else restrict)(actor, [log])
        return redirect("restricted-logs") if request.POST.get("from") == "list" else redirect(log)
    redactions = Redaction.objects.of(workspace).select_related("statement")
    context = {
        "log": log,
        "original": redactions.filter(copy=log.digest).last(),
        "replacement": redactions.filter(original=log.digest).last(),
        "restriction": Restriction.objects.filter(log=log, lifted_at=None).last() if log.restricted else None,
        "held": bool(held(workspace, [log])),
        "requested": bool(kept_for_requests(workspace, [log])),
        "expiry": expiries(workspace, [log], rules_in_force(workspace)).get(log),
        "found": _found(Inventory.objects.filter(log=log).first()),
        "may_hold": actor.may(*HOLDERS),
    }
    return render(request, "retention/standing.html", context)


@page(*OVERSEERS)
def deleted(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = Deletion.objects.of(actor.workspace).select_related("log", "record").defer("record__body")
    if (state := request.GET.get("state")) in Log.DELETED:
        rows = rows.filter(log__state=state)
    found = long_listing(request, actor.workspace, rows, {"deleted": F("id")}, "-deleted")
    return render(request, "retention/deleted.html", {"page": found, "states": [str(s) for s in Log.DELETED]})


@page(*OVERSEERS)
def restricted(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = Restriction.objects.of(actor.workspace).filter(lifted_at=None, log__restricted=True).select_related("log")
    if (cause := request.GET.get("cause")) in Restriction.Cause.values:
        rows = rows.filter(cause=cause)
    rows = rows.exclude(Exists(rows.filter(log=OuterRef("log"), pk__lt=OuterRef("pk"))))  # each log once
    found = long_listing(request, actor.workspace, rows, {"since": F("id")}, "-since")
    return render(request, "retention/restricted.html", {"page": found, "causes": Restriction.Cause.values})


@page(*OVERSEERS)
def personal_data(request: HttpRequest, actor: Actor) -> HttpResponse:
    kind = request.GET.get("kind", "")
    rows = Inventory.objects.of(actor.workspace).filter(kinds__overlap=[kind] if kind in KINDS else list(KINDS))
    found = listing(request, rows.select_related("log"), {"arrived": "log_id"}, "-arrived")
    context = {
        "page": found,
        "rows": [(inventory.log, _found(inventory)) for inventory in found.rows],
        "kinds": KINDS,
        "unscanned": backlog(actor.workspace),
    }
    return render(request, "retention/personal_data.html", context)
