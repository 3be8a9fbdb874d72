"""The list of commits, and the counts of their stored verdicts. No commit is judged here."""

from collections import Counter
from datetime import date, timedelta

from django.db.models import Count, DateField, Exists, OuterRef, QuerySet
from django.db.models.functions import Cast
from django.utils import timezone
from django_filters import CharFilter

from apeportal.workspaces.models import Workspace
from evidence.explorer.filters import SearchedFilter
from evidence.records.models import Subject
from evidence.records.repositories import filter_patterns, subjects_in
from evidence.records.totals import Total
from reviews.gate.models import Outcome, Sweep, Verdict
from reviews.reports.rows import Period

UNJUDGED = "unjudged"
# In days.
LONG_CHARTS = (180, 365)


def stored_verdicts(workspace: Workspace) -> QuerySet[Verdict]:
    return Verdict.objects.of(workspace).filter(current=True, shown=True)


def _sweep(workspace: Workspace) -> Sweep:
    return Sweep.objects.of(workspace).first() or Sweep()


def is_being_judged(workspace: Workspace) -> bool:
    """Whether some stored verdicts may be out of date, or missing."""
    sweep = _sweep(workspace)
    changed = Subject.objects.of(workspace).filter(revision__gt=sweep.clock)
    return bool(sweep.backlog) or sweep.revision < workspace.revision or changed.exists()


def never_judged(workspace: Workspace) -> QuerySet[Subject]:
    unswept = Subject.objects.of(workspace).filter(revision__gt=_sweep(workspace).clock)
    return unswept.filter(~Exists(stored_verdicts(workspace).filter(subject=OuterRef("pk"))))


def _count_by_day(subjects: QuerySet[Subject], period: Period) -> Counter[date]:
    days = subjects.filter(period.covers("ended_at"), listed=True).values_list(Cast("ended_at", DateField()))
    return Counter(dict(days.annotate(count=Count("*"))))


def verdicts_by_day(workspace: Workspace, period: Period) -> dict[str, Counter[date]]:
    """For each outcome, gravest first, and then for `UNJUDGED`: how many subjects ended on each day."""
    subjects = Subject.objects.of(workspace)
    verdicts = stored_verdicts(workspace)
    unjudged = _count_by_day(never_judged(workspace), period)
    blocked = _count_by_day(subjects.filter(pk__in=verdicts.filter(outcome=Outcome.BLOCK).values("subject")), period)
    escalated = _count_by_day(
        subjects.filter(pk__in=verdicts.filter(outcome=Outcome.ESCALATE).values("subject")), period
    )
    # Most subjects pass, so those are what is left when the others have been counted.
    passed = _count_by_day(subjects, period) - (unjudged + blocked + escalated)
    return {
        Outcome.BLOCK.value: blocked,
        Outcome.ESCALATE.value: escalated,
        Outcome.PASS.value: passed,
        UNJUDGED: unjudged,
    }


def chart_period(days: int) -> Period:
    today = timezone.now().date()
    return Period(today - timedelta(days=days - 1), today)


def chart_counts(workspace: Workspace, days: int) -> Total[dict[str, Counter[date]]]:
    return Total(workspace, f"verdicts:{days}", lambda: verdicts_by_day(workspace, chart_period(days)))


def count_long_charts(workspace: Workspace) -> None:
    for days in LONG_CHARTS:
        chart_counts(workspace, days).keep()


class SubjectFilter(SearchedFilter):
    q = CharFilter(method="filter_text")
    repository = CharFilter(method="filter_repository")
    verdict = CharFilter(method="filter_verdict")

    def filter_queryset(self, queryset: QuerySet[Subject]) -> QuerySet[Subject]:
        subjects = super().filter_queryset(queryset)
        # Only a search by its id finds a subject that is not listed.
        return subjects if self.form.cleaned_data["q"] else subjects.filter(listed=True)

    def filter_text(self, subjects: QuerySet[Subject], name: str, text: str) -> QuerySet[Subject]:
        return subjects & self.search.matching_subjects()

    def filter_repository(self, subjects: QuerySet[Subject], name: str, typed: str) -> QuerySet[Subject]:
        patterns = filter_patterns(typed)
        return subjects & subjects_in(self.workspace, patterns) if patterns else subjects

    def filter_verdict(self, subjects: QuerySet[Subject], name: str, outcome: str) -> QuerySet[Subject]:
        return subjects.filter(pk__in=stored_verdicts(self.workspace).filter(outcome=outcome).values("subject"))
