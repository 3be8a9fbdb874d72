"""Checking that the index is what the stored bytes give.

Each `check_` function runs one step of `reindex` on a few rows, compares them before and after, and rolls the step
back. So no second copy of the logic exists, and `reindex` mends whatever a check finds. The step holds the write lock,
so no other write can come between the two pictures. Logs are read before the lock is taken.

A step must write only the rows that differ, since a row that is rolled back still takes its room on the disk.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from apeportal.core.budget import OverBudget
from apeportal.db.bulk import changed
from apeportal.db.locks import writing
from apeportal.errors import Refusal
from apeportal.workspaces.models import Workspace
from evidence.formats import components
from evidence.records.captions import captions_of
from evidence.records.facts import PARSING, read_facts
from evidence.records.logs import READER, analyse_each, describe_logs
from evidence.records.models import (
    Caption,
    Citation,
    Component,
    Log,
    Session,
    SessionPlacement,
    Statement,
    StatementSubject,
    SubjectPlacement,
)
from evidence.records.reindex import linked_subjects, rebuild_logs, rebuild_statements, regroup_logs, with_facts
from evidence.records.revisions import mark_cited, mend_subjects

# By a row's digest, its values by name.
Picture = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Mismatch:
    """A row that differs from what the stored bytes give."""

    digest: str
    # By name, the value that is stored and the one that was derived.
    values: dict[str, tuple[Any, Any]]

    @property
    def names(self) -> str:
        return ", ".join(name.replace("_", " ") for name in self.values)


def _try_out(workspace: Workspace, picture: Callable[[], Picture], step: Callable[[], object]) -> list[Mismatch]:
    """Runs the step, rolls it back, and returns what it would have changed."""
    with writing(workspace):
        stored = picture()
        step()
        derived = picture()
        transaction.set_rollback(True)
    mismatches = []
    for digest, row in stored.items():
        values = {name: (value, derived[digest][name]) for name, value in row.items()}
        if differing := {name: pair for name, pair in values.items() if pair[0] != pair[1]}:
            mismatches.append(Mismatch(digest, differing))
    return mismatches


def _columns(rows: QuerySet, key: str, ignored: Collection[str] = ()) -> Picture:
    """Every column but the ignored ones, so that a new column is checked without being named here."""
    fields = rows.model._meta.concrete_fields
    names = [field.attname for field in fields if not field.generated and field.name not in ignored]
    return {row[key]: row for row in rows.values(*names)}


def _spell_components(picture: Picture) -> Picture:
    """Gives components by what their rows say. A log's are paired with the events that first show them."""
    listed = set().union(*(row["components"] for row in picture.values()))
    rows = Component.objects.filter(pk__in=listed).values_list("pk", "workspace", *components.Component._fields)
    spelled = {pk: tuple(columns) for pk, *columns in rows}
    for row in picture.values():
        names = [spelled.get(number) for number in row["components"]]
        row["components"] = {}
        for name, event in itertools.zip_longest(names, row.pop("component_events", ())):
            row["components"].setdefault(name, event)  # an upgrade gives the same stand-in to several names
    return picture


def _links(rows: QuerySet, *columns: str) -> dict[int, list[tuple]]:
    found = defaultdict(list)
    for statement, *values in rows.order_by(*columns).values_list("statement", *columns):
        found[statement].append(tuple(values))
    return found


def _repositories(placements: QuerySet) -> dict[int, tuple]:
    return {pk: tuple(ids) for pk, *ids in placements.values_list("pk", "repository", "others")}


