"""Totals that take too long for a page of a large workspace. The schedule counts them, and the page says when."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from django.core.cache import caches
from django.utils import timezone

from apeportal.db.sight import current_limit
from apeportal.workspaces.models import Workspace
from evidence.records.models import Log

Value = TypeVar("Value")

MANY_LOGS = 100_000
# Three rounds of the schedule.
GOOD_FOR_SECONDS = 900


def is_large(workspace: Workspace) -> bool:
    return Log.objects.of(workspace)[MANY_LOGS:].exists()


@dataclass
class Total(Generic[Value]):
    """`count` may return only numbers, ids and dates, since an erasure does not reach what is kept."""

    workspace: Workspace
    name: str
    count: Callable[[], Value]

    @property
    def _key(self) -> str:
        return f"total:{self.workspace.pk}:{self.name}"

    def keep(self) -> None:
        if is_large(self.workspace):
            started_at = timezone.now()
            caches["default"].set(self._key, (self.count(), started_at), GOOD_FOR_SECONDS)

    def read(self) -> tuple[Value, datetime | None]:
        """The value and, unless that is now, when it was counted. A limited reader's is always counted now."""
        kept = caches["default"].get(self._key) if current_limit() is None else None
        return kept or (self.count(), None)
