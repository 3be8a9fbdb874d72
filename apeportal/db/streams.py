"""Reading a query's first rows while PostgreSQL works on the next."""

from collections.abc import Iterator
from typing import Any

import psycopg
from django.db import connection

from apeportal.db.sight import narrowed

ROWS_AT_ONCE = 50


def streamed(query: str) -> Iterator[tuple[Any, ...]]:
    """The rows of a query that has its values in its text. The connection is busy until this ends or is closed."""
    connection.ensure_connection()
    connection.validate_no_broken_transaction()
    with connection.wrap_database_errors:
        yield from psycopg.Cursor(connection.connection).stream(narrowed(query, has_values=False), size=ROWS_AT_ONCE)
