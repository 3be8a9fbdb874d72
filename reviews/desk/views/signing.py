"""The signing form, and the pages for deciding several reviews together and for an emergency exception."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apeportal.accounts.credentials import passkeys, site_of
from apeportal.errors import Forbidden, Invalid, Refusal
from apeportal.web.numbers import read_number
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.records.models import Subject
from reviews.desk.credentials import Passkey, Password, SigningAttempt, request_options
from reviews.desk.forms import SigningForm, SignOffForm
from reviews.desk.selectors import find_review, may_make_exceptions, owns, signing_policy
from reviews.desk.signing import (
    MOST_TOGETHER,
    drafts,
    exception_draft,
    has_approved,
    make_exception,
    require_exception_possible,
    sign_together,
)
from reviews.gate.askers import sees_basis
from reviews.gate.cases import load_signed
from reviews.gate.models import Review, SignOff, Verdict
from reviews.gate.verdicts import refresh_review
from reviews.policies.signed_decisions import EXCEPT

# The session's key for the attempt that a passkey was asked to sign.
ATTEMPT = "sign-off occasion"
MOST_SELECTED = 500
OTHER_RULES = "other rules escalated them"
TOO_MANY = f"only {MOST_TOGETHER} can be signed at once"


def _number(word: str) -> int:
    number = read_number(word)
    if number is None:
        raise Invalid("That is not the number of a review.")
    return number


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


def sign_if_posted(request: HttpRequest, actor: Actor) -> tuple[SignOffForm, list[SignOff] | None]:
    """The signing form, and the sign-offs if it was sent and accepted."""

    def sign(decision: str, reason: str, password: str, assertion: Any) -> list[SignOff]:
        bases = _bases(request, actor)
        if not password and not assertion:
            drafts(actor, bases, decision, reason, SigningAttempt())  # says why a passkey was not asked
        return sign_together(actor, bases, decision, reason, _credential(request, password, assertion))

    form = SignOffForm(request.POST or None)
    return form, submitted(form, sign)


def seen_value(review: Review, verdict: Verdict) -> str:
    return f"{review.pk}:{verdict.basis.digest}"


def form_context(request: HttpRequest, actor: Actor, form: SigningForm, seen: list[str]) -> dict[str, Any]:
    policy = signing_policy(actor.workspace)
    return {
        "form": form,
        "seen": seen,
        "submitted": request.POST.getlist("seen"),
        "keeps_decision": seen == request.POST.getlist("seen"),
        "has_passkey": bool(passkeys(actor)),
        "needs_passkey": policy.require_passkeys or not actor.person.has_usable_password(),
        "may_except": may_make_exceptions(actor, policy),
    }


@require_POST
@page(*READERS)
def passkey_challenge(request: HttpRequest, actor: Actor) -> HttpResponse:
    attempt = SigningAttempt()
    fields = request.POST
    try:
        bases = _bases(request, actor)
        reason = fields.get("reason", "")
        if fields.get("decision") == EXCEPT:
            found = [exception_draft(actor, review, basis, reason, attempt) for review, basis in bases.items()]
        else:
            found = drafts(actor, bases, fields.get("decision", ""), reason, attempt)
        options = request_options(actor, site_of(request), [draft.content for draft in found])
    except Refusal as refusal:
        return JsonResponse({"detail": str(refusal)}, status=refusal.status)
    request.session[ATTEMPT] = {"time": attempt.time.isoformat(), "nonce": attempt.nonce}
    return JsonResponse(options)


def _why_left_out(actor: Actor, review: Review, verdict: Verdict, first: Review | None) -> str:
    if review.state != Review.State.OPEN:
        return "they are no longer open"
    if owns(actor, review):
        return "you own them"
    if not sees_basis(actor, verdict, Role.REVIEWER):
        return "their sessions also worked in a repository beyond your limit"
    if verdict.approvers and has_approved(
        actor, load_signed(actor.workspace, review.subject, review.repository), verdict
    ):
        return "you have approved them, and they wait for somebody else"
    return OTHER_RULES if first and review.rules != first.rules else ""


@page(Role.REVIEWER)
def together(request: HttpRequest, actor: Actor) -> HttpResponse:
    form, signed = sign_if_posted(request, actor)
    if signed:
        messages.success(request, f"{len(signed)} decisions are signed, each in its own statement.")
        return redirect("queue")
    chosen = dict.fromkeys(_number(word) for item in request.GET.getlist("review") for word in item.split(","))
    if not 0 < len(chosen) <= MOST_SELECTED:
        raise Invalid(f"Select from 1 to {MOST_SELECTED} reviews in the queue first.")
    rows: list[tuple[Review, Verdict, str]] = []
    left_out = defaultdict(list)
    for review in (find_review(actor, pk) for pk in chosen):
        verdict = refresh_review(actor.workspace, review)
        if why := _why_left_out(actor, review, verdict, rows[0][0] if rows else None):
            left_out[why].append(review.pk)
        elif len(rows) == MOST_TOGETHER:
            left_out[TOO_MANY].append(review.pk)
        else:
            rows.append((review, verdict, seen_value(review, verdict)))
    Subject.share_titles(review.subject for review, _, _ in rows)
    context = form_context(request, actor, form, [seen for _, _, seen in rows])
    context["left_out"] = [(why, pks, why in (OTHER_RULES, TOO_MANY)) for why, pks in left_out.items()]
    return render(request, "desk/together.html", context | {"rows": rows})


@page(*READERS)
def exception(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    review = find_review(actor, pk)

    def make(reason: str, password: str, assertion: Any) -> None:
        basis = _bases(request, actor).get(review, "")
        if not password and not assertion:
            exception_draft(actor, review, basis, reason, SigningAttempt())  # says why a passkey was not asked
        make_exception(actor, review, reason, basis, _credential(request, password, assertion))

    form = SigningForm(request.POST or None)
    if submitted(form, make):
        messages.warning(request, f"The gate now lets {review.subject.value[:10]} through. Its review stays open.")
        return redirect(review)
    verdict = refresh_review(actor.workspace, review)
    context = {"review": review, "verdict": verdict} | form_context(request, actor, form, [seen_value(review, verdict)])
    try:
        require_exception_possible(actor, review, verdict)
    except Refusal as refusal:
        context["obstacle"] = str(refusal)
    return render(request, "desk/exception.html", context)
