"""Querysets that are built once and then run as prepared statements. Building one costs more than running it.

    @compiled("bigint")
    def findings_in(workspace: Workspace, logs: Collection[int]) -> QuerySet[Finding]:
        return Finding.objects.of(workspace).filter(log__in=logs)

The function runs only once, on stand-ins, so it may not branch or read the clock. It takes the workspace, and then one
collection for each SQL type that is named, to be used with `__in`. Calling it gives a list, which
is empty if one of the collections is.
"""

import copy
import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from apeportal.db.locks import execute
from apeportal.workspaces.models import Workspace

Row = TypeVar("Row")
# The id of the workspace that stands in for the real one.
SOME_WORKSPACE = 2**62 + 1


@dataclass
class _Argument:
    position: int


class _Compiled:
    def __init__(self, build: Callable[..., QuerySet[Any, Any]], types: tuple[str, ...]) -> None:
        # The subquery hides the array's length from PostgreSQL, which would otherwise plan each call afresh.
        arrays = (f"ANY (SELECT %s::{name}[])::{name}[]" for name in types)
        stand_ins = (RawSQL(array, [_Argument(at)]) for at, array in enumerate(arrays, 1))
        self.queryset: Any = build(Workspace(pk=SOME_WORKSPACE), *stand_ins)
        self.compiler = self.queryset.query.get_compiler("default")
        sql, values = self.compiler.as_sql()
        converters = self.compiler.get_converters([column for column, *_ in self.compiler.select])
        self.compiler.get_converters = lambda _: converters
        self.sql = sql.replace("IN (ANY ", "= ANY(")
        self.values = [_Argument(0) if value == SOME_WORKSPACE else value for value in values]

    def rows(self, *arguments: Any) -> list[Any]:
        values = [arguments[value.position] if isinstance(value, _Argument) else value for value in self.values]
        fetched = [row[: self.compiler.col_count] for row in execute(self.sql, values).fetchall()]
        if not fetched:
            return []
        # Django turns the rows into objects or tuples as usual, given a compiler that has them already.
        compiler: Any = copy.copy(self.compiler)
        query: Any = copy.copy(self.queryset.query)
        compiler.execute_sql, query.get_compiler = lambda *_, **__: [fetched], lambda *_, **__: compiler
        answered: Any = QuerySet(self.queryset.model, query)
        answered._fields = self.queryset._fields
        return list(self.queryset._iterable_class(answered))


def compiled(*types: str) -> Callable[[Callable[..., QuerySet[Any, Row]]], Callable[..., list[Row]]]:
    def decorate(build: Callable[..., QuerySet[Any, Row]]) -> Callable[..., list[Row]]:
        once = functools.cache(lambda: _Compiled(build, types))

        @functools.wraps(build)
        def run(workspace: Workspace, *collections: Collection[Any]) -> list[Row]:
            return once().rows(workspace.pk, *map(list, collections)) if all(collections) else []

        return run

    return decorate
