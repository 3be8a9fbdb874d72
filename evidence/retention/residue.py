"""PostgreSQL keeps a blanked value in dead rows, statistics and its write-ahead log until they are rewritten."""

import contextlib
import time

from django.db import OperationalError, connection, models

from apeportal.scratch import sweep_scratch
from apeportal.workspaces.models import Workspace
from evidence.retention.models import Residue

PATIENCE_SECONDS = 5
OLDER_TRANSACTIONS = """
SELECT count(*) FROM pg_stat_activity
 WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
   AND greatest(age(backend_xmin), age(backend_xid)) > age(%s::xid)
"""


def note_residue(workspace: Workspace, model: type[models.Model]) -> None:
    Residue.objects.create(workspace=workspace, table=model._meta.db_table)


def _rewrite(tables: set[str]) -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_current_xact_id()::xid::text, current_setting('is_superuser') = 'on'")
        now, is_superuser = cursor.fetchone()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while cursor.execute(OLDER_TRANSACTIONS, [now]).fetchone()[0]:  # the rewrite would keep what they can see
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        cursor.execute(f"SET lock_timeout = '{PATIENCE_SECONDS}s'")
        try:
            cursor.execute("VACUUM (FULL, ANALYZE) " + ", ".join(map(connection.ops.quote_name, sorted(tables))))
            if is_superuser:
                for statement in ("VACUUM FULL pg_statistic", "SELECT pg_switch_wal()", "CHECKPOINT"):
                    cursor.execute(statement)
        finally:
            cursor.execute("RESET lock_timeout")
    return True


def purge() -> bool:
    """Tables are shared, so this is for every workspace. False if one was busy: the next call tries again."""
    sweep_scratch()
    residue = dict(Residue.objects.values_list("pk", "table"))
    with contextlib.suppress(OperationalError):
        if not residue or _rewrite(set(residue.values())):
            Residue.objects.filter(pk__in=residue).delete()
            return True
    return False
