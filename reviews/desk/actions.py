"""What reviewers do before they sign: claim a review, hand it over, ask its owner, and reopen it."""

from django.utils import timezone

from apeportal.accounts.actions import member_named
from apeportal.accounts.models import Membership, User
from apeportal.core.text import storable
from apeportal.errors import Conflict, Invalid
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.records.revisions import revise
from reviews.desk.models import Comment
from reviews.desk.selectors import find_own_too, is_decided, owners_addresses, owning_members, owns, refuse_owner
from reviews.gate.askers import require_basis_seen
from reviews.gate.cases import load_signed
from reviews.gate.models import Review
from reviews.gate.teams import Audience
from reviews.gate.verdicts import refresh_review
from reviews.policies.approvals import Chain
from reviews.policies.signed_decisions import REJECT

LONGEST_TEXT = 4000


def required_text(text: str, what: str) -> str:
    """What a person typed, ready to store. `what` names it in the refusal."""
    text = storable(text.replace("\r\n", "\n")).strip()
    if not 0 < len(text) <= LONGEST_TEXT:
        raise Invalid(f"{what} is needed, of up to {LONGEST_TEXT:,} characters.")
    return text


def _require_open(review: Review) -> None:
    review.refresh_from_db()
    if review.state != Review.State.OPEN:
        raise Conflict(f"This review is already {review.state}.")


def _add_to_thread(actor: Actor, review: Review, kind: Comment.Kind, text: str, people: list[str]) -> Comment:
    """Adds a comment and tells these people. The text stays in the portal: the notice and the trail point at it."""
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


def _followers_addresses(review: Review) -> list[str]:
    """Those of the people who have written in its thread, and can still read it."""
    authors = set(review.comments.values_list("author", flat=True))
    readers = [member.user for member in Audience(review).members(*READERS)] + owning_members(review)
    return [user.email for user in readers if user.pk in authors]


def claim(actor: Actor, review: Review) -> None:
    """Marks the review as taken. That stops nobody else from signing."""
    with actor.acting(Role.REVIEWER, on=[review]):
        refuse_owner(actor, review)
        _require_open(review)
        if review.assignee and review.assignee != actor.person:
            raise Conflict(f"{review.assignee.display_name} has claimed it. Hand it over to yourself to take it.")
        review.assignee = actor.person
        review.save(update_fields=["assignee"])
        record(actor, "review.claim", review.pk)


def release(actor: Actor, review: Review) -> None:
    with actor.acting(Role.REVIEWER, on=[review]):
        if not Review.objects.filter(pk=review.pk, assignee=actor.person).update(assignee=None):
            raise Conflict("You have not claimed this review.")
        record(actor, "review.release", review.pk)


def release_claims_of(actor: Actor, user: User) -> None:
    """Releases a person's claims on what they can no longer review, as part of the act that changes their rights."""
    claimed = Review.objects.of(actor.workspace).filter(assignee=user)
    member = Membership.objects.of(actor.workspace).filter(user=user).first()
    released = [one.pk for one in claimed if not (member and Audience(one).includes(member, Role.REVIEWER))]
    claimed.filter(pk__in=released).update(assignee=None)
    for pk in released:
        record(actor, "review.release", pk, claimed_by=user.username)


def hand_over(actor: Actor, review: Review, to: str) -> None:
    with actor.acting(Role.REVIEWER, Role.ADMIN, on=[review]):
        _require_open(review)
        member = member_named(actor.workspace, to)
        if not Audience(review).includes(member, Role.REVIEWER) or owns(member.actor("page"), review):
            raise Invalid(
                f"{member.user.display_name} cannot review this: that takes a reviewer who sees it and does not own it."
            )
        review.assignee = member.user
        review.save(update_fields=["assignee"])
        _add_to_thread(actor, review, Comment.Kind.HAND_OVER, f"To {member.user.display_name}.", [member.user.email])


def comment(actor: Actor, review: Review, text: str, question: bool = False) -> Comment:
    """Adds a comment. A question waits for the owner, whose next comment answers it."""
    text = required_text(text, "A comment")
    with actor.acting():
        review = find_own_too(actor, review.pk)
        people = _followers_addresses(review)
        if review.assignee:
            people.append(review.assignee.email)
        if owns(actor, review):
            kind = Comment.Kind.ANSWER
            review.awaits_answer = False
        elif question:
            _require_open(review)
            kind = Comment.Kind.QUESTION
            review.awaits_answer = True
            people += owners_addresses(review)
        else:
            kind = Comment.Kind.REMARK
        review.is_answered = kind == Comment.Kind.ANSWER and review.state == Review.State.OPEN
        review.save(update_fields=["awaits_answer", "is_answered"])
        return _add_to_thread(actor, review, kind, text, people)


def reopen(actor: Actor, review: Review, reason: str) -> None:
    """Opens a decided review again. Approvals stop counting at once, and a rejection blocks until the next one."""
    actor.require(Role.REVIEWER)
    workspace = actor.workspace
    reason = required_text(reason, "A reason")
    refresh_review(workspace, review)  # any slow work happens here, before the lock
    with actor.acting(Role.REVIEWER, on=[review]):
        require_basis_seen(actor, refresh_review(workspace, review), Role.REVIEWER)
        refuse_owner(actor, review)
        if not is_decided(review):
            raise Conflict(f"Only a decided review can be reopened, and this one is {review.state}.")
        case = load_signed(workspace, review.subject, review.repository)
        made = [*Chain(case.sign_offs).ordered, *case.exceptions]
        review.set_aside = [one.digest for one in made if one.is_for(case) or one.decision == REJECT]
        review.state = Review.State.OPEN
        review.reopened = True
        review.asked = True
        review.opened_at = timezone.now()
        review.overdue_announced = False
        review.save()
        revise(workspace, subjects=[review.subject_id])
        refresh_review(workspace, review)
        _add_to_thread(actor, review, Comment.Kind.REOPENING, reason, owners_addresses(review))
