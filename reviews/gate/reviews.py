"""Keeping a subject's review in step with its verdicts. Call these under the workspace's write lock."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from django.db.models import Q
from django.forms import model_to_dict
from django.utils import timezone

from apeportal.core.text import storable
from apeportal.db.prepared import ANY_ID, select
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.values import text
from evidence.records.copies import VOUCHED_FOR
from evidence.records.models import Citation, Log
from reviews.assessments.evaluators import Result
from reviews.gate.evaluation import Judged
from reviews.gate.models import Outcome, Review, Verdict
from reviews.gate.policies import RECENT
from reviews.gate.teams import Audience
from reviews.policies.case import Case
from reviews.policies.fixed_checks import REJECTED
from reviews.policies.reasons import Effect

State = Review.State
# Its findings can be in logs that its evidence does not cite.
HAS_FINDINGS = Q(reasons__contains=[{"findings": [{}]}])


def reviews_of(workspace: Workspace, subjects: Collection[int]) -> list[Review]:
    return select(Review, f"WHERE subject_id = {ANY_ID} ORDER BY id", [list(subjects)])


def is_recent(*moments: datetime | None) -> bool:
    return any(moment and timezone.now() - moment < RECENT for moment in moments)


def review_for(verdict: Verdict, reviews: Collection[Review]) -> Review | None:
    """Of a subject's reviews, the one that goes with this verdict.

    That is its repository's own or else one for the same place, unless that is decided and cannot answer the verdict.
    A rejection blocks in every repository, so its review is that of any.
    """
    own = [review for review in reviews if review.repository == verdict.repository]
    places = (verdict.basis.repository, "")
    alike = [review for review in reviews if not verdict.repository or not review.repository]
    alike = [review for review in alike if review.place in places]
    usable = [review for review in alike if review.state == State.OPEN or not verdict.needs_reviewer]
    rejected = [review for review in reviews if REJECTED in verdict.rules and review.state != State.CLOSED]
    return next(iter(own + usable + rejected), None)


def governs_review(verdict: Verdict, review: Review) -> bool:
    """Whether the review follows this verdict. It moves only from no repository to a named one, and stays as it is."""
    if verdict.repository == review.repository:
        return True
    if review.repository or review.reopened or review.place not in (verdict.repository, ""):
        return False
    if review.state == State.OPEN:
        return verdict.needs_reviewer or not review.asked
    return bool(review.place) and _next_state(verdict, review, may_open=True) == review.state


def _next_state(verdict: Verdict, review: Review | None, may_open: bool) -> str | None:
    """None if the subject has no review and gets none."""
    is_open = review is not None and review.state == State.OPEN
    reopened = review is not None and review.reopened
    if REJECTED in verdict.rules:
        return State.OPEN if reopened else State.REJECTED
    if verdict.needs_reviewer and (is_open or may_open):
        return State.OPEN
    if review is None:
        return None
    approved = verdict.approvers and len(verdict.approvers) >= verdict.approvals_needed
    # Evidence has come since, and holds nothing that its approval does not settle.
    stays = review.state == State.APPROVED and verdict.outcome == Outcome.PASS and verdict.derived
    return State.APPROVED if approved or stays else State.CLOSED


def _describe(review: Review, case: Case) -> None:
    """Copies the title, owner and places from the evidence that counts here.

    The subject's own summary will not do: it may come from a key of another repository.
    """
    processes = case.process_claims
    review.title = storable(
        next((claims.title for claims in processes), "A session with no commit" if case.own_log else "")
    )
    review.owner = storable(next((claims.owner for claims in processes), ""))
    review.claimed_repository = storable(case.claimed_repository)
    pull_requests = (text(claims.custom.get("pullRequest")) for claims in processes)
    review.pull_request = storable(next(filter(None, pull_requests), "")).strip()[:500]


def reviewers_addresses(review: Review) -> list[str]:
    """That of whoever has claimed it, or else those of its repository's own reviewers."""
    if review.assignee:
        return [review.assignee.email]
    return [member.user.email for member in Audience(review).own_reviewers]


