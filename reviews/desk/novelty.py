"""What a reviewer has not seen before: since an approval, or since they opened the page."""

from dataclasses import dataclass

import msgspec
from django.db.models import Q

from evidence.records.models import Citation
from reviews.gate.models import Review, SignOff, Verdict
from reviews.policies.reasons import Basis, Effect, Reason

MOST_APPROVALS = 20
MOST_VERDICTS = 50


@dataclass
class Novelty:
    """How a review differs from the bases that were seen."""

    # The approvals of those. Empty if it is the basis that the person's own page showed.
    approvals: list[SignOff]
    # What is in the basis now and was in none of them.
    logs: list[str]
    statements: list[str]
    reasons: list[Reason]
    # What was seen and is no longer there.
    dropped_logs: list[str]
    dropped_statements: list[str]
    other_repository: bool


def _was_seen(reason: Reason, basis: Basis) -> bool:
    if reason.findings and basis.findings:
        return {(one.rule, one.fingerprint, one.files) for one in reason.findings} <= {
            (one.rule, one.fingerprint, one.files) for one in basis.findings
        }
    return reason.as_signed in basis.reasons


def _compared(verdict: Verdict, seen: list[Basis], before: Basis, approvals: list[SignOff]) -> Novelty:
    basis = verdict.basis
    escalations = [reason for reason in verdict.reasons if reason.effect == Effect.ESCALATE]
    return Novelty(
        approvals,
        logs=[log for log in basis.logs if not any(log in old.logs for old in seen)],
        statements=[digest for digest in basis.statements if not any(digest in old.statements for old in seen)],
        reasons=[reason for reason in escalations if not any(_was_seen(reason, old) for old in seen)],
        dropped_logs=[log for log in before.logs if log not in basis.logs],
        dropped_statements=[digest for digest in before.statements if digest not in basis.statements],
        other_repository=all(old.repository != basis.repository for old in seen),
    )


def _earlier_approvals(review: Review, basis: Basis) -> list[SignOff]:
    """Its last approval or else those of commits with the same sessions or pull request."""
    approvals = SignOff.objects.filter(workspace=review.workspace_id, decision=SignOff.Decision.APPROVE)
    approvals = approvals.select_related("envelope__statement", "review__subject", "reviewer").order_by("-pk")
    if own := approvals.filter(review=review).first():
        return [own]
    citing = Citation.objects.filter(
        workspace=review.workspace_id,
        log__session__logs__workspace=review.workspace_id,
        log__session__logs__digest__in=basis.logs,
    )
    related = Q(review__subject__in=list(citing.values_list("statement__about__subject", flat=True).distinct()))
    if review.pull_request:
        related |= Q(review__pull_request=review.pull_request)
    latest = approvals.filter(related).exclude(review__state=Review.State.REJECTED)[:MOST_APPROVALS]
    return list({approval.review_id: approval for approval in reversed(latest)}.values())


def since_approval(review: Review, verdict: Verdict) -> Novelty | None:
    """None if there was no approval, or it was of this very basis."""
    approvals = _earlier_approvals(review, verdict.basis)
    if not approvals:
        return None
    seen = [msgspec.convert(approval.envelope.statement.claims.predicate["basis"], Basis) for approval in approvals]
    is_own = approvals[0].review == review
    if is_own and seen == [verdict.basis]:
        return None
    # Nothing is dropped from another commit's approval.
    return _compared(verdict, seen, seen[0] if is_own else verdict.basis, approvals)


def since_seen(review: Review, verdict: Verdict, digest: str) -> Novelty | None:
    """What is new since the basis with this digest. If that was never stored, everything is. None if nothing is."""
    if digest == verdict.basis.digest:
        return None
    stored = Verdict.objects.filter(subject=review.subject_id).order_by("-pk").only("basis")[:MOST_VERDICTS]
    nothing = Basis(verdict.basis.repository, [], [], [])
    seen = next((old.basis for old in stored if old.basis.digest == digest), nothing)
    return _compared(verdict, [seen], seen, [])
