"""What a workspace has spent on its evaluator this month, against its cap."""

from datetime import date

import msgspec
from django.db.models import F
from django.utils import timezone

from apeportal.errors import Unavailable
from apeportal.workspaces.models import Workspace
from reviews.assessments.asking import Meter
from reviews.assessments.models import Assessment, Evaluator, Spending


class CapReached(Unavailable):
    """The month's tokens are spent."""


def this_month() -> date:
    return timezone.now().date().replace(day=1)


class MonthlyMeter(Meter):
    """Counts tokens against the workspace's monthly cap."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.workspace = evaluator.workspace
        self.cap = evaluator.monthly_tokens

    def reserve(self, tokens: int) -> None:
        month, _ = Spending.objects.get_or_create(workspace=self.workspace, month=this_month())
        self.row = Spending.objects.filter(pk=month.pk)
        if not self.row.filter(tokens__lte=self.cap - tokens).update(tokens=F("tokens") + tokens, calls=F("calls") + 1):
            raise CapReached(f"The cap of {self.cap:,} tokens a month is reached.")

    def correct(self, tokens: int) -> None:
        self.row.update(tokens=F("tokens") + tokens)


class Usage(msgspec.Struct):
    """This month's tokens and calls, and how many assessments are waiting."""

    tokens: int
    calls: int
    waiting: int


def usage(workspace: Workspace) -> Usage:
    month = Spending.objects.of(workspace).filter(month=this_month()).first() or Spending()
    waiting = Assessment.objects.of(workspace).filter(due_at__isnull=False).count()
    return Usage(month.tokens, month.calls, waiting)
