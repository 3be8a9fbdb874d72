"""The filters of the lists of holds, requests, and deleted, restricted and personal logs."""

from typing import Any

from django.db.models import QuerySet
from django_filters import ChoiceFilter, FilterSet

from apeportal.workspaces.models import Scoped
from evidence.records.models import Log
from reviews.retention.erasure.redaction import KINDS
from reviews.retention.models import Erasure, Hold, Inventory, Restriction

HOLD_STATES = ("active", "released")


class StrictFilterSet(FilterSet):
    def matching(self) -> Scoped[Any]:
        """The rows that match. A value that is not among the choices matches none."""
        return self.qs if self.is_valid() else self.queryset.none()


class HoldFilter(StrictFilterSet):
    state = ChoiceFilter(choices=[(state, state) for state in HOLD_STATES], method="by_state")

    def by_state(self, holds: QuerySet[Hold], name: str, state: str) -> QuerySet[Hold]:
        return holds.filter(released_at__isnull=state == "active")


class ErasureFilter(StrictFilterSet):
    state = ChoiceFilter(choices=Erasure.State.choices)
    kind = ChoiceFilter(choices=Erasure.Kind.choices)


class DeletionFilter(StrictFilterSet):
    state = ChoiceFilter("log__state", choices=[(state, state) for state in Log.DELETED])


class RestrictionFilter(StrictFilterSet):
    cause = ChoiceFilter(choices=Restriction.Cause.choices)


class InventoryFilter(StrictFilterSet):
    kind = ChoiceFilter(choices=list(KINDS.items()), method="by_kind")

    def by_kind(self, inventories: QuerySet[Inventory], name: str, kind: str) -> QuerySet[Inventory]:
        return inventories.filter(kinds__overlap=[kind])
