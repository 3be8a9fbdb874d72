"""Asking the gate. Start at `ask`.

A fresh stored verdict is answered from one query. Any other is worked out by `evaluation` from what `cases` loads,
and stored by `verdicts`, which has `reviews` bring the review into step.
"""

from dataclasses import dataclass

import msgspec
from django.db.models import Max
from django.utils import timezone

from apeportal.db.locks import READER_PATIENCE, writing, writing_if_free
from apeportal.db.prepared import execute, select
from apeportal.db.sight import whole
from apeportal.errors import Invalid
from apeportal.notices.actions import page_address
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import repository_name
from evidence.formats.values import Json
from evidence.records.models import Subject
from evidence.records.repositories import note_repositories
from evidence.records.selectors import full_digest
from reviews.gate.askers import is_hidden, require_basis_seen, require_seen
from reviews.gate.cases import load_cases, load_directory
from reviews.gate.evaluation import Group, as_verdict, judge_groups, judge_in_full
from reviews.gate.findings import PENDING
from reviews.gate.models import DeferredQuestion, Outcome, Review, Verdict
from reviews.gate.policies import current_policy
from reviews.gate.reviews import governs_review, review_for
from reviews.gate.verdicts import IS_FRESH, renew_verdicts, review_of, store, verdict_of, without_storing
from reviews.policies.approvals import current_approvals
from reviews.policies.case import Case
from reviews.policies.evaluate import Decision, decide
from reviews.policies.inputs import Directory, rule_input
from reviews.policies.reasons import Basis, Derived, Effect, Reason

