"""Asking the gate."""

import json

from django.db.models import Max
from django.utils import timezone

from apeportal.db.locks import READER_PATIENCE, execute, select, writing, writing_if_free
from apeportal.errors import Invalid
from apeportal.notices.actions import page_address
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import repository_name
from evidence.formats.values import Json
from evidence.records.models import Subject
from evidence.records.repositories import note_repositories
from evidence.records.selectors import full_digest
from reviews.gate.cases import cases, directory
from reviews.gate.checks.findings import PENDING
from reviews.gate.evaluation import CODE, Group, as_verdict, judge_groups, judge_in_full
from reviews.gate.models import DeferredQuestion, Outcome, Review, Verdict
from reviews.gate.policies import current_policy
from reviews.gate.reviews import speaks_for, waits
from reviews.gate.verdicts import renew_verdicts, review_of, store, unstored, verdict_of
from reviews.policies.case import Case, Effect, Reason
from reviews.policies.evaluate import Decision, current_approvals, decide
from reviews.policies.inputs import Directory, rule_input

LONGEST_REPOSITORY = 500
# The seconds that a question waits for the write lock if it has a review to open, so that the answer can name it.
REVIEW_PATIENCE = 3
STORED = """
SELECT (SELECT to_json(v)::text FROM (SELECT v.repository, v.outcome, v.observed, v.reasons, v.approvers,
                                             v.approvals_needed, v.policy_version, v.rules, v.subject_id, v.twins,
                                             v.basis) v),
       (SELECT to_json(r)::text FROM (SELECT id, state, repository, asked, reopened
                                        FROM gate_review WHERE subject_id = s.id) r),
       EXISTS (SELECT FROM gate_inquiry i WHERE i.workspace_id = w.id AND i.value = s.value
                  AND i.repository = v.repository AND i.asked_at > now() - interval '1 day')
  FROM workspaces_workspace w
  JOIN records_subject s ON s.workspace_id = w.id AND s.value = %s
  JOIN gate_verdict v ON v.subject_id = s.id AND v.repository = %s AND v.current AND v.code = %s
 WHERE w.id = %s AND v.clock >= greatest(s.revision, w.revision)
   AND NOT EXISTS (SELECT FROM records_subject twin WHERE twin.id = ANY(v.twins) AND twin.revision > v.clock)
"""
PUT_ON_RECORD = """
INSERT INTO gate_inquiry (workspace_id, value, repository, outcome, rules, asked_at, post_at, posted, attempts, error)
VALUES (%s, %s, %s, %s, %s::text[], %s, %s, '', 0, '')
    ON CONFLICT (workspace_id, value, repository) DO UPDATE
   SET (outcome, rules, asked_at, post_at) = (excluded.outcome, excluded.rules, excluded.asked_at, excluded.post_at)
"""


def named_repository(address: str) -> str:
    if len(address) > LONGEST_REPOSITORY:
        raise Invalid(f"The repository is over the limit of {LONGEST_REPOSITORY} characters.")
    return repository_name(address)


def _subjects(workspace: Workspace, digest: str) -> list[Subject]:
    return select(Subject, "WHERE workspace_id = %s AND value = %s", [workspace.pk, digest], defer=("components",))


def judge(
    workspace: Workspace, digest: str, repository: str, *, afresh: bool = False
) -> tuple[Subject | None, Verdict]:
    """The verdict on a digest, whether or not any evidence is about it."""
    for subject in _subjects(workspace, digest):
        return subject, verdict_of(workspace, subject, repository, afresh=afresh)
    return None, _without_evidence(workspace, digest, repository)


def judge_in_background(workspace: Workspace, digest: str, repository: str) -> tuple[Subject | None, Verdict]:
    """As `judge`, but does not wait for a slow log."""
    for subject in _subjects(workspace, digest):
        return subject, renew_verdicts(workspace, [subject], repository)[subject.pk]
    return None, _without_evidence(workspace, digest, repository)


def _without_evidence(workspace: Workspace, digest: str, repository: str) -> Verdict:
    version, policy = current_policy(workspace)
    decision = decide(Case(digest, repository=repository), policy, Directory())
    return as_verdict(decision, repository, version, policy)


def _stored(workspace: Workspace, digest: str, repository: str) -> tuple[Verdict, Review | None, bool] | None:
    """The verdict if it is fresh, the review, and whether this question is on record. Pipelines poll for this."""
    row = execute(STORED, [digest, repository, CODE, workspace.pk]).fetchone()
    if row is None:
        return None
    verdict, own, on_record = Verdict(**json.loads(row[0])), row[1] and Review(**json.loads(row[1])), row[2]
    return verdict, review_of(workspace, verdict) if verdict.twins and not own else own, on_record


