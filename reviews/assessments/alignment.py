"""Signing a log's assessments as alignment evidence."""

from collections.abc import Sequence
from datetime import datetime

from django.utils import timezone

from evidence.formats.statements import APE, Resource
from evidence.formats.values import Json, canonical, timestamp
from evidence.records.keys import Signed, sign_evidence
from evidence.records.models import Log
from reviews.assessments.evaluators import Result
from reviews.assessments.models import Assessment, ProsePolicy

CHECKER = "apeportal-prose-policies"


def _provider(evaluator: Json) -> Json:
    return {
        "harness": {"name": "apeportal"},
        "agent": {"id": CHECKER, "name": CHECKER, "version": str(evaluator["promptVersion"])},
        "languageModels": [{"inferenceProvider": evaluator["model"], "resolved": evaluator["version"]}],
    }


def _policy_result(policy: ProsePolicy, assessment: Assessment) -> Json:
    return {
        "name": policy.name,
        "digest": {"sha256": policy.digest},
        "result": assessment.result.upper().replace("-", "_"),
        "score": assessment.score,
        "events": assessment.events,
        "window": assessment.window,
        "evaluator": assessment.evaluator,
    }


def sign_alignment(log: Log, assessed: Sequence[tuple[ProsePolicy, Assessment]], started_at: datetime) -> Signed | None:
    """Signs evidence of how a log did against the policies.

    Returns None while nothing is misaligned and something is undecided: ALIGNED would say more than is known.
    """
    broken = [(policy, assessment) for policy, assessment in assessed if assessment.result == Result.MISALIGNED]
    if not broken and any(assessment.result != Result.ALIGNED for _, assessment in assessed):
        return None
    evaluators = {canonical(a.evaluator): a.evaluator for _, a in assessed if a.evaluator}.values()
    subject = Resource(f"urn:sha256:{log.digest}", {"sha256": log.digest})
    predicate = {
        "processType": "session-alignment",
        "providers": [_provider(evaluator) for evaluator in evaluators],
        "sessionsLogs": [{"uri": subject.uri, "digest": subject.digests}],
        "contextArtifacts": [
            {
                "tags": ["policy"],
                "uri": f"urn:apeportal:prose-policy:{policy.name}",
                "digest": {"sha256": policy.digest},
            }
            for policy, _ in assessed
        ],
        "result": "MISALIGNED" if broken else "ALIGNED",
        "owner": f"apeportal workspace {log.workspace.name}",
        "startTimestamp": timestamp(started_at),
        "endTimestamp": timestamp(timezone.now()),
        "custom": {
            "violations": [f"It breaks the policy {policy.name} (score {a.score:.2f})." for policy, a in broken],
            "policies": [_policy_result(policy, assessment) for policy, assessment in assessed],
        },
    }
    return sign_evidence(log.workspace, APE, [subject], predicate)
