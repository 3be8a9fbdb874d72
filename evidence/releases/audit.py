"""Checks that this index is what the statements give, by building it again in temporary tables."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from django.apps import apps

from apeportal.db.sight import whole
from apeportal.db.snapshots import snapshot, stand_in_for
from apeportal.workspaces.models import Workspace
from evidence.releases.index import rebuild, relevant
from evidence.releases.models import Build, Deployment, History, Reach, Rewrite
from evidence.releases.spans import Spans

HISTORY_FIELDS = ("branch", "head", "stated_at", "is_broken", "has_gap", "lacks_builds", "is_limited")


def _graph(history: History, shipped: set[str]) -> tuple[int, dict[str, tuple[int, int, bool]]]:
    """A checksum of the commits, and one of the ancestors of each that was shipped. Neither depends on the numbers."""
    edges = 0
    numbers = []
    marks = []
    for value, parents, number in (
        history.commits.order_by("number").values_list("value", "parents", "number").iterator()
    ):
        edges += hash((value, (parents and frozenset(parents)) or parents is None))
        if number is not None:
            numbers.append(number)
            marks.append(hash(value))
    sums = [0, *accumulate(marks)]

    def checksum(reach: Reach) -> int:
        runs = Spans(reach.bounds[: len(reach.bounds) // 2 * 2]).runs()
        total = sum(sums[bisect_left(numbers, end)] - sums[bisect_left(numbers, start)] for start, end in runs)
        return total + (reach.bounds[-1:] != [reach.top])

    wanted = {history.head, *shipped, *history.tags.values_list("commit", flat=True)}
    reaches = history.reaches.filter(commit__among=wanted)
    return edges, {reach.commit: (checksum(reach), reach.size, reach.has_gap) for reach in reaches}


def _picture(workspace: Workspace) -> dict[str, Any]:
    picture: dict[str, Any] = {}
    for name, model in (("The artifacts", Build), ("The deployments", Deployment), ("The rewritten commits", Rewrite)):
        columns = [field.attname for field in model._meta.concrete_fields if not field.primary_key]
        if rows := sorted(model.objects.of(workspace).values_list(*columns)):
            picture[name] = rows
    shipped = {
        *Build.objects.of(workspace).values_list("commit", flat=True),
        *Deployment.objects.of(workspace).values_list("subject", flat=True),
    }
    for history in History.objects.of(workspace):
        picture[f"The commits and tags of {history.repository}"] = (
            [getattr(history, name) for name in HISTORY_FIELDS],
            sorted(history.tags.values_list("name", "commit", "object")),
            sorted(history.parts.values_list("statement", "digest", "follows", "is_limited")),
            _graph(history, shipped),
        )
    return picture


def _derived_picture(workspace: Workspace) -> dict[str, Any]:
    if not relevant(workspace).exists():
        return {}
    stand_in = Workspace.objects.get(pk=workspace.pk)
    stand_in_for([Workspace, *apps.get_app_config("releases").get_models()])
    Workspace.objects.bulk_create([stand_in])  # building advances its clock
    rebuild(stand_in)
    return _picture(stand_in)


def differences(workspace: Workspace) -> Iterator[str]:
    with whole(), snapshot(read_only=False):
        stored = _picture(workspace)
        derived = _derived_picture(workspace)
    for name in sorted({*stored, *derived}):
        if stored.get(name) != derived.get(name):
            yield f"{name} differ from their evidence."
