"""The lists of deleted and restricted logs and of personal data, and the panel on a log's page."""

from typing import Any

from django.db.models import Exists, F, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.db.sight import whole
from apeportal.web.lists import Listing, filtered, listing, long_listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import Actor
from evidence.records.logs import find_log
from evidence.records.models import Log
from evidence.records.ownership import session_page
from evidence.records.selectors import subjects_citing
from reviews.retention.actions import HOLDERS, OVERSEERS
from reviews.retention.erasure.redaction import KINDS
from reviews.retention.expiry import expiries, rules_in_force
from reviews.retention.forms import DeletionFilter, InventoryFilter, RestrictionFilter
from reviews.retention.holds import held, kept_for_requests
from reviews.retention.inventory import backlog
from reviews.retention.models import Deletion, Inventory, Redaction, Restriction
from reviews.retention.restrictions import lift, restrict


def log_table(request: HttpRequest, actor: Actor, logs: QuerySet[Log]) -> dict[str, Any]:
    """The context of retention/log_table.html."""
    return log_rows(actor, listing(request, logs, {"ended": "dated_at"}, "-ended"))


def log_rows(actor: Actor, found: Listing) -> dict[str, Any]:
    subjects = subjects_citing(actor.workspace, found.rows)
    return {"page": found, "rows": [(log, subjects[log.pk]) for log in found.rows]}


def _detected_kinds(inventory: Inventory | None) -> list[tuple[str, int, int]]:
    """Each kind's name and count, and the first event that has it."""
    if inventory is None:
        return []
    first = {kind: event for kind, event, _, _ in reversed(inventory.positions)}
    return [(KINDS[kind], inventory.counts[kind], first[kind]) for kind in inventory.kinds]


@session_page
def log_panel(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """The part of a log's page that says what keeps it, when it expires and whether it is restricted."""
    workspace = actor.workspace
    log = find_log(actor.workspace, digest)
    if request.method == "POST":
        if request.POST.get("act") == "lift":
            lift(actor, [log])
        else:
            restrict(actor, [log])
        return redirect("restricted-logs") if request.POST.get("from") == "list" else redirect(log)
    redactions = Redaction.objects.of(workspace).select_related("statement")
    context: dict[str, Any] = {
        "log": log,
        "original": redactions.filter(copy=log.digest).last(),
        "replacement": redactions.filter(original=log.digest).last(),
        "restriction": Restriction.objects.filter(log=log, lifted_at=None).last() if log.restricted else None,
        "found": _detected_kinds(Inventory.objects.filter(log=log).first()),
        "may_hold": actor.may(*HOLDERS),
    }
    with whole():  # a hold that they cannot see still keeps it
        context["held"] = bool(held(workspace, [log]))
        context["requested"] = bool(kept_for_requests(workspace, [log]))
        context["expiry"] = expiries(workspace, [log], rules_in_force(workspace)).get(log)
    return render(request, "retention/standing.html", context)


@page(*OVERSEERS)
def deleted(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = Deletion.objects.of(actor.workspace).select_related("log", "record").defer("record__body")
    rows = filtered(DeletionFilter(request.GET, rows))
    found = long_listing(request, actor.workspace, rows, {"deleted": F("id")}, "-deleted")
    return render(request, "retention/deleted.html", {"page": found, "states": [str(state) for state in Log.DELETED]})


@page(*OVERSEERS)
def restricted(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = Restriction.objects.of(actor.workspace).filter(lifted_at=None, log__restricted=True).select_related("log")
    rows = filtered(RestrictionFilter(request.GET, rows))
    rows = rows.exclude(Exists(rows.filter(log=OuterRef("log"), pk__lt=OuterRef("pk"))))  # each log once
    found = long_listing(request, actor.workspace, rows, {"since": F("id")}, "-since")
    return render(request, "retention/restricted.html", {"page": found, "causes": Restriction.Cause.values})


@page(*OVERSEERS)
def personal_data(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = Inventory.objects.of(actor.workspace).filter(kinds__overlap=list(KINDS))
    rows = filtered(InventoryFilter(request.GET, rows))
    found = listing(request, rows.select_related("log"), {"arrived": "log_id"}, "-arrived")
    subjects = subjects_citing(actor.workspace, [inventory.log for inventory in found.rows])
    context = {
        "page": found,
        "rows": [(inventory.log, _detected_kinds(inventory), subjects[inventory.log_id]) for inventory in found.rows],
        "kinds": KINDS,
        "unscanned": backlog(actor.workspace),
    }
    return render(request, "retention/personal_data.html", context)
