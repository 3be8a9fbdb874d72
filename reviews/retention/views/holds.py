"""The pages for holds, retention rules, and deleted, restricted and personal logs."""

from functools import partial
from operator import itemgetter
from typing import Any

from django.contrib import messages
from django.db.models import Exists, F, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.db.sight import whole
from apeportal.errors import Refusal
from apeportal.web.lists import Listing, filtered, listing, listing_in_memory, long_listing
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import READERS, Actor
from evidence.records.logs import find_log
from evidence.records.models import Log
from evidence.records.ownership import session_page
from evidence.records.selectors import subjects_citing
from reviews.retention.actions import (
    HOLDERS,
    OVERSEERS,
    PENDING,
    RulePreview,
    abandon_change,
    confirm_change,
    draft_rule,
    place_hold,
    preview_change,
    release_hold,
)
from reviews.retention.erasure.redaction import KINDS
from reviews.retention.expiry import expiries, rules_in_force
from reviews.retention.forms import (
    HOLD_STATES,
    DeletionFilter,
    HoldFilter,
    InventoryFilter,
    NewHold,
    NewRule,
    Release,
    RestrictionFilter,
)
from reviews.retention.hold_totals import covered_by
from reviews.retention.holds import held, kept_for_requests, lift, restrict
from reviews.retention.inventory import backlog
from reviews.retention.models import Deletion, Hold, Inventory, Redaction, Residue, Restriction, Rule


def log_table(request: HttpRequest, actor: Actor, logs: QuerySet[Log]) -> dict[str, Any]:
    """The context of retention/log_table.html."""
    return _log_rows(actor, listing(request, logs, {"ended": "dated_at"}, "-ended"))


def _log_rows(actor: Actor, found: Listing) -> dict[str, Any]:
    subjects = subjects_citing(actor.workspace, found.rows)
    return {"page": found, "rows": [(log, subjects[log.pk]) for log in found.rows]}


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
    counts = {"sessions": covered.sessions, "stored": covered.stored, "counted_at": counted_at, "hold": hold}
    return render(request, "retention/held_logs.html", _log_rows(actor, found) | counts)


RULE_ACTS = {"preview": preview_change, "confirm": confirm_change, "abandon": abandon_change}


@page(*OVERSEERS)
def rules(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = NewRule(request.POST or None)
    if rule := submitted(form, partial(draft_rule, actor)):
        return redirect(rule)
    sorts = {"state": "state", "repository": "repository", "months": "months"}
    found = listing(request, Rule.objects.of(actor.workspace), sorts, "state")
    context = {
        "form": form,
        "page": found,
        "awaits_rewrite": Residue.objects.of(actor.workspace).filter(vacuumed=True).exists(),
    }
    return render(request, "retention/rules.html", context)


@page(*OVERSEERS)
def one_rule(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    rule = Rule.objects.of(actor.workspace).find(pk=pk)
    if act := RULE_ACTS.get(request.POST.get("act", "")):
        try:
            act(actor, rule)
        except Refusal as refusal:
            messages.error(request, str(refusal))
        return redirect(rule) if rule.pk else redirect("retention")
    job = rule.preview if rule.state in PENDING else None
    preview = RulePreview.from_result(job.result if job else {})
    listed = Log.objects.of(actor.workspace).filter(digest__in=preview.listed)
    return render(
        request,
        "retention/rule.html",
        {"rule": rule, "job": job, "preview": preview, **log_table(request, actor, listed)},
    )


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
    context = {
        "page": found,
        "rows": [(inventory.log, _detected_kinds(inventory)) for inventory in found.rows],
        "kinds": KINDS,
        "unscanned": backlog(actor.workspace),
    }
    return render(request, "retention/personal_data.html", context)
