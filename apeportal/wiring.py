"""The only calls from a lower package up into a higher one: at start-up, for rights and incidents, and in an import.

They are written out here, where a signal would be switched off in silence by a rename. Each imports its package when
called, since that package imports the caller, and so that a command loads only what it needs.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from apeportal.core.home import sweep_scratch
from apeportal.db.prepared import execute
from apeportal.db.sight import Sight
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace

if TYPE_CHECKING:
    from apeportal.accounts.models import User
    from evidence.impact.models import Incident
    from evidence.records.models import Log, Origin
    from evidence.records.parse import Examined
    from evidence.records.prepared import PreparedLog
    from evidence.sync.models import Connection


def finish_start_up() -> None:
    """Deletes again whatever a restore or a killed process left. Every command runs it, so keep it quick."""
    from reviews.retention import ledger

    sweep_scratch()
    for workspace in Workspace.objects.all():
        if not ledger.is_applied(workspace):
            from reviews.retention.deletion import reapply_ledger

            reapply_ledger(workspace)


def apply_rights(actor: Actor, user: "User") -> None:
    """Takes from a person what their rights no longer allow. Call it inside the act that changes or removes them."""
    from reviews.desk.actions import release_claims_of

    release_claims_of(actor, user)


def read_limit(typed: Iterable[str]) -> list[str]:
    """Checks the repository patterns that a role is to be limited to. A lone `*` is no limit."""
    from evidence.formats.patterns import EVERYTHING, read_patterns

    patterns = read_patterns(typed)
    return [] if EVERYTHING in patterns else sorted(patterns)


def sight_of(workspace: Workspace, limit: tuple[str, ...]) -> Sight:
    """What someone with these repository patterns sees."""
    from reviews.rights.sight import RepositorySight

    return RepositorySight(workspace, limit)


def _has_erased(workspace: Workspace) -> bool:
    from reviews.retention.models import Deletion

    any_erasure = "SELECT 1 FROM retention_deletion WHERE workspace_id = %s AND cause = %s LIMIT 1"
    return bool(execute(any_erasure, [workspace.pk, Deletion.Cause.ERASURE.value]).fetchone())


def prepare_new_logs(workspace: Workspace, prepared: Sequence["PreparedLog"]) -> None:
    """Does the reading that `admit_new_logs` needs. Call it before the write lock is taken."""
    if prepared and _has_erased(workspace):
        from reviews.retention.successors import mark_openings

        mark_openings(workspace, prepared)


def are_logs_prepared(workspace: Workspace, prepared: Sequence["PreparedLog"]) -> bool:
    """Whether `prepare_new_logs` has nothing left to read."""
    if prepared and _has_erased(workspace):
        from reviews.retention.successors import unread_openings

        return not unread_openings(workspace, prepared)
    return True


def admit_new_logs(actor: Actor, logs: Sequence["Log"], prepared: Mapping[str, "PreparedLog"]) -> None:
    """Queues their findings, and restricts those that repeat an erased session. Call it in the import's transaction."""
    from reviews.assessments.findings import queue_new_logs

    queue_new_logs(actor, logs, prepared)
    if _has_erased(actor.workspace):
        from reviews.retention.successors import restrict_repeats

        restrict_repeats(actor, logs, prepared)


def revise_for_receipts(workspace: Workspace, statements: Collection[int]) -> None:
    """Makes stale the verdicts that wait for any receipts among these statements."""
    from evidence.runtime.receipts import revise_awaiting

    revise_awaiting(workspace, statements)


def index_releases(workspace: Workspace, statements: Collection[int]) -> None:
    """Adds or removes the histories, builds and deployments that these statements give, as their trust now stands."""
    from evidence.releases.index import index_statements

    index_statements(workspace, statements)


def revise_for_new_components(workspace: Workspace) -> None:
    """Makes verdicts stale if newly catalogued servers or tools change what an open incident matches."""
    from evidence.impact.incidents import revise_for_incidents

    revise_for_incidents(workspace)


def note_incident(incident: "Incident") -> None:
    """Lets what an open incident keeps outlast a restore. Call it inside the act that opens or closes it."""
    from reviews.retention import keeping_ledger

    keeping_ledger.note_incident(incident)


def note_drift(actor: Actor, origin: "Origin", files: list["Examined"]) -> None:
    """Notes which of these files have changed, if the import is reading a connected registry."""
    from evidence.sync.pull import note_drift_of_import

    note_drift_of_import(actor, origin, files)


def erase_from_registry(actor: Actor, connection: "Connection", digests: list[str]) -> None:
    """Deletes the erased logs that a sync has found in a registry, unless they are held."""
    from reviews.retention.registry_copies import erase_latecomers

    erase_latecomers(actor, connection, digests)
