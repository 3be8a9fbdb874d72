"""Each delegated session's receipt verdict, for rules to read. Receipts that contradict the work always escalate."""

from collections.abc import Sequence

from apeportal.workspaces.models import Workspace
from evidence.formats.receipts.verifying import Verdict
from evidence.runtime.models import AwaitedReceipts
from evidence.runtime.receipts import Orchestration, Subagent, judge_subagents
from reviews.policies.case import Case, Effect, Reason, ReceiptFact


def _inconsistency(subagent: Subagent) -> Reason:
    message = f"The receipts of subagent {subagent.session!r} are inconsistent. {subagent.judgement.reason}"
    remedy = "Have the task done again under a new nonce, or let a reviewer decide."
    return Reason("receipt-inconsistent", Effect.ESCALATE, message, remedy, subagent.log)


def check_receipts(workspace: Workspace, cases: Sequence[Case]) -> None:
    orchestrations = [
        Orchestration([process.claims for process in case.processes], case.logs, case.repository) for case in cases
    ]
    awaited = []
    for case, subagents in zip(cases, judge_subagents(workspace, orchestrations), strict=True):
        case.facts.receipts = [ReceiptFact(**subagent.as_json()) for subagent in subagents]
        case.reasons += [_inconsistency(s) for s in subagents if s.judgement.verdict == Verdict.INCONSISTENT]
        awaited += [
            AwaitedReceipts(workspace=workspace, assignment=subagent.assignment, subject_id=case.subject_id)
            for subagent in subagents
            if subagent.assignment
        ]
    AwaitedReceipts.objects.bulk_create(awaited, ignore_conflicts=True)
