"""What every command and import runs. The work itself is slow to load, so it loads only when there is some."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from apeportal.core.home import sweep_scratch
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.models import Log
from reviews.retention import ledger
from reviews.retention.models import Deletion, Inventory

if TYPE_CHECKING:
    from evidence.records.parse import PreparedLog


def on_start() -> None:
    sweep_scratch()
    for workspace in itertools.filterfalse(ledger.is_replayed, Workspace.objects.all()):
        from reviews.retention.deletion import replay

        replay(workspace)


def _has_erased(workspace: Workspace) -> bool:
    return Deletion.objects.of(workspace).filter(cause=Deletion.Cause.ERASURE).exists()


def on_staging(workspace: Workspace, prepared: Sequence["PreparedLog"], **_: Any) -> None:
    if _has_erased(workspace):
        from reviews.retention.successors import mark_openings

        mark_openings(workspace, prepared)


def on_arrival(actor: Actor, logs: Sequence[Log], prepared: Mapping[str, "PreparedLog"], **_: Any) -> None:
    if _has_erased(actor.workspace):
        from reviews.retention.successors import restrict_repeats

        restrict_repeats(actor, logs, prepared)


def on_deletion(logs: Sequence[Log], **_: Any) -> None:
    Inventory.objects.filter(log__in=logs).delete()
