"""The queue, the review page and the signing form."""

import itertools
from collections import defaultdict
from datetime import datetime
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from apeportal.accounts.credentials import passkeys, site_of
from apeportal.accounts.models import Membership
from apeportal.db.sight import whole
from apeportal.errors import Forbidden, Invalid, NotFound, Refusal
from apeportal.web.lists import listing
from apeportal.web.pages import page, submitted
from apeportal.web.submissions import redirect_carrying, take_carried
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.attribution.views import change_context
from evidence.formats.statements import EvidenceKind
from evidence.records.models import Subject, TrustedKey
from evidence.records.selectors import all_names, dossiers
from reviews.desk import actions
from reviews.desk.actions import (
    MOST_TOGETHER,
    Passkey,
    Password,
    SigningAttempt,
    describe_state,
    drafts,
    exception_draft,
    find_own_too,
    find_review,
    has_approved,
    request_options,
    require_exception_possible,
    sign_together,
)
from reviews.desk.forms import SigningForm, SignOffForm
from reviews.desk.novelty import Novelty, since_approval, since_seen
from reviews.desk.queue import decidable, fellows, item_counts, items, neighbours
from reviews.desk.selectors import (
    PAST_VIEWS,
    VIEWS,
    filtered_reviews,
    is_decided,
    may_make_exceptions,
    owners,
    owners_addresses,
    owns,
    signing_policy,
)
from reviews.desk.thread import thread_context
from reviews.gate.askers import sees_basis
from reviews.gate.cases import load_signed, logins_of
from reviews.gate.forges import FILES_SHOWN, changed_files, forge_for
from reviews.gate.models import Review, SignOff, Verdict
from reviews.gate.teams import Audience
from reviews.gate.verdicts import refresh_review, verdict_of
from reviews.policies.inputs import Directory
from reviews.policies.signed_decisions import EXCEPT

SORTS = {"urgency": "urgency", "opened": "opened_at", "due": "first_due"}
# The session's key for the attempt that a passkey was asked to sign.
ATTEMPT = "sign-off occasion"
PRECEDENTS = 8
MOST_SELECTED = 500
OTHER_RULES = "other rules escalated them"
TOO_MANY = f"only {MOST_TOGETHER} can be signed at once"
LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


@page(*READERS)
def queue(request: HttpRequest, actor: Actor) -> HttpResponse:
    view = request.GET.get("view") or "open"
    rows = filtered_reviews(actor, request.GET).select_related("subject", "assignee").defer("subject__components")
    is_past = view in PAST_VIEWS
    if is_past:
        found = listing(request, rows, {"opened": "opened_at"}, "-opened")
    else:
        found = listing(request, items(actor, rows), SORTS, "urgency")
        for row in found.rows:
            row.severity = row.gravest
            row.others = sorted(
                (pair for pair in zip(row.members, row.commits, strict=True) if pair[0] != row.pk), reverse=True
            )
    Subject.share_titles(row.subject for row in found.rows)
    waiting = Review.objects.of(actor.workspace).filter(state=Review.State.OPEN)
    counts = item_counts(actor, request.GET)
    rules = {rule for rules in waiting.values_list("rules", flat=True).distinct() for rule in rules}
    context = {
        "page": found,
        "view": view,
        "tabs": [(name, label, counts.get(name)) for name, label in VIEWS.items()],
        "rules": sorted((rules | {request.GET.get("rule", "")}) - {""}),
        "severities": [name.lower() for name in Review.Severity.names],
        "may_sign": actor.may(Role.REVIEWER) and not is_past,
        "is_past": is_past,
        "now": timezone.now(),
    }
    return render(request, "desk/queue.html", context)


