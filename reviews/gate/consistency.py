"""Checking stored verdicts, and the index that they rest on, against the evidence and the logs."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from django.db.models import Exists, F, OuterRef

from apeportal.core.waiting import turn_to_wait
from apeportal.db.bulk import with_ids
from apeportal.db.locks import writing
from apeportal.errors import Unavailable
from apeportal.workspaces.models import Workspace
from evidence.records.mismatches import check_logs, check_statements
from evidence.records.models import Log, Statement, StatementSubject, Subject
from reviews.assessments.findings import QUICK_SIZE, misreported
from reviews.gate.cases import load_cases
from reviews.gate.contents import mismatched
from reviews.gate.evaluation import judge_each, read_clock
from reviews.gate.models import ContentMatch, Verdict
from reviews.gate.verdicts import fresh_verdicts, says_the_same
from reviews.policies.case import Case


def _wrong_in_repository(workspace: Workspace, subjects: Sequence[Subject], repository: str) -> list[Subject]:
    stored = fresh_verdicts(workspace, [subject.pk for subject in subjects], repository)
    judged = judge_each(workspace, [subject for subject in subjects if subject.pk in stored], repository)
    clock = read_clock(workspace)
    wrong = []
    for pk, one in judged.items():
        never_goes_stale = stored[pk].clock > clock
        if never_goes_stale or not (one.verdict.is_provisional or says_the_same(stored[pk], one.verdict)):
            wrong.append(one.subject)
    return wrong


def wrong_verdicts(workspace: Workspace, subjects: Sequence[Subject]) -> list[tuple[Subject, str]]:
    """Each subject and repository for which the gate would answer with a stored verdict that is not the right one."""
    by_id = {subject.pk: subject for subject in subjects}
    by_repository = defaultdict(list)
    current = Verdict.objects.filter(subject__in=by_id, current=True)
    for subject_id, repository in current.values_list("subject", "repository"):
        by_repository[repository].append(by_id[subject_id])
    about = StatementSubject.objects.filter(subject__in=by_id, statement__citations__as_change=True)
    changes = mismatched(workspace, list(about.values_list("statement", flat=True)))
    citing = StatementSubject.objects.filter(subject__in=by_id, statement__citations__log__digest__in=changes)
    wrong = [(by_id[pk], "") for pk in citing.values_list("subject", flat=True).distinct()]
    for repository, judged in by_repository.items():
        if suspects := _wrong_in_repository(workspace, judged, repository):
            with writing(workspace):  # something may have changed between reading the verdict and judging
                wrong += [(subject, repository) for subject in _wrong_in_repository(workspace, suspects, repository)]
    return wrong


def discard_verdicts(workspace: Workspace) -> None:
    """Makes every stored verdict stale, whatever its row says of its age."""
    with writing(workspace):
        Verdict.objects.filter(subject__workspace=workspace, clock__gt=F("subject__workspace__clock")).update(clock=0)
        ContentMatch.objects.of(workspace).update(version=0)  # each is worked out again, if it still can be
        workspace.revise()


def _statements_bearing_on(workspace: Workspace, case: Case) -> list[int]:
    """The statements that a known key signed about its subjects, logs or relatives, even if their links are lost."""
    values = set(Subject.objects.filter(pk__in=case.subject_ids).values_list("value", flat=True))
    values.update(relative.subject for relative in case.relatives)
    values.update(log.digest for log in case.logs)
    signed = Statement.objects.of(workspace).exclude(signers=[])
    linked = signed.filter(about__subject__workspace=workspace, about__subject__value__in=values)
    ids = set(linked.values_list("pk", flat=True))
    # Of every workspace, since two indexes then answer it without reading a row.
    unlinked = Statement.objects.filter(~Exists(StatementSubject.objects.filter(statement=OuterRef("pk"))))
    for statement in signed.filter(with_ids(list(unlinked.values_list("pk", flat=True)))).iterator():
        if any(values.intersection(resource.digests.values()) for resource in statement.claims.subjects):
            ids.add(statement.pk)
    return list(ids)


def require_correct_index(workspace: Workspace, subject: Subject, repository: str) -> None:
    """Reads the subject's evidence and logs again, before the portal signs that it passed."""
    (case,) = load_cases(workspace, [subject], repository)
    logs = list(Log.objects.filter(pk__in=[log.id for log in case.logs], state=Log.State.PRESENT))
    statements = _statements_bearing_on(workspace, case)
    is_slow = sum(log.size for log in logs) > QUICK_SIZE
    with turn_to_wait() if is_slow else contextlib.nullcontext():  # even without a turn, nothing is signed unread
        differs = (
            check_statements(workspace, statements)
            or mismatched(workspace, statements)
            or check_logs(workspace, logs)
            or misreported(workspace, [log.pk for log in logs])
        )
    if differs:
        raise Unavailable(
            f"Nothing was signed, since the index of {subject.value[:10]} is not what its evidence and logs give. "
            "`apeportal audit` says what differs, and `apeportal reindex` mends it."
        )
