"""Prepared queries, and advisory locks. A lock ends with its connection, so a killed process leaves none behind."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg
from django.db import OperationalError, connection, connections, models, transaction

Row = TypeVar("Row", bound=models.Model)


# For `column = ...` with a list as the value. The subquery hides the list's length from PostgreSQL, which would
# otherwise plan each call afresh.
ANY_ID = "ANY((SELECT %s::bigint[])::bigint[])"
ANY_TEXT = "ANY((SELECT %s::text[])::text[])"


def execute(sql: str, values: Sequence[Any] = ()) -> psycopg.Cursor[Any]:
    """Runs SQL as a prepared statement, in Django's connection and transaction."""
    connection = connections["default"]
    connection.close_if_health_check_failed()
    connection.ensure_connection()
    connection.validate_no_broken_transaction()
    with connection.wrap_database_errors:
        return psycopg.Cursor(connection.connection).execute(sql, values, prepare=True)


class _Columns:
    """A model's columns in a SELECT, and how to make an object of their values."""

    def __init__(self, model: type[models.Model], defer: tuple[str, ...]) -> None:
        fields = [field for field in model._meta.concrete_fields if field.name not in defer]
        self.model = model
        self.names = [field.attname for field in fields]
        self.sql = ", ".join(f'{model._meta.db_table}."{field.column}"' for field in fields)
        self.converters = {
            at: field.from_db_value for at, field in enumerate(fields) if hasattr(field, "from_db_value")
        }

    def instance(self, row: Sequence[Any]) -> Any:
        values = list(row)
        for at, convert in self.converters.items():
            values[at] = convert(values[at], None, connection)
        return self.model.from_db("default", self.names, values)


_columns = functools.cache(_Columns)


def select(
    model: type[Row], rest: str, values: Sequence[Any], *, defer: tuple[str, ...] = (), **annotations: str
) -> list[Row]:
    """The objects of `SELECT columns FROM table {rest}`. Each annotation is an attribute's name and its SQL.

    For the gate's path only, where building a queryset would take several times as long as running it.
    """
    columns = _columns(model, defer)
    selected = ", ".join([columns.sql, *annotations.values()])
    width = len(columns.names)
    found = []
    for row in execute(f"SELECT {selected} FROM {model._meta.db_table} {rest}", values).fetchall():
        instance = columns.instance(row[:width])
        for name, value in zip(annotations, row[width:], strict=True):
            setattr(instance, name, value)
        found.append(instance)
    return found


def select_joined(kinds: tuple[type[models.Model], ...], rest: str, values: Sequence[Any]) -> list[list[Any]]:
    """As `select`, with an object of each model for each row. `rest` joins the others' tables to the first's."""
    parts = [_columns(kind, ()) for kind in kinds]
    sql = f"SELECT {', '.join(part.sql for part in parts)} FROM {kinds[0]._meta.db_table} {rest}"
    found = []
    for row in execute(sql, values).fetchall():
        remaining = iter(row)
        found.append([part.instance(list(itertools.islice(remaining, len(part.names)))) for part in parts])
    return found


def one_of_each(kinds: tuple[type[models.Model], ...], rest: str, values: Sequence[Any]) -> list[Any] | None:
    """The first row of `select_joined`, if there is one."""
    return next(iter(select_joined(kinds, rest, values)), None)


if TYPE_CHECKING:
    from apeportal.workspaces.models import Workspace


# The seconds that a reader waits for a lock, in order to store something. Most writes are over by then.
READER_PATIENCE = 0.5
# The transaction in which this thread last took a write lock. The lock lasts until the outermost block ends.
_writer = threading.local()


def lock_until_commit(name: str) -> None:
    execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])


def try_lock_until_commit(name: str, seconds: float) -> bool:
    """Takes the lock unless that means waiting longer than `seconds`."""
    ((is_ours,),) = execute("SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))", [name])
    if is_ours or not seconds:
        return is_ours
    try:
        with transaction.atomic():
            execute("SELECT set_config('lock_timeout', %s, true)", [f"{seconds * 1000:.0f}"])
            lock_until_commit(name)
            execute("SET LOCAL lock_timeout TO DEFAULT")
    except OperationalError as error:
        if not isinstance(error.__cause__, psycopg.errors.LockNotAvailable):
            raise
        return False
    return True


def holds_write_lock() -> bool:
    return connection.in_atomic_block and connection.atomic_blocks[0] is getattr(_writer, "transaction", None)


@contextlib.contextmanager
def writing(workspace: "Workspace") -> Iterator[None]:
    """A transaction under the workspace's write lock.

    Writers take turns, which settles every race between a hold and a deletion, a sign-off and new evidence,
    or an import and a revoked key. Readers never wait. Keep slow work, such as a network call, outside.
    """
    with transaction.atomic():
        lock_until_commit(f"workspace {workspace.pk}")
        _writer.transaction = connection.atomic_blocks[0]
        yield


@contextlib.contextmanager
def writing_if_free(workspace: "Workspace", seconds: float = 0) -> Iterator[bool]:
    """As `writing`, for a reader that has something worth storing. Yields False if the lock stays taken that long."""
    with transaction.atomic():
        is_ours = try_lock_until_commit(f"workspace {workspace.pk}", seconds)
        if is_ours:
            _writer.transaction = connection.atomic_blocks[0]
        yield is_ours


def is_long_write_on(workspace: "Workspace") -> bool:
    with writing_if_free(workspace, READER_PATIENCE) as is_free:
        return not is_free


@contextlib.contextmanager
def exclusively(name: str, *, wait: bool = False) -> Iterator[bool]:
    """Holds a lock across transactions. Without `wait`, yields False if another process has it."""
    function = "pg_advisory_lock" if wait else "pg_try_advisory_lock"
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(hashtextextended(%s, 0))", [name])
        held = cursor.fetchone()[0] is not False
    try:
        yield held
    finally:
        if held:
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_unlock(hashtextextended(%s, 0))", [name])
