"""A subject's verdict now: the stored one if it is fresh, or else a new one."""

from collections.abc import Collection, Iterator, Sequence

from django.db.models import QuerySet
from django.db.models.functions import Greatest

from apeportal.workspaces.compiled import compiled
from apeportal.workspaces.locks import READER_PATIENCE, writing, writing_if_free
from apeportal.workspaces.models import Workspace
from apeportal.workspaces.prepared import execute
from evidence.records.models import Citation, Statement, Subject
from reviews.gate.following import is_recent, reviews_of, waits
from reviews.gate.judging import CODE, Group, judge_each, judge_groups, judge_in_full, subjects_by_id
from reviews.gate.models import Review, Verdict
from reviews.gate.storing import store, unstored
from reviews.semantic.screening import unscreened

# How much is stored in one hold of the write lock, for which a pipeline's question may be waiting.
VERDICTS_A_TURN, VERDICTS_WORTH_A_REVIEW = 50, 20
# Each subject of a statement is judged on all its logs. Past this many pairs, none is judged until it is asked for.
MOST_PAIRS = 100_000
TOO_WIDE = """
SELECT unnest(links.subjects)
  FROM (SELECT statement_id, array_agg(subject_id) AS subjects FROM records_about
         WHERE subject_id = ANY(%s::bigint[]) GROUP BY 1 HAVING count(*) > 1) links
  JOIN records_statement s ON s.id = links.statement_id AND s.standing <> 'unverified'
 WHERE (SELECT count(*) FROM records_about WHERE statement_id = s.id)
       * (SELECT count(*) FROM records_citation WHERE statement_id = s.id AND NOT as_subject) > %s
"""


@compiled("bigint", "text")
def _unrevised(workspace: Workspace, subjects: Collection[int], repositories: Collection[str]) -> QuerySet[Verdict]:
    current = Verdict.objects.filter(subject__in=subjects, repository__in=repositories, current=True)
    return current.filter(clock__gte=Greatest("subject__revision", "workspace__revision"))


def fresh_verdicts(workspace: Workspace, subjects: Collection[int], repository: str) -> dict[int, Verdict]:
    found = _unrevised(workspace, subjects, [repository])
    twins = subjects_by_id(workspace, {pk for verdict in found for pk in verdict.twins})
    revisions = {twin.pk: twin.revision for twin in twins}
    return {v.subject_id: v for v in found if v.code == CODE and all(revisions[pk] <= v.clock for pk in v.twins)}


def _turns(groups: Sequence[Group]) -> Iterator[list[Group]]:
    turn, work = [], 0
    for group in groups:
        turn.append(group)
        may_open = waits(group[0].verdict) and (group[0].verdict.repository or is_recent(group[0].subject.ended_at))
        if (work := work + (VERDICTS_WORTH_A_REVIEW if may_open else 1)) >= VERDICTS_A_TURN or group is groups[-1]:
            yield turn
            turn, work = [], 0


def verdicts(
    workspace: Workspace, subjects: Sequence[Subject], repository: str = "", *, afresh: bool = False
) -> dict[int, Verdict]:
    """Each subject's verdict now, by its id. Stale ones are worked out again, and stored unless a long write is on.

    Whatever is to be signed asks `afresh`, which believes no stored verdict.
    """
    by_id = {subject.pk: subject for subject in subjects}
    found = {} if afresh else fresh_verdicts(workspace, by_id, repository)
    if stale := [subject for pk, subject in by_id.items() if pk not in found]:
        for turn in _turns(judge_in_full(workspace, stale, repository)):
            with writing_if_free(workspace, READER_PATIENCE) as is_free:
                if is_free:
                    found |= store(workspace, turn)
                else:
                    found |= unstored(workspace, turn)
    return {pk: found[pk] for pk in by_id}


def renew_verdicts(workspace: Workspace, subjects: Sequence[Subject], repository: str = "") -> dict[int, Verdict]:
    """For work in the background, which waits for the write lock but not for a slow log. Some may be provisional."""
    found = fresh_verdicts(workspace, [subject.pk for subject in subjects], repository)
    if stale := [subject for subject in subjects if subject.pk not in found]:
        for turn in _turns(judge_groups(workspace, stale, repository)):
            with writing(workspace):
                found |= store(workspace, turn)
    return {subject.pk: found[subject.pk] for subject in subjects}


def judge_again(workspace: Workspace, subjects: Sequence[Subject], repository: str) -> None:
    """Replaces their stored verdicts, fresh or not, however long that takes. For a report, which then reads them."""
    for turn in _turns(judge_in_full(workspace, subjects, repository)):
        with writing(workspace):
            store(workspace, turn)


def too_wide(subjects: Sequence[Subject]) -> set[int]:
    """The ids of those that would be too costly to judge together."""
    return {pk for (pk,) in execute(TOO_WIDE, [[subject.pk for subject in subjects], MOST_PAIRS])}


def verdicts_at_hand(workspace: Workspace, subjects: Sequence[Subject], repository: str = "") -> dict[int, Verdict]:
    """For a list, which must not wait. It takes no lock, and leaves out subjects whose logs have yet to be read."""
    found = fresh_verdicts(workspace, [subject.pk for subject in subjects], repository)
    stale = [subject for subject in subjects if subject.pk not in found]
    if stale:
        left_out = too_wide(stale)
        stale = [subject for subject in stale if subject.pk not in left_out]
        cited = Citation.objects.filter(
            statement__about__subject__in=stale, statement__standing=Statement.Standing.VERIFIED
        )
        links = list(cited.values_list("statement__about__subject", "log"))
        unread = set(unscreened(workspace).filter(log__in={log for _, log in links}).values_list("log", flat=True))
        slow = {subject for subject, log in links if log in unread}
        quick = [subject for subject in stale if subject.pk not in slow]
        found |= {pk: one.verdict for pk, one in judge_each(workspace, quick, repository).items()}
    return found


def verdict_of(workspace: Workspace, subject: Subject, repository: str = "", *, afresh: bool = False) -> Verdict:
    return verdicts(workspace, [subject], repository, afresh=afresh)[subject.pk]


def review_of(workspace: Workspace, verdict: Verdict) -> Review | None:
    """Its subject's review, or the one that it shares with a twin."""
    reviews = {review.subject_id: review for review in reviews_of(workspace, [verdict.subject_id, *verdict.twins])}
    if verdict.subject_id in reviews:
        return reviews[verdict.subject_id]
    of_twins = fresh_verdicts(workspace, reviews, verdict.repository)
    return next((reviews[pk] for pk in sorted(of_twins) if of_twins[pk].is_like(verdict)), None)


def refresh(workspace: Workspace, review: Review, *, afresh: bool = False) -> Verdict:
    """Brings the review up to date, and returns the verdict that it is about."""
    with_people = Review.objects.select_related("subject", "assignee")
    while True:  # a question can bind it to another repository meanwhile
        verdict = verdict_of(workspace, review.subject, review.repository, afresh=afresh)
        review.refresh_from_db(from_queryset=with_people)
        if review.repository == verdict.repository:
            return verdict
