"""Narrowing every query to the rows that someone may see. This is the one place where a limit is applied.

Inside `seeing(sight)`, each SELECT gets a WITH clause that puts the visible rows of each table under the table's own
name. So a limit holds for querysets, joins, related managers and plain SQL alike, and nobody else's queries change.
PostgreSQL's row security would do the same, but needs a second database role, and refuses COPY.

What the portal works out and stores must not depend on who asked. It runs inside `whole()`, as does everything under
a workspace's write lock.
"""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Protocol

from django.db import connections

WRITES = re.compile(r"\s*(INSERT|UPDATE|DELETE)\b", re.IGNORECASE)
# A row can be locked only in its own table, and is locked only in order to write.
LOCKS = re.compile(r" FOR (NO KEY )?UPDATE( SKIP LOCKED| NOWAIT)?$")
HAS_WITH = re.compile(r"\s*WITH\b", re.IGNORECASE)


class Sight(Protocol):
    # The repository patterns. Sights with the same ones see the same evidence.
    limit: tuple[str, ...]

    def tables_for(self, sql: str) -> str:
        """The list of a WITH clause that stands in for the tables in this query. Empty if none is narrowed."""


_current: ContextVar[Sight | None] = ContextVar("sight", default=None)


def current_limit() -> tuple[str, ...] | None:
    """None while everything is seen. A cache of anything that was counted or searched has this in its key."""
    sight = _current.get()
    return sight.limit if sight else None


def narrowed(sql: str, *, has_values: bool = True) -> str:
    """The query as it is to be run now."""
    sight = _current.get()
    if sight is None or WRITES.match(sql) or LOCKS.search(sql) or not (tables := sight.tables_for(sql)):
        return sql
    if has_values:
        tables = tables.replace("%", "%%")
    return f"WITH {tables} SELECT * FROM ({sql}) answer" if HAS_WITH.match(sql) else f"WITH {tables} {sql}"


def _run_narrowed(run: Callable[..., Any], sql: str, values: Any, many: bool, context: Any) -> Any:
    return run(narrowed(sql, has_values=values is not None), values, many, context)


@contextlib.contextmanager
def seeing(sight: Sight | None) -> Iterator[None]:
    """Runs the block with this sight or, with None, on everything."""
    connection = connections["default"]
    with contextlib.ExitStack() as stack:
        stack.callback(_current.reset, _current.set(sight))
        if sight and _run_narrowed not in connection.execute_wrappers:
            stack.enter_context(connection.execute_wrapper(_run_narrowed))
            # A stand-in has no primary key to group by.
            connection.features.allows_group_by_selected_pks = False
            stack.callback(setattr, connection.features, "allows_group_by_selected_pks", True)
        yield


@contextlib.contextmanager
def whole() -> Iterator[None]:
    """Runs the block, or the decorated function, on everything. The caller sees to it that no more is shown."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


def each_seeing(sight: Sight, pieces: Iterable[bytes]) -> Iterator[bytes]:
    """For a streamed response, whose pieces are made after its view has returned, each perhaps in another thread."""
    remaining = iter(pieces)
    while True:
        with seeing(sight):
            piece = next(remaining, None)
        if piece is None:
            return
        yield piece