def check_statements(workspace: Workspace, ids: Collection[int]) -> list[Mismatch]:
    """Checks statements' columns, trust, subjects and citations. Their envelopes must be sound."""
    statements = Statement.objects.of(workspace).filter(pk__in=ids)

    def picture() -> Picture:
        about = StatementSubject.objects.of(workspace).filter(statement__in=ids)
        cited = Citation.objects.of(workspace).filter(statement__in=ids)
        subjects = _links(about, "subject__value", "algorithm", "uri", "repository", "is_primary")
        citations = _links(cited, "log__digest", "uri", "as_subject", "as_change", "log__cited", "log__attested")
        rows = _spell_components(_columns(statements, "digest"))
        for row in rows.values():
            row["subjects"] = subjects[row["id"]]
            row["citations"] = citations[row["id"]]
        return rows

    def step() -> None:
        batch = list(statements.prefetch_related("envelopes"))
        Statement.share_payloads(batch)
        rebuild_statements(workspace, batch)
        mark_cited(ids)

    return _try_out(workspace, picture, step)


def check_logs(workspace: Workspace, logs: Iterable[Log]) -> list[Mismatch]:
    """Checks logs' facts and components. A log whose stored copy does not open, or that waits to be read by
    this release, is passed over.
    """
    readings = {}
    mismatches = []
    for log, outcome in analyse_each(
        (log for log in logs if log.over_budget != PARSING and log.reader == READER), read_facts
    ):
        if isinstance(outcome, OverBudget):
            mismatches.append(Mismatch(log.digest, {"over_budget": (log.over_budget, PARSING)}))
        elif not isinstance(outcome, Refusal):
            readings[log.pk] = outcome
    present = Log.objects.of(workspace).filter(pk__in=readings, state=Log.State.PRESENT)

    # A log that was stored before captions were has none until `reindex`, which is no damage.
    captioned = set(Caption.objects.filter(log__in=present.filter(restricted=False)).values_list("log", flat=True))

    def miscaptioned() -> set[int]:
        captions = captions_of(captioned)
        return {pk for pk in captioned if captions.get(pk) != readings[pk].caption.encode(errors="replace").decode()}

    def picture() -> Picture:
        rows = _spell_components(_columns(present, "digest", ["session", "over_budget"]))
        wrong = miscaptioned()
        for row in rows.values():
            row["caption"] = row["id"] not in wrong  # never the text itself
        return rows

    def step() -> None:
        rows = list(present.all())
        describe_logs(workspace, with_facts(rows, readings))
        wrong = miscaptioned().union(log.pk for log in changed(rows))
        if suspects := [log for log in rows if log.pk in wrong]:
            rebuild_logs(workspace, suspects, readings)

    return mismatches + _try_out(workspace, picture, step)


def check_sessions(workspace: Workspace, log_ids: Collection[int]) -> list[Mismatch]:
    """Checks which session each log is in, what that session's row says, and whether the log counts as cited."""
    logs = Log.objects.of(workspace).filter(pk__in=log_ids)

    def picture() -> Picture:
        rows = {row["digest"]: row for row in logs.values("digest", "session", "cited", "attested")}
        sessions = Session.objects.of(workspace).filter(pk__in=[row["session"] for row in rows.values()])
        by_id = {session["id"]: session for session in sessions.values()}
        placed = _repositories(SessionPlacement.objects.filter(pk__in=by_id))
        return {
            digest: row | {"session": by_id.get(row["session"]), "repositories": placed.get(row["session"])}
            for digest, row in rows.items()
        }

    return _try_out(workspace, picture, lambda: regroup_logs(workspace, list(logs.all())))


def check_subjects(workspace: Workspace, ids: Collection[int]) -> list[Mismatch]:
    """Checks what subjects' rows sum up of their evidence and logs."""
    subjects = linked_subjects(workspace).filter(pk__in=ids)

    def picture() -> Picture:
        rows = _columns(subjects, "value", ["revision"])
        placed = _repositories(SubjectPlacement.objects.filter(pk__in=ids))
        for row in rows.values():
            row["repositories"] = placed.get(row["id"])
            row["components"] = set(row["components"])
        return rows

    return _try_out(workspace, picture, lambda: mend_subjects(workspace, list(subjects.values_list("pk", flat=True))))
