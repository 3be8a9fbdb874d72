"""A review's page, and what is done on it besides signing."""

import itertools
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from apeportal.accounts.models import Membership
from apeportal.db.sight import whole
from apeportal.errors import Invalid, NotFound, Refusal
from apeportal.web.pages import page
from apeportal.web.submissions import redirect_carrying, take_carried
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.attribution.views import change_context
from evidence.formats.statements import EvidenceKind
from evidence.records.models import Log, Subject, TrustedKey
from evidence.records.ownership import names_here, owned_sessions
from evidence.records.selectors import all_names, dossiers
from reviews.desk import actions
from reviews.desk.novelty import Novelty, since_approval, since_seen
from reviews.desk.queue import fellows, neighbours
from reviews.desk.selectors import find_own_too, find_review, is_decided, owners, owners_addresses
from reviews.desk.signing import describe_state
from reviews.desk.thread import thread_context
from reviews.desk.views.queue import address_of
from reviews.desk.views.signing import form_context, seen_value, sign_if_posted
from reviews.gate.askers import sees_basis
from reviews.gate.cases import logins_of
from reviews.gate.forges import FILES_SHOWN, changed_files, forge_for
from reviews.gate.models import Review, SignOff, Verdict
from reviews.gate.teams import Audience
from reviews.gate.verdicts import refresh_review, verdict_of
from reviews.policies.inputs import Directory

PRECEDENTS = 8
LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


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
    with_twins = dossiers(actor.workspace, [review.subject, *Subject.objects.filter(pk__in=verdict.twins)])
    all_evidence = dict.fromkeys(itertools.chain.from_iterable(dossier.evidence for dossier in with_twins))
    all_logs = dict.fromkeys(itertools.chain.from_iterable(dossier.logs for dossier in with_twins))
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
    names = [named for statement in counted for named in with_twins[0].resources(statement)]
    has_forge = any(named.is_commit for named in names) and forge_for(actor.workspace, review.place)
    change = change_context(actor, with_twins[0], logs, verdict.basis.statements)
    return change | {
        "processes": processes,
        "novelty": new,
        "new_statements": [s for s in counted if new and s.digest in new.statements],
        "focus": _focus(verdict, new) or change.get("focus"),
        "commit_page": next((named.uri for named in names if named.is_commit and named.uri), ""),
        "forge_diff": reverse("review-diff", args=[review.pk]) if has_forge else "",
    }


def _desk_context(actor: Actor, review: Review, members: list[Membership], owned_by: set[str]) -> dict[str, Any]:
    """Earlier decisions under the same rules, similar reviews, and whom it can be handed over to."""
    earlier = SignOff.objects.of(actor.workspace).filter(rules__overlap=review.rules).exclude(review=review)
    alike = Review.objects.of(actor.workspace).filter(state=Review.State.OPEN, rules=review.rules).order_by("opened_at")
    audience = Audience(review)
    owning = [member for member in members if not owned_by.isdisjoint(logins_of([member]))]
    reviewers = [member for member in members if audience.includes(member, Role.REVIEWER) and member not in owning]
    precedents = list(earlier.select_related("reviewer", "review__subject").order_by("-pk")[:PRECEDENTS])
    Subject.share_titles([review.subject, *(signed.review.subject for signed in precedents)])
    return {
        "precedents": precedents,
        "teams": audience.teams,
        "fellows": list(fellows(review)) if review.state == Review.State.OPEN else [],
        "owning_members": [member.user for member in owning if member.user.is_active],
        "alike": alike.exclude(pk=review.pk).count(),
        "reviewers": [member.user for member in reviewers if member.user != review.assignee],
    }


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


def _own_logs(actor: Actor, verdict: Verdict) -> set[str]:
    """The digests of the reasons' logs that an owner can open."""
    logs = Log.objects.of(actor.workspace).filter(digest__in=[reason.log for reason in verdict.reasons])
    sessions = dict(logs.values_list("digest", "session"))
    owned = owned_sessions(actor.workspace, set(sessions.values()), names_here(actor))
    return {digest for digest, session in sessions.items() if session in owned}


def _review_page(request: HttpRequest, actor: Actor, review: Review, *, is_reader: bool) -> HttpResponse:
    """An owner who is no reader of it gets only its verdict and thread, with links to their own sessions."""
    previous, following = neighbours(actor, review, request.GET) if is_reader else (None, None)
    form, signed = sign_if_posted(request, actor)
    if signed:
        messages.success(request, _after_signing(actor, signed[0].review))
        return redirect(address_of(request, following))
    verdict = refresh_review(actor.workspace, review)
    owned_by = owners(review)
    is_owner = not owned_by.isdisjoint(all_names(actor.person))
    context = {"review": review, "verdict": verdict, "is_owner": is_owner} | thread_context(actor, review)
    context["unsent"] = take_carried(request)
    if not is_reader:
        return render(request, "desk/own_review.html", context | {"own_logs": _own_logs(actor, verdict)})
    members = list(Membership.objects.of(actor.workspace).select_related("user").order_by("user__username"))
    context |= _evidence_context(
        actor, review, verdict, Directory(logins=logins_of(members)), _novelty(request, review, verdict)
    )
    context |= _desk_context(actor, review, members, owned_by)
    context |= form_context(request, actor, form, [seen_value(review, verdict)])
    context |= {
        "spans": not sees_basis(actor, verdict, *READERS),
        "may_sign": not is_owner
        and actor.may_on([review], Role.REVIEWER)
        and sees_basis(actor, verdict, Role.REVIEWER),
        "is_decided": is_decided(review),
        "may_hand_over": actor.may_on([review], Role.REVIEWER, Role.ADMIN),
        "overdue": review.due_at and review.due_at < timezone.now(),
        "previous": previous and address_of(request, previous),
        "next": following and address_of(request, following),
        "queue": address_of(request, None),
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
                return redirect(f"{address_of(request, pk)}#thread")
            case _:
                raise Invalid("That is not an action on a review.")
    except Refusal as refusal:
        messages.error(request, str(refusal))
        if request.POST.get("act") in ("comment", "question"):
            return redirect_carrying(request, address_of(request, pk), comment=text)
    return redirect(address_of(request, pk))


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
