"""Bar charts over time: the calendar steps that a span of days is divided into, and the bars that are drawn."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

LENGTHS = {
    "day": relativedelta(days=1),
    "week": relativedelta(weeks=1),
    "month": relativedelta(months=1),
    "quarter": relativedelta(months=3),
    "year": relativedelta(years=1),
}
# A unit serves for spans of fewer days than this.
LONGEST_SPANS = {"day": 45, "week": 200, "month": 1200, "quarter": 3600}
# A bar fills this share of its step, but no more than the second share of the whole chart.
SHARE_OF_STEP = 0.76
LARGEST_SHARE_OF_CHART = 0.06


def start_of(unit: str, day: date) -> date:
    """The first day of the calendar week, month, quarter or year in which this day lies."""
    if unit == "day":
        return day
    if unit == "week":
        return day - timedelta(days=day.weekday())
    first_month = {"month": day.month, "quarter": (day.month - 1) // 3 * 3 + 1, "year": 1}[unit]
    return day.replace(month=first_month, day=1)


class Series(NamedTuple):
    name: str
    # The CSS class that colours it.
    style: str
    by_day: Mapping[date, int]


class Segment(NamedTuple):
    """One series' share of a bar."""

    series: Series
    # The sum of the segments below it.
    foot: int
    amount: int


class Bar(NamedTuple):
    start: date
    # In steps, from the left edge.
    x: float
    segments: list[Segment]


class BarChart:
    """A stacked bar for each calendar step. `web/bar_chart.svg` draws it, with the first series at the foot."""

    def __init__(self, first_day: date, last_day: date, *series: Series) -> None:
        self.first_day = first_day
        self.last_day = last_day
        days = (last_day - first_day).days
        self.unit = next((unit for unit, longest in LONGEST_SPANS.items() if days < longest), "year")

        # The first day of each step.
        self.steps = [start_of(self.unit, first_day)]
        while self.steps[-1] < start_of(self.unit, last_day):
            self.steps.append(self.steps[-1] + LENGTHS[self.unit])

        segments: dict[date, list[Segment]] = defaultdict(list)
        # By step, the sum of all the series.
        self.totals: Counter[date] = Counter()
        for one in series:
            for step, amount in self._by_step(one).items():
                segments[step].append(Segment(one, self.totals[step], amount))
                self.totals[step] += amount
        self.top = max(self.totals.values(), default=0)

        self.bar_width = round(min(SHARE_OF_STEP, len(self.steps) * LARGEST_SHARE_OF_CHART), 2)
        margin = (1 - self.bar_width) / 2
        self.bars = [
            Bar(step, round(number + margin, 2), segments[step])
            for number, step in enumerate(self.steps)
            if step in segments
        ]

    def _by_step(self, series: Series) -> Counter[date]:
        amounts: Counter[date] = Counter()
        for day, amount in series.by_day.items():
            if amount:
                amounts[start_of(self.unit, day)] += amount
        return amounts
