"""Long work that needs no lock: reading the database as of one moment, and trying writes out on temporary tables."""

import contextlib
from collections.abc import Iterable, Iterator

from django.db import connection, models, transaction


@contextlib.contextmanager
def snapshot(*, read_only: bool = True) -> Iterator[None]:
    """A transaction in which every query sees the database as the first one did."""
    with transaction.atomic(durable=True), connection.cursor() as cursor:
        cursor.execute(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ {'READ ONLY' if read_only else ''}")
        yield


def stand_in_for(tables: Iterable[type[models.Model]]) -> None:
    """Until the transaction ends, an empty temporary table hides each of these, and no other can be written."""
    with connection.cursor() as cursor:
        for model in tables:
            table = model._meta.db_table
            cursor.execute(f"CREATE TEMPORARY TABLE {table} (LIKE {table} INCLUDING ALL) ON COMMIT DROP")
        cursor.execute("DISCARD PLANS")  # a prepared statement would go on using the hidden table
        cursor.execute("SET TRANSACTION READ ONLY")
