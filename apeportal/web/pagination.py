"""Paging for the API. Every list takes `limit`, and answers with `results` and the URL of the `next` page or null."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from django.db.models import QuerySet
from django.utils.encoding import escape_uri_path
from rest_framework import serializers
from rest_framework.request import Request

Row = TypeVar("Row")

LARGEST_ID = 2**63 - 1


class LimitQuery(serializers.Serializer):
    limit = serializers.IntegerField(default=100, min_value=1, max_value=1000)


class AfterQuery(LimitQuery):
    """For `Paginator.after`."""

    after = serializers.IntegerField(
        default=0, min_value=0, max_value=LARGEST_ID, help_text="The number of the last result that you have."
    )


class OffsetQuery(LimitQuery):
    """For `Paginator.by_offset`."""

    cursor = serializers.IntegerField(default=0, min_value=0, max_value=10**9, help_text="How many results to skip.")
    offset = serializers.IntegerField(default=0, min_value=0, max_value=10**9, help_text="The same as `cursor`.")


class PageSerializer(serializers.Serializer):
    """One page of a list."""

    next = serializers.CharField(allow_null=True, help_text="The URL of the next page.")


@dataclass
class Page(Generic[Row]):
    results: list[Row]
    next: str | None


@functools.cache
def _reader(shape: type[LimitQuery]) -> LimitQuery:
    """Making a serializer takes several times as long as validating with it."""
    return shape()


class Paginator:
    def __init__(self, request: Request) -> None:
        self.request = request

    def _read(self, shape: type[LimitQuery]) -> dict[str, int]:
        return _reader(shape).run_validation(self.request.query_params)

    @property
    def limit(self) -> int:
        return self._read(LimitQuery)["limit"]

    def url(self, parameter: str, value: object) -> str:
        """This call's URL, going on from another place."""
        query = dict(self.request.query_params.lists()) | {parameter: [str(value)]}
        query.pop("offset", None)
        address = self.request.build_absolute_uri(escape_uri_path(self.request.path))
        return f"{address}?{urlencode(sorted(query.items()), doseq=True)}"

    def after(self, rows: QuerySet[Any], key: str = "pk") -> Page[Any]:
        """In the order of a column of unique numbers. The last page costs no more than the first."""
        query = self._read(AfterQuery)
        limit = query["limit"]
        found = list(rows.filter(**{f"{key}__gt": query["after"]}).order_by(key)[: limit + 1])
        if len(found) <= limit:
            return Page(found, None)
        return Page(found[:limit], self.url("after", getattr(found[limit - 1], key)))

    def by_offset(self, rows: QuerySet[Any, Any] | Sequence[Any]) -> Page[Any]:
        """In the rows' own order."""
        query = self._read(OffsetQuery)
        start = query["cursor"] or query["offset"]
        limit = query["limit"]
        found = list(rows[start : start + limit + 1])
        if len(found) <= limit:
            return Page(found, None)
        return Page(found[:limit], self.url("cursor", start + limit))
