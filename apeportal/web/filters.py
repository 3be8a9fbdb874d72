"""Applying a list's filters.

A value that cannot be read is refused. django-filter would drop that filter, and so widen the list in silence.
"""

from typing import Any

from django.db.models import QuerySet
from django.http import QueryDict
from django_filters import FilterSet

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace


def _require_valid(filters: FilterSet) -> None:
    if filters.errors:
        name, problems = next(iter(filters.errors.items()))
        raise Invalid(f"The filter {name} cannot be read. {problems[0]}")


def filtered(filters: FilterSet) -> Any:
    """The queryset of the rows that match."""
    _require_valid(filters)
    return filters.qs


class ListFilter(FilterSet):
    """The base of filters that look things up in the workspace."""

    def __init__(self, workspace: Workspace, parameters: QueryDict, rows: QuerySet[Any]) -> None:
        super().__init__(parameters, rows)
        self.workspace = workspace

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        _require_valid(self)
        return super().filter_queryset(queryset)
