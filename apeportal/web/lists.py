"""Lists on pages: their filters, and one sorted page of their rows, with its state in the URL."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import Expression, F, Field, Func, QuerySet, Value
from django.db.models.lookups import GreaterThan, LessThan
from django.http import HttpRequest, QueryDict
from django_filters import FilterSet

from apeportal.errors import Invalid
from apeportal.web.numbers import number_in
from apeportal.workspaces.models import Workspace

PAGE_SIZE = 50
PAGE = "page"
AFTER = "after"
BEFORE = "before"
# The parameters that say which part of a list is shown.
PLACES = (PAGE, AFTER, BEFORE)


@dataclass
class Listing:
    rows: list[Any]
    sort: str
    # The addresses of the pages on either side, or "".
    previous: str
    next: str


def _sort(request: HttpRequest, sorts: Mapping[str, Any], default: str) -> str:
    asked = request.GET.get("sort", "")
    return asked if asked.removeprefix("-") in sorts else default


def address(request: HttpRequest, **changes: Any) -> str:
    """The same list from its start, with these parameters changed."""
    query = request.GET.copy()
    for name in (*PLACES, *changes):
        query.pop(name, None)
    query.update(changes)
    return f"?{query.urlencode()}"


def listing(request: HttpRequest, rows: QuerySet[Any], sorts: dict[str, str], default: str) -> Listing:
    """The page that `?page=` and `?sort=` ask for.

    `sorts` maps each name that `?sort=` may give, with or without a leading minus, to a field.
    """
    sort = _sort(request, sorts, default)
    sign = "-" if sort.startswith("-") else ""
    ordered = rows.order_by(sign + sorts[sort.removeprefix("-")], sign + "pk")
    return _numbered_page(request, ordered, sort)


def listing_in_memory(
    request: HttpRequest, rows: list[Any], sorts: Mapping[str, Callable[[Any], Any]], default: str
) -> Listing:
    """As `listing`, for rows that no query gives. `sorts` maps each name to a key function."""
    sort = _sort(request, sorts, default)
    return _numbered_page(request, sorted(rows, key=sorts[sort.removeprefix("-")], reverse=sort.startswith("-")), sort)


@dataclass
class _Chained:
    parts: list[QuerySet[Any]]

    def __getitem__(self, wanted: slice) -> list[Any]:
        skipped, length = wanted.start, wanted.stop - wanted.start
        found: list[Any] = []
        for part in self.parts:
            rows = list(part[skipped : skipped + length - len(found)])
            skipped = skipped - part.count() if skipped and not rows else 0
            found += rows
        return found


def listing_in_parts(request: HttpRequest, parts: list[QuerySet[Any]], sort: str) -> Listing:
    """As `listing`, by a costly key that has few values. Each part has the rows of one value, the least first."""
    is_reversed = sort.startswith("-")
    ordered = [part.order_by("-pk" if is_reversed else "pk") for part in parts]
    return _numbered_page(request, _Chained(ordered[::-1] if is_reversed else ordered), sort)


def _numbered_page(request: HttpRequest, ordered: QuerySet[Any] | list[Any] | _Chained, sort: str) -> Listing:
    number = number_in(request, PAGE) or 1
    start = (number - 1) * PAGE_SIZE
    found = list(ordered[start : start + PAGE_SIZE + 1])
    previous = address(request, page=number - 1) if number > 1 else ""
    following = address(request, page=number + 1) if len(found) > PAGE_SIZE else ""
    return Listing(found[:PAGE_SIZE], sort, previous, following)


def _pair(key: F | Expression, pk: F | Expression) -> Func:
    return Func(key, pk, function="ROW", output_field=Field())


def long_listing(
    request: HttpRequest, workspace: Workspace, rows: QuerySet[Any], sorts: Mapping[str, F | Expression], default: str
) -> Listing:
    """As `listing`, but a page starts at a row, not a number, so the last costs no more than the first.

    Each sort is never null, and has an index on (workspace, sort, id).
    """
    sort = _sort(request, sorts, default)
    key = sorts[sort.removeprefix("-")]
    # The edge is the row next to which this page begins.
    edge_id = number_in(request, BEFORE) or number_in(request, AFTER)
    edge = rows.model.objects.of(workspace).filter(pk=edge_id).values_list(key).first() if edge_id else None
    backwards = bool(edge and number_in(request, BEFORE))
    descending = sort.startswith("-") != backwards
    if edge:
        beyond = LessThan if descending else GreaterThan
        rows = rows.filter(beyond(_pair(key, F("pk")), _pair(Value(edge[0]), Value(edge_id))))
    order = (key.desc(), "-pk") if descending else (key.asc(), "pk")
    found = list(rows.order_by(*order)[: PAGE_SIZE + 1])
    shown = found[:PAGE_SIZE]
    has_more = len(found) > PAGE_SIZE
    if backwards:
        shown.reverse()
    has_previous = has_more if backwards else bool(edge)
    has_next = backwards or has_more
    previous = address(request, before=shown[0].pk) if shown and has_previous else ""
    return Listing(shown, sort, previous, address(request, after=shown[-1].pk) if shown and has_next else "")


# A filter's value that cannot be read is refused. django-filter would drop it, and so widen the list in silence.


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
