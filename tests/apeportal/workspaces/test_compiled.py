import pytest
from django.db.models import F

from apeportal.workspaces.compiled import compiled
from evidence.records.models import StatementSubject
from reviews.gate.models import Verdict


def links(workspace, values):
    found = StatementSubject.objects.of(workspace).filter(subject__workspace=workspace, subject__value__in=values)
    return found.annotate(value=F("subject__value")).order_by("statement__ended_at")


@pytest.mark.parametrize(
    ("build", "read"),
    [
        (lambda *given: links(*given).select_related("statement"), lambda row: (row.value, row.statement.digest)),
        (lambda *given: links(*given).values_list("value", flat=True).distinct(), str),
        (lambda *given: links(*given).values_list("pk", "value", named=True), lambda row: row.value),
        (lambda at, values: Verdict.objects.of(at).filter(subject__value__in=values), lambda row: row.basis["logs"]),
    ],
)
def test_it_gives_what_the_queryset_gives_in_each_workspace(portal, build, read):
    portals, run = [portal, portal.another_workspace()], compiled("text")(build)
    commits = [one.commit() for one in portals]
    for one, commit in zip(portals, commits, strict=True):
        one.gate(commit)
    for one in portals:
        (row,) = run(one.workspace, commits)
        assert read(row) == read(build(one.workspace, commits).get())
        assert run(one.workspace, []) == run(one.workspace, ["0"]) == []
