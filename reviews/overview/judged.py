"""Verdicts as the sweep has stored them, for pages that span more subjects than they could judge."""

from django.db.models import Exists, OuterRef, QuerySet

from apeportal.workspaces.models import Workspace
from evidence.records.models import Subject
from reviews.gate.models import Sweep, Verdict


def stored_verdicts(workspace: Workspace) -> QuerySet[Verdict]:
    return Verdict.objects.of(workspace).filter(current=True, repository="")


def _sweep(workspace: Workspace) -> Sweep:
    return Sweep.objects.of(workspace).first() or Sweep()


def is_being_judged(workspace: Workspace) -> bool:
    """Some stored verdicts may be out of date, or missing."""
    sweep = _sweep(workspace)
    changed = Subject.objects.of(workspace).filter(revision__gt=sweep.clock)
    return bool(sweep.backlog) or sweep.revision < workspace.revision or changed.exists()


def never_judged(workspace: Workspace) -> QuerySet[Subject]:
    unswept = Subject.objects.of(workspace).filter(revision__gt=_sweep(workspace).clock)
    return unswept.filter(~Exists(stored_verdicts(workspace).filter(subject=OuterRef("pk"))))
