"""Clearing blanked names from PostgreSQL's dead rows, statistics and write-ahead log.

A rewrite shuts every reader out of its table, and the gate reads these tables. So only a small one is rewritten while
the portal serves. A large one is vacuumed, which locks nobody out but can leave bytes in its files' free space. Its
rewrite is left to the operator.
"""

import time

from django.db import OperationalError, connection, models

from apeportal.core.home import sweep_scratch
from apeportal.errors import Unavailable
from apeportal.workspaces.models import Workspace
from reviews.retention.models import Residue

PATIENCE_SECONDS = 5
# Readers queue behind a rewrite that waits for its lock, so it soon gives way to them.
LOCK_WAIT = "50ms"
# With its indexes. The table of components at this size was rewritten in 0.08 s, on two busy cores.
SMALL_TABLE_BYTES = 8 * 2**20
OLDER_TRANSACTIONS = """
SELECT count(*) FROM pg_stat_activity
 WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
   AND greatest(age(backend_xmin), age(backend_xid)) > age(%s::xid)
"""


def note_residue(workspace: Workspace, model: type[models.Model]) -> None:
    """Notes that a name was blanked in this model's table, for `purge`."""
    Residue.objects.create(workspace=workspace, table=model._meta.db_table)


def _pause(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise Unavailable("The database is busy. Try again when its long transactions have ended.")
    time.sleep(0.2)


def _run_when_free(statement: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    with connection.cursor() as cursor:
        cursor.execute(f"SET lock_timeout = '{LOCK_WAIT}'")
        try:
            while True:
                try:
                    cursor.execute(statement)
                    return
                except OperationalError:
                    _pause(deadline)
        finally:
            cursor.execute("RESET lock_timeout")


def _vacuum(table: str, *, any_size: bool) -> bool:
    """Vacuums a table, and returns whether it was also rewritten."""
    with connection.cursor() as cursor:
        size = cursor.execute("SELECT pg_total_relation_size(%s)", [table]).fetchone()[0]
    rewrites = any_size or size <= SMALL_TABLE_BYTES
    options = "FULL, ANALYZE" if rewrites else "INDEX_CLEANUP ON, TRUNCATE OFF, ANALYZE"
    _run_when_free(f"VACUUM ({options}) {connection.ops.quote_name(table)}")
    return rewrites


def _clean(rows: models.QuerySet[Residue], *, any_size: bool) -> list[str]:
    """Vacuums the tables of these rows once no transaction can see their dead rows. Returns their names."""
    residue = dict(rows.values_list("pk", "table"))
    if not residue:
        return []
    tables = sorted(set(residue.values()))
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_current_xact_id()::xid::text, current_setting('is_superuser') = 'on'")
        now, is_superuser = cursor.fetchone()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while cursor.execute(OLDER_TRANSACTIONS, [now]).fetchone()[0]:  # a vacuum keeps what they can see
            _pause(deadline)
        rewritten = [table for table in tables if _vacuum(table, any_size=any_size)]
        if is_superuser:
            _vacuum("pg_statistic", any_size=any_size)
            cursor.execute("SELECT pg_switch_wal()")
            cursor.execute("CHECKPOINT")
    Residue.objects.filter(pk__in=residue).update(vacuumed=True)
    Residue.objects.filter(pk__in=residue, table__in=rewritten).delete()
    return tables


def purge() -> bool:
    """Clears blanked names from the tables, which all workspaces share. False if one was busy: try again."""
    sweep_scratch()
    try:
        _clean(Residue.objects.filter(vacuumed=False), any_size=False)
    except (Unavailable, OperationalError):
        return False
    return True


def rewrite_tables() -> list[str]:
    """Rewrites the large tables too, and returns their names. Every workspace waits meanwhile."""
    return _clean(Residue.objects.all(), any_size=True)
