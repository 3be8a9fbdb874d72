"""Stored verdicts: whether one is fresh, and what follows from storing it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

import msgspec
from django.utils import timezone

from apeportal.db.locks import READER_PATIENCE, writing, writing_if_free
from apeportal.db.prepared import ANY_ID, ANY_TEXT, execute, select
from apeportal.db.sight import whole
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.models import Citation, Statement, Subject
from reviews.assessments.findings import unscreened
from reviews.gate.evaluation import CODE, Group, Judged, judge_each, judge_groups, judge_in_full, read_clock
from reviews.gate.models import GateRequest, Review, Verdict
from reviews.gate.reviews import is_recent, review_for, reviews_of, sync_review
from reviews.policies.reasons import Effect

# The one test of freshness. A row of gate_verdict is fresh if this code worked it out, and its workspace, its
# subject and the subject's twins have not been revised since.
IS_FRESH = f"""
gate_verdict.current AND gate_verdict.code = '{CODE}'
AND gate_verdict.clock >= (SELECT revision FROM workspaces_workspace WHERE id = gate_verdict.workspace_id)
AND gate_verdict.clock >= (SELECT max(revision) FROM records_subject
                            WHERE id = ANY(gate_verdict.twins || gate_verdict.subject_id))
"""
STALE_AMONG = f"""
SELECT subject_id FROM json_populate_recordset(null::gate_verdict, %s::json) gate_verdict WHERE NOT ({IS_FRESH})
"""
DECIDED_FIELDS = (
    "outcome",
    "reasons",
    "rules",
    "basis",
    "approvers",
    "approvals_needed",
    "observed",
    "twins",
    "derived",
    "exception",
)
COLUMNS = [field.attname for field in Verdict._meta.concrete_fields if field.name not in ("id", "created_at")]
# The ORM would take longer to build these than the lock should be held.
INSERT = f"""
INSERT INTO gate_verdict ({", ".join(COLUMNS)}, created_at)
SELECT {", ".join(COLUMNS)}, %s FROM json_populate_recordset(null::gate_verdict, %s::json)
"""
REPLACE = "UPDATE gate_verdict SET current = false WHERE id = ANY(%s::bigint[])"
SHOW = "UPDATE gate_verdict SET shown = (id = ANY(%s::bigint[])) WHERE id = ANY(%s::bigint[])"
CONFIRM = "UPDATE gate_verdict SET clock = %s, policy_version = %s, code = %s WHERE id = ANY(%s::bigint[])"

# How much is stored each time the write lock is taken, since a pipeline's question may be waiting for it.
VERDICTS_A_TURN = 50
# Opening a review takes as long as storing this many verdicts.
VERDICTS_WORTH_A_REVIEW = 20
# Each subject of a statement is judged on all its logs. Past this many pairs, none is judged until it is asked for.
MOST_PAIRS = 100_000
TOO_WIDE = """
SELECT unnest(links.subjects)
  FROM (SELECT statement_id, array_agg(subject_id) AS subjects FROM records_about
         WHERE subject_id = ANY(%s::bigint[]) GROUP BY 1 HAVING count(*) > 1) links
  JOIN records_statement s ON s.id = links.statement_id AND s.trust <> 'unverified'
 WHERE (SELECT count(*) FROM records_about WHERE statement_id = s.id)
       * (SELECT count(*) FROM records_citation WHERE statement_id = s.id AND NOT as_subject) > %s