LONGEST_REPOSITORY = 500
# The seconds that a question waits for the write lock if it has a review to open, so that the answer can name it.
REVIEW_PATIENCE = 3
# Pipelines poll, so this is one query, which takes only the columns that an answer needs.
STORED = f"""
SELECT (SELECT to_json(verdict)::text
          FROM (SELECT gate_verdict.repository, outcome, observed, reasons, approvers, approvals_needed,
                       policy_version, rules, subject_id, twins, basis, derived, exception) verdict),
       (SELECT json_agg(review ORDER BY id)::text
          FROM (SELECT id, state, repository, claimed_repository, asked, reopened
                  FROM gate_review WHERE subject_id = subject.id) review),
       EXISTS (SELECT FROM gate_inquiry request
                WHERE request.workspace_id = subject.workspace_id AND request.value = subject.value
                  AND request.repository = gate_verdict.repository AND request.asked_at > now() - interval '1 day')
  FROM records_subject subject JOIN gate_verdict ON gate_verdict.subject_id = subject.id
 WHERE subject.workspace_id = %s AND subject.value = %s AND gate_verdict.repository = %s AND {IS_FRESH}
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


def _find_subject(workspace: Workspace, digest: str) -> Subject | None:
    found = select(Subject, "WHERE workspace_id = %s AND value = %s", [workspace.pk, digest], defer=("components",))
    return found[0] if found else None


@whole()
def _without_evidence(workspace: Workspace, digest: str, repository: str) -> Verdict:
    """The verdict on a digest that no evidence is about. It is never stored."""
    version, policy = current_policy(workspace)
    decision = decide(Case(digest, repository=repository), policy, Directory())
    return as_verdict(decision, repository, version, policy)


def judge(
    workspace: Workspace, digest: str, repository: str, *, afresh: bool = False
) -> tuple[Subject | None, Verdict]:
    """The verdict on a digest, whether or not any evidence is about it. Unlike `ask`, it records no question."""
    subject = _find_subject(workspace, digest)
    if subject is None:
        return None, _without_evidence(workspace, digest, repository)
    return subject, verdict_of(workspace, subject, repository, afresh=afresh)


def judge_for(actor: Actor, digest: str, repository: str, *, afresh: bool = False) -> tuple[Subject | None, Verdict]:
    """As `judge`, with what this actor may learn."""
    if is_hidden(actor, digest, repository):
        return None, _without_evidence(actor.workspace, digest, repository)
    return judge(actor.workspace, digest, repository, afresh=afresh)


def judge_in_background(workspace: Workspace, digest: str, repository: str) -> tuple[Subject | None, Verdict]:
    """As `judge`, but does not wait for a slow log."""
    subject = _find_subject(workspace, digest)
    if subject is None:
        return None, _without_evidence(workspace, digest, repository)
    return subject, renew_verdicts(workspace, [subject], repository)[subject.pk]


@dataclass
class StoredAnswer:
    verdict: Verdict
    review: Review | None
    # The same question was recorded within the last day.
    is_on_record: bool

    @property
    def suffices(self) -> bool:
        """Whether the gate can answer with this, and write nothing."""
        if PENDING in self.verdict.rules:
            return False  # a reading that failed gets another try
        if self.verdict.repository and not self.is_on_record:
            return False
        return not _would_change_review(self.verdict, self.review)


def _stored_answer(workspace: Workspace, digest: str, repository: str) -> StoredAnswer | None:
    """None unless a fresh verdict is stored."""
    row = execute(STORED, [workspace.pk, digest, repository]).fetchone()
    if row is None:
        return None
    verdict_json, review_json, is_on_record = row
    verdict = Verdict(**msgspec.json.decode(verdict_json))
    verdict.reasons = msgspec.convert(verdict.reasons, list[Reason])
    verdict.basis = msgspec.convert(verdict.basis, Basis)
    verdict.derived = msgspec.convert(verdict.derived, list[Derived])
    review = None
    if review_json:
        review = review_for(verdict, [Review(**row) for row in msgspec.json.decode(review_json)])
    elif verdict.twins:
        review = review_of(workspace, verdict)
    return StoredAnswer(verdict, review, is_on_record)


def _would_change_review(verdict: Verdict, review: Review | None) -> bool:
    """Whether asking would open the review, or bind it to this question."""
    if not verdict.needs_reviewer:
        return False
    if review is None or review.state != Review.State.OPEN:
        return True
    is_bound = review.asked and review.repository == verdict.repository
    return governs_review(verdict, review) and not is_bound


def _put_on_record(workspace: Workspace, digest: str, repository: str, groups: list[Group]) -> Verdict:
    """Stores the verdict, opens the review and records the question. Call under the write lock."""
    # Evidence that has arrived meanwhile would otherwise leave a block on record.
    if not groups and (subject := _find_subject(workspace, digest)):
        groups = judge_groups(workspace, [subject], repository)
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
    """Judges the digest and puts that on record.

    During a long write it gives the same verdict, and leaves the writing to `record_deferred`.
    """
    subject = _find_subject(workspace, digest)
    if subject is None and not repository:
        return _without_evidence(workspace, digest, repository)
    groups = judge_in_full(workspace, [subject], repository) if subject else []
    judged = groups[0][0].verdict if groups else None
    patience = REVIEW_PATIENCE if judged and judged.needs_reviewer else READER_PATIENCE
    with writing_if_free(workspace, patience) as is_free:
        if is_free:
            verdict = _put_on_record(workspace, digest, repository, groups)
        elif subject:
            verdict = without_storing(workspace, groups)[subject.pk]
        else:
            verdict = _without_evidence(workspace, digest, repository)
    if verdict.is_provisional and not (judged and judged.is_provisional):
        return _work_out(workspace, digest, repository)  # a log arrived meanwhile, and is not read under the lock
    if verdict.is_provisional or not is_free:
        DeferredQuestion.objects.create(workspace=workspace, value=digest, repository=repository)
    return verdict


def record_deferred(workspace: Workspace) -> None:
    """Puts on record the questions that were answered during a long write, or before their findings were in."""
    deferred = DeferredQuestion.objects.of(workspace)
    for digest, repository, last in deferred.values_list("value", "repository").annotate(last=Max("pk")):
        subject = _find_subject(workspace, digest)
        groups = judge_groups(workspace, [subject], repository) if subject else []
        with writing(workspace):
            verdict = _put_on_record(workspace, digest, repository, groups)
            if not verdict.is_provisional:
                deferred.filter(value=digest, repository=repository, pk__lte=last).delete()


def _answer(workspace: Workspace, value: str, verdict: Verdict, review: Review | None = None) -> Json:
    """As `GateAnswerSerializer` describes it. That would take longer to make it than all the rest of a poll."""
    if review and review.state == Review.State.CLOSED:
        review = None
    return {
        "subject": value,
        "repository": verdict.repository,
        "verdict": Outcome.PASS if verdict.observed else verdict.outcome,
        "would": verdict.outcome if verdict.observed else None,
        "reasons": msgspec.to_builtins(verdict.reasons),
        "approvers": verdict.approvers,
        "approvals_needed": verdict.approvals_needed,
        "derived": msgspec.to_builtins(verdict.derived),
        "exception": verdict.exception or None,
        "policy_version": verdict.policy_version,
        "review": review.pk if review else None,
        "review_url": page_address(workspace, review.get_absolute_url()) if review else None,
    }


@whole()
def ask(actor: Actor, value: str, repository: str = "") -> Json:
    """The verdict now. Asking opens the review if one is needed."""
    workspace = actor.workspace
    repository = named_repository(repository)
    try:
        digest = full_digest(value)
    except Invalid as error:
        reason = Reason("full-digest", Effect.BLOCK, str(error), "Ask with what `git rev-parse HEAD` prints.")
        decision = Decision(Outcome.BLOCK, [reason], Basis(repository, [], [], []), approvers=[], approvals_needed=0)
        return _answer(workspace, "", as_verdict(decision, repository, *current_policy(workspace)))
    if is_hidden(actor, digest, repository):
        return _answer(workspace, digest, _without_evidence(workspace, digest, repository))
    stored = _stored_answer(workspace, digest, repository)
    if stored and stored.suffices:
        return _answer(workspace, digest, stored.verdict, stored.review)
    verdict = _work_out(workspace, digest, repository)
    review = review_of(workspace, verdict) if verdict.subject_id else None
    return _answer(workspace, digest, verdict, review)


@whole()
def gate_input(actor: Actor, value: str, repository: str = "") -> Json:
    """What the rules see, and the portal's own verdict, which an outside engine should never be laxer than."""
    actor.require(*READERS)
    workspace = actor.workspace
    digest = full_digest(value)
    repository = named_repository(repository)
    require_seen(actor, digest, repository)
    subject, verdict = judge(workspace, digest, repository)
    require_basis_seen(actor, verdict, *READERS)
    case = load_cases(workspace, [subject], repository)[0] if subject else Case(digest, repository=repository)
    seen = rule_input(case, load_directory(workspace, [case]), current_approvals(case))
    if subject is None:
        seen["facts"] = {}  # no check has run
    return seen | {"gate": {"verdict": verdict.outcome, "rules": verdict.rules}}
