"""Judging what has changed before anyone asks, so that lists, the queue and commit statuses are up to date."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Max, Q

from apeportal.db.locks import writing
from apeportal.jobs.routines import has_run_for
from apeportal.workspaces.models import Workspace
from evidence.records.models import Subject
from reviews.gate.evaluation import CODE, subjects_by_id
from reviews.gate.models import GateRequest, Review, Sweep, Verdict
from reviews.gate.reviews import reviews_of
from reviews.gate.verdicts import renew_verdicts, requests_about, too_wide

BATCH = 250
LONG_SWEEP = timedelta(seconds=3)
NEWEST_AHEAD = 50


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


def _judge_all(workspace: Workspace, chosen: Q) -> None:
    subjects = Subject.objects.of(workspace).filter(chosen).defer("components").order_by("revision", "pk")
    rest = Q()
    while batch := list(subjects.filter(rest)[:BATCH]):
        last = batch[-1]
        rest = Q(revision__gte=last.revision) & (Q(revision__gt=last.revision) | Q(pk__gt=last.pk))
        _judge(workspace, batch)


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
            sweep.backlog = (subjects.aggregate(last=Max("pk"))["last"] or 0) + 1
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


def judge_ahead(workspace: Workspace) -> None:
    """While a sweep is long, judges what people wait for: commits that have a status, and the latest arrivals."""
    if not has_run_for(workspace, judge_changed, LONG_SWEEP):
        return
    swept = Sweep.objects.of(workspace).values_list("clock", flat=True).first() or 0
    changed = Subject.objects.of(workspace).filter(revision__gt=swept).defer("components").order_by("-revision", "-pk")
    asked = GateRequest.objects.of(workspace).values("value")
    _judge(workspace, list(changed.filter(value__in=asked)[:BATCH]))
    _judge(workspace, list(changed[:NEWEST_AHEAD]))
