"""The base of lists' filters."""

from typing import Any

from django.db.models import QuerySet
from django.http import QueryDict
from django_filters import FilterSet

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace


class ListFilter(FilterSet):
    """Refuses a value that it cannot read. django-filter would drop that filter, and so widen the list in silence."""

    def __init__(self, workspace: Workspace, parameters: QueryDict, rows: QuerySet[Any]) -> None:
        super().__init__(parameters, rows)
        self.workspace = workspace

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.errors:
            name, problems = next(iter(self.errors.items()))
            raise Invalid(f"The filter {name} cannot be read. {problems[0]}")
        return super().filter_queryset(queryset)
