"""What reviewers do: claim, ask, reopen, and sign a decision, which becomes evidence."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from django.utils import timezone
from msgspec.structs import replace

from apeportal.accounts import credentials
from apeportal.accounts.actions import member_named
from apeportal.accounts.credentials import PasskeyAnswer, confirm_passkey, confirm_password
from apeportal.accounts.models import Membership, User
from apeportal.core.text import storable
from apeportal.db.locks import writing
from apeportal.db.sight import whole
from apeportal.errors import Conflict, Forbidden, Invalid, NotFound
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EXCEPTION, SIGN_OFF, Resource
from evidence.formats.values import Json, timestamp
from evidence.offline.envelopes import challenge, content_digest
from evidence.records.keys import sign_evidence, store_issued
from evidence.records.models import Envelope
from evidence.records.ownership import names_here
from evidence.records.revisions import revise
from reviews.desk.models import Comment
from reviews.desk.queue import fellows
from reviews.desk.selectors import (
    is_decided,
    may_make_exceptions,
    overseers_addresses,
    owners,
    owners_addresses,
    owns,
    refuse_owner,
    signing_policy,
)
from reviews.gate.askers import require_basis_seen
from reviews.gate.cases import load_signed
from reviews.gate.models import EmergencyException, Outcome, Review, SignOff, Verdict
from reviews.gate.reviews import reviewers_addresses
from reviews.gate.teams import Audience
from reviews.gate.verdicts import refresh_review, verdict_of
from reviews.policies.approvals import Chain, current_approvals, last_sign_off
from reviews.policies.case import Case
from reviews.policies.evaluate import approvals_of
from reviews.policies.reasons import Basis
from reviews.policies.signed_decisions import EXCEPT, REJECT

LONGEST_TEXT = 4000
MOST_TOGETHER = 50

Made = TypeVar("Made")


def required_text(text: str, what: str) -> str:
    """What a person typed, ready to store. `what` names it in the refusal."""
    text = storable(text.replace("\r\n", "\n")).strip()
    if not 0 < len(text) <= LONGEST_TEXT:
        raise Invalid(f"{what} is needed, of up to {LONGEST_TEXT:,} characters.")
    return text


def find_review(actor: Actor, pk: int) -> Review:
    return Review.objects.of(actor.workspace).select_related("subject", "assignee").find(pk=pk)


@whole()
def find_own_too(actor: Actor, pk: int) -> Review:
    """As `find_review`, but anyone finds those of their own processes."""
    review = Review.objects.of(actor.workspace).select_related("subject", "assignee").filter(pk=pk).first()
    if review and (actor.may_on([review], *READERS) or not owners(review).isdisjoint(names_here(actor))):
        return review
    raise NotFound("This workspace has no such review, or it is not for you to see.")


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
        people = list(review.comments.filter(author__is_active=True).values_list("author__email", flat=True))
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


def announce_overdue(workspace: Workspace) -> None:
    """Sends one notice for each review that is overdue. Time running out decides nothing."""
    waiting = Review.objects.of(workspace).filter(state=Review.State.OPEN, overdue_announced=False)
    overdue = waiting.filter(due_at__lt=timezone.now())
    if not overdue.exists():
        return
    with writing(workspace):
        for review in overdue.select_related("subject", "assignee")[:500]:
            title = f"Review {review.pk} is overdue: {review.subject.value[:10]}"
            people = reviewers_addresses(review)
            notify(workspace, Topic.REVIEWS, title, "It still needs a decision.", review.get_absolute_url(), people)
            waiting.filter(pk=review.pk).update(overdue_announced=True)


@dataclass
class SigningAttempt:
    """The time and nonce of one act of signing. For a passkey they are fixed before the device is asked."""

    time: datetime = field(default_factory=timezone.now)
    nonce: str = field(default_factory=lambda: secrets.token_hex(16))


@dataclass
class Password:
    password: str
    attempt: SigningAttempt = field(default_factory=SigningAttempt)

    def confirm(self, actor: Actor) -> None:
        if signing_policy(actor.workspace).require_passkeys:
            raise Forbidden("This workspace requires a passkey. Sign on the review's page.")
        if not self.password:
            raise Forbidden("A sign-off needs your password or passkey each time.")
        confirm_password(actor, self.password)

    def proof(self, actor: Actor, contents: list[str]) -> Json:
        return {"type": "password"}


@dataclass
class Passkey:
    assertion: Any
    site: str
    attempt: SigningAttempt

    def confirm(self, actor: Actor) -> None:
        """Nothing can be checked until the contents are known."""

    def proof(self, actor: Actor, contents: list[str]) -> Json:
        answer = PasskeyAnswer(self.assertion, self.site, challenge(contents), self.attempt.time)
        return {"type": "passkey", "contents": sorted(contents)} | confirm_passkey(actor, answer)


def request_options(actor: Actor, site: str, contents: list[str]) -> Json:
    return credentials.request_options(actor, site, challenge(contents))


@dataclass
class Draft:
    """A sign-off that lacks only its credential."""

    review: Review
    subject: Resource
    basis: Basis
    predicate: Json

    @property
    def content(self) -> str:
        return content_digest(self.subject.digests, self.predicate)


def has_approved(actor: Actor, case: Case, verdict: Verdict) -> bool:
    counted = approvals_of(verdict.reasons, current_approvals(case))
    return any(approval.reviewer["login"] == actor.person.username for approval in counted)


def _verdict_seen(workspace: Workspace, review: Review, basis: str) -> Verdict:
    """The review's verdict, which must have the basis that the person saw.

    A pipeline may have named the repository since, which drops other repositories' rules. They have then seen more.
    """
    verdict = refresh_review(workspace, review, afresh=True)
    if review.state != Review.State.OPEN or basis.lower() == verdict.basis.digest:
        return verdict
    if review.repository:
        wider = verdict_of(workspace, review.subject, afresh=True).basis
        now = verdict.basis
        is_wider = set(now.reasons) <= set(wider.reasons) and replace(wider, reasons=now.reasons) == now
        if is_wider and basis.lower() == wider.digest:
            return verdict
    raise Conflict(
        f"The evidence or the reasons in review {review.pk} have changed since you opened it. Read it again."
    )


@whole()
def _draft(actor: Actor, review: Review, basis: str, decision: str, reason: str, attempt: SigningAttempt) -> Draft:
    workspace = actor.workspace
    person = actor.person
    roles = READERS if decision == EXCEPT else [Role.REVIEWER]
    actor.require_on([review], *roles)
    refuse_owner(actor, review)
    verdict = _verdict_seen(workspace, review, basis)
    require_basis_seen(actor, verdict, *roles)
    if review.state != Review.State.OPEN:
        raise Conflict(f"Review {review.pk} is already {review.state}.")
    case = load_signed(workspace, review.subject, review.repository)
    if decision == SignOff.Decision.APPROVE and has_approved(actor, case, verdict):
        raise Conflict(f"You have approved review {review.pk} already. It needs another reviewer.")
    predicate = {
        "workspace": str(workspace.uuid),
        "review": review.pk,
        "previous": last_sign_off(case),
        "reviewer": {"name": person.display_name, "email": person.email, "login": person.username},
        "time": timestamp(attempt.time),
        "nonce": attempt.nonce,
        "decision": decision,
        "reason": reason,
        "basis": verdict.basis.document,
        "policyVersion": verdict.policy_version,
    }
    return Draft(review, case.resource or review.subject.resource, verdict.basis, predicate)


def drafts(actor: Actor, bases: dict[Review, str], decision: str, reason: str, attempt: SigningAttempt) -> list[Draft]:
    """What would be signed. `bases` holds the basis that the person saw for each review."""
    actor.require(Role.REVIEWER)
    if decision not in SignOff.Decision.values:
        raise Invalid("The decision is approve or reject.")
    if not 0 < len(bases) <= MOST_TOGETHER:
        raise Invalid(f"Choose from 1 to {MOST_TOGETHER} reviews.")
    reason = required_text(reason, "A reason")
    found = [_draft(actor, review, basis, decision, reason, attempt) for review, basis in bases.items()]
    if len({tuple(review.rules) for review in bases}) > 1:
        raise Invalid("Only reviews that the same rules escalated can be decided together.")
    return found


def require_exception_possible(actor: Actor, review: Review, verdict: Verdict) -> None:
    if not may_make_exceptions(actor):
        raise Forbidden("Only the people whom the policy names can make an exception or, if it names nobody, admins.")
    refuse_owner(actor, review)
    if verdict.outcome == Outcome.BLOCK:
        raise Conflict("It is blocked, and no exception lifts a block.")
    if verdict.outcome == Outcome.PASS:
        raise Conflict("It has an exception already." if verdict.exception else "It passes without an exception.")


def exception_draft(actor: Actor, review: Review, basis: str, reason: str, attempt: SigningAttempt) -> Draft:
    require_exception_possible(actor, review, refresh_review(actor.workspace, review, afresh=True))
    return _draft(actor, review, basis, EXCEPT, required_text(reason, "A reason"), attempt)


def _sign_drafts(
    actor: Actor,
    predicate_type: str,
    draft_all: Callable[[], list[Draft]],
    credential: Password | Passkey,
    keep: Callable[[Actor, Draft, Envelope, Json], Made],
) -> list[Made]:
    """Signs the drafts before the write lock, since the key may be remote, and keeps them if they still stand under it.

    If a second reviewer has signed meanwhile, they are signed again, to follow that sign-off.
    """
    workspace = actor.workspace
    found = draft_all()
    while True:
        proof = credential.proof(actor, [draft.content for draft in found])
        signed = [
            sign_evidence(workspace, predicate_type, [draft.subject], draft.predicate | {"credential": proof})
            for draft in found
        ]
        with writing(workspace):
            before, found = found, draft_all()
            if found == before:
                with actor.acting():
                    pairs = zip(found, signed, strict=True)
                    return [keep(actor, draft, store_issued(workspace, one), proof) for draft, one in pairs]


def _keep_exception(actor: Actor, draft: Draft, envelope: Envelope, proof: Json) -> EmergencyException:
    workspace = actor.workspace
    review = draft.review
    made = review.exceptions.create(
        workspace=workspace,
        envelope=envelope,
        author=actor.person,
        reason=draft.predicate["reason"],
        signed_at=draft.predicate["time"],
        with_passkey=proof["type"] == "passkey",
    )
    record(actor, "review.exception", review.pk, evidence=envelope.digest, by=proof["type"])
    refresh_review(workspace, review)
    title = f"Emergency exception: {review.subject.value[:10]} {review.place}"
    body = f"{actor.person.display_name} let it through. Review {review.pk} still needs a decision."
    people = [*owners_addresses(review), *overseers_addresses(review)]
    notify(workspace, Topic.REVIEWS, title, body, review.get_absolute_url(), people)
    return made


def make_exception(
    actor: Actor, review: Review, reason: str, basis: str, credential: Password | Passkey
) -> EmergencyException:
    """Lets this one commit through while its review stays open. It settles nothing, and carries to no other commit."""
    actor.require(*READERS)
    credential.confirm(actor)

    def draft_all() -> list[Draft]:
        return [exception_draft(actor, review, basis, reason, credential.attempt)]

    [made] = _sign_drafts(actor, EXCEPTION, draft_all, credential, _keep_exception)
    return made


def describe_state(review: Review) -> str:
    """The review's state after a sign-off, as the end of a sentence."""
    return "needs another reviewer" if review.state == Review.State.OPEN else f"is {review.state}"


