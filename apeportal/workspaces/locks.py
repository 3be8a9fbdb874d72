"""PostgreSQL advisory locks. They end with their connection, so a killed process leaves none behind."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from django.db import connection, transaction

from apeportal.workspaces.prepared import execute

if TYPE_CHECKING:
    from apeportal.workspaces.models import Workspace


def lock_until_commit(name: str) -> None:
    execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])


@contextlib.contextmanager
def writing(workspace: "Workspace") -> Iterator[None]:
    """A transaction under the workspace's write lock.

    Writers take turns, which settles every race between a hold and a deletion, a sign-off and new evidence,
    or an import and a revoked key. Readers never wait. Keep slow work, such as a network call, outside.
    """
    with transaction.atomic():
        lock_until_commit(f"workspace {workspace.pk}")
        yield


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
