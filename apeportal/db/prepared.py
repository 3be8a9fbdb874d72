"""Plain SQL as prepared statements, for paths on which building a queryset takes longer than running it."""

import functools
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import psycopg
from django.db import connection, connections, models
from django.db.models.base import ModelState

from apeportal.db.sight import narrowed

Row = TypeVar("Row", bound=models.Model)


# For `column = ...` with a list as the value. The subquery hides the list's length from PostgreSQL, which would
# otherwise plan each call afresh.
ANY_ID = "ANY((SELECT %s::bigint[])::bigint[])"
ANY_TEXT = "ANY((SELECT %s::text[])::text[])"
NAMED_IDS = re.compile(r"%\(\w+\)s::bigint\[\]")
FEW_IDS = 20
# The driver's own, in C. Django's is in Python, and only sets the zone that the connection has anyway.
TIME_LOADER: Any = psycopg.adapters.get_loader(psycopg.adapters.types["timestamptz"].oid, psycopg.pq.Format.TEXT)


def execute(
    sql: str, values: Sequence[Any] | Mapping[str, Any] = (), *, binary: bool = False, keep_plan: bool = True
) -> psycopg.Cursor[Any]:
    """Runs SQL as a prepared statement, in Django's connection and transaction.

    A kept plan may date from when the tables were empty, so a large batch should do without.
    """
    connection = connections["default"]
    connection.close_if_health_check_failed()
    connection.ensure_connection()
    connection.validate_no_broken_transaction()
    # Django's cursor puts the values into the SQL, which therefore cannot be prepared.
    with connection.wrap_database_errors:
        cursor = psycopg.Cursor(connection.connection)
        cursor.adapters.register_loader("timestamptz", TIME_LOADER)
        return cursor.execute(narrowed(sql), values, prepare=keep_plan, binary=binary)


@functools.cache
def _with_lengths_hidden(sql: str) -> str:
    return NAMED_IDS.sub(r"(SELECT \g<0>)::bigint[]", sql)


def execute_on_ids(sql: str, **values: Collection[int] | int) -> list[tuple[Any, ...]]:
    """Runs SQL that takes lists of ids as `%(name)s::bigint[]`, and returns its rows, if any.

    For a few ids, planning would take longer than running, so one plan is kept. For many, the planner must know.
    """
    lists = {name: ids for name, ids in values.items() if not isinstance(ids, int)}
    given = values | {name: f"{{{','.join(map(str, ids))}}}" for name, ids in lists.items()}
    is_few = sum(map(len, lists.values())) <= FEW_IDS
    cursor = execute(_with_lengths_hidden(sql) if is_few else sql, given, keep_plan=is_few)
    return cursor.fetchall() if cursor.description else []


def instance_of(model: type[Row], columns: dict[str, Any], *, is_stored: bool) -> Row:
    """An object with these columns, made as unpickling makes it. `model(...)` takes ten times as long."""
    row = model.__new__(model)
    row.__dict__ = columns
    row._state = ModelState()
    if is_stored:
        row._state.adding = False
        row._state.db = "default"
    return row


class _Columns:
    """A model's columns in a SELECT, and how to make an object of their values."""

    def __init__(self, model: type[models.Model], defer: tuple[str, ...]) -> None:
        fields = [field for field in model._meta.concrete_fields if field.name not in defer]
        self.model = model
        self.names = [field.attname for field in fields]
        self.sql = ", ".join(f'{model._meta.db_table}."{field.column}"' for field in fields)
        self.converters = {field.attname: field.from_db_value for field in fields if hasattr(field, "from_db_value")}

    def instance(self, row: Iterable[Any], annotations: Iterable[str] = ()) -> Any:
        values = dict(zip([*self.names, *annotations], row, strict=True))
        for name, convert in self.converters.items():
            values[name] = convert(values[name], None, connection)
        return instance_of(self.model, values, is_stored=True)


_columns = functools.cache(_Columns)


def all_but(model: type[models.Model], *names: str) -> tuple[str, ...]:
    """For `defer`, so that only the id and these fields are loaded."""
    return tuple(field.name for field in model._meta.concrete_fields if field.name not in ("id", *names))


def select(
    model: type[Row], rest: str, values: Sequence[Any], *, defer: tuple[str, ...] = (), **annotations: str
) -> list[Row]:
    """The objects of `SELECT columns FROM table {rest}`. Each annotation is an attribute's name and its SQL.

    For the gate and for uploads only, where building a queryset would take several times as long as running it.
    """
    columns = _columns(model, defer)
    selected = ", ".join([columns.sql, *annotations.values()])
    rows = execute(f"SELECT {selected} FROM {model._meta.db_table} {rest}", values).fetchall()
    return [columns.instance(row, annotations) for row in rows]


def one_of_each(kinds: tuple[type[models.Model], ...], rest: str, values: Sequence[Any]) -> list[Any] | None:
    """An object of each model, from the first row if there is one. `rest` joins the others' tables to the first's."""
    parts = [_columns(kind, ()) for kind in kinds]
    sql = f"SELECT {', '.join(part.sql for part in parts)} FROM {kinds[0]._meta.db_table} {rest}"
    if (row := execute(sql, values).fetchone()) is None:
        return None
    remaining = iter(row)
    return [part.instance(itertools.islice(remaining, len(part.names))) for part in parts]
