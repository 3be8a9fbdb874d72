"""The queue, the review page and the signing form."""

import itertools
from datetime import datetime, timedelta
from typing import Any

from django.contrib import messages
from django.db.models import Count, Q, Value
from django.db.models.functions import Upper
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from apeportal.accounts.credentials import passkeys, site_of
from apeportal.accounts.models import Membership
from apeportal.errors import Forbidden, Invalid, NotFound, Refusal
from apeportal.web.lists import listing
from apeportal.web.pages import page, submitted
from apeportal.web.submissions import redirect_carrying, take_carried
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.statements import EvidenceKind
from evidence.records.models import Log, Subject, TrustedKey
from evidence.records.selectors import all_names, dossiers, owned_by_any
from reviews.desk import actions
from reviews.desk.actions import (
    MOST_TOGETHER,
    Passkey,
    Password,
    SigningAttempt,
    describe_state,
    drafts,
    find_review,
    request_options,
    sign_together,
)
from reviews.desk.forms import SignOffForm
from reviews.desk.selectors import (
    PAST_VIEWS,
    VIEWS,
    Novelty,
    filtered_reviews,
    names_here,
    neighbours,
    novelty,
    owners,
    owns,
    view_filters,
    with_urgency,
)
from reviews.gate.cases import logins_of
from reviews.gate.forges import FILES_SHOWN, changed_files, forge_for
from reviews.gate.models import GateRequest, Review, SignOff, Verdict
from reviews.gate.policies import current_policy
from reviews.gate.verdicts import refresh_review, verdict_of, verdicts_at_hand
from reviews.policies.inputs import Directory

SORTS = {"urgency": "urgency", "opened": "opened_at", "due": "due_at"}
OWN_PERIOD = timedelta(days=30)
# The session's key for the attempt that a passkey was asked to sign.
ATTEMPT = "sign-off occasion"
PRECEDENTS = 8
LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


@page(*READERS)
def queue(request: HttpRequest, actor: Actor) -> HttpResponse:
    view = request.GET.get("view") or "open"
    rows = filtered_reviews(actor, request.GET).select_related("subject", "assignee").defer("subject__components")
    is_past = view in PAST_VIEWS
    if is_past:
        found = listing(request, rows, {"opened": "opened_at"}, "-opened")
    else:
        found = listing(request, with_urgency(rows), SORTS, "urgency")
    Subject.share_titles(row.subject for row in found.rows)
    waiting = Review.objects.of(actor.workspace).filter(state=Review.State.OPEN)
    counts = waiting.aggregate(**{f"{name}_count": Count("pk", filter=q) for name, q in view_filters(actor).items()})
    rules = {rule for rules in waiting.values_list("rules", flat=True).distinct() for rule in rules}
    context = {
        "page": found,
        "groups": [(name, list(group)) for name, group in itertools.groupby(found.rows, lambda row: row.pull_request)],
        "view": view,
        "tabs": [(name, label, name not in PAST_VIEWS and counts[f"{name}_count"]) for name, label in VIEWS.items()],
        "rules": sorted((rules | {request.GET.get("rule", "")}) - {""}),
        "severities": [name.lower() for name in Review.Severity.names],
        "may_sign": actor.may(Role.REVIEWER) and not is_past,
        "is_past": is_past,
        "now": timezone.now(),
    }
    return render(request, "desk/queue.html", context)


