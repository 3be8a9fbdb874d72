"""Drift: files in a registry that changed or vanished after they were read."""

from collections.abc import Sequence

from apeportal.core.text import storable
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.records.copies import VANISHED, mark_altered
from evidence.records.models import Copy, Log
from evidence.records.parse import Examined
from evidence.sync.models import Connection, Drift


def _has_only_grown(log: Log, file: Examined) -> bool:
    """Whether the file is a longer snapshot of a log that was still being written, and that no evidence cites."""
    if log.cited or not file.log or not log.claimed_id:
        return False
    return file.log.facts.claimed_id == log.claimed_id and file.log.size > log.size


def _note_drifts(actor: Actor, connection: Connection, changes: Sequence[tuple[Copy, Examined | None]]) -> int:
    """Records changes, each a copy as it was with the file now in its place. Returns how many new drifts are open."""
    digests = [copy.digest for copy, _ in changes]
    paths = [copy.path for copy, _ in changes]
    logs = {log.digest: log for log in Log.objects.of(actor.workspace).filter(digest__in=digests)}
    open_drifts = {drift.path: drift for drift in connection.drifts.filter(state=Drift.State.OPEN, path__in=paths)}
    new = []
    for copy, file in changes:
        found = file.digest if file else ""
        log = logs.get(copy.digest)
        drift = open_drifts.get(copy.path)
        if drift and found == drift.expected:
            drift.state = Drift.State.RESTORED
        elif drift:
            drift.found = found
        is_deleted = log and log.state in Log.DELETED
        if found == copy.digest or (copy.refusal and not log) or (is_deleted and not found):
            continue
        # Every overwritten log gets a row, reported or not, by which an erasure finds its older versions.
        is_quiet = drift or is_deleted or copy.stamp == VANISHED or (log and file and _has_only_grown(log, file))
        if log or not is_quiet:
            new.append(
                Drift(
                    workspace=actor.workspace,
                    connection=connection,
                    path=copy.path,
                    expected=copy.digest,
                    found=found,
                    state=Drift.State.SUPERSEDED if is_quiet else Drift.State.OPEN,
                )
            )
    Drift.objects.bulk_update(open_drifts.values(), ["state", "found"])
    Drift.objects.bulk_create(new)
    reported = [drift.expected for drift in new if drift.state == Drift.State.OPEN]
    if reported:
        record(actor, "registry.drift", connection.name, digests=reported)
    return len(reported)


def note_changes(actor: Actor, connection: Connection, batch: Sequence[Examined]) -> int:
    """Records the files that differ from what was known. Returns how many new drifts are open.

    Call it under the write lock, before the copies' rows are brought up to date.
    """
    files = {storable(file.entry.path): file for file in batch if file.digest}
    before = connection.copies.filter(path__among=files).exclude(digest="")
    changes = [(c, files[c.path]) for c in before if c.digest != files[c.path].digest or c.stamp == VANISHED]
    return _note_drifts(actor, connection, changes) if changes else 0


def note_vanished(actor: Actor, connection: Connection, copies: Sequence[Copy]) -> int:
    """Records that these files are gone from the registry. Returns how many new drifts are open."""
    with actor.acting():
        connection.require_connected()
        new = _note_drifts(actor, connection, [(copy, None) for copy in copies])
        Copy.objects.filter(pk__in=[copy.pk for copy in copies]).update(stamp=VANISHED)
        mark_altered(actor.workspace, Log.objects.filter(state=Log.State.ALTERED))
        # The portal's own evidence is published again.
        connection.publications.filter(envelope__digest__in=[copy.digest for copy in copies]).delete()
    return new


def announce(connection: Connection, count: int) -> None:
    """Sends a notice of this many new drifts, if there are any."""
    if count:
        title = f"Registry {connection.name} has drifted"
        body = f"Files changed or vanished: {count:,}."
        notify(connection.workspace, Topic.REGISTRIES, title, body, connection.get_absolute_url())
