"""The pages for requests for erasure and access."""

import contextlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from django.contrib import messages
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.errors import Invalid, Refusal
from apeportal.exports.tables import CSV_TYPE
from apeportal.trail.chain import record
from apeportal.web.edits import unless_changed
from apeportal.web.lists import filtered, listing, long_listing
from apeportal.web.pages import download, page, submitted
from apeportal.workspaces.actors import Actor, Role
from evidence.records.models import Log, Session, Subject
from evidence.records.selectors import subjects_citing
from reviews.retention.erasure import access, actions, preview
from reviews.retention.erasure.executions import events_rows
from reviews.retention.erasure.letter import write_letter
from reviews.retention.erasure.redaction import KINDS
from reviews.retention.erasure.unlisted import MOST_OFFERED, other_snapshots
from reviews.retention.forms import Approval, ErasureFilter, Extension, Keeping, Proposal
from reviews.retention.models import Erasure, Item, Tally


@dataclass
class SessionRows:
    """The rows of one session, each with the subjects that cite its log."""

    session: Session
    rows: list[tuple[preview.Row, list[Subject]]]


def _find(actor: Actor, pk: int) -> Erasure:
    return Erasure.objects.of(actor.workspace).find(pk=pk)


@page(Role.COMPLIANCE)
def requests(request: HttpRequest, actor: Actor) -> HttpResponse:
    """The list of requests. With `?new` or `?logs=DIGEST`, the form for a new one."""
    if request.POST or "logs" in request.GET or "new" in request.GET:
        form = Proposal(request.POST or None, initial={"logs": request.GET.get("logs")})
        if erasure := submitted(form, partial(actions.propose, actor)):
            return redirect(erasure)
        return render(request, "retention/request_new.html", {"form": form})
    rows = Erasure.objects.of(actor.workspace).select_related("author")
    rows = filtered(ErasureFilter(request.GET, rows))
    found = listing(request, rows, {"number": "id", "received": "received_on", "state": "state"}, "-number")
    context = {"page": found, "states": Erasure.State.values, "kinds": Erasure.Kind.values}
    return render(request, "retention/requests.html", context)


def _settings(choices: Iterable[tuple[str, str]], kinds: Iterable[str]) -> dict[str, object]:
    """Each choice and each box, named as a conflict would name it."""
    ticked = set(kinds)
    boxes: dict[str, object] = {f"redacting every {label}": kind in ticked for kind, label in KINDS.items()}
    return boxes | {f"the choice for {digest[:10]}": choice for digest, choice in choices}


def _overwritten(erasure: Erasure, choices: dict[str, str], kinds: list[str] | None) -> dict[str, object]:
    """The stored settings that these would change."""
    stored_kinds = Erasure.objects.values_list("redacted_kinds", flat=True).get(pk=erasure.pk)
    stored_choices = erasure.items.filter(log__digest__in=choices).values_list("log__digest", "choice")
    sent = _settings(choices.items(), stored_kinds if kinds is None else kinds)
    return {name: value for name, value in _settings(stored_choices, stored_kinds).items() if value != sent[name]}


def _choose(request: HttpRequest, actor: Actor, erasure: Erasure) -> str:
    """Saves the choices in the form. A page with scripts sends each by itself, as it is made."""
    sent = request.POST
    everything = sent.get("everything", "")
    choices = {name.removeprefix("log-"): sent.get(name, "") for name in sent if name.startswith("log-")}
    kinds = None if sent.get("only") == "choice" else sent.getlist("kinds")
    if everything:
        choices = {}
    with unless_changed(request, actor, partial(_overwritten, erasure, choices, kinds)):
        actions.choose(actor, erasure, choices, kinds, everything=everything)
    return "The choices are saved."


def _save_choice(request: HttpRequest, actor: Actor, erasure: Erasure) -> HttpResponse:
    try:
        _choose(request, actor, erasure)
    except Refusal as refusal:
        return HttpResponse(str(refusal), "text/plain; charset=utf-8", status=refusal.status)
    return HttpResponse(status=204)


