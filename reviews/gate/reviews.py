"""Keeping a subject's review in step with its verdicts. Call these under the workspace's write lock."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from django.db.models import Q
from django.forms import model_to_dict
from django.utils import timezone

from apeportal.core.text import storable
from apeportal.db.locks import ANY_ID, select
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.values import text
from evidence.records.copies import VOUCHED_FOR
from evidence.records.models import Citation, Log
from reviews.assessments.calibration import Result
from reviews.gate.evaluation import Judged
from reviews.gate.models import Outcome, Review, Verdict
from reviews.gate.policies import RECENT
from reviews.policies.case import Case, Effect
from reviews.policies.evaluate import basis_digest
from reviews.policies.fixed_checks import REJECTED

State = Review.State


def reviews_of(workspace: Workspace, subjects: Collection[int]) -> list[Review]:
    return select(Review, f"WHERE subject_id = {ANY_ID}", [list(subjects)])


def is_recent(*moments: datetime | None) -> bool:
    return any(moment and timezone.now() - moment < RECENT for moment in moments)


def waits(verdict: Verdict) -> bool:
    return verdict.outcome == Outcome.ESCALATE and not verdict.observed


def speaks_for(verdict: Verdict, review: Review, may_open: bool) -> bool:
    """A subject has one review, bound to one repository at a time. While it is open, it keeps a named one."""
    if verdict.repository == review.repository:
        return True
    if verdict.repository and not review.repository and review.state == State.OPEN and not review.reopened:
        return waits(verdict) or not review.asked
    return review.state != State.OPEN and waits(verdict) and may_open


def _state(verdict: Verdict, review: Review | None, may_open: bool) -> str | None:
    is_open = review is not None and review.state == State.OPEN
    reopened = review is not None and review.reopened
    if REJECTED in verdict.rules:
        return State.OPEN if reopened else State.REJECTED
    if waits(verdict) and (is_open or may_open):
        return State.OPEN
    if review is None:
        return None
    approved = verdict.approvers and len(verdict.approvers) >= verdict.approvals_needed
    return State.APPROVED if approved else State.CLOSED


def _describe(review: Review, case: Case) -> None:
    """From the evidence that counts here. The subject's own summary may come from a key of another repository."""
    processes = case.main_first
    review.title = storable(next((claims.title for claims in processes), ""))
    review.owner = storable(next((claims.owner for claims in processes), ""))
    review.claimed_repository = storable(case.claimed_repository)
    pull_requests = (text(claims.custom.get("pullRequest")) for claims in processes)
    review.pull_request = storable(next(filter(None, pull_requests), "")).strip()[:500]


def _announce(workspace: Workspace, review: Review) -> None:
    title = f"Review {review.pk} waits: {review.subject.value[:10]} {review.repository}"
    body = f"Severity {review.get_severity_display().lower()}. Rules: {', '.join(review.rules) or REJECTED}."
    people = [review.assignee.email] if review.assignee else []
    notify(workspace, Topic.REVIEWS, title, body, review.get_absolute_url(), people)


def follow(workspace: Workspace, judged: Judged, review: Review | None, *, may_open: bool, asked: bool) -> None:
    verdict = judged.verdict
    if review and not speaks_for(verdict, review, may_open):
        return
    if (state := _state(verdict, review, may_open)) is None:
        return
    if review and review.state == State.APPROVED and state == State.OPEN and judged.case.awaits_evaluator:
        return  # the approval stands if the answer is good
    before = model_to_dict(review) if review else {}
    review = review or Review(workspace=workspace, opened_at=timezone.now())
    review.subject, review.state, review.repository = judged.subject, state, verdict.repository
    review.asked = review.asked or asked or bool(verdict.repository)
    opens = state == State.OPEN and before.get("state") != State.OPEN
    if opens:
        review.opened_at, review.overdue_announced = timezone.now(), False
    if review.basis != (basis := basis_digest(verdict.basis)):
        review.basis = basis
        _describe(review, judged.case)
    escalations = [reason for reason in verdict.reasons if reason["effect"] == Effect.ESCALATE]
    if state == State.OPEN or not before:  # once it has ended, it keeps the reasons that people saw
        review.reasons, review.rules = escalations, sorted({reason["rule"] for reason in escalations})
        severities = (Review.Severity[reason["severity"].upper()] for reason in escalations)
        review.severity = min(severities, default=Review.Severity.NORMAL)
        hours = getattr(judged.policy.due_hours, Review.Severity(review.severity).name.lower())
        review.due_at = review.opened_at + timedelta(hours=hours)
    if state != State.OPEN:
        review.reopened = review.awaits_answer = False
    was_undecided = Result.NOT_EVALUATED in before.get("rules", ())
    has_news = opens or review.notice_due or (was_undecided and not set(review.rules) <= set(before["rules"]))
    announces = has_news and state == State.OPEN and not judged.case.awaits_evaluator
    review.notice_due = has_news and state == State.OPEN and not announces
    if model_to_dict(review) != before:
        review.save()
    if opens:
        record(Actor.portal(workspace), "review.open", review.pk, subject=review.subject.value, rules=review.rules)
    if announces:
        _announce(workspace, review)


def held_by_reviews(workspace: Workspace, logs: Sequence[Log]) -> Collection[int]:
    """A reviewer must be able to read what they sign off."""
    of_open_review = Q(statement__about__subject__reviews__state=State.OPEN)
    citations = Citation.objects.of(workspace).filter(of_open_review, log__in=logs)
    held = set(citations.filter(VOUCHED_FOR).values_list("log", flat=True))
    waiting = Review.objects.of(workspace).filter(state=State.OPEN).values("subject")
    with_twins = Verdict.objects.filter(subject__in=waiting, current=True).exclude(twins=[])
    shown = {digest for digests in with_twins.values_list("basis__logs", flat=True) for digest in digests}
    return held | {log.pk for log in logs if log.digest in shown}