"""


def requests_about(workspace: Workspace, values: Collection[str]) -> list[GateRequest]:
    rest = f"WHERE workspace_id = %s AND value = {ANY_TEXT} ORDER BY id"
    return select(GateRequest, rest, [workspace.pk, list(values)])


def pipeline_repository(subject: Subject, asked: Sequence[str]) -> str:
    """Of the repositories that the gate was told, in order, the pipeline's: the subject's own, or else the first."""
    return subject.repository if subject.repository in asked else next(iter(asked), "")


def pipeline_repositories(workspace: Workspace, subjects: Sequence[Subject]) -> dict[int, str]:
    """By subject id, the repository whose verdict to show."""
    asked = defaultdict(list)
    for request in requests_about(workspace, [subject.value for subject in subjects]):
        asked[request.value].append(request.repository)
    return {subject.pk: pipeline_repository(subject, asked[subject.value]) for subject in subjects}


def _as_json(verdicts: Iterable[Verdict]) -> str:
    """Rows of gate_verdict, for `json_populate_recordset`."""
    rows = [{column: getattr(verdict, column) for column in COLUMNS} for verdict in verdicts]
    return msgspec.json.encode(rows).decode()


def _rejudge_stale(workspace: Workspace, groups: Sequence[Group]) -> Sequence[Group]:
    """Judges again whatever has changed since it was judged without the lock."""
    clock = read_clock(workspace)
    older = [one for one in chain.from_iterable(groups) if one.verdict.clock < clock]
    if not older:
        return groups
    stale = {pk for (pk,) in execute(STALE_AMONG, [_as_json(one.verdict for one in older)])}
    # Receipts revise only the subjects that were already known to await them.
    changed = [one.subject for one in older if one.subject.pk in stale or one.case.facts.receipts]
    if not changed:
        return groups
    again = judge_groups(workspace, changed, older[0].verdict.repository)
    replaced = {one.subject for one in chain.from_iterable(again)}
    kept = [[one for one in group if one.subject not in replaced] for group in groups]
    return [group for group in kept if group] + again


def says_the_same(one: Verdict, other: Verdict) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in DECIDED_FIELDS)


def _save(judged: Sequence[Judged], before: dict[int, dict[str, Verdict]]) -> None:
    """Writes the rows. A verdict that says the same as the last one only renews that row."""
    new = []
    replaced = []
    confirmed = defaultdict(list)
    for one in judged:
        verdict = one.verdict
        old = before[verdict.subject_id].get(verdict.repository)
        if old and says_the_same(old, verdict):
            confirmed[verdict.clock, verdict.policy_version, verdict.code].append(old.pk)
            continue
        new.append(verdict)
        if old:
            replaced.append(old.pk)
    for renewal, ids in confirmed.items():
        execute(CONFIRM, [*renewal, ids])
    if replaced:
        execute(REPLACE, [replaced])
    if new:
        execute(INSERT, [timezone.now(), _as_json(new)])


def _mark_shown(judged: Sequence[Judged], before: dict[int, dict[str, Verdict]], asked: dict[int, list[str]]) -> None:
    """Sets `shown` on these verdicts, which are yet to be saved, and on their subjects' stored ones."""
    changed = []
    for one in judged:
        stored = before[one.subject.pk]
        known = [name for name in asked[one.subject.pk] if name in stored or name == one.verdict.repository]
        chosen = pipeline_repository(one.subject, known)
        one.verdict.shown = one.verdict.repository == chosen
        changed += [old for old in stored.values() if old.shown != (old.repository == chosen)]
    if changed:
        execute(SHOW, [[old.pk for old in changed if not old.shown], [old.pk for old in changed]])


def _note_derived(workspace: Workspace, judged: Judged, earlier: Collection[Verdict]) -> None:
    """Puts in the trail each sign-off of another subject that a verdict on this one rests on for the first time."""
    subject = judged.subject.value
    known = {derived.sign_off for verdict in earlier for derived in verdict.derived}
    for derived in judged.verdict.derived:
        if derived.sign_off not in known and derived.subject != subject:
            known.add(derived.sign_off)
            details = {"same": derived.kind, "sign_off": derived.sign_off, "approved": derived.subject}
            record(Actor.portal(workspace), "review.derive", subject, **details)


def _note_outcome(request: GateRequest, verdict: Verdict) -> None:
    """Records a changed verdict on a pipeline's request, which makes its commit status due."""
    if (request.outcome, request.rules) != (verdict.outcome, verdict.rules):
        request.outcome = verdict.outcome
        request.rules = verdict.rules
        request.post_at = timezone.now()
        request.save(update_fields=["outcome", "rules", "post_at"])  # the rest belongs to whoever is posting


def _alert(workspace: Workspace, judged: Judged, earlier: Collection[Verdict]) -> None:
    """Sends a notice of the alerts that no earlier verdict on the subject had."""
    alerts = {reason.rule for reason in judged.verdict.reasons if reason.effect == Effect.ALERT}
    if new := sorted(alerts.difference(*(old.rules for old in earlier))):
        title = f"Alert on {judged.subject.value[:10]} {judged.verdict.repository}"
        notify(workspace, Topic.ALERTS, title, f"Rules: {', '.join(new)}.", judged.subject.get_absolute_url())


