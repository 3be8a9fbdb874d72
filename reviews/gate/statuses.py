"""Bringing the forges' commit statuses up to date with the verdicts that pipelines asked for."""

import contextlib
import threading

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.errors import NotFound, Refusal
from apeportal.jobs.queues import PROMPT
from apeportal.jobs.routines import hand_off, silent_queues
from apeportal.notices.sending import next_attempt, page_address
from apeportal.workspaces.locks import exclusively
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import COMMIT_ALGORITHMS, repository_name
from evidence.records.models import Subject
from reviews.gate.asking import judge_in_background
from reviews.gate.forges import ForgeAway, forge_for, post_status
from reviews.gate.models import Forge, Inquiry, Outcome, Review, Verdict
from reviews.gate.verdicts import review_of

ATTEMPTS_FOR_AN_UNKNOWN_COMMIT = 12
BATCH = 500
COMMAND_WAITS_SECONDS = 2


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
    subject, verdict = judge_in_background(workspace, inquiry.value, inquiry.repository)
    status = f"would {verdict.outcome}" if verdict.observed else verdict.outcome
    if status != inquiry.posted and _is_commit(subject, inquiry.value):
        row = Inquiry.objects.filter(pk=inquiry.pk)
        row.update(posted="")  # if no answer comes, nobody knows what the forge has
        outcome = Outcome.PASS if verdict.observed else verdict.outcome
        url = page_address(workspace, _page(workspace, subject, verdict))
        post_status(forge, inquiry.repository, inquiry.value, outcome, _description(verdict), url)
        row.update(posted=status)


def _attempt(workspace: Workspace, forge: Forge, inquiry: Inquiry) -> None:
    # A verdict that changes meanwhile sets another time, and so stays due.
    unchanged = Inquiry.objects.filter(pk=inquiry.pk, post_at=inquiry.post_at)
    if forge.paused_until and forge.paused_until > timezone.now():
        unchanged.update(post_at=forge.paused_until)
        return
    try:
        _post(workspace, forge, inquiry)
    except Refusal as refusal:
        attempts = inquiry.attempts + 1
        again = next_attempt(attempts)
        if isinstance(refusal, ForgeAway):
            again = refusal.until or again
            Forge.objects.filter(pk=forge.pk).update(paused_until=again)
        given_up = isinstance(refusal, NotFound) and attempts >= ATTEMPTS_FOR_AN_UNKNOWN_COMMIT
        unchanged.update(post_at=None if given_up else again, attempts=attempts, error=str(refusal))
    else:
        unchanged.update(post_at=None, attempts=0, error="")


def _due(workspace: Workspace) -> QuerySet[Inquiry]:
    return Inquiry.objects.of(workspace).filter(post_at__lte=timezone.now())


def _due_repositories(workspace: Workspace) -> dict[Forge | None, list[str]]:
    by_forge: dict[Forge | None, list[str]] = {}
    for repository in _due(workspace).values_list("repository", flat=True).distinct():
        by_forge.setdefault(forge_for(workspace, repository), []).append(repository)
    return by_forge


def _post_all(workspace: Workspace, forge_id: int, repositories: list[str]) -> None:
    """One process at a time, so that an old status never overtakes a newer one."""
    with exclusively(f"commit statuses of forge {forge_id}") as ours:
        if not ours:
            return
        for inquiry in _due(workspace).filter(repository__in=repositories).order_by("post_at")[:BATCH]:
            # Read again each time, since it may have been paused or disconnected.
            if forge := Forge.objects.filter(pk=forge_id).first():
                _attempt(workspace, forge, inquiry)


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
