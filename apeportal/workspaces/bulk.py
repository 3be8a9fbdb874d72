"""Writing many rows at once."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from django.db import connection, models


def copy_rows(model: type[models.Model], columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Inserts plain tuples, for rows that nobody needs as objects."""
    command = f"COPY {model._meta.db_table} ({', '.join(map(connection.ops.quote_name, columns))}) FROM STDIN"
    with connection.cursor() as cursor, connection.wrap_database_errors, cursor.copy(command) as copy:
        for row in rows:
            copy.write_row(row)


def save_many(rows: Sequence[models.Model]) -> None:
    """Inserts new rows and replaces stored ones by COPY, which spares compiling an SQL expression for each value.

    Values go to the driver as they are, so the model can have no JSON field and no `auto_now`.
    """
    if not rows:
        return
    meta = rows[0]._meta
    names = [field.attname for field in meta.concrete_fields if not field.generated]
    with connection.cursor() as cursor:
        if stored := [row.pk for row in rows if row.pk]:
            cursor.execute(f"DELETE FROM {meta.db_table} WHERE id = ANY(%s::bigint[])", [stored])
        if new := [row for row in rows if not row.pk]:
            cursor.execute(
                "SELECT nextval((SELECT pg_get_serial_sequence(%s, 'id')::regclass)) FROM generate_series(1, %s)",
                [meta.db_table, len(new)],
            )
            for row, (pk,) in zip(new, cursor.fetchall(), strict=True):
                row.pk, row._state.adding = pk, False
    copy_rows(type(rows[0]), names, map(attrgetter(*names), rows))