def _is_of_interest(judged: Judged, review: Review | None, asked: Collection[GateRequest]) -> bool:
    """Whether people should hear of this verdict: only if the work, the question or the review is recent.

    So importing a year of history floods nobody.
    """
    repository = judged.verdict.repository
    if review and review.repository == repository and is_recent(review.opened_at):
        return True
    if repository:
        return is_recent(*(request.asked_at for request in asked if request.repository == repository))
    # Once a pipeline has named the repository, a verdict that had to assume every scope is of use to nobody.
    if asked or not is_recent(judged.subject.ended_at):
        return False
    return not judged.policy.observes(judged.case.claimed_repository)


def _act_on(
    workspace: Workspace,
    group: Group,
    asked: list[GateRequest],
    reviews: dict[int, list[Review]],
    before: dict[int, dict[str, Verdict]],
    asking: bool,
    opening: bool,
) -> None:
    """Updates the group's requests, sends its alerts, and brings its review into step."""
    verdict = group[0].verdict
    repository = verdict.repository
    asked_here = [request for request in asked if request.repository == repository]
    for request in asked_here:
        _note_outcome(request, verdict)
    if verdict.is_provisional:
        return
    # Several have a review only if they got it before evidence made them twins.
    reviewed = [one for one in group if one.subject.pk in reviews]
    for one in reviewed or [max(group, key=lambda one: one.subject.listed)]:
        review = review_for(one.verdict, reviews.get(one.subject.pk, ()))
        earlier = before[one.subject.pk]
        _note_derived(workspace, one, earlier.values())
        wanted = asking or opening or _is_of_interest(one, review, asked)
        if wanted or (repository and repository not in earlier):
            _alert(workspace, one, earlier.values())
        if asking or asked_here or not repository:  # only asking binds a review to a repository
            sync_review(workspace, one, review, may_open=wanted, asked=asking)


def _reviews_by_subject(workspace: Workspace, subjects: Collection[int]) -> dict[int, list[Review]]:
    found = defaultdict(list)
    for review in reviews_of(workspace, subjects):
        found[review.subject_id].append(review)
    return dict(found)


def store(
    workspace: Workspace, groups: Sequence[Group], *, asking: bool = False, opening: bool = False
) -> dict[int, Verdict]:
    """Stores these verdicts, acts on them, and returns them by subject id. Call under the write lock.

    `asking`: this is the gate's answer to a question, which opens a review however old the work is.
    `opening`: a review is to open as if it were.
    """
    groups = _rejudge_stale(workspace, groups)
    judged = {one.subject.pk: one for one in chain.from_iterable(groups)}
    before: dict[int, dict[str, Verdict]] = defaultdict(dict)
    for verdict in select(Verdict, f"WHERE subject_id = {ANY_ID} AND current", [list(judged)]):
        before[verdict.subject_id][verdict.repository] = verdict
    requests = defaultdict(list)
    for request in requests_about(workspace, [one.subject.value for one in judged.values()]):
        requests[request.value].append(request)
    reviews = _reviews_by_subject(workspace, judged)
    final = [one for one in judged.values() if not one.verdict.is_provisional]
    told = {pk: [request.repository for request in requests[one.subject.value]] for pk, one in judged.items()}
    if asking and (first := groups[0][0]).verdict.repository:  # it is about to be put on record
        told[first.subject.pk].append(first.verdict.repository)
    _mark_shown(final, before, told)
    _save(final, before)
    for group in groups:
        asked = [request for one in group for request in requests[one.subject.value]]
        _act_on(workspace, group, asked, reviews, before, asking, opening)
    return {pk: one.verdict for pk, one in judged.items()}


def without_storing(workspace: Workspace, groups: Sequence[Group]) -> dict[int, Verdict]:
    """What `store` would return, for whoever cannot wait for the write lock."""
    return {one.subject.pk: one.verdict for one in chain.from_iterable(_rejudge_stale(workspace, groups))}


@whole()
def fresh_verdicts(workspace: Workspace, subjects: Collection[int], repository: str) -> dict[int, Verdict]:
    """By subject id, the stored verdicts that still hold."""
    rest = f"WHERE subject_id = {ANY_ID} AND repository = %s AND {IS_FRESH}"
    return {verdict.subject_id: verdict for verdict in select(Verdict, rest, [list(subjects), repository])}


def _turns(groups: Sequence[Group]) -> Iterator[list[Group]]:
    """Splits the groups into batches that each keep the write lock only briefly."""
    turn = []
    work = 0
    for group in groups:
        first = group[0]
        turn.append(group)
        may_open = first.verdict.needs_reviewer and (first.verdict.repository or is_recent(first.subject.ended_at))
        work += VERDICTS_WORTH_A_REVIEW if may_open else 1
        if work >= VERDICTS_A_TURN:
            yield turn
            turn = []
            work = 0
    if turn:
        yield turn


