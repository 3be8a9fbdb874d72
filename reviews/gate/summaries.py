"""A verdict as a signed SLSA verification summary."""

from django.conf import settings
from django.utils import timezone

from apeportal.db.sight import whole
from apeportal.notices.actions import page_address
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.statements import Resource, statement
from evidence.formats.values import timestamp
from evidence.records.keys import sign_statement
from evidence.records.models import Statement
from evidence.records.selectors import full_digest
from reviews.gate.actions import judge_for, named_repository
from reviews.gate.consistency import require_correct_index
from reviews.gate.models import Outcome
from reviews.gate.policies import policy_at

VERIFICATION_SUMMARY = "https://slsa.dev/verification_summary/v1"


def _algorithm_by_length(digest: str) -> str:
    return "gitCommit" if len(digest) == 40 else f"sha{len(digest) * 4}"


@whole()
def signed_summary(actor: Actor, value: str, repository: str = "") -> bytes:
    """The verdict now, in a signed envelope. Observe mode gives no PASSED, nor does an emergency exception."""
    workspace = actor.workspace
    digest = full_digest(value)
    repository = named_repository(repository)
    subject, verdict = judge_for(actor, digest, repository, afresh=True)
    verified_at = timezone.now()
    passed = verdict.outcome == Outcome.PASS and not verdict.exception
    if subject and passed:
        require_correct_index(workspace, subject, repository)
    algorithm = subject.algorithm if subject else _algorithm_by_length(digest)
    sign_offs = Statement.objects.of(workspace).filter(about__subject=subject, kind="sign-off", trust="verified")
    sign_offs = sign_offs.filter(received_at__lte=verified_at)
    inputs = [*verdict.basis.statements, *(sign_offs.values_list("digest", flat=True) if subject else ())]
    inputs += [derived.sign_off for derived in verdict.derived]
    envelopes = Statement.objects.of(workspace).filter(digest__in=inputs).values_list("envelopes__digest", flat=True)
    # Only what the gate was told: a statement's own word on its repository is a claim.
    uri = f"git+https://{repository}@{digest}" if repository else f"urn:{algorithm}:{digest}"
    predicate = {
        "verifier": {"id": page_address(workspace, "")},
        "timeVerified": timestamp(verified_at),
        "resourceUri": uri,
        "policy": {
            "uri": page_address(workspace, f"policy/export/?version={verdict.policy_version}"),
            "digest": {"sha256": policy_at(workspace, verdict.policy_version).digest},
        },
        "inputAttestations": [
            {"uri": f"{settings.PUBLIC_URL}/api/v1/evidence/{envelope}/", "digest": {"sha256": envelope}}
            for envelope in sorted(envelopes)
        ],
        "verificationResult": "PASSED" if passed else "FAILED",
        "verifiedLevels": ["SLSA_BUILD_LEVEL_UNEVALUATED" if passed else "FAILED"],
    }
    record(actor, "verdict.export", digest, outcome=verdict.outcome, repository=repository)
    return sign_statement(workspace, statement(VERIFICATION_SUMMARY, [Resource(uri, {algorithm: digest})], predicate))
