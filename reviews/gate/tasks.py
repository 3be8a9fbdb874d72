"""Judging what has changed before anyone asks, so that lists, the queue and commit statuses are up to date."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from operator import attrgetter

from django.db.models import Exists, Max, OuterRef, Q
from django.utils import timezone

from apeportal.core.processes import map_ahead
from apeportal.db.locks import writing
from apeportal.db.prepared import execute_on_ids
from apeportal.db.threads import connected_pool
from apeportal.jobs.routines import has_run_for
from apeportal.workspaces.models import Workspace
from evidence.records.models import Log, Subject
from reviews.assessments.actions import chosen_effects, with_effect
from reviews.assessments.findings import screen_quickly, screenings
from reviews.assessments.models import Finding
from reviews.gate.evaluation import CODE, judge_groups, subjects_by_id
from reviews.gate.models import GateRequest, Review, Sweep, Verdict
from reviews.gate.policies import RECENT
from reviews.gate.reviews import reviews_of
from reviews.gate.verdicts import fresh_verdicts, renew_verdicts, requests_about, store, too_wide
from reviews.policies.reasons import Effect

BATCH = 250
# With one, the helpers would rest while its findings are saved. With many, judging would be left to finish alone.
BATCHES_AHEAD = 2
LONG_SWEEP = timedelta(seconds=3)
NEWEST_AHEAD = 50
# How long a session with no commit is given to make one.
QUIET = timedelta(hours=1)
LOGS_OF_SESSIONS = """
SELECT id FROM records_log WHERE state = 'present' AND session_id = ANY(ARRAY(
    SELECT l.session_id FROM records_about a
      JOIN records_statement s ON s.id = a.statement_id AND s.trust = 'verified'
      JOIN records_citation c ON c.statement_id = s.id AND NOT c.as_change
      JOIN records_log l ON l.id = c.log_id
     WHERE a.subject_id = ANY(%(subjects)s::bigint[])))
"""


def _renew(workspace: Workspace, subjects: Sequence[Subject]) -> list[Verdict]:
    """Renews these subjects' verdicts for each repository that the gate was told, and then for none."""
    by_value = {subject.value: subject for subject in subjects}
    asked = defaultdict(list)
    for request in requests_about(workspace, by_value):
        asked[request.repository].append(by_value[request.value])
    renewed: list[Verdict] = []
    for repository, group in asked.items():
        renewed += renew_verdicts(workspace, group, repository).values()
    reviewed = {review.subject_id for review in reviews_of(workspace, [subject.pk for subject in subjects])}
    left_out = too_wide(subjects)
    wanted = [s for s in subjects if s.pk in reviewed or (s.listed and s.pk not in left_out)]
    renewed += renew_verdicts(workspace, wanted).values()
    return renewed


def _judge(workspace: Workspace, subjects: Sequence[Subject]) -> None:
    """Renews the verdicts of these subjects, and then of their twins."""
    twins = {pk for verdict in _renew(workspace, subjects) for pk in verdict.twins}
    if rest := twins - {subject.pk for subject in subjects}:
        _renew(workspace, subjects_by_id(workspace, rest))


def _in_order(workspace: Workspace, ids: list[int]) -> list[Subject]:
    return sorted(subjects_by_id(workspace, ids), key=attrgetter("revision", "pk"))


def _batches_of_ids(workspace: Workspace, chosen: Q) -> Iterator[list[int]]:
    subjects = Subject.objects.of(workspace).filter(chosen).order_by("revision", "pk").values_list("revision", "pk")
    rest = Q()
    while batch := list(subjects.filter(rest)[:BATCH]):
        revision, last = batch[-1]
        rest = Q(revision__gte=revision) & (Q(revision__gt=revision) | Q(pk__gt=last))
        yield [pk for _, pk in batch]


def _with_new_logs(batches: Iterable[list[int]]) -> Iterator[tuple[list[int], set[int]]]:
    """Each batch of subjects with those logs of their sessions that no earlier batch had, so none is read twice."""
    seen: set[int] = set()
    for subjects in batches:
        logs = {pk for (pk,) in execute_on_ids(LOGS_OF_SESSIONS, subjects=subjects)} - seen
        seen |= logs
        yield subjects, logs


def _screen_for(workspace: Workspace, batch: tuple[list[int], set[int]]) -> list[int]:
    """Finishes the quick findings of the batch's logs, and returns its subjects."""
    subjects, logs = batch
    screen_quickly(workspace, screenings(workspace, sorted(logs)).values())
    return subjects


