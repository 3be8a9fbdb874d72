"""Going through any number of things with few of them in memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from django.db.models import Model, QuerySet

BYTES_PER_GROUP = 64 * 2**20

Thing = TypeVar("Thing")
Row = TypeVar("Row", bound="Model")


def batches(things: Iterable[Thing], size: int = 200) -> Iterator[list[Thing]]:
    rest = iter(things)
    while batch := list(itertools.islice(rest, size)):
        yield batch


def groups(
    things: Iterable[Thing], most: int, size: Callable[[Thing], int], most_bytes: int = BYTES_PER_GROUP
) -> Iterator[list[Thing]]:
    """Cuts the things into lists, each of which ends when it has `most` things or `most_bytes` bytes."""
    group: list[Thing] = []
    total = 0
    for thing in things:
        group.append(thing)
        total += size(thing)
        if len(group) >= most or total >= most_bytes:
            yield group
            group = []
            total = 0
    if group:
        yield group


def in_batches(rows: "QuerySet[Row]", size: int = 200, key: str = "pk") -> Iterator[list[Row]]:
    """Yields rows in batches, in the order of a unique column. Each is a new query, so rows may change in between."""
    rest = rows = rows.order_by(key)
    while batch := list(rest[:size]):
        rest = rows.filter(**{f"{key}__gt": getattr(batch[-1], key)})
        yield batch
