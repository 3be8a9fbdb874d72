"""Writing and checking the audit trail."""

import json
from collections.abc import Iterator
from typing import Any

from django.db import transaction
from django.utils import timezone

from apeportal.db.locks import READER_PATIENCE, lock_until_commit, try_lock_until_commit
from apeportal.db.prepared import execute, select
from apeportal.trail.models import Entry, QueuedEntry
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace

TRAIL_READERS = (Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)


def head(workspace: Workspace) -> tuple[int, str]:
    """The last entry's number and hash."""
    last = "SELECT sequence, hash FROM trail_entry WHERE workspace_id = %s ORDER BY sequence DESC LIMIT 1"
    return execute(last, [workspace.pk]).fetchone() or (0, "")


def _queued(workspace: Workspace) -> list[QueuedEntry]:
    return select(QueuedEntry, "WHERE workspace_id = %s ORDER BY id", [workspace.pk])


def _append(workspace: Workspace, act: QueuedEntry) -> None:
    sequence, previous = head(workspace)
    particulars = {name: getattr(act, name) for name in ("at", "actor", "via", "action", "target", "details")}
    entry = Entry(workspace=workspace, sequence=sequence + 1, previous=previous, **particulars)
    entry.hash = entry.expected_hash()
    entry.save(force_insert=True)


def _append_queued(workspace: Workspace) -> None:
    for act in _queued(workspace):
        _append(workspace, act)
        act.delete()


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
    with transaction.atomic(savepoint=False):
        if not is_reader:
            lock_until_commit(f"trail {workspace.pk}")
        elif not try_lock_until_commit(f"trail {workspace.pk}", READER_PATIENCE):
            act.save()
            return
        _append_queued(workspace)
        act.at = timezone.now()
        _append(workspace, act)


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