def _announce(workspace: Workspace, review: Review) -> None:
    title = f"Review {review.pk} waits: {review.subject.value[:10]} {review.repository}"
    body = f"Severity {review.get_severity_display().lower()}. Rules: {', '.join(review.rules) or REJECTED}."
    notify(workspace, Topic.REVIEWS, title, body, review.get_absolute_url(), reviewers_addresses(review))


def _copy_escalations(review: Review, judged: Judged) -> None:
    review.reasons = [reason for reason in judged.verdict.reasons if reason.effect == Effect.ESCALATE]
    review.rules = sorted({reason.rule for reason in review.reasons})
    severities = (Review.Severity[reason.severity.upper()] for reason in review.reasons)
    severity = min(severities, default=Review.Severity.NORMAL)
    review.severity = severity
    review.due_at = review.opened_at + timedelta(hours=getattr(judged.policy.due_hours, severity.name.lower()))


def sync_review(workspace: Workspace, judged: Judged, review: Review | None, *, may_open: bool, asked: bool) -> None:
    """Opens, updates or ends the subject's review, as its new verdict requires, and tells the reviewers."""
    verdict = judged.verdict
    if review and not governs_review(verdict, review):
        return
    state = _next_state(verdict, review, may_open)
    if state is None:
        return
    is_open = state == State.OPEN
    if review and review.state == State.APPROVED and is_open and judged.case.awaits_evaluator:
        return  # the approval still counts if the evaluator's answer is good

    before = model_to_dict(review) if review else {}
    review = review or Review(workspace=workspace, opened_at=timezone.now())
    review.subject = judged.subject
    review.state = state
    review.repository = verdict.repository
    review.asked = review.asked or asked or bool(verdict.repository)
    opens = is_open and before.get("state") != State.OPEN
    if opens:
        review.opened_at = timezone.now()
        review.overdue_announced = False
    review.session = min(judged.case.sessions, default=None)
    review.approvals = len(verdict.approvers)
    review.approvals_needed = verdict.approvals_needed
    review.has_exception = bool(verdict.exception)
    if review.basis != verdict.basis.digest:
        review.basis = verdict.basis.digest
        _describe(review, judged.case)
    if is_open or not before:  # once it has ended, it keeps the reasons that people saw
        _copy_escalations(review, judged)
    if not is_open:
        review.reopened = False
        review.awaits_answer = False
        review.is_answered = False

    old_rules = set(before.get("rules", ()))
    evaluator_objects = Result.NOT_EVALUATED in old_rules and not old_rules.issuperset(review.rules)
    has_news = is_open and (opens or review.notice_due or evaluator_objects)
    announces = has_news and not judged.case.awaits_evaluator
    review.notice_due = has_news and not announces
    if model_to_dict(review) != before:
        review.save()
    if opens:
        record(Actor.portal(workspace), "review.open", review.pk, subject=review.subject.value, rules=review.rules)
    # People have heard of its pull request or session already, if that waits for the same rules.
    if announces and not (opens and review.fellows().filter(rules__contains=review.rules, notice_due=False).exists()):
        _announce(workspace, review)


def held_by_reviews(workspace: Workspace, logs: Sequence[Log]) -> Collection[int]:
    """The ids of the logs that an open review holds, so that the reviewer can read what they sign off."""
    of_open_review = Q(statement__about__subject__reviews__state=State.OPEN)
    citations = Citation.objects.of(workspace).filter(of_open_review, log__in=logs)
    held = set(citations.filter(VOUCHED_FOR).values_list("log", flat=True))
    waiting = Review.objects.of(workspace).filter(state=State.OPEN).values("subject")
    with_twins = Verdict.objects.filter(subject__in=waiting, current=True).exclude(twins=[])
    shown = {digest for digests in with_twins.values_list("basis__logs", flat=True) for digest in digests}
    for review in Review.objects.of(workspace).filter(state=State.OPEN).filter(HAS_FINDINGS).only("reasons"):
        shown.update(finding.log for reason in review.reasons for finding in reason.findings)
    return held | {log.pk for log in logs if log.digest in shown}