def _judge_all(workspace: Workspace, chosen: Q) -> None:
    """Judging keeps one core busy. So in a long sweep, helpers screen the logs of later batches meanwhile."""
    batches = _batches_of_ids(workspace, chosen)
    if first := next(batches, None):
        _judge(workspace, _in_order(workspace, first))
    screen = functools.partial(_screen_for, workspace)
    with connected_pool(BATCHES_AHEAD) as pool:
        for ids in map_ahead(pool, screen, _with_new_logs(batches), ahead=BATCHES_AHEAD):
            _judge(workspace, _in_order(workspace, ids))


def judge_changed(workspace: Workspace) -> None:
    """The sweep: judges every subject that was revised since the last one.

    A new policy makes every verdict stale. That backlog is done a batch at a time, after open reviews and new evidence.
    """
    sweep, _ = Sweep.objects.get_or_create(workspace=workspace)
    if sweep.code != CODE:  # an upgrade makes every verdict stale too
        with writing(workspace):
            workspace.revise()
            sweep.code = CODE
            sweep.save()
    subjects = Subject.objects.of(workspace)
    while True:
        workspace.refresh_from_db()
        clock = workspace.clock
        revision = workspace.revision
        if sweep.clock >= clock and not sweep.backlog:
            return
        if sweep.revision < revision:
            _judge_all(workspace, Q(reviews__state=Review.State.OPEN))
            sweep.revision = revision
            swept = subjects.filter(revision__lte=sweep.clock)  # the others are judged next in any case
            sweep.backlog = (swept.aggregate(last=Max("pk"))["last"] or 0) + 1
        if sweep.clock < clock:
            _judge_all(workspace, Q(revision__gt=sweep.clock, revision__lte=clock))
            sweep.clock = clock
        if sweep.backlog:
            batch = list(subjects.filter(pk__lt=sweep.backlog).defer("components").order_by("-pk")[:BATCH])
            _judge(workspace, batch)
            sweep.backlog = batch[-1].pk if len(batch) == BATCH else 0
        sweep.save()
        if not sweep.backlog:
            return


def review_uncommitted(workspace: Workspace) -> None:
    """Opens a review for each recent session that has gone quiet with a serious finding and no commit.

    Its subject is the first log that has such a finding. The case of that log takes in the whole session.
    """
    now = timezone.now()
    serious = with_effect(chosen_effects(workspace), Effect.BLOCK, Effect.ESCALATE)
    siblings = Log.objects.filter(session=OuterRef("log__session"))
    reviews = Review.objects.of(workspace).filter(subject__workspace=workspace, subject__value=OuterRef("digest"))
    findings = Finding.objects.of(workspace).filter(serious, dated_at__gt=now - RECENT, log__attested=False)
    findings = findings.filter(log__session__dated_at__lt=now - QUIET).exclude(Exists(siblings.filter(attested=True)))
    sessions = Log.objects.filter(session__in=findings.values("log__session"))
    known = dict(sessions.filter(Exists(reviews)).values_list("session", "digest"))
    firsts = findings.order_by("log__session", "log").distinct("log__session")
    for session, digest, dated_at in firsts.values_list("log__session", "log__digest", "dated_at"):
        subjects = Subject.objects.of(workspace).defer("components")
        if not (subject := subjects.filter(value=known.get(session, digest)).first()):
            with writing(workspace):
                new = {"algorithm": "sha256", "ended_at": dated_at}
                subject, _ = subjects.get_or_create(workspace=workspace, value=digest, defaults=new)
        stored = fresh_verdicts(workspace, [subject.pk], "").get(subject.pk)
        if stored is None or (stored.needs_reviewer and not subject.reviews.filter(state=Review.State.OPEN).exists()):
            groups = judge_groups(workspace, [subject], "")
            with writing(workspace):
                store(workspace, groups, opening=True)


def judge_ahead(workspace: Workspace) -> None:
    """While a sweep is long, judges what people wait for: commits that have a status, and the latest arrivals."""
    if not has_run_for(workspace, judge_changed, LONG_SWEEP):
        return
    swept = Sweep.objects.of(workspace).values_list("clock", flat=True).first() or 0
    changed = Subject.objects.of(workspace).filter(revision__gt=swept).defer("components").order_by("-revision", "-pk")
    asked = GateRequest.objects.of(workspace).values("value")
    _judge(workspace, list(changed.filter(value__in=asked)[:BATCH]))
    _judge(workspace, list(changed[:NEWEST_AHEAD]))
