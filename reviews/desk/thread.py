"""A review's thread: its comments, sign-offs and exceptions."""

from datetime import datetime
from typing import Any, NamedTuple

from apeportal.workspaces.actors import Actor
from reviews.desk.models import Comment
from reviews.gate.cases import load_signed
from reviews.gate.models import EmergencyException, Review, SignOff
from reviews.policies.approvals import lapses_of


class ThreadEntry(NamedTuple):
    at: datetime
    comment: Comment | None = None
    signed: SignOff | None = None
    exception: EmergencyException | None = None
    # Why a sign-off no longer stands.
    lapse: str = ""


def _thread(actor: Actor, review: Review) -> list[ThreadEntry]:
    """Oldest first."""
    entries = [ThreadEntry(comment.at, comment) for comment in review.comments.select_related("author")]
    if signed := list(review.sign_offs.select_related("reviewer", "envelope__statement")):
        lapses = lapses_of(load_signed(actor.workspace, review.subject, review.repository))
        entries += [
            ThreadEntry(s.signed_at, signed=s, lapse=lapses.get(s.envelope.statement.digest, "")) for s in signed
        ]
    entries += [
        ThreadEntry(made.signed_at, exception=made) for made in review.exceptions.select_related("author", "envelope")
    ]
    return sorted(entries, key=lambda entry: entry.at)


def thread_context(actor: Actor, review: Review) -> dict[str, Any]:
    thread = _thread(actor, review)
    answers = [entry.comment for entry in thread if entry.comment and entry.comment.kind == Comment.Kind.ANSWER]
    exceptions = [entry.exception for entry in thread if entry.exception]
    # The decisions and reopenings, of which the last says why the review stands as it does.
    turns = [one for one in thread if one.signed or (one.comment and one.comment.kind == Comment.Kind.REOPENING)]
    return {
        "thread": thread,
        "turn": turns[-1] if turns else None,
        "answer": answers[-1] if answers and review.state == Review.State.OPEN else None,
        "exception": exceptions[-1] if exceptions and review.has_exception else None,
    }
