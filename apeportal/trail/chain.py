"""Writing and checking the audit trail."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.db import IntegrityError, transaction
from django.utils import timezone

from apeportal.db.locks import READER_PATIENCE, TRY_LOCK, lock_until_commit, try_lock_until_commit
from apeportal.db.prepared import execute, select
from apeportal.db.sight import whole
from apeportal.trail.models import Entry, QueuedEntry
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace

TRAIL_READERS = (Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)
# It takes the lock itself, which spares a reader four round trips. If the head has moved, the number is taken.
APPEND = f"""
INSERT INTO trail_entry (workspace_id, sequence, at, actor, via, action, target, details, previous, hash)
SELECT %s, %s, %s, %s, %s, %s, %s, %s::jsonb, %s, %s
 WHERE {TRY_LOCK} AND (%s OR NOT EXISTS (SELECT FROM trail_queuedentry WHERE workspace_id = %s))
    ON CONFLICT (workspace_id, sequence) DO NOTHING
"""


@whole()
def head(workspace: Workspace) -> tuple[int, str]:
    """The last entry's number and hash."""
    last = "SELECT sequence, hash FROM trail_entry WHERE workspace_id = %s ORDER BY sequence DESC LIMIT 1"
    return execute(last, [workspace.pk]).fetchone() or (0, "")


def _queued(workspace: Workspace) -> list[QueuedEntry]:
    return select(QueuedEntry, "WHERE workspace_id = %s ORDER BY id", [workspace.pk])


def _try_to_append(workspace: Workspace, act: QueuedEntry, at: datetime | None, *, skips_queue: bool) -> bool:
    """Chains the act, unless another writer has the lock or has just used it, or queued acts must come first."""
    sequence, previous = head(workspace)
    at = at or timezone.now()
    particulars = {name: getattr(act, name) for name in ("actor", "via", "action", "target", "details")}
    entry = Entry(workspace=workspace, sequence=sequence + 1, previous=previous, at=at, **particulars)
    columns = [workspace.pk, entry.sequence, at, act.actor, act.via, act.action, act.target, json.dumps(act.details)]
    conditions = [f"trail {workspace.pk}", skips_queue, workspace.pk]
    return bool(execute(APPEND, [*columns, previous, entry.expected_hash(), *conditions]).rowcount)


def _append(workspace: Workspace, act: QueuedEntry, at: datetime | None = None) -> None:
    """Call it with the trail's lock. Without `at`, the act is dated now."""
    if not _try_to_append(workspace, act, at, skips_queue=True):
        raise IntegrityError("The trail was written to without its lock.")


def _append_queued(workspace: Workspace) -> None:
    for act in _queued(workspace):
        _append(workspace, act, act.at)
        act.delete()


@whole()
def record(actor: Actor, action: str, target: object = "", **details: Any) -> None:
    """Adds an entry to the trail. Call it inside the act's transaction.

    The trail cannot be erased, so give it no log text and no search term.
    A reader has no transaction, and does not wait for a writer's. Its entry is then queued, and chained afterwards.
    """
    workspace = actor.workspace
    is_reader = transaction.get_autocommit()
    act = QueuedEntry(
        workspace=workspace,
        at=timezone.now(),
        actor=actor.name,
        via=actor.via,
        action=action,
        target=str(target),
        # Hash what the database will give back: it has no dates or tuples, and may respell a float.
        details=json.loads(json.dumps(details, default=str), parse_float=str),
    )
    if _try_to_append(workspace, act, None, skips_queue=False):
        return
    with transaction.atomic(savepoint=False):
        if not is_reader:
            lock_until_commit(f"trail {workspace.pk}")
        elif not try_lock_until_commit(f"trail {workspace.pk}", READER_PATIENCE):
            act.save()
            return
        _append_queued(workspace)
        _append(workspace, act)


@whole()
def chain_queued(workspace: Workspace) -> None:
    """Moves queued entries into the chain, unless a writer has its lock."""
    if _queued(workspace):
        with transaction.atomic():
            if try_lock_until_commit(f"trail {workspace.pk}", READER_PATIENCE):
                _append_queued(workspace)


def chain_problems(workspace: Workspace) -> Iterator[str]:
    """Checks each entry's hash, and its link to the one before."""
    sequence = 0
    previous = ""
    for entry in Entry.objects.of(workspace).order_by("sequence").iterator(200):
        entry.workspace = workspace
        if entry.sequence != sequence + 1 or entry.previous != previous:
            yield f"Trail entry {entry.sequence} does not follow entry {sequence}: entries were removed or moved."
        if entry.hash != entry.expected_hash():
            yield f"Trail entry {entry.sequence} was edited."
        sequence = entry.sequence
        previous = entry.hash
