"""What retention does at every start and import. That work is slow to load, so it loads only when there is some."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from apeportal.core.home import sweep_scratch
from apeportal.web import features
from apeportal.workspaces.actors import SUPERVISORS, Actor, Role
from evidence.records import signals

if TYPE_CHECKING:
    from apeportal.workspaces.models import Workspace
    from evidence.records.models import Log
    from evidence.records.parse import PreparedLog
    from evidence.sync.models import Connection


class RetentionConfig(features.PortalAppConfig):
    name = "reviews.retention"
    links = (
        features.Link("Compliance", 10, "Erasure requests", "erasures", (Role.COMPLIANCE,)),
        features.Link("Compliance", 11, "Holds", "holds", SUPERVISORS),
        features.Link("Compliance", 12, "Retention", "retention", SUPERVISORS),
    )
    housekeeping = {
        "reviews.retention.erasure.tasks.follow_up": 600,
        "reviews.retention.erasure.search.return_waiting": 60,
        "reviews.retention.expiry.sweep_if_due": 3600,
        "reviews.retention.erasure.actions.remind": 3600,
        "reviews.retention.inventory.scan_new_logs": 60,
    }

    def ready(self) -> None:
        signals.logs_staged.connect(on_logs_staged)
        signals.logs_arrived.connect(on_logs_arrived)
        signals.erased_logs_found.connect(on_erased_logs_found)


def on_start() -> None:
    """Deletes again whatever a restore of the database has brought back."""
    from apeportal.workspaces.models import Workspace
    from reviews.retention import ledger

    sweep_scratch()
    for workspace in Workspace.objects.all():
        if not ledger.is_applied(workspace):
            from reviews.retention.deletion import reapply_ledger

            reapply_ledger(workspace)


def _has_erased(workspace: "Workspace") -> bool:
    from reviews.retention.models import Deletion

    return Deletion.objects.of(workspace).filter(cause=Deletion.Cause.ERASURE).exists()


def on_logs_staged(workspace: "Workspace", prepared: Sequence["PreparedLog"], **_: Any) -> None:
    if _has_erased(workspace):
        from reviews.retention.successors import mark_openings

        mark_openings(workspace, prepared)


def on_logs_arrived(actor: Actor, logs: Sequence["Log"], prepared: Mapping[str, "PreparedLog"], **_: Any) -> object:
    if _has_erased(actor.workspace):
        from reviews.retention.successors import restrict_repeats

        restrict_repeats(actor, logs, prepared)
    return signals.RETENTION_HAS_ACTED


def on_erased_logs_found(actor: Actor, connection: "Connection", digests: list[str], **_: Any) -> object:
    from reviews.retention.registry_copies import erase_latecomers

    erase_latecomers(actor, connection, digests)
    return signals.RETENTION_HAS_ACTED
