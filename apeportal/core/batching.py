"""Going through any number of things with few of them in memory."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from django.db.models import Model, QuerySet

Thing = TypeVar("Thing")
Row = TypeVar("Row", bound="Model")


def batches(things: Iterable[Thing], size: int = 200) -> Iterator[list[Thing]]:
    rest = iter(things)
    while batch := list(itertools.islice(rest, size)):
        yield batch


def in_batches(rows: "QuerySet[Row]", size: int = 200, key: str = "pk") -> Iterator[list[Row]]:
    """Yields rows in batches, in the order of a unique column. Each is a new query, so rows may change in between."""
    rest = rows = rows.order_by(key)
    while batch := list(rest[:size]):
        rest = rows.filter(**{f"{key}__gt": getattr(batch[-1], key)})
        yield batch
