"""The made-up shop's calendar. Its people work on weekdays, from 8:00 to 16:00 UTC."""

import math
from calendar import SATURDAY
from datetime import UTC, datetime, time, timedelta

DAY = timedelta(days=1)
# In days ago. The tour's stories are at most two days old, and a weekend can move them back by two more.
STORY_DAYS = 4
# In days. What is younger is still under way, whenever the demo is started.
UNDER_WAY = 0.5


def is_weekday(moment: datetime) -> bool:
    return moment.weekday() < SATURDAY


def on_a_weekday(moment: datetime, step: timedelta) -> datetime:
    return moment if is_weekday(moment) else on_a_weekday(moment + step, step)


def _midnight(moment: datetime) -> datetime:
    return datetime.combine(moment, time.min, UTC)


def stories_begin(today: datetime) -> datetime:
    return _midnight(today) - STORY_DAYS * DAY


def working_time(today: datetime, days_ago: float) -> datetime:
    """About so long ago. The fraction of a day says how early it was."""
    if days_ago < UNDER_WAY:
        return today - days_ago * DAY
    days = math.ceil(days_ago)
    return on_a_weekday(_midnight(today) - days * DAY, -DAY) + timedelta(hours=8 + 8 * (days - days_ago))
