"""A reviewer's decision becomes signed evidence."""

from dataclasses import dataclass

from apeportal.errors import Conflict, Invalid
from apeportal.notices.models import Topic
from apeportal.notices.sending import notify
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.statements import SIGN_OFF, Resource
from evidence.formats.values import Json, timestamp
from evidence.offline.sign_offs import content_digest
from evidence.records.issuing import issue
from reviews.desk.credentials import Occasion, Passkey, Password
from reviews.desk.handling import written
from reviews.desk.owners import owners_addresses, refuse_owner
from reviews.gate.cases import cases
from reviews.gate.models import Review, SignOff
from reviews.gate.verdicts import refresh
from reviews.policies.deciding import basis_digest, current_approvals, last_sign_off

MOST_TOGETHER = 50


@dataclass
class Draft:
    review: Review
    subject: Resource
    predicate: Json

    @property
    def content(self) -> str:
        return content_digest(self.subject.digests, self.predicate)


def _draft(actor: Actor, review: Review, basis: str, decision: str, reason: str, occasion: Occasion) -> Draft:
    workspace, person = actor.workspace, actor.person
    verdict = refresh(workspace, review, afresh=True)
    refuse_owner(actor, review)
    if review.state != Review.State.OPEN:
        raise Conflict(f"Review {review.pk} is already {review.state}.")
    if basis.lower() != basis_digest(verdict.basis):
        raise Conflict(
            f"The evidence or the reasons in review {review.pk} have changed since you opened it. Read it again."
        )
    (case,) = cases(workspace, [review.subject], review.repository)
    counted = (s for s in current_approvals(case) if s.answers(verdict.basis["reasons"]))
    if decision == SignOff.Decision.APPROVE and any(s.reviewer["login"] == person.username for s in counted):
        raise Conflict(f"You have approved review {review.pk} already. It needs another reviewer.")
    predicate = {
        "workspace": str(workspace.uuid),
        "review": review.pk,
        "previous": last_sign_off(case),
        "reviewer": {"name": person.display_name, "email": person.email, "login": person.username},
        "time": timestamp(occasion.time),
        "nonce": occasion.nonce,
        "decision": decision,
        "reason": reason,
        "basis": verdict.basis,
        "policyVersion": verdict.policy_version,
    }
    return Draft(review, case.resource or review.subject.resource, predicate)


def drafts(actor: Actor, bases: dict[Review, str], decision: str, reason: str, occasion: Occasion) -> list[Draft]:
    """What would be signed. `bases` holds the basis that the person saw for each review."""
    actor.require(Role.REVIEWER)
    if decision not in SignOff.Decision.values:
        raise Invalid("The decision is approve or reject.")
    if not 0 < len(bases) <= MOST_TOGETHER:
        raise Invalid(f"Choose from 1 to {MOST_TOGETHER} reviews.")
    reason = written(reason, "A reason")
    found = [_draft(actor, review, basis, decision, reason, occasion) for review, basis in bases.items()]
    if len({tuple(review.rules) for review in bases}) > 1:
        raise Invalid("Only reviews that the same rules escalated can be decided together.")
    return found


def standing(review: Review) -> str:
    """Where a sign-off has left it, in words."""
    return "needs another reviewer" if review.state == Review.State.OPEN else f"is {review.state}"


def _sign(actor: Actor, draft: Draft, proof: Json) -> SignOff:
    workspace, review, predicate = actor.workspace, draft.review, draft.predicate
    envelope = issue(workspace, SIGN_OFF, [draft.subject], predicate | {"credential": proof})
    signed = review.sign_offs.create(
        workspace=workspace,
        envelope=envelope,
        reviewer=actor.person,
        decision=predicate["decision"],
        reason=predicate["reason"],
        basis=basis_digest(predicate["basis"]),
        signed_at=predicate["time"],
        rules=review.rules,
        with_passkey=proof["type"] == "passkey",
    )
    Review.objects.filter(pk=review.pk).update(reopened=False, assignee=None)
    record(actor, "review.sign-off", review.pk, decision=signed.decision, evidence=envelope.digest, by=proof["type"])
    refresh(workspace, review)
    title = f"Review {review.pk} {standing(review)}: {review.subject.value[:10]}"
    body = f"Signed by {actor.person.display_name}."
    notify(workspace, Topic.REVIEWS, title, body, review.get_absolute_url(), owners_addresses(review))
    return signed


def sign_together(
    actor: Actor, bases: dict[Review, str], decision: str, reason: str, credential: Password | Passkey
) -> list[SignOff]:
    """Each review gets its own statement. If one cannot be signed, none is."""
    actor.require(Role.REVIEWER)
    credential.confirm(actor)
    for review in bases:
        refresh(actor.workspace, review)  # any slow work happens here, before the lock
    with actor.acting(Role.REVIEWER):
        found = drafts(actor, bases, decision, reason, credential.occasion)
        proof = credential.proof(actor, [draft.content for draft in found])
        return [_sign(actor, draft, proof) for draft in found]


def sign_off(actor: Actor, review: Review, decision: str, reason: str, basis: str, password: str) -> SignOff:
    return sign_together(actor, {review: basis}, decision, reason, Password(password))[0]
