"""Working out verdicts. This takes no lock and stores nothing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from apeportal.core.source import source_digest
from apeportal.core.waiting import turn_to_wait
from apeportal.db.locks import ANY_ID, execute, holds_write_lock, select
from apeportal.workspaces.models import Workspace
from evidence.records.models import Subject
from reviews.assessments.findings import screen
from reviews.gate.cases import cases, directory
from reviews.gate.models import Verdict
from reviews.gate.policies import current_policy
from reviews.policies.case import Case
from reviews.policies.evaluate import Decision, decide
from reviews.policies.policy import Policy

CODE = source_digest("apeportal", "evidence", "reviews")[:16]


@dataclass
class Judged:
    subject: Subject
    case: Case
    policy: Policy
    verdict: Verdict


# Twins with the same verdict on the same evidence. They share one review. Most groups hold a single subject.
Group = list[Judged]


def read_clock(workspace: Workspace) -> tuple[int, int]:
    """The workspace's clock and revision now. The object's own may be older."""
    ((clock, revision),) = execute("SELECT clock, revision FROM workspaces_workspace WHERE id = %s", [workspace.pk])
    return clock, revision


def subjects_by_id(workspace: Workspace, ids: Collection[int]) -> list[Subject]:
    return select(Subject, f"WHERE id = {ANY_ID}", [list(ids)], defer=("components",)) if ids else []


def as_verdict(decision: Decision, repository: str, version: int, policy: Policy) -> Verdict:
    return Verdict(
        **vars(decision) | {"reasons": [vars(reason) for reason in decision.reasons]},
        rules=sorted({reason.rule for reason in decision.reasons}),
        repository=repository,
        observed=policy.observes(repository),
        first_policy_version=version,
        policy_version=version,
        code=CODE,
    )


def judge_each(workspace: Workspace, subjects: Sequence[Subject], repository: str) -> dict[int, Judged]:
    """By subject id. The clock is read first, so whatever changes meanwhile makes these verdicts stale."""
    clock, _ = read_clock(workspace)
    version, policy = current_policy(workspace)
    found = cases(workspace, subjects, repository)
    known, judged = directory(workspace, found, policy.rules), {}
    for subject, case in zip(subjects, found, strict=True):
        verdict = as_verdict(decide(case, policy, known), repository, version, policy)
        verdict.workspace_id, verdict.subject_id = workspace.pk, subject.pk
        verdict.clock, verdict.twins = clock, case.twins
        verdict.is_provisional = case.is_provisional
        judged[subject.pk] = Judged(subject, case, policy, verdict)
    return judged


def judge_groups(workspace: Workspace, subjects: Sequence[Subject], repository: str) -> list[Group]:
    judged = judge_each(workspace, subjects, repository)
    if twins := {pk for one in judged.values() for pk in one.case.twins} - judged.keys():
        judged |= judge_each(workspace, subjects_by_id(workspace, twins), repository)
    groups = []
    for subject in subjects:
        if first := judged.pop(subject.pk, None):
            alike = [pk for pk in first.case.twins if pk in judged and judged[pk].verdict.is_like(first.verdict)]
            groups.append([first, *map(judged.pop, alike)])
    return groups


def judge_in_full(workspace: Workspace, subjects: Sequence[Subject], repository: str) -> list[Group]:
    """As `judge_groups`, but waits for the findings of slow logs, if this thread may."""
    groups = judge_groups(workspace, subjects, repository)
    unscreened = {pk for group in groups for one in group for pk in one.case.unscreened}
    if not unscreened or holds_write_lock():
        return groups
    with turn_to_wait() as has_turn:
        if not has_turn:
            return groups
        screen(workspace, unscreened)
    return judge_groups(workspace, subjects, repository)
