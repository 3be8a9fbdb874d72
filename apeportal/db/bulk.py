"""Finding and writing rows by the thousand, where the ORM's work on each value would outweigh the database's."""

import functools
import json
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, TypeVar

from django.contrib.postgres.fields import ArrayField
from django.db import connection, models

from apeportal.db.prepared import execute, execute_on_ids, instance_of

Row = TypeVar("Row", bound=models.Model)

NEW_IDS = "SELECT nextval((SELECT pg_get_serial_sequence(%s, 'id')::regclass)) FROM generate_series(1, %s::integer)"


class Among(models.Lookup):
    """The lookup `__among`, which is `__in` for many texts. The values travel as one parameter.

    Given a queryset, PostgreSQL looks each of its values up, where for `__in` it might read the whole table.
    """

    lookup_name = "among"
    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        column, parameters = self.process_lhs(compiler, connection)
        if not self.rhs_is_direct_value():
            values, inner = self.process_rhs(compiler, connection)
            return f"{column} = ANY(ARRAY{values})", [*parameters, *inner]
        return f"{column} = ANY(ARRAY(SELECT json_array_elements_text(%s)))", [*parameters, json.dumps(list(self.rhs))]


def as_array(numbers: list[int]) -> str:
    """An array's text. Given a list, the driver would look at each number."""
    return f"{{{str(numbers)[1:-1]}}}"


class _InArray(models.Lookup):
    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        column, parameters = self.process_lhs(compiler, connection)
        return f"{column} = ANY(%s::bigint[])", [*parameters, self.rhs]


def with_ids(ids: list[int]) -> models.Q:
    """As `Q(pk__in=ids)`. Compiling thousands of ids takes longer than the database takes to find them."""
    return models.Q(_InArray(models.F("pk"), as_array(ids))) if ids else models.Q(pk__in=[])


@functools.cache
def _stored_fields(model: type[models.Model]) -> list[models.Field]:
    return [field for field in model._meta.concrete_fields if not field.generated]


@functools.cache
def _defaults(model: type[models.Model]) -> dict[str, Any]:
    return {field.attname: field.get_default() for field in _stored_fields(model)}


def new_row(model: type[Row], **columns: Any) -> Row:
    """Makes a row for `save_many`, in a fraction of the time of `model(**columns)`. Give a foreign key as `NAME_id`.

    Rows share their defaults: replace a list, never add to it.
    """
    defaults = _defaults(model)
    if unknown := columns.keys() - defaults.keys():
        raise TypeError(f"{model.__name__} has no column {min(unknown)}.")
    return instance_of(model, defaults | columns, is_stored=False)


def copy_rows(model: type[models.Model], columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Inserts plain tuples, for rows that nobody needs as objects."""
    command = f"COPY {model._meta.db_table} ({', '.join(map(connection.ops.quote_name, columns))}) FROM STDIN"
    with connection.cursor() as cursor, connection.wrap_database_errors, cursor.copy(command) as copy:
        for row in rows:
            copy.write_row(row)


def _column(field: models.Field, rows: Sequence[models.Model]) -> Iterable[Any]:
    values = map(itemgetter(field.attname), map(vars, rows))
    if isinstance(field, ArrayField) and isinstance(field.base_field, models.IntegerField):
        return map(as_array, values)
    if isinstance(field, models.BinaryField):
        return map(field.get_prep_value, values)
    return values


def changed(rows: Sequence[Row]) -> list[Row]:
    """Those of the rows that differ from what is stored, and so are worth saving."""
    if not rows:
        return []
    model = type(rows[0])
    names = [field.attname for field in _stored_fields(model)]
    found = model._base_manager.filter(with_ids([row.pk for row in rows])).values_list("pk", *names)
    stored = {pk: values for pk, *values in found}
    return [row for row in rows if stored.get(row.pk) != [getattr(row, name) for name in names]]


def save_many(rows: Sequence[models.Model]) -> None:
    """Inserts new rows and replaces stored ones by COPY, which spares compiling an SQL expression for each value.

    Values go to the driver as they are, so the model can have no JSON field, no `auto_now` and no deferred field.
    """
    if not rows:
        return
    model = type(rows[0])
    table = model._meta.db_table
    fields = _stored_fields(model)
    if stored := [row.pk for row in rows if row.pk]:
        execute_on_ids(f"DELETE FROM {table} WHERE id = ANY(%(ids)s::bigint[])", ids=stored)
    if new := [row for row in rows if not row.pk]:
        for row, (pk,) in zip(new, execute(NEW_IDS, [table, len(new)]).fetchall(), strict=True):
            row.pk = pk
            row._state.adding = False
    columns = [_column(field, rows) for field in fields]
    copy_rows(model, [field.attname for field in fields], zip(*columns, strict=True))
