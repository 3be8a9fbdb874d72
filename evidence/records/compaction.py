"""Keeping the log store small, and free of what only deleted logs needed.

A deleted log whose bytes are the beginning of a stored one keeps its key until that one has a new file without it.
Until then the key opens nothing that the stored log does not hold too.
"""

import time
from collections.abc import Iterator, Sequence
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from apeportal.core.batching import groups, in_batches
from apeportal.db.locks import try_share_lock_until_commit, writing
from apeportal.db.sight import whole
from apeportal.jobs.models import Job
from apeportal.storage import store
from apeportal.workspaces.models import Workspace
from evidence.records import arrangement
from evidence.records.models import Leftover, Log

LOGS_PER_STEP = 200
BYTES_PER_STEP = 16 * 2**20
SECONDS_PER_RUN = 45
# An import of history may cut a log several times.
SETTLED_AFTER = timedelta(minutes=5)


def _deleted_with_key(workspace: Workspace) -> QuerySet[Log]:
    return Log.objects.of(workspace).exclude(state=Log.State.PRESENT).filter(key__isnull=False)


def _heirs(workspace: Workspace, deleted: Sequence[int]) -> QuerySet[Log]:
    """The stored logs whose prefix is one of these."""
    return Log.objects.of(workspace).filter(prefix__in=deleted, state=Log.State.PRESENT)


def keys_in_use(workspace: Workspace) -> set[int]:
    """The ids of the deleted logs whose files still hold the beginning of a stored log."""
    prefixes = dict(_deleted_with_key(workspace).values_list("pk", "prefix"))
    used: set[int] = set()
    for log_id in _heirs(workspace, list(prefixes)).values_list("prefix", flat=True):
        while log_id in prefixes and log_id not in used:
            used.add(log_id)
            log_id = prefixes[log_id]
    return used


def forget_keys(workspace: Workspace, just_deleted: Sequence[int] = ()) -> None:
    """Forgets each deleted log's key that no stored log needs. Call it under the write lock.

    Whoever has `just_deleted` logs removes their files. Those of other logs become leftovers.
    """
    unused = _deleted_with_key(workspace).filter(state__in=Log.DELETED).exclude(pk__in=keys_in_use(workspace))
    earlier = dict(unused.exclude(pk__in=just_deleted).values_list("pk", "blob"))
    unused.update(key=None, prefix=None, prefix_length=None)
    Leftover.objects.bulk_create(Leftover(workspace=workspace, name=blob) for blob in earlier.values() if blob)
    Log.objects.filter(pk__in=earlier).update(blob="")


@whole()
def remove_leftovers(workspace: Workspace) -> None:
    """Removes the files that logs no longer need. Call it outside any transaction."""
    for batch in in_batches(Leftover.objects.of(workspace)):
        for leftover in batch:
            store.destroy(leftover.name)
        Leftover.objects.filter(pk__in=[leftover.pk for leftover in batch]).delete()


def _cut_anew(workspace: Workspace, logs: QuerySet[Log], *, compact: bool) -> None:
    while True:
        plan = arrangement.plan_for_stored(workspace, arrangement.with_columns(logs), compact=compact)
        try:
            plan.write()
            with writing(workspace):
                if arrangement.is_outdated(workspace, plan):
                    continue
                if compact:
                    rows = [Log(pk=pk, length=length, is_compact=True) for pk, length in plan.unchanged.items()]
                    Log.objects.bulk_update(rows, ["length", "is_compact"])
                if plan.stored:
                    arrangement.move_stored(workspace, plan)
                    forget_keys(workspace)
                return
        finally:
            plan.discard()


def _steps(logs: QuerySet[Log]) -> Iterator[QuerySet[Log]]:
    """The logs in groups that fit in memory. It ends early if a backup is running."""
    for batch in in_batches(logs.only("size"), LOGS_PER_STEP):
        for group in groups(batch, LOGS_PER_STEP, lambda log: log.size, BYTES_PER_STEP):
            if not try_share_lock_until_commit(arrangement.FILES_STAY):
                return
            yield logs.filter(pk__in=[log.pk for log in group])


@whole()
def part_from_deleted(workspace: Workspace) -> None:
    """Gives new files to the logs that begin with a deleted one, and then destroys that one's key and file."""
    if deleted := list(_deleted_with_key(workspace).values_list("pk", flat=True)):
        for logs in _steps(_heirs(workspace, deleted)):
            _cut_anew(workspace, logs, compact=False)
        with writing(workspace):
            forget_keys(workspace)  # also where the log that needed one was given up as lost
    remove_leftovers(workspace)


def compact_when_idle(workspace: Workspace) -> None:
    """Finishes what a crash or a backup has held up, and then compacts for a limited time.

    That cuts each log after its longest prefix, and compresses large ones further. Each is done once.
    """
    part_from_deleted(workspace)
    deadline = time.monotonic() + SECONDS_PER_RUN
    uncompacted = Log.objects.of(workspace).filter(state=Log.State.PRESENT, is_compact=False)
    for logs in _steps(uncompacted.filter(received_at__lt=timezone.now() - SETTLED_AFTER)):
        if time.monotonic() > deadline or Job.objects.of(workspace).filter(state=Job.State.RUNNING).exists():
            return
        _cut_anew(workspace, logs, compact=True)
        remove_leftovers(workspace)
