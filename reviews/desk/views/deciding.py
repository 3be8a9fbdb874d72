"""The signing form, for one review or for several with one cause."""

from datetime import datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apeportal.accounts.approving import site_of
from apeportal.accounts.credentials import passkeys
from apeportal.errors import Forbidden, Invalid, Refusal
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import Actor, Role
from reviews.desk.credentials import Occasion, Passkey, Password, request_options
from reviews.desk.handling import LONGEST_TEXT, find_review
from reviews.desk.owners import owns
from reviews.desk.signing import MOST_TOGETHER, drafts, sign_together
from reviews.gate.models import Review, SignOff, Verdict
from reviews.gate.policies import current_policy
from reviews.gate.verdicts import refresh
from reviews.policies.deciding import basis_digest

OCCASION = "sign-off occasion"


class SignOffForm(forms.Form):
    decision = forms.ChoiceField(choices=SignOff.Decision)
    reason = forms.CharField(max_length=LONGEST_TEXT, widget=forms.Textarea({"rows": 3, "data-key": "e"}))
    password = forms.CharField(required=False, strip=False)
    assertion = forms.JSONField(required=False)


def _number(word: str) -> int:
    if not (word.isascii() and word.isdecimal() and len(word) < 19):
        raise Invalid("That is not the number of a review.")
    return int(word)


def _bases(request: HttpRequest, actor: Actor) -> dict[Review, str]:
    """The form names each review, with the basis that its page showed."""
    pairs = (seen.partition(":") for seen in request.POST.getlist("seen")[: MOST_TOGETHER + 1])
    return {find_review(actor, _number(pk)): basis for pk, _, basis in pairs}


def _credential(request: HttpRequest, password: str, assertion: Any) -> Password | Passkey:
    if not assertion:
        return Password(password)
    if not (asked := request.session.pop(OCCASION, None)):
        raise Forbidden("That passkey answer was already used. Sign again.")
    return Passkey(assertion, site_of(request), Occasion(datetime.fromisoformat(asked["time"]), asked["nonce"]))


def signed_form(request: HttpRequest, actor: Actor) -> tuple[SignOffForm, list[SignOff] | None]:
    def sign(decision: str, reason: str, password: str, assertion: Any) -> list[SignOff]:
        return sign_together(actor, _bases(request, actor), decision, reason, _credential(request, password, assertion))

    form = SignOffForm(request.POST or None)
    return form, submitted(form, sign)


def seen_value(review: Review, verdict: Verdict) -> str:
    return f"{review.pk}:{basis_digest(verdict.basis)}"


def form_context(request: HttpRequest, actor: Actor, form: SignOffForm, seen: list[str]) -> dict[str, Any]:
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
    occasion, fields = Occasion(), request.POST
    try:
        found = drafts(actor, _bases(request, actor), fields.get("decision", ""), fields.get("reason", ""), occasion)
        options = request_options(actor, site_of(request), [draft.content for draft in found])
    except Refusal as refusal:
        return JsonResponse({"detail": str(refusal)}, status=refusal.status)
    request.session[OCCASION] = {"time": occasion.time.isoformat(), "nonce": occasion.nonce}
    return JsonResponse(options)


@page(Role.REVIEWER)
def together(request: HttpRequest, actor: Actor) -> HttpResponse:
    form, signed = signed_form(request, actor)
    if signed:
        messages.success(request, f"{len(signed)} decisions are signed, each in its own statement.")
        return redirect("queue")
    chosen = dict.fromkeys(map(_number, request.GET.getlist("review")))
    if not 0 < len(chosen) <= MOST_TOGETHER:
        raise Invalid(f"Select from 1 to {MOST_TOGETHER} reviews in the queue first.")
    rows: list[tuple[Review, Verdict, str]] = []
    left_out = []
    for review in (find_review(actor, pk) for pk in chosen):
        verdict = refresh(actor.workspace, review)
        if review.state != Review.State.OPEN:
            left_out.append((review, f"it is {review.state}"))
        elif owns(actor, review):
            left_out.append((review, "you own it"))
        elif rows and review.rules != rows[0][0].rules:
            left_out.append((review, "other rules escalated it"))
        else:
            rows.append((review, verdict, seen_value(review, verdict)))
    context = form_context(request, actor, form, [seen for _, _, seen in rows])
    return render(request, "desk/together.html", context | {"rows": rows, "left_out": left_out})
