import contextlib
from functools import partial
from typing import Any

from django.contrib import messages
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.errors import Invalid, Refusal
from apeportal.trail.chain import record
from apeportal.web.listing import listing, long_listing
from apeportal.web.pages import download, page, submitted
from apeportal.web.tables import CSV_TYPE
from apeportal.workspaces.actors import Actor, Role
from evidence.records.dossiers import subjects_citing
from evidence.retention import access, erasures, previews
from evidence.retention.finding import other_snapshots
from evidence.retention.forms import Approval, Extension, Keeping, Proposal
from evidence.retention.models import Erasure, Item
from evidence.retention.redacting import KINDS

MOST_OFFERED = 100


def _find(actor: Actor, pk: int) -> Erasure:
    return Erasure.objects.of(actor.workspace).find(pk=pk)


@page(Role.COMPLIANCE)
def requests(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Other pages link here as `?logs=DIGEST`, which opens the form."""
    if request.POST or "logs" in request.GET or "new" in request.GET:
        form = Proposal(request.POST or None, initial={"logs": request.GET.get("logs")})
        if erasure := submitted(form, partial(erasures.propose, actor)):
            return redirect(erasure)
        return render(request, "retention/request_new.html", {"form": form})
    rows = Erasure.objects.of(actor.workspace).select_related("author")
    for name, values in (("state", Erasure.State.values), ("kind", Erasure.Kind.values)):
        if request.GET.get(name) in values:
            rows = rows.filter(**{name: request.GET[name]})
    found = listing(request, rows, {"number": "id", "received": "received_on", "state": "state"}, "-number")
    context = {"page": found, "states": Erasure.State.values, "kinds": Erasure.Kind.values}
    return render(request, "retention/requests.html", context)


def _choose(request: HttpRequest, actor: Actor, erasure: Erasure) -> str:
    choices = {name.removeprefix("log-"): request.POST.get(name, "") for name in request.POST if name[:4] == "log-"}
    everything = request.POST.get("everything", "")
    erasures.choose(actor, erasure, {} if everything else choices, request.POST.getlist("kinds"), everything=everything)
    return "The choices are saved."


def _act(request: HttpRequest, actor: Actor, erasure: Erasure, act: str) -> str:
    """Returns what to tell the officer."""
    match act:
        case "choose":
            return _choose(request, actor, erasure)
        case "add":
            erasures.choose(actor, erasure, {}, add=request.POST.getlist("logs"))
        case "restrict":
            return f"Logs newly restricted from reading: {erasures.restrict_logs(actor, erasure):,}."
        case "count":
            erasures.count_again(actor, erasure)
        case "search":
            erasures.search_again(actor, erasure)
        case "retry":
            erasures.check_again(actor, erasure)
        case "resume":
            erasures.resume(actor, erasure)
        case "export":
            access.start_export(actor, erasure)
        case "withdraw" | "answer":
            erasures.close(actor, erasure, answered=act == "answer")
        case _:
            raise Invalid("That is not something that can be done with a request.")
    return ""


def _details(request: HttpRequest, actor: Actor, erasure: Erasure) -> dict[str, Any]:
    found = long_listing(
        request, actor.workspace, erasure.items.prefetch_related("log"), {"matches": F("matches")}, "-matches"
    )
    subjects = subjects_citing(actor.workspace, [item.log for item in found.rows])
    proposed = erasure.state == Erasure.State.PROPOSED
    is_access = erasure.kind == Erasure.Kind.ACCESS
    rows = previews.rows(erasure, found.rows)
    return previews.summary(erasure, rows) | {
        "page": found,
        "rows": [(row, subjects[row.item.log_id]) for row in rows],
        "is_access": is_access,
        "editable": proposed and erasure.author == actor.user,
        "choices": [("erase", "Include"), ("keep", "Leave out")] if is_access else Item.Choice.choices,
        "kinds": KINDS,
        "snapshots": list(other_snapshots(erasure)[:MOST_OFFERED]) if proposed else [],
        "export": access.current_export(erasure) if is_access else None,
    }


@page(Role.COMPLIANCE)
def one_request(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    erasure = _find(actor, pk)
    act = request.POST.get("act", "approve") if request.POST else ""
    approval = Approval(request, actor, request.POST if act == "approve" else None)
    extension = Extension(request.POST if act == "extend" else None)
    keeping = Keeping(request.POST if act == "keep" else None)
    for form, change in (
        (approval, erasures.approve),
        (extension, erasures.extend),
        (keeping, erasures.justify_keeping),
    ):
        if submitted(form, partial(change, actor, erasure)):
            return redirect(erasure)
    if act == "ground":
        record(actor, "erasure.read-ground", erasure.pk)
    elif act not in ("", "approve", "extend", "keep"):
        try:
            if told := _act(request, actor, erasure, act):
                messages.success(request, told)
        except Refusal as refusal:
            messages.error(request, str(refusal))
        return redirect(request.get_full_path())
    context: dict[str, Any] = {
        "erasure": erasure,
        "approval": approval,
        "extension": extension,
        "keeping": keeping,
        "shows_ground": act == "ground",
    }
    with contextlib.suppress(Refusal):
        context["terms"] = erasure.terms.read().splitlines() if erasure.terms else []
    context |= _details(request, actor, erasure)
    approval.initial["basis"] = context.get("basis")
    if approval.is_bound:  # it was refused, and the page now shows the request as it is
        approval.data = {**request.POST.dict(), "basis": context.get("basis")}
    return render(request, "retention/request.html", context)


@page(Role.COMPLIANCE)
def passages(request: HttpRequest, actor: Actor, pk: int, item: int) -> HttpResponse:
    erasure = _find(actor, pk)
    log = erasure.items.find(pk=item).log
    context = {"log": log, "passages": access.read_passages(actor, erasure, log), "most": access.PREVIEWED}
    return render(request, "retention/passages.html", context)


@page(Role.COMPLIANCE)
def letter(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    return download(previews.letter(_find(actor, pk)).encode(), f"request-{pk}-letter.txt", "text/plain; charset=utf-8")


@page(Role.COMPLIANCE)
def export(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    return download(*access.read_export(actor, _find(actor, pk)), CSV_TYPE)