@page(*READERS)
def start(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Leads to the first review in the queue that the person could decide."""
    for pk in decidable(actor, request.GET):
        if not owns(actor, find_review(actor, pk)):
            return redirect(_address(request, pk))
    messages.info(request, "Nothing here waits for you: the rest is your own, claimed by others, or approved by you.")
    return redirect(_address(request, None))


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
        bases = _bases(request, actor)
        if not password and not assertion:
            drafts(actor, bases, decision, reason, SigningAttempt())  # says why a passkey was not asked
        return sign_together(actor, bases, decision, reason, _credential(request, password, assertion))

    form = SignOffForm(request.POST or None)
    return form, submitted(form, sign)


def _seen_value(review: Review, verdict: Verdict) -> str:
    return f"{review.pk}:{verdict.basis.digest}"


def _form_context(request: HttpRequest, actor: Actor, form: SigningForm, seen: list[str]) -> dict[str, Any]:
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
    form, signed = _sign_if_posted(request, actor)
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
            rows.append((review, verdict, _seen_value(review, verdict)))
    Subject.share_titles(review.subject for review, _, _ in rows)
    context = _form_context(request, actor, form, [seen for _, _, seen in rows])
    context["left_out"] = [(why, pks, why in (OTHER_RULES, TOO_MANY)) for why, pks in left_out.items()]
    return render(request, "desk/together.html", context | {"rows": rows})


@page(*READERS)
def exception(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    review = find_review(actor, pk)

    def make(reason: str, password: str, assertion: Any) -> None:
        basis = _bases(request, actor).get(review, "")
        if not password and not assertion:
            exception_draft(actor, review, basis, reason, SigningAttempt())  # says why a passkey was not asked
        actions.make_exception(actor, review, reason, basis, _credential(request, password, assertion))

    form = SigningForm(request.POST or None)
    if submitted(form, make):
        messages.warning(request, f"The gate now lets {review.subject.value[:10]} through. Its review stays open.")
        return redirect(review)
    verdict = refresh_review(actor.workspace, review)
    context = {"review": review, "verdict": verdict} | _form_context(
        request, actor, form, [_seen_value(review, verdict)]
    )
    try:
        require_exception_possible(actor, review, verdict)
    except Refusal as refusal:
        context["obstacle"] = str(refusal)
    return render(request, "desk/exception.html", context)


def _focus(verdict: Verdict, new: Novelty | None) -> dict[str, Any] | None:
    """Where the timeline opens: at a reason's event if it can, and at what is new before anything else."""
    new_logs = new.logs if new else []
    new_reasons = new.reasons if new else []
    pointing = [reason for reason in verdict.reasons if reason.log]
    if pointing:
        reason = min(pointing, key=lambda one: (one not in new_reasons, one.log not in new_logs, one.event is None))
        has_just_arrived = new and not new.approvals and new_logs
        if reason in new_reasons or reason.log in new_logs or not has_just_arrived:
            return {"log": reason.log, "event": reason.event}
    return {"log": new_logs[0]} if new_logs else None


def _novelty(request: HttpRequest, review: Review, verdict: Verdict) -> Novelty | None:
    """What has changed under the person's hands, if they tried to sign, or else since an approval."""
    seen = request.POST.get("seen", "").partition(":")[2]
    return (since_seen(review, verdict, seen) if seen else None) or since_approval(review, verdict)


def _evidence_context(
    actor: Actor, review: Review, verdict: Verdict, people: Directory, new: Novelty | None
) -> dict[str, Any]:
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
    has_forge = any(named.is_commit for named in names) and forge_for(actor.workspace, review.place)
    return change_context(actor, whole[0], logs, verdict.basis.statements) | {
        "processes": processes,
        "novelty": new,
        "new_statements": [s for s in counted if new and s.digest in new.statements],
        "focus": _focus(verdict, new),
        "commit_page": next((named.uri for named in names if named.is_commit and named.uri), ""),
        "forge_diff": reverse("review-diff", args=[review.pk]) if has_forge else "",
    }


def _desk_context(actor: Actor, review: Review, members: list[Membership], owned_by: set[str]) -> dict[str, Any]:
    """Earlier decisions under the same rules, similar reviews, and whom it can be handed over to."""
    earlier = SignOff.objects.of(actor.workspace).filter(rules__overlap=review.rules).exclude(review=review)
    alike = Review.objects.of(actor.workspace).filter(state=Review.State.OPEN, rules=review.rules).order_by("opened_at")
    audience = Audience(review)
    reviewers = [member for member in members if audience.includes(member, Role.REVIEWER)]
    precedents = list(earlier.select_related("reviewer", "review__subject").order_by("-pk")[:PRECEDENTS])
    Subject.share_titles([review.subject, *(signed.review.subject for signed in precedents)])
    return {
        "precedents": precedents,
        "teams": audience.teams,
        "fellows": list(fellows(review)) if review.state == Review.State.OPEN else [],
        "owning_members": [m.user for m in members if m.user.is_active and not owned_by.isdisjoint(logins_of([m]))],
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
    review = find_own_too(actor, pk)
    if actor.may_on([review], *READERS):
        return _review_page(request, actor, review, is_reader=True)
    with whole():
        return _review_page(request, actor, review, is_reader=False)


def _review_page(request: HttpRequest, actor: Actor, review: Review, *, is_reader: bool) -> HttpResponse:
    """An owner who is no reader of it gets only its verdict and thread."""
    previous, following = neighbours(actor, review, request.GET) if is_reader else (None, None)
    form, signed = _sign_if_posted(request, actor)
    if signed:
        messages.success(request, _after_signing(actor, signed[0].review))
        return redirect(_address(request, following))
    verdict = refresh_review(actor.workspace, review)
    owned_by = owners(review)
    is_owner = not owned_by.isdisjoint(all_names(actor.person))
    context = {"review": review, "verdict": verdict, "is_owner": is_owner} | thread_context(actor, review)
    context["unsent"] = take_carried(request)
    if not is_reader:
        return render(request, "desk/own_review.html", context)
    members = list(Membership.objects.of(actor.workspace).select_related("user").order_by("user__username"))
    context |= _evidence_context(
        actor, review, verdict, Directory(logins=logins_of(members)), _novelty(request, review, verdict)
    )
    context |= _desk_context(actor, review, members, owned_by)
    context |= _form_context(request, actor, form, [_seen_value(review, verdict)])
    context |= {
        "spans": not sees_basis(actor, verdict, *READERS),
        "may_sign": not is_owner
        and actor.may_on([review], Role.REVIEWER)
        and sees_basis(actor, verdict, Role.REVIEWER),
        "is_decided": is_decided(review),
        "may_hand_over": actor.may_on([review], Role.REVIEWER, Role.ADMIN),
        "overdue": review.due_at and review.due_at < timezone.now(),
        "previous": previous and _address(request, previous),
        "next": following and _address(request, following),
        "queue": _address(request, None),
    }
    return render(request, "desk/review.html", context)


@require_POST
@page()
def act(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    review = find_own_too(actor, pk)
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
                if kind == "question" and not owners_addresses(review):
                    messages.warning(
                        request, "No owner of this commit is a member here, so none can see your question."
                    )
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
