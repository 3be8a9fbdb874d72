"""Signing a decision or an emergency exception, which becomes evidence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from apeportal.db.locks import writing
from apeportal.db.sight import whole
from apeportal.errors import Conflict, Forbidden, Invalid
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EXCEPTION, SIGN_OFF, Resource
from evidence.formats.values import Json, timestamp
from evidence.offline.envelopes import content_digest
from evidence.records.keys import sign_evidence, store_issued
from evidence.records.models import Envelope
from reviews.desk.actions import required_text
from reviews.desk.credentials import Passkey, Password, SigningAttempt
from reviews.desk.queue import fellows
from reviews.desk.selectors import may_make_exceptions, overseers_addresses, owners_addresses, refuse_owner
from reviews.gate.askers import require_basis_seen
from reviews.gate.cases import load_signed
from reviews.gate.models import EmergencyException, Outcome, Review, SignOff, Verdict
from reviews.gate.verdicts import refresh_review, verdict_of
from reviews.policies.approvals import current_approvals, last_sign_off
from reviews.policies.case import Case
from reviews.policies.evaluate import approvals_of
from reviews.policies.reasons import Basis
from reviews.policies.signed_decisions import EXCEPT

MOST_TOGETHER = 50

Made = TypeVar("Made")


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
