"""Prepared statements, for the few queries that every call makes. The ORM's compiling would cost more than they do."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import psycopg
from django.db import connections, models

Row = TypeVar("Row", bound=models.Model)


def execute(sql: str, values: Sequence[Any] = ()) -> psycopg.Cursor[Any]:
    connection = connections["default"]
    connection.close_if_health_check_failed()
    connection.ensure_connection()
    connection.validate_no_broken_transaction()
    with connection.wrap_database_errors:
        return psycopg.Cursor(connection.connection).execute(sql, values, prepare=True)


@functools.cache
def _select(kinds: tuple[type[models.Model], ...], rest: str) -> str:
    columns = (f'{kind._meta.db_table}."{field.column}"' for kind in kinds for field in kind._meta.concrete_fields)
    return f"SELECT {', '.join(columns)} FROM {kinds[0]._meta.db_table} {rest}"


def one_of_each(kinds: tuple[type[models.Model], ...], rest: str, values: Sequence[Any]) -> list[Any] | None:
    """The first row, as an object of each kind. `rest` follows FROM and the first kind's table. No JSON fields."""
    if (row := execute(_select(kinds, rest), values).fetchone()) is None:
        return None
    remaining = iter(row)
    return [kind.from_db("default", [], [next(remaining) for _ in kind._meta.concrete_fields]) for kind in kinds]