@page()
def my_processes(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace = actor.workspace
    names = names_here(actor)
    # Cheaper to test, and true of every subject that they own.
    mentioned = Q()
    for name in names:
        mentioned |= Q(search_text__contains=Upper(Value(name)))
    recent = Subject.objects.of(workspace).filter(mentioned, listed=True, ended_at__gt=timezone.now() - OWN_PERIOD)
    found = listing(request, owned_by_any(recent, names).defer("components"), {"ended": "ended_at"}, "-ended")
    Subject.share_titles(found.rows)
    # Each is shown as the gate last answered its pipeline.
    asked = GateRequest.objects.of(workspace).filter(value__in=[row.value for row in found.rows]).order_by("asked_at")
    repositories = dict(asked.values_list("value", "repository"))
    judged: dict[int, Verdict] = {}
    for repository in {"", *repositories.values()}:
        asked_there = [row for row in found.rows if repositories.get(row.value, "") == repository]
        judged |= verdicts_at_hand(workspace, asked_there, repository)
    reviews = Review.objects.of(workspace).exclude(state=Review.State.CLOSED)
    questions = reviews.filter(state=Review.State.OPEN, awaits_answer=True)
    by_subject = {review.subject_id: review for review in reviews.filter(subject__in=found.rows)}
    context = {
        "page": found,
        "rows": [(row, judged.get(row.pk), by_subject.get(row.pk)) for row in found.rows],
        "questions": owned_by_any(questions, names),
        "names": sorted(names),
        "is_reader": actor.may(*READERS),
    }
    return render(request, "desk/mine.html", context)


def _number(word: str) -> int:
    if not (word.isascii() and word.isdecimal() and len(word) < 19):
        raise Invalid("That is not the number of a review.")
    return int(word)


def _bases(request: HttpRequest, actor: Actor) -> dict[Review, str]:
    """Each review that the form names, with the basis that its page showed."""
    pairs = (seen.partition(":") for seen in request.POST.getlist("seen")[: MOST_TOGETHER + 1])
    return {find_review(actor, _number(pk)): basis for pk, _, basis in pairs}


def _credential(request: HttpRequest, password: str, assertion: Any) -> Password | Passkey:
    if not assertion:
        return Password(password)
    if not (asked := request.session.pop(ATTEMPT, None)):
        raise Forbidden("That passkey answer was already used. Sign again.")
    return Passkey(assertion, site_of(request), SigningAttempt(datetime.fromisoformat(asked["time"]), asked["nonce"]))


def _sign_if_posted(request: HttpRequest, actor: Actor) -> tuple[SignOffForm, list[SignOff] | None]:
    """The signing form, and the sign-offs if it was sent and accepted."""

    def sign(decision: str, reason: str, password: str, assertion: Any) -> list[SignOff]:
        return sign_together(actor, _bases(request, actor), decision, reason, _credential(request, password, assertion))

    form = SignOffForm(request.POST or None)
    return form, submitted(form, sign)


def _seen_value(review: Review, verdict: Verdict) -> str:
    return f"{review.pk}:{verdict.basis.digest}"


def _form_context(request: HttpRequest, actor: Actor, form: SignOffForm, seen: list[str]) -> dict[str, Any]:
    return {
        "form": form,
        "seen": seen,
        "submitted": request.POST.getlist("seen"),
        "keeps_decision": seen == request.POST.getlist("seen"),
        "has_passkey": bool(passkeys(actor)),
        "needs_passkey": current_policy(actor.workspace)[1].require_passkeys or not actor.person.has_usable_password(),
    }


@require_POST
@page(Role.REVIEWER)
def passkey_challenge(request: HttpRequest, actor: Actor) -> HttpResponse:
    attempt = SigningAttempt()
    fields = request.POST
    try:
        found = drafts(actor, _bases(request, actor), fields.get("decision", ""), fields.get("reason", ""), attempt)
        options = request_options(actor, site_of(request), [draft.content for draft in found])
    except Refusal as refusal:
        return JsonResponse({"detail": str(refusal)}, status=refusal.status)
    request.session[ATTEMPT] = {"time": attempt.time.isoformat(), "nonce": attempt.nonce}
    return JsonResponse(options)


@page(Role.REVIEWER)
def together(request: HttpRequest, actor: Actor) -> HttpResponse:
    form, signed = _sign_if_posted(request, actor)
    if signed:
        messages.success(request, f"{len(signed)} decisions are signed, each in its own statement.")
        return redirect("queue")
    chosen = dict.fromkeys(map(_number, request.GET.getlist("review")))
    if not 0 < len(chosen) <= MOST_TOGETHER:
        raise Invalid(f"Select from 1 to {MOST_TOGETHER} reviews in the queue first.")
    rows: list[tuple[Review, Verdict, str]] = []
    left_out = []
    for review in (find_review(actor, pk) for pk in chosen):
        verdict = refresh_review(actor.workspace, review)
        if review.state != Review.State.OPEN:
            left_out.append((review, f"it is {review.state}"))
        elif owns(actor, review):
            left_out.append((review, "you own it"))
        elif rows and review.rules != rows[0][0].rules:
            left_out.append((review, "other rules escalated it"))
        else:
            rows.append((review, verdict, _seen_value(review, verdict)))
    context = _form_context(request, actor, form, [seen for _, _, seen in rows])
    return render(request, "desk/together.html", context | {"rows": rows, "left_out": left_out})


def _thread(review: Review) -> list[tuple[Any, Any]]:
    """Pairs of a comment and a sign-off, one of them None, oldest first."""
    signed = review.sign_offs.select_related("reviewer", "envelope__statement")
    entries: list[tuple[datetime, Any, Any]] = []
    entries += [(comment.at, comment, None) for comment in review.comments.select_related("author")]
    entries += [(sign_off.signed_at, None, sign_off) for sign_off in signed]
    return [entry[1:] for entry in sorted(entries, key=lambda entry: entry[0])]


def _focus(verdict: Verdict, new: Novelty | None, logs: list[Log]) -> dict[str, Any] | None:
    """Where the timeline opens: at a reason's event if it can, and in a log that is new since the last approval."""
    new_logs = new.logs if new else []
    pointing = [reason for reason in verdict.reasons if reason.log]
    if pointing:
        reason = min(pointing, key=lambda reason: (reason.log not in new_logs, reason.event is None))
        return {"log": reason.log, "event": reason.event}
    digests = new_logs or [log.digest for log in logs]
    return {"log": digests[0]} if digests else None


def _evidence_context(actor: Actor, review: Review, verdict: Verdict, people: Directory) -> dict[str, Any]:
    """The part of the review page that shows the statements and logs in the basis."""
    whole = dossiers(actor.workspace, [review.subject, *Subject.objects.filter(pk__in=verdict.twins)])
    all_evidence = dict.fromkeys(itertools.chain.from_iterable(dossier.evidence for dossier in whole))
    all_logs = dict.fromkeys(itertools.chain.from_iterable(dossier.logs for dossier in whole))
    counted = [statement for statement in all_evidence if statement.digest in verdict.basis.statements]
    logs = [log for log in all_logs if log.digest in verdict.basis.logs]
    keys = TrustedKey.objects.of(actor.workspace).in_bulk()
    processes = []
    for statement in counted:
        if statement.kind != EvidenceKind.PROCESS:
            continue
        claims = statement.claims
        self_reviewed = bool(claims.reviewers) and not people.independent_reviewers(claims)
        processes.append((claims, [keys[key].name for key in statement.valid_signers], self_reviewed))
    names = [named for statement in counted for named in whole[0].resources(statement)]
    new = novelty(review, verdict.basis)
    return {
        "logs": logs,
        "processes": processes,
        "novelty": new,
        "new_statements": [s for s in counted if new and s.digest in new.statements],
        "focus": _focus(verdict, new, logs),
        "commit_page": next((named.uri for named in names if named.is_commit and named.uri), ""),
        "is_commit": any(named.is_commit for named in names),
        "has_forge": forge_for(actor.workspace, review.place) is not None,
    }


def _desk_context(actor: Actor, review: Review, members: list[Membership], owned_by: set[str]) -> dict[str, Any]:
    """Earlier decisions under the same rules, similar reviews, and whom it can be handed over to."""
    earlier = SignOff.objects.of(actor.workspace).filter(rules__overlap=review.rules).exclude(review=review)
    alike = Review.objects.of(actor.workspace).filter(state=Review.State.OPEN, rules=review.rules).order_by("opened_at")
    reviewers = [member for member in members if Role.REVIEWER in member.roles and member.user.is_active]
    precedents = list(earlier.select_related("reviewer", "review__subject").order_by("-pk")[:PRECEDENTS])
    Subject.share_titles([review.subject, *(signed.review.subject for signed in precedents)])
    return {
        "precedents": precedents,
        "alike": alike.exclude(pk=review.pk).count(),
        "reviewers": [
            member.user
            for member in reviewers
            if owned_by.isdisjoint(logins_of([member])) and member.user != review.assignee
        ],
    }


def _address(request: HttpRequest, pk: int | None) -> str:
    """The URL of a review, or of the queue. It keeps the queue's filters, so that Next stays within them."""
    path = reverse("review", args=[pk]) if pk else reverse("queue")
    return f"{path}?{request.GET.urlencode()}".rstrip("?")


def _after_signing(actor: Actor, review: Review) -> str:
    verdict = verdict_of(actor.workspace, review.subject, review.repository)
    return (
        f"Your decision is signed. Review {review.pk} {describe_state(review)}, "
        f"and the gate now answers “{verdict.outcome}” for {review.subject.value[:10]}."
    )


@page()
def review(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    review = find_review(actor, pk)
    previous, following = neighbours(actor, review, request.GET) if actor.may(*READERS) else (None, None)
    form, signed = _sign_if_posted(request, actor)
    if signed:
        messages.success(request, _after_signing(actor, signed[0].review))
        return redirect(_address(request, following))
    verdict = refresh_review(actor.workspace, review)
    owned_by = owners(review)
    is_owner = not owned_by.isdisjoint(all_names(actor.person))
    context = {"review": review, "verdict": verdict, "thread": _thread(review), "is_owner": is_owner}
    context["unsent"] = take_carried(request)
    if not actor.may(*READERS):
        return render(request, "desk/own_review.html", context)
    members = list(Membership.objects.of(actor.workspace).select_related("user").order_by("user__username"))
    context |= _evidence_context(actor, review, verdict, Directory(logins=logins_of(members)))
    context |= _desk_context(actor, review, members, owned_by)
    context |= _form_context(request, actor, form, [_seen_value(review, verdict)])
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
    review = find_review(actor, pk)
    text = request.POST.get("text", "")
    try:
        match request.POST.get("act"):
            case "claim":
                actions.claim(actor, review)
            case "release":
                actions.release(actor, review)
            case "hand-over":
                actions.hand_over(actor, review, actions.required_text(text, "A reviewer"))
            case "reopen":
                actions.reopen(actor, review, text)
            case "comment" | "question" as kind:
                actions.comment(actor, review, text, kind == "question")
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
    """The commit's diff from its forge, as a fragment of the review page. Nothing of it is stored."""
    review = find_review(actor, pk)
    if (forge := forge_for(actor.workspace, review.place)) is None:
        raise NotFound("No forge is connected for this repository.")
    files = [(path, _lines(patch)) for path, patch in changed_files(forge, review.place, review.subject.value)]
    return render(request, "desk/diff.html", {"files": files, "cut": len(files) >= FILES_SHOWN})