@whole()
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
                    found |= without_storing(workspace, turn)
    return {pk: found[pk] for pk in by_id}


@whole()
def renew_verdicts(workspace: Workspace, subjects: Sequence[Subject], repository: str = "") -> dict[int, Verdict]:
    """As `verdicts`, for background work: waits for the write lock but not for a slow log. Some may be provisional."""
    found = fresh_verdicts(workspace, [subject.pk for subject in subjects], repository)
    if stale := [subject for subject in subjects if subject.pk not in found]:
        for turn in _turns(judge_groups(workspace, stale, repository)):
            with writing(workspace):
                found |= store(workspace, turn)
    return {subject.pk: found[subject.pk] for subject in subjects}


@whole()
def judge_again(workspace: Workspace, subjects: Sequence[Subject], repository: str) -> None:
    """Replaces their stored verdicts, fresh or not, however long that takes. For a report, which then reads them."""
    for turn in _turns(judge_in_full(workspace, subjects, repository)):
        with writing(workspace):
            store(workspace, turn)


def too_wide(subjects: Sequence[Subject]) -> set[int]:
    """The ids of those that would be too costly to judge together."""
    return {pk for (pk,) in execute(TOO_WIDE, [[subject.pk for subject in subjects], MOST_PAIRS])}


@whole()
def verdicts_at_hand(workspace: Workspace, subjects: Sequence[Subject], repository: str = "") -> dict[int, Verdict]:
    """As `verdicts`, for a list: takes no lock, and leaves out the subjects whose logs have yet to be read."""
    found = fresh_verdicts(workspace, [subject.pk for subject in subjects], repository)
    stale = [subject for subject in subjects if subject.pk not in found]
    if stale:
        left_out = too_wide(stale)
        stale = [subject for subject in stale if subject.pk not in left_out]
        cited = Citation.objects.filter(statement__about__subject__in=stale, statement__trust=Statement.Trust.VERIFIED)
        links = list(cited.values_list("statement__about__subject", "log"))
        unread = set(unscreened(workspace).filter(log__in={log for _, log in links}).values_list("log", flat=True))
        slow = {subject for subject, log in links if log in unread}
        quick = [subject for subject in stale if subject.pk not in slow]
        found |= {pk: one.verdict for pk, one in judge_each(workspace, quick, repository).items()}
    return found


def pipeline_verdicts(workspace: Workspace, subjects: Sequence[Subject]) -> dict[int, Verdict]:
    """As `verdicts_at_hand`, each for the repository that its pipeline named."""
    rest = f"WHERE subject_id = {ANY_ID} AND shown AND {IS_FRESH}"
    found = {verdict.subject_id: verdict for verdict in select(Verdict, rest, [[subject.pk for subject in subjects]])}
    stale = [subject for subject in subjects if subject.pk not in found]
    repositories = pipeline_repositories(workspace, stale) if stale else {}
    for repository in set(repositories.values()):
        there = [subject for subject in stale if repositories[subject.pk] == repository]
        found |= verdicts_at_hand(workspace, there, repository)
    return found


def verdict_of(workspace: Workspace, subject: Subject, repository: str = "", *, afresh: bool = False) -> Verdict:
    return verdicts(workspace, [subject], repository, afresh=afresh)[subject.pk]


def review_of(workspace: Workspace, verdict: Verdict) -> Review | None:
    """The review of the verdict's subject, or the one that it shares with a twin."""
    reviews = _reviews_by_subject(workspace, [verdict.subject_id, *verdict.twins])
    if not reviews or verdict.subject_id in reviews:
        return review_for(verdict, reviews.get(verdict.subject_id, ()))
    of_twins = fresh_verdicts(workspace, reviews, verdict.repository)
    return review_for(verdict, [one for pk in sorted(of_twins) if of_twins[pk].is_like(verdict) for one in reviews[pk]])


@whole()
def refresh_review(workspace: Workspace, review: Review, *, afresh: bool = False) -> Verdict:
    """Brings the review up to date, and returns the verdict that it is about."""
    with_people = Review.objects.select_related("subject", "assignee")
    while True:  # a question can bind it to another repository meanwhile
        verdict = verdict_of(workspace, review.subject, review.repository, afresh=afresh)
        review.refresh_from_db(from_queryset=with_people)
        if review.repository == verdict.repository:
            return verdict
