"""PostgreSQL advisory locks. A lock ends with its connection, so a killed process leaves none behind."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import psycopg
from django.db import OperationalError, connection, transaction

from apeportal.db.prepared import execute
from apeportal.db.sight import whole

if TYPE_CHECKING:
    from apeportal.workspaces.models import Workspace


# The seconds that a reader waits for a lock, in order to store something. Most writes are over by then.
READER_PATIENCE = 0.5
# Set in a transaction that has a write lock. PostgreSQL undoes the setting exactly when it releases the lock:
# at the end of the outermost transaction, or on rolling back to an earlier savepoint.
WRITING_SETTING = "apeportal.writing"
# In SQL, with a lock's name as its value: takes it until the commit, if it is free.
TRY_LOCK = "pg_try_advisory_xact_lock(hashtextextended(%s, 0))"


class _Writer(threading.local):
    # While this is false, the thread has no write lock, and there is no need to ask PostgreSQL.
    may_have_lock = False

    def note_lock(self) -> None:
        execute("SELECT set_config(%s, 'on', true)", [WRITING_SETTING])
        self.may_have_lock = True
        transaction.on_commit(self.note_release)

    def note_release(self) -> None:
        self.may_have_lock = False


_writer = _Writer()


def lock_until_commit(name: str) -> None:
    execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])


def share_lock_until_commit(name: str) -> None:
    """Any number can share it. Whoever asks for it alone waits for them all."""
    execute("SELECT pg_advisory_xact_lock_shared(hashtextextended(%s, 0))", [name])


def try_share_lock_until_commit(name: str) -> bool:
    """Shares the lock, unless somebody has it alone or waits for that."""
    ((is_ours,),) = execute("SELECT pg_try_advisory_xact_lock_shared(hashtextextended(%s, 0))", [name])
    return is_ours


def try_lock_until_commit(name: str, seconds: float) -> bool:
    """Takes the lock unless that means waiting longer than `seconds`."""
    ((is_ours,),) = execute(f"SELECT {TRY_LOCK}", [name])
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
    """Whether this thread's transaction has taken a workspace's write lock."""
    if _writer.may_have_lock:
        ((setting,),) = execute("SELECT current_setting(%s, true)", [WRITING_SETTING])
        _writer.may_have_lock = setting == "on"
    return _writer.may_have_lock


@contextlib.contextmanager
def writing(workspace: "Workspace") -> Iterator[None]:
    """A transaction under the workspace's write lock.

    Writers take turns, which settles every race between a hold and a deletion, a sign-off and new evidence,
    or an import and a revoked key. Readers never wait. Keep slow work, such as a network call, outside.
    A writer sees the whole workspace, whoever it acts for.
    """
    with whole(), transaction.atomic():
        lock_until_commit(f"workspace {workspace.pk}")
        _writer.note_lock()
        yield


@contextlib.contextmanager
def writing_if_free(workspace: "Workspace", seconds: float = 0) -> Iterator[bool]:
    """As `writing`, for a reader that has something worth storing. Yields False if the lock stays taken that long."""
    with whole(), transaction.atomic():
        is_ours = try_lock_until_commit(f"workspace {workspace.pk}", seconds)
        if is_ours:
            _writer.note_lock()
        yield is_ours


def is_long_write_on(workspace: "Workspace") -> bool:
    """Whether a writer keeps the lock for longer than a reader would wait."""
    with writing_if_free(workspace, READER_PATIENCE) as is_free:
        return not is_free


@contextlib.contextmanager
def exclusively(name: str, *, wait: bool = False) -> Iterator[bool]:
    """Holds a lock across transactions. Without `wait`, yields False if another process has it."""
    function = "pg_advisory_lock" if wait else "pg_try_advisory_lock"
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(hashtextextended(%s, 0))", [name])
        is_ours = cursor.fetchone()[0] is not False
    try:
        yield is_ours
    finally:
        if is_ours:
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_unlock(hashtextextended(%s, 0))", [name])