def _keep_sign_off(actor: Actor, draft: Draft, envelope: Envelope, proof: Json) -> SignOff:
    workspace = actor.workspace
    review = draft.review
    predicate = draft.predicate
    signed = review.sign_offs.create(
        workspace=workspace,
        envelope=envelope,
        reviewer=actor.person,
        decision=predicate["decision"],
        reason=predicate["reason"],
        basis=draft.basis.digest,
        signed_at=predicate["time"],
        rules=review.rules,
        with_passkey=proof["type"] == "passkey",
    )
    Review.objects.filter(pk=review.pk).update(reopened=False, assignee=None)
    record(actor, "review.sign-off", review.pk, decision=signed.decision, evidence=envelope.digest, by=proof["type"])
    refresh_review(workspace, review)
    title = f"Review {review.pk} {describe_state(review)}: {review.subject.value[:10]}"
    body = f"Signed by {actor.person.display_name}."
    notify(workspace, Topic.REVIEWS, title, body, review.get_absolute_url(), owners_addresses(review))
    return signed


def sign_together(
    actor: Actor, bases: dict[Review, str], decision: str, reason: str, credential: Password | Passkey
) -> list[SignOff]:
    """Signs one decision for several reviews, each in its own statement. If one cannot be signed, none is."""
    actor.require(Role.REVIEWER)
    credential.confirm(actor)
    draft_all = partial(drafts, actor, bases, decision, reason, credential.attempt)
    signed = _sign_drafts(actor, SIGN_OFF, draft_all, credential, _keep_sign_off)
    for other in {other for review in bases for other in fellows(review)}:
        refresh_review(actor.workspace, other)  # so that what this settles has left the queue
    return signed


def sign_off(actor: Actor, review: Review, decision: str, reason: str, basis: str, password: str) -> SignOff:
    return sign_together(actor, {review: basis}, decision, reason, Password(password))[0]
