"""Everything done to a review short of deciding it."""

from django.utils import timezone

from apeportal.accounts.models import User
from apeportal.accounts.people import member_named
from apeportal.errors import Conflict, Invalid, NotFound
from apeportal.notices.models import Topic
from apeportal.notices.sending import notify
from apeportal.text import storable
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.locks import writing
from apeportal.workspaces.models import Workspace
from evidence.records.revisions import revise
from reviews.desk.models import Comment
from reviews.desk.owners import names_here, owners, owners_addresses, owns, refuse_owner
from reviews.gate.cases import cases
from reviews.gate.models import Review
from reviews.gate.verdicts import refresh
from reviews.policies.chain import Chain

LONGEST_TEXT = 4000


def written(text: str, what: str) -> str:
    if not 0 < len(text := storable(text.replace("\r\n", "\n")).strip()) <= LONGEST_TEXT:
        raise Invalid(f"{what} is needed, of up to {LONGEST_TEXT:,} characters.")
    return text


def find_review(actor: Actor, pk: int) -> Review:
    """Readers find any review, and others only those of their own processes."""
    review = Review.objects.of(actor.workspace).select_related("subject", "assignee").find(pk=pk)
    if not actor.may(*READERS) and owners(review).isdisjoint(names_here(actor)):
        raise NotFound("None of your own processes has such a review.")
    return review


def _require_open(review: Review) -> None:
    review.refresh_from_db()
    if review.state != Review.State.OPEN:
        raise Conflict(f"This review is already {review.state}.")


def _note(actor: Actor, review: Review, kind: Comment.Kind, text: str, people: list[str]) -> Comment:
    """What people write stays in the portal: the notice and the trail only point at it."""
    entry = Comment.objects.create(workspace=actor.workspace, review=review, author=actor.user, kind=kind, text=text)
    record(actor, f"review.{kind}", review.pk, comment=entry.pk)
    people = [address for address in people if not actor.user or address != actor.user.email]
    notify(
        actor.workspace,
        Topic.REVIEWS,
        f"Review {review.pk}: {actor.name} {kind.label}",
        "",
        review.get_absolute_url(),
        people,
    )
    return entry


def claim(actor: Actor, review: Review) -> None:
    """A claim tells others that it is taken. It stops nobody from signing."""
    with actor.acting(Role.REVIEWER):
        refuse_owner(actor, review)
        _require_open(review)
        if review.assignee and review.assignee != actor.person:
            raise Conflict(f"{review.assignee.display_name} has claimed it. Hand it over to yourself to take it.")
        review.assignee = actor.person
        review.save(update_fields=["assignee"])
        record(actor, "review.claim", review.pk)


def release(actor: Actor, review: Review) -> None:
    with actor.acting(Role.REVIEWER):
        if not Review.objects.filter(pk=review.pk, assignee=actor.person).update(assignee=None):
            raise Conflict("You have not claimed this review.")
        record(actor, "review.release", review.pk)


def release_claims_of(actor: Actor, user: User) -> None:
    """Part of the act that takes the reviewer's role from them."""
    claimed = Review.objects.of(actor.workspace).filter(assignee=user)
    released = list(claimed.values_list("pk", flat=True))
    claimed.update(assignee=None)
    for pk in released:
        record(actor, "review.release", pk, claimed_by=user.username)


def hand_over(actor: Actor, review: Review, to: str) -> None:
    with actor.acting(Role.REVIEWER, Role.ADMIN):
        _require_open(review)
        member = member_named(actor.workspace, to)
        if Role.REVIEWER not in member.roles or not member.user.is_active or owns(member.actor("page"), review):
            raise Invalid(f"{member.user.display_name} cannot review this: that takes a reviewer who does not own it.")
        review.assignee = member.user
        review.save(update_fields=["assignee"])
        _note(actor, review, Comment.Kind.HAND_OVER, f"To {member.user.display_name}.", [member.user.email])


def comment(actor: Actor, review: Review, text: str, question: bool = False) -> Comment:
    """A question waits for the owner, whose next comment answers it."""
    text = written(text, "A comment")
    with actor.acting():
        review = find_review(actor, review.pk)
        people = list(review.comments.filter(author__is_active=True).values_list("author__email", flat=True))
        people += [review.assignee.email] if review.assignee else []
        if owns(actor, review):
            kind, review.awaits_answer = Comment.Kind.ANSWER, False
        elif question:
            _require_open(review)
            kind, review.awaits_answer = Comment.Kind.QUESTION, True
            people += owners_addresses(review)
        else:
            kind = Comment.Kind.REMARK
        review.save(update_fields=["awaits_answer"])
        return _note(actor, review, kind, text, people)


def reopen(actor: Actor, review: Review, reason: str) -> None:
    """Approvals stop counting at once. A rejection blocks until a new approval supersedes it."""
    actor.require(Role.REVIEWER)
    workspace, reason = actor.workspace, written(reason, "A reason")
    refresh(workspace, review)  # any slow work happens here, before the lock
    with actor.acting(Role.REVIEWER):
        refresh(workspace, review)
        refuse_owner(actor, review)
        if review.state not in (Review.State.APPROVED, Review.State.REJECTED):
            raise Conflict(f"Only a decided review can be reopened, and this one is {review.state}.")
        (case,) = cases(workspace, [review.subject], review.repository)
        review.set_aside = [sign_off.digest for sign_off in Chain(case.sign_offs).ordered]
        review.state, review.reopened, review.asked = Review.State.OPEN, True, True
        review.opened_at, review.overdue_announced = timezone.now(), False
        review.save()
        revise(workspace, subjects=[review.subject_id])
        refresh(workspace, review)
        _note(actor, review, Comment.Kind.REOPENING, reason, owners_addresses(review))


def announce_overdue(workspace: Workspace) -> None:
    """Once for each review. Time running out decides nothing."""
    waiting = Review.objects.of(workspace).filter(state=Review.State.OPEN, overdue_announced=False)
    overdue = waiting.filter(due_at__lt=timezone.now())
    if not overdue.exists():
        return
    with writing(workspace):
        for review in overdue.select_related("subject", "assignee")[:500]:
            title, people = (
                f"Review {review.pk} is overdue: {review.subject.value[:10]}",
                [review.assignee.email] if review.assignee else [],
            )
            notify(workspace, Topic.REVIEWS, title, "It still needs a decision.", review.get_absolute_url(), people)
            waiting.filter(pk=review.pk).update(overdue_announced=True)
