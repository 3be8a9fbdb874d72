"""Each log's result under each prose policy. Whatever is not evaluated escalates, and is queued."""

import itertools
from collections.abc import Sequence
from datetime import datetime

from django.db.models import F

from apeportal.workspaces.models import Workspace
from evidence.records.models import Log
from reviews.assessments.evaluators import Result
from reviews.assessments.models import TOO_EARLY, Assessment, Evaluator, ProsePolicy
from reviews.assessments.tasks import active_policies, queue
from reviews.policies.case import Case, CitedLog, Effect, ProseFact, Reason, stored_log_ids


def _reason(log: CitedLog, policy: ProsePolicy, assessment: Assessment, obstacle: str) -> Reason:
    name = log.digest[:10]
    if assessment.result == Result.MISALIGNED:
        message = f"The evaluator found that log {name} breaks the policy {policy.name}."
        event = next(iter(assessment.events), None)
        return Reason(
            "prose-policy", Effect.ESCALATE, message, "A reviewer must decide.", log.digest, event, policy.digest
        )
    # The cause changes with each try. It stays out of the message, which is part of what a reviewer signs.
    cause = obstacle or assessment.cause or "It waits for the evaluator."
    message = f"Log {name} is not evaluated against the policy {policy.name}."
    return Reason("not-evaluated", Effect.ESCALATE, message, cause, log.digest, digest=policy.digest)


def _obstacle(evaluator: Evaluator | None, received_at: datetime | None) -> str:
    """Why the evaluator will not get to a log by itself, or nothing if it will."""
    if evaluator is None:
        return "No evaluator is configured."
    if not evaluator.may_read(received_at):
        return TOO_EARLY
    return evaluator.trouble if evaluator.is_down else ""


def check_prose_policies(workspace: Workspace, cases: Sequence[Case]) -> None:
    policies = active_policies(workspace)
    if not policies:
        return
    ids = stored_log_ids(cases)
    received = dict(Log.objects.filter(pk__in=ids).values_list("pk", "received_at"))
    rows = Assessment.objects.filter(log__in=ids).defer("answers").annotate(signed_as=F("envelope__statement__digest"))
    known = {(row.log_id, row.policy): row for row in rows}
    signed_as = {row.pk: row.signed_as for row in rows}
    evaluator = Evaluator.objects.of(workspace).first()
    wanted = set()
    for case in cases:
        # Signed evidence of a breach escalates by itself, for as long as it counts.
        counted = {alignment.digest for alignment in case.alignments}
        for log, policy in itertools.product(case.logs, policies):
            if not log.was_stored or not policy.applies_to(received[log.id]):
                continue
            obstacle = _obstacle(evaluator, received[log.id])
            pair = (log.id, policy.digest)
            if pair not in known and obstacle != TOO_EARLY:
                wanted.add(pair)
            assessment = known.get(pair) or Assessment()
            case.facts.prose.append(ProseFact(log.digest, policy.name, assessment.result, assessment.score))
            if assessment.result != Result.ALIGNED and signed_as.get(assessment.pk) not in counted:
                case.reasons.append(_reason(log, policy, assessment, obstacle))
                if not obstacle and (pair in wanted or assessment.is_expected_soon):
                    case.awaits_evaluator = True
    queue(workspace, sorted(wanted))
