"""The review page."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from apeportal.accounts.models import Membership
from apeportal.errors import Invalid, NotFound, Refusal
from apeportal.web.pages import page
from apeportal.web.submissions import redirect_carrying, take_carried
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.statements import EvidenceKind
from evidence.records.dossiers import dossiers
from evidence.records.models import Subject, TrustedKey
from evidence.records.owners import all_names
from reviews.desk import handling
from reviews.desk.novelty import novelty
from reviews.desk.owners import owners
from reviews.desk.queue import neighbours
from reviews.desk.signing import standing
from reviews.desk.views.deciding import form_context, seen_value, signed_form
from reviews.gate.cases import logins_of
from reviews.gate.forges import FILES_SHOWN, changed_files, forge_for
from reviews.gate.models import Review, SignOff, Verdict
from reviews.gate.verdicts import refresh, verdict_of
from reviews.policies.inputs import Directory

PRECEDENTS = 8
LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


def _thread(review: Review) -> list[tuple[Any, Any]]:
    """Pairs of a comment and a sign-off, one of them None, oldest first."""
    signed = review.sign_offs.select_related("reviewer", "envelope__statement")
    entries = [(c.at, c, None) for c in review.comments.select_related("author")] + [
        (s.signed_at, None, s) for s in signed
    ]
    return [entry[1:] for entry in sorted(entries, key=lambda entry: entry[0])]


def _evidence(actor: Actor, review: Review, verdict: Verdict, people: Directory) -> dict[str, Any]:
    whole = dossiers(actor.workspace, [review.subject, *Subject.objects.filter(pk__in=verdict.twins)])
    counted = list(dict.fromkeys(s for d in whole for s in d.evidence if s.digest in verdict.basis["statements"]))
    logs = list(dict.fromkeys(log for d in whole for log in d.logs if log.digest in verdict.basis["logs"]))
    keys, processes = TrustedKey.objects.of(actor.workspace).in_bulk(), []
    for statement in (statement for statement in counted if statement.kind == EvidenceKind.PROCESS):
        claims = statement.claims
        self_reviewed = bool(claims.reviewers) and not people.independent_reviewers(claims)
        processes.append((claims, [keys[key].name for key in statement.vouchers], self_reviewed))
    names = [named for statement in counted for named in whole[0].resources(statement)]
    new = novelty(review, verdict.basis)
    pointing = [reason for reason in verdict.reasons if reason["log"]]
    places = sorted(
        pointing, key=lambda reason: (new is not None and reason["log"] not in new.logs, reason["event"] is None)
    )
    fresh = [{"log": log} for log in new.logs] if new else []
    return {
        "logs": logs,
        "processes": processes,
        "novelty": new,
        "new_statements": [s for s in counted if new and s.digest in new.statements],
        "focus": next(iter([*places, *fresh, *({"log": log.digest} for log in logs)]), None),
        "commit_page": next((named.uri for named in names if named.is_commit and named.uri), ""),
        "is_commit": any(named.is_commit for named in names),
        "has_forge": forge_for(actor.workspace, review.place) is not None,
    }


def _desk(actor: Actor, review: Review, members: list[Membership], owned_by: set[str]) -> dict[str, Any]:
    earlier = SignOff.objects.of(actor.workspace).filter(rules__overlap=review.rules).exclude(review=review)
    alike = Review.objects.of(actor.workspace).filter(state=Review.State.OPEN, rules=review.rules).order_by("opened_at")
    reviewers = [member for member in members if Role.REVIEWER in member.roles and member.user.is_active]
    return {
        "precedents": earlier.select_related("reviewer", "review__subject").order_by("-pk")[:PRECEDENTS],
        "alike": alike.exclude(pk=review.pk).count(),
        "reviewers": [
            member.user
            for member in reviewers
            if owned_by.isdisjoint(logins_of([member])) and member.user != review.assignee
        ],
    }


def _address(request: HttpRequest, pk: int | None) -> str:
    """Keeps the queue's filters, so that Next stays within them."""
    path = reverse("review", args=[pk]) if pk else reverse("queue")
    return f"{path}?{request.GET.urlencode()}".rstrip("?")


def _after_signing(actor: Actor, review: Review) -> str:
    verdict = verdict_of(actor.workspace, review.subject, review.repository)
    return (
        f"Your decision is signed. Review {review.pk} {standing(review)}, "
        f"and the gate now answers “{verdict.outcome}” for {review.subject.value[:10]}."
    )


@page()
def review(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    review = handling.find_review(actor, pk)
    previous, following = neighbours(actor, review, request.GET) if actor.may(*READERS) else (None, None)
    form, signed = signed_form(request, actor)
    if signed:
        messages.success(request, _after_signing(actor, signed[0].review))
        return redirect(_address(request, following))
    verdict, owned_by = refresh(actor.workspace, review), owners(review)
    is_owner = not owned_by.isdisjoint(all_names(actor.person))
    context = {"review": review, "verdict": verdict, "thread": _thread(review), "is_owner": is_owner}
    context["unsent"] = take_carried(request)
    if not actor.may(*READERS):
        return render(request, "desk/own_review.html", context)
    members = list(Membership.objects.of(actor.workspace).select_related("user").order_by("user__username"))
    context |= _evidence(actor, review, verdict, Directory(logins=logins_of(members)))
    context |= _desk(actor, review, members, owned_by)
    context |= form_context(request, actor, form, [seen_value(review, verdict)])
    context |= {
        "may_sign": actor.may(Role.REVIEWER) and not is_owner,
        "may_hand_over": actor.may(Role.REVIEWER, Role.ADMIN),
        "overdue": review.due_at and review.due_at < timezone.now(),
        "previous": previous and _address(request, previous),
        "next": following and _address(request, following),
        "queue": _address(request, None),
    }
    return render(request, "desk/review.html", context)


@require_POST
@page()
def act(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    review, text = handling.find_review(actor, pk), request.POST.get("text", "")
    try:
        match request.POST.get("act"):
            case "claim":
                handling.claim(actor, review)
            case "release":
                handling.release(actor, review)
            case "hand-over":
                handling.hand_over(actor, review, handling.written(text, "A reviewer"))
            case "reopen":
                handling.reopen(actor, review, text)
            case "comment" | "question" as kind:
                handling.comment(actor, review, text, kind == "question")
                return redirect(f"{_address(request, pk)}#thread")
            case _:
                raise Invalid("That is not an action on a review.")
    except Refusal as refusal:
        messages.error(request, str(refusal))
        if request.POST.get("act") in ("comment", "question"):
            return redirect_carrying(request, _address(request, pk), comment=text)
    return redirect(_address(request, pk))


def _lines(patch: str) -> list[tuple[str, str]]:
    lines = patch.rstrip("\n").split("\n") if patch else []
    return [(LINE_KINDS.get(line[:1], ""), line.removesuffix("\r")) for line in lines]


@page(*READERS)
def diff(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    """A fragment. Nothing of it is stored."""
    review = handling.find_review(actor, pk)
    if (forge := forge_for(actor.workspace, review.place)) is None:
        raise NotFound("No forge is connected for this repository.")
    files = [(path, _lines(patch)) for path, patch in changed_files(forge, review.place, review.subject.value)]
    return render(request, "desk/diff.html", {"files": files, "cut": len(files) >= FILES_SHOWN})