def _act(request: HttpRequest, actor: Actor, erasure: Erasure, act: str) -> str:
    """Does what a button without a form of its own asks for, and returns what to tell the officer."""
    match act:
        case "choose":
            return _choose(request, actor, erasure)
        case "add":
            actions.choose(actor, erasure, {}, add=request.POST.getlist("logs"))
        case "restrict":
            return f"Logs newly restricted from reading: {actions.restrict_logs(actor, erasure):,}."
        case "count":
            actions.count_again(actor, erasure)
        case "search":
            actions.search_again(actor, erasure)
        case "retry":
            actions.check_again(actor, erasure)
        case "resume":
            actions.resume(actor, erasure)
        case "export":
            access.start_export(actor, erasure)
        case "withdraw" | "answer":
            actions.close(actor, erasure, answered=act == "answer")
        case _:
            raise Invalid("That is not something that can be done with a request.")
    return ""


def _sessions(actor: Actor, rows: list[preview.Row]) -> list[SessionRows]:
    subjects = subjects_citing(actor.workspace, [row.item.log for row in rows])
    return [
        SessionRows(session, [(row, subjects[row.item.log_id]) for row in members])
        for session, members in itertools.groupby(rows, lambda row: row.item.log.session)
    ]


def _offered(erasure: Erasure, shown: list[preview.Row], tally: Tally | None) -> list[Log]:
    """For a large request, those that its count found and those of the sessions that are shown."""
    sessions = {row.item.log.session_id for row in shown} if preview.is_large(erasure) else None
    counted = Log.objects.filter(erasure.lacks(), pk__in=tally.others if tally else [], state=Log.State.PRESENT)
    # Given a limit, PostgreSQL would go through every log in the hope of finding enough.
    return list(dict.fromkeys([*counted, *other_snapshots(erasure, sessions)]))[:MOST_OFFERED]


def _details(request: HttpRequest, actor: Actor, erasure: Erasure) -> dict[str, Any]:
    """The context for a request's logs, executions and totals."""
    items = erasure.items.prefetch_related("log__session")
    sorts = {"session": F("log__session"), "matches": F("matches")}
    found = long_listing(request, actor.workspace, items, sorts, "session")
    proposed = erasure.state == Erasure.State.PROPOSED
    is_access = erasure.kind == Erasure.Kind.ACCESS
    rows = preview.rows(erasure, found.rows)
    events = events_rows(erasure)
    choices = [("erase", "Include"), ("keep", "Leave out")] if is_access else Item.Choice.choices
    tally = preview.summary(erasure, rows, events)
    totals = msgspec.structs.asdict(tally) if tally else {}
    return totals | {
        "page": found,
        "rows": rows,
        "sessions": _sessions(actor, rows),
        "events": events,
        "is_access": is_access,
        "editable": proposed and erasure.author == actor.user,
        "choices": choices,
        "event_choices": [choice for choice in choices if choice[0] != Item.Choice.REDACT],
        "kinds": KINDS,
        "settings": _settings(((row.item.log.digest, row.item.choice) for row in rows), erasure.redacted_kinds),
        "snapshots": _offered(erasure, rows, tally) if proposed else [],
        "export": access.current_export(erasure) if is_access else None,
    }


@page(Role.COMPLIANCE)
def one_request(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    erasure = _find(actor, pk)
    act = request.POST.get("act", "approve") if request.POST else ""
    if act == "choose" and "only" in request.POST:
        return _save_choice(request, actor, erasure)
    approval = Approval(request, actor, request.POST if act == "approve" else None)
    extension = Extension(request.POST if act == "extend" else None)
    keeping = Keeping(request.POST if act == "keep" else None)
    for form, change in (
        (approval, actions.approve),
        (extension, actions.extend),
        (keeping, actions.justify_keeping),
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
        "refused": next((form for form in (approval, extension, keeping) if form.errors), None),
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
def event_passages(request: HttpRequest, actor: Actor, pk: int, item: int) -> HttpResponse:
    erasure = _find(actor, pk)
    found = access.read_event_passages(actor, erasure, erasure.events.find(pk=item).execution)
    return render(request, "retention/passages.html", {"passages": found, "most": access.PREVIEWED})


@page(Role.COMPLIANCE)
def letter(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    return download(write_letter(_find(actor, pk)).encode(), f"request-{pk}-letter.txt", "text/plain; charset=utf-8")


@page(Role.COMPLIANCE)
def export(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    return download(*access.read_export(actor, _find(actor, pk)), CSV_TYPE)
