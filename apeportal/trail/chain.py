"""Writing and checking the audit trail."""

import json
from collections.abc import Iterator
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.trail.models import Entry
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.compiled import compiled
from apeportal.workspaces.locks import lock_until_commit
from apeportal.workspaces.models import Workspace

TRAIL_READERS = (Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)


@compiled()
def _last(workspace: Workspace) -> QuerySet[Entry, tuple[int, str]]:
    return Entry.objects.of(workspace).order_by("-sequence").values_list("sequence", "hash")[:1]


def head(workspace: Workspace) -> tuple[int, str]:
    """The last entry's number and hash."""
    return next(iter(_last(workspace)), (0, ""))


def record(actor: Actor, action: str, target: object = "", **details: Any) -> Entry:
    """Call inside the act's transaction. The trail cannot be erased, so give it no log text and no search term."""
    with transaction.atomic(savepoint=False):
        lock_until_commit(f"trail {actor.workspace.pk}")
        sequence, previous = head(actor.workspace)
        entry = Entry(
            workspace=actor.workspace,
            sequence=sequence + 1,
            at=timezone.now(),
            actor=actor.name,
            via=actor.via,
            action=action,
            target=str(target),
            # Hash what the database will give back: it has no dates or tuples, and may respell a float.
            details=json.loads(json.dumps(details, default=str), parse_float=str),
            previous=previous,
        )
        entry.hash = entry.expected_hash()
        entry.save(force_insert=True)
    return entry


def chain_problems(workspace: Workspace) -> Iterator[str]:
    sequence, previous = 0, ""
    for entry in Entry.objects.of(workspace).order_by("sequence").iterator(200):
        entry.workspace = workspace
        if entry.sequence != sequence + 1 or entry.previous != previous:
            yield f"Trail entry {entry.sequence} does not follow entry {sequence}: entries were removed or moved."
        if entry.hash != entry.expected_hash():
            yield f"Trail entry {entry.sequence} was edited."
        sequence, previous = entry.sequence, entry.hash
