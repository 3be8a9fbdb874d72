"""Verdicts over time: the subjects that ended in each day, week or month, by their verdict now."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta

from django.db.models import Count, DateField, Exists, OuterRef, QuerySet
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.records.models import Subject
from reviews.gate.models import Outcome, Sweep, Verdict
from reviews.reports.rows import Period, start_of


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


SPANS = {"30": "30 days", "180": "6 months", "365": "Year"}
UNJUDGED = "unjudged"
# From the foot of a bar to its top.
ORDER = (Outcome.BLOCK.value, Outcome.ESCALATE.value, Outcome.PASS.value, UNJUDGED)


@dataclass
class Bar:
    day: date
    counts: list[int]

    @property
    def parts(self) -> list[tuple[str, int, int]]:
        """Each verdict, where its part starts, and its count."""
        return [(name, sum(self.counts[:at]), self.counts[at]) for at, name in enumerate(ORDER) if self.counts[at]]


def _count_by_step(subjects: QuerySet[Subject], period: Period) -> Counter[date]:
    days = subjects.filter(period.holds("ended_at"), listed=True).values_list(Cast("ended_at", DateField()))
    counts: Counter[date] = Counter()
    for day, count in days.annotate(count=Count("*")):
        counts[start_of(period.unit, day)] += count
    return counts


def bars(workspace: Workspace, period: Period) -> list[Bar]:
    """Most subjects pass, so those are what is left when the others have been counted."""
    subjects = Subject.objects.of(workspace)
    counts = {UNJUDGED: _count_by_step(never_judged(workspace), period)}
    for outcome in (Outcome.BLOCK, Outcome.ESCALATE):
        judged_so = stored_verdicts(workspace).filter(outcome=outcome).values("subject")
        counts[outcome] = _count_by_step(subjects.filter(pk__in=judged_so), period)
    counts[Outcome.PASS] = _count_by_step(subjects, period) - sum(counts.values(), Counter())
    return [Bar(step, [counts[name][step] for name in ORDER]) for step in period.steps]


@page(*READERS)
def verdict_chart(request: HttpRequest, actor: Actor) -> HttpResponse:
    days = asked if (asked := request.GET.get("days", "")) in SPANS else "30"
    today = timezone.now().date()
    period = Period(today - timedelta(days=int(days) - 1), today)
    found = bars(actor.workspace, period)
    context = {
        "bars": found,
        "period": period,
        "top": max(sum(bar.counts) for bar in found),
        "totals": {name: sum(bar.counts[at] for bar in found) for at, name in enumerate(ORDER)},
        "spans": SPANS,
        "days": days,
    }
    return render(request, "overview/verdict_chart.html", context)