def _needs_review(verdict: Verdict, review: Review | None) -> bool:
    """Whether asking would open the review, or bind it to this question."""
    if not waits(verdict):
        return False
    if review is None or review.state != Review.State.OPEN:
        return True
    return speaks_for(verdict, review, True) and not (review.asked and review.repository == verdict.repository)


def _put_on_record(workspace: Workspace, digest: str, repository: str, groups: list[Group]) -> Verdict:
    """Call under the write lock. Stores the verdict, opens the review and records the question."""
    # Evidence that has arrived meanwhile would otherwise leave a block on record.
    if not groups and (subjects := _subjects(workspace, digest)):
        groups = judge_groups(workspace, subjects, repository)
    if groups:
        verdict = store(workspace, groups, asking=True)[groups[0][0].subject.pk]
    else:
        verdict = _without_evidence(workspace, digest, repository)
    if repository:
        now = timezone.now()
        execute(PUT_ON_RECORD, [workspace.pk, digest, repository, verdict.outcome, verdict.rules, now, now])
        note_repositories(workspace, [repository], at_gate=True)
    return verdict


def _work_out(workspace: Workspace, digest: str, repository: str) -> Verdict:
    """During a long write the answer is the same, and `record_deferred` does the rest once that is over."""
    subjects = _subjects(workspace, digest)
    if not subjects and not repository:
        return _without_evidence(workspace, digest, repository)
    groups = judge_in_full(workspace, subjects, repository) if subjects else []
    judged = groups[0][0].verdict if groups else None
    patience = REVIEW_PATIENCE if judged and waits(judged) else READER_PATIENCE
    with writing_if_free(workspace, patience) as is_free:
        if is_free:
            verdict = _put_on_record(workspace, digest, repository, groups)
        elif groups:
            verdict = unstored(workspace, groups)[subjects[0].pk]
        else:
            verdict = _without_evidence(workspace, digest, repository)
    if verdict.is_provisional and not (judged and judged.is_provisional):
        return _work_out(workspace, digest, repository)  # a log arrived meanwhile, and is not read under the lock
    if verdict.is_provisional or not is_free:
        DeferredQuestion.objects.create(workspace=workspace, value=digest, repository=repository)
    return verdict


def record_deferred(workspace: Workspace) -> None:
    deferred = DeferredQuestion.objects.of(workspace)
    for digest, repository, last in deferred.values_list("value", "repository").annotate(last=Max("pk")):
        subjects = _subjects(workspace, digest)
        groups = judge_groups(workspace, subjects, repository) if subjects else []
        with writing(workspace):
            if not _put_on_record(workspace, digest, repository, groups).is_provisional:
                deferred.filter(value=digest, repository=repository, pk__lte=last).delete()


def _answer(workspace: Workspace, value: str, verdict: Verdict, review: Review | None = None) -> Json:
    review = review if review and review.state != Review.State.CLOSED else None
    return {
        "subject": value,
        "repository": verdict.repository,
        "verdict": Outcome.PASS if verdict.observed else verdict.outcome,
        "would": verdict.outcome if verdict.observed else None,
        "reasons": verdict.reasons,
        "approvers": verdict.approvers,
        "approvals_needed": verdict.approvals_needed,
        "policy_version": verdict.policy_version,
        "review": review and review.pk,
        "review_url": review and page_address(workspace, review.get_absolute_url()),
    }


def ask(actor: Actor, value: str, repository: str = "") -> Json:
    """The verdict now. Asking opens the review if one is needed."""
    workspace, repository = actor.workspace, named_repository(repository)
    try:
        digest = full_digest(value)
    except Invalid as error:
        reason = Reason("full-digest", Effect.BLOCK, str(error), "Ask with what `git rev-parse HEAD` prints.")
        decision = Decision(Outcome.BLOCK, [reason], {}, [], 0)
        return _answer(workspace, "", as_verdict(decision, repository, *current_policy(workspace)))
    verdict, review, on_record = _stored(workspace, digest, repository) or (None, None, False)
    if verdict and PENDING in verdict.rules:
        verdict = None  # a reading that failed gets another try
    if verdict is None or _needs_review(verdict, review) or (repository and not on_record):
        verdict = _work_out(workspace, digest, repository)
        review = review_of(workspace, verdict) if verdict.subject_id else None
    return _answer(workspace, digest, verdict, review)


def gate_input(actor: Actor, value: str, repository: str = "") -> Json:
    """What the rules see, and the portal's own verdict, which an outside engine should never be laxer than."""
    actor.require(*READERS)
    workspace, digest, repository = actor.workspace, full_digest(value), named_repository(repository)
    subject, verdict = judge(workspace, digest, repository)
    (case,) = cases(workspace, [subject], repository) if subject else [Case(digest, repository=repository)]
    seen = rule_input(case, directory(workspace, [case]), current_approvals(case))
    return seen | {"gate": {"verdict": verdict.outcome, "rules": verdict.rules}}
