"""Working out verdicts. This takes no lock and stores nothing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from apeportal.core.source import source_digest
from apeportal.core.waiting import turn_to_wait
from apeportal.db.locks import holds_write_lock
from apeportal.db.prepared import ANY_ID, execute, select
from apeportal.db.sight import whole
from apeportal.workspaces.models import Workspace
from evidence.records.models import Subject
from reviews.assessments.findings import screen
from reviews.gate.cases import load_cases, load_directory
from reviews.gate.models import Verdict
from reviews.gate.policies import current_policy
from reviews.policies.case import Case
from reviews.policies.evaluate import Decision, decide
from reviews.policies.policy import Policy

# The version of the code. A verdict that other code worked out is stale.
CODE = source_digest("apeportal", "evidence", "reviews")[:16]


@dataclass
class Judged:
    """A verdict that is not stored yet, with what it was worked out from."""

    subject: Subject
    case: Case
    policy: Policy
    verdict: Verdict


# Twins with the same verdict on the same evidence. They share one review. Most groups hold a single subject.
Group = list[Judged]


def read_clock(workspace: Workspace) -> int:
    """The workspace's clock now. The object's own may be older."""
    ((clock,),) = execute("SELECT clock FROM workspaces_workspace WHERE id = %s", [workspace.pk])
    return clock


def subjects_by_id(workspace: Workspace, ids: Collection[int]) -> list[Subject]:
    return select(Subject, f"WHERE id = {ANY_ID}", [list(ids)], defer=("components",)) if ids else []


def as_verdict(decision: Decision, repository: str, version: int, policy: Policy) -> Verdict:
    """An unsaved row, which has no subject yet."""
    return Verdict(
        outcome=decision.outcome,
        reasons=decision.reasons,
        basis=decision.basis,
        approvers=decision.approvers,
        approvals_needed=decision.approvals_needed,
        derived=decision.derived,
        exception=decision.exception,
        rules=sorted({reason.rule for reason in decision.reasons}),
        repository=repository,
        observed=policy.observes(repository),
        first_policy_version=version,
        policy_version=version,
        code=CODE,
    )


@whole()
def judge_each(workspace: Workspace, subjects: Sequence[Subject], repository: str) -> dict[int, Judged]:
    """Judges these subjects, and returns the results by subject id."""
    clock = read_clock(workspace)  # first, so that whatever changes meanwhile makes these verdicts stale
    version, policy = current_policy(workspace)
    cases = load_cases(workspace, subjects, repository)
    directory = load_directory(workspace, cases, policy.rules)
    judged = {}
    for subject, case in zip(subjects, cases, strict=True):
        verdict = as_verdict(decide(case, policy, directory), repository, version, policy)
        verdict.workspace_id = workspace.pk
        verdict.subject_id = subject.pk
        verdict.clock = clock
        verdict.twins = case.twins
        verdict.is_provisional = case.is_provisional
        judged[subject.pk] = Judged(subject, case, policy, verdict)
    return judged


@whole()
def judge_groups(workspace: Workspace, subjects: Sequence[Subject], repository: str) -> list[Group]:
    """Judges these subjects and their twins, and groups those that would share a review."""
    judged = judge_each(workspace, subjects, repository)
    twins = {pk for one in judged.values() for pk in one.case.twins} - judged.keys()
    if twins:
        judged |= judge_each(workspace, subjects_by_id(workspace, twins), repository)
    groups = []
    for subject in subjects:
        if first := judged.pop(subject.pk, None):
            alike = [pk for pk in first.case.twins if pk in judged and judged[pk].verdict.is_like(first.verdict)]
            groups.append([first, *(judged.pop(pk) for pk in alike)])
    return groups


@whole()
def judge_in_full(workspace: Workspace, subjects: Sequence[Subject], repository: str) -> list[Group]:
    """As `judge_groups`, but waits for the findings of slow logs, if this thread may."""
    groups = judge_groups(workspace, subjects, repository)
    cases = [one.case for group in groups for one in group]
    unscreened = {pk for case in cases for pk in case.unscreened}
    if not unscreened or holds_write_lock():
        return groups
    with turn_to_wait() as has_turn:
        if not has_turn:
            return groups
        screen(workspace, unscreened)
    return judge_groups(workspace, subjects, repository)
