"""What every command and import runs. The work itself is slow to load, so it loads only when there is some."""

import itertools
from collections.abc import Sequence
from typing import Any

from apeportal.scratch import sweep_scratch
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.models import Log
from evidence.retention import ledger
from evidence.retention.models import Deletion, Inventory


def on_start() -> None:
    sweep_scratch()
    for workspace in itertools.filterfalse(ledger.is_replayed, Workspace.objects.all()):
        from evidence.retention.deleting import replay

        replay(workspace)


def on_arrival(actor: Actor, logs: Sequence[Log], **_: Any) -> None:
    if Deletion.objects.of(actor.workspace).filter(cause=Deletion.Cause.ERASURE).exists():
        from evidence.retention.repeats import restrict_repeats

        restrict_repeats(actor, logs)


def on_deletion(logs: Sequence[Log], **_: Any) -> None:
    Inventory.objects.filter(log__in=logs).delete()
