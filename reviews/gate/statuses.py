"""Keeping each commit's status on its forge in step with its verdict."""

import contextlib
import threading
from datetime import timedelta

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.core.retry import backoff
from apeportal.db.locks import exclusively
from apeportal.errors import NotFound, Refusal
from apeportal.jobs.queues import PROMPT
from apeportal.jobs.routines import hand_off, silent_queues
from apeportal.notices.actions import next_attempt, page_address
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import COMMIT_ALGORITHMS, repository_name
from evidence.records.models import Subject
from reviews.gate.actions import judge_in_background
from reviews.gate.forges import ForgeUnavailable, RateLimited, forge_for, post_status
from reviews.gate.models import Forge, GateRequest, Outcome, Review, Verdict
from reviews.gate.verdicts import review_of

ATTEMPTS_FOR_AN_UNKNOWN_COMMIT = 12
BATCH = 500
# GitHub allows 80 writes a minute, and asks for at least a minute's wait after a limit that names no time.
GITHUB_POSTS_A_MINUTE = 70
MINUTE = timedelta(minutes=1)
COMMAND_WAITS_SECONDS = 2


def _description(verdict: Verdict) -> str:
    rules = ", ".join(verdict.rules)
    if verdict.outcome == Outcome.PASS:
        if verdict.exception:
            return "Emergency exception: the review is still open"
        if verdict.derived and not verdict.approvers:
            return "Derived from an earlier approval"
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
    """Whether any statement calls it a commit, so that no other can stop its status from following its verdict."""
    return subject.about.filter(algorithm__in=COMMIT_ALGORITHMS).exists() if subject else len(value) == 40


def _post(workspace: Workspace, forge: Forge, request: GateRequest) -> bool:
    """Returns whether there was a status to post."""
    subject, verdict = judge_in_background(workspace, request.value, request.repository)
    status = f"would {verdict.outcome}" if verdict.observed else verdict.outcome
    if verdict.exception:
        status += " by exception"  # so that a later approval replaces its words
    if status != request.posted and _is_commit(subject, request.value):
        row = GateRequest.objects.filter(pk=request.pk)
        row.update(posted="")  # if no answer comes, nobody knows what the forge has
        outcome = Outcome.PASS if verdict.observed else verdict.outcome
        url = page_address(workspace, _page(workspace, subject, verdict))
        post_status(forge, request.repository, request.value, outcome, _description(verdict), url)
        row.update(posted=status)
        return True
    return False


def _attempt(workspace: Workspace, forge: Forge, request: GateRequest) -> bool:
    """Returns whether the forge was called."""
    # A verdict that changes meanwhile sets another time, and so stays due.
    unchanged = GateRequest.objects.filter(pk=request.pk, post_at=request.post_at)
    if forge.paused_until and forge.paused_until > timezone.now():
        unchanged.update(post_at=forge.paused_until)
        return False
    try:
        called = _post(workspace, forge, request)
    except Refusal as refusal:
        attempts = request.attempts + 1
        again = next_attempt(attempts)
        if isinstance(refusal, RateLimited):
            again = timezone.now() + timedelta(seconds=backoff(attempts, first=MINUTE.seconds, longest=3600))
        if isinstance(refusal, ForgeUnavailable):
            again = refusal.until or again
            Forge.objects.filter(pk=forge.pk).update(paused_until=again)
        given_up = isinstance(refusal, NotFound) and attempts >= ATTEMPTS_FOR_AN_UNKNOWN_COMMIT
        unchanged.update(post_at=None if given_up else again, attempts=attempts, error=str(refusal))
        return True
    unchanged.update(post_at=None, attempts=0, error="")
    return called


def _due(workspace: Workspace) -> QuerySet[GateRequest]:
    return GateRequest.objects.of(workspace).filter(post_at__lte=timezone.now())


def _due_repositories(workspace: Workspace) -> dict[Forge | None, list[str]]:
    by_forge: dict[Forge | None, list[str]] = {}
    for repository in _due(workspace).values_list("repository", flat=True).distinct():
        by_forge.setdefault(forge_for(workspace, repository), []).append(repository)
    return by_forge


def _post_all(workspace: Workspace, forge_id: int, repositories: list[str]) -> None:
    """Posts the statuses that are due, in one process at a time, so that an old one never overtakes a newer one."""
    with exclusively(f"commit statuses of forge {forge_id}") as ours:
        if not ours:
            return
        calls = 0
        for request in _due(workspace).filter(repository__in=repositories).order_by("post_at")[:BATCH]:
            # Read again each time, since it may have been paused or disconnected.
            row = Forge.objects.filter(pk=forge_id)
            if not (forge := row.first()):
                return
            calls += _attempt(workspace, forge, request)
            if calls == GITHUB_POSTS_A_MINUTE and forge.kind == Forge.Kind.GITHUB:
                resumes_at = timezone.now() + MINUTE
                row.exclude(paused_until__gt=resumes_at).update(paused_until=resumes_at)
                return


def post_to_forge(workspace: Workspace, forge_id: int) -> None:
    for forge, repositories in _due_repositories(workspace).items():
        if forge and forge.pk == forge_id:
            _post_all(workspace, forge_id, repositories)


def post_statuses(workspace: Workspace) -> None:
    due = _due(workspace)
    for forge, repositories in _due_repositories(workspace).items():
        if forge:
            hand_off(post_to_forge, forge)
        else:
            due.filter(repository__in=repositories).update(post_at=None, attempts=0, error="")


def post_from_command(workspace: Workspace, repository: str) -> None:
    """A command posts its own status, but leaves a slow forge to the worker if there is one."""
    forge = forge_for(workspace, repository_name(repository))
    if forge is None:
        return

    def post() -> None:
        with contextlib.closing(connection):
            post_to_forge(workspace, forge.pk)

    thread = threading.Thread(target=post, daemon=True)
    thread.start()
    thread.join(None if PROMPT in silent_queues() else COMMAND_WAITS_SECONDS)
