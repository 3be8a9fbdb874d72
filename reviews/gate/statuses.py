"""Bringing the forges' commit statuses up to date with the verdicts that pipelines asked for."""

from django.utils import timezone

from apeportal.errors import NotFound, Refusal
from apeportal.notices.sending import next_attempt, page_address
from apeportal.workspaces.locks import exclusively
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import COMMIT_ALGORITHMS
from evidence.records.models import Subject
from reviews.gate.asking import judge
from reviews.gate.forges import ForgeAway, forge_for, post_status
from reviews.gate.models import Forge, Inquiry, Outcome, Review, Verdict
from reviews.gate.verdicts import review_of

ATTEMPTS_FOR_AN_UNKNOWN_COMMIT = 12
BATCH = 500


def _description(verdict: Verdict) -> str:
    rules = ", ".join(verdict.rules)
    if verdict.outcome == Outcome.PASS:
        return "Approved by a reviewer" if verdict.approvers else "The evidence verifies"
    if verdict.observed:
        return f"Observe mode: would {verdict.outcome} ({rules})"
    return f"Blocked: {rules}" if verdict.outcome == Outcome.BLOCK else f"Waiting for review: {rules}"


def _page(workspace: Workspace, subject: Subject | None, verdict: Verdict) -> str:
    if subject is None:
        return "gate/"
    review = review_of(workspace, verdict)
    return (review if review and review.state != Review.State.CLOSED else subject).get_absolute_url()


def _is_commit(subject: Subject | None, value: str) -> bool:
    """On any statement's word, so that no statement can stop a status from following its verdict."""
    return subject.about.filter(algorithm__in=COMMIT_ALGORITHMS).exists() if subject else len(value) == 40


def _post(workspace: Workspace, forge: Forge, inquiry: Inquiry) -> None:
    subject, verdict = judge(workspace, inquiry.value, inquiry.repository)
    status = f"would {verdict.outcome}" if verdict.observed else verdict.outcome
    if status != inquiry.posted and _is_commit(subject, inquiry.value):
        row = Inquiry.objects.filter(pk=inquiry.pk)
        row.update(posted="")  # if no answer comes, nobody knows what the forge has
        outcome = Outcome.PASS if verdict.observed else verdict.outcome
        url = page_address(workspace, _page(workspace, subject, verdict))
        post_status(forge, inquiry.repository, inquiry.value, outcome, _description(verdict), url)
        row.update(posted=status)


def _attempt(workspace: Workspace, inquiry: Inquiry) -> None:
    # A verdict that changes meanwhile sets another time, and so stays due.
    unchanged = Inquiry.objects.filter(pk=inquiry.pk, post_at=inquiry.post_at)
    forge = forge_for(workspace, inquiry.repository)
    if forge and forge.paused_until and forge.paused_until > timezone.now():
        unchanged.update(post_at=forge.paused_until)
        return
    try:
        if forge:
            _post(workspace, forge, inquiry)
    except Refusal as refusal:
        attempts = inquiry.attempts + 1
        again = next_attempt(attempts)
        if isinstance(refusal, ForgeAway) and forge:
            again = refusal.until or again
            Forge.objects.filter(pk=forge.pk).update(paused_until=again)
        given_up = isinstance(refusal, NotFound) and attempts >= ATTEMPTS_FOR_AN_UNKNOWN_COMMIT
        unchanged.update(post_at=None if given_up else again, attempts=attempts, error=str(refusal))
    else:
        unchanged.update(post_at=None, attempts=0, error="")


def post_statuses(workspace: Workspace) -> None:
    """One process at a time, so that an old status never overtakes a newer one."""
    with exclusively(f"commit statuses {workspace.pk}") as ours:
        if ours:
            for inquiry in (
                Inquiry.objects.of(workspace).filter(post_at__lte=timezone.now()).order_by("post_at")[:BATCH]
            ):
                _attempt(workspace, inquiry)
