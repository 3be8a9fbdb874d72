"""Files that changed or vanished after the portal had read them. What the portal holds is never touched."""

from collections.abc import Sequence

from apeportal.notices.models import Topic
from apeportal.notices.sending import notify
from apeportal.text import storable
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.records.copies import VANISHED, mark_altered
from evidence.records.examining import Examined
from evidence.records.models import Copy, Log
from evidence.sync.models import Connection, Drift


def _has_only_grown(log: Log, file: Examined) -> bool:
    """A session that was still being written, and that no evidence cites."""
    if log.cited or not file.log or not log.claimed_id:
        return False
    return file.log.facts["claimed_id"] == log.claimed_id and file.log.size > log.size


def _note(actor: Actor, connection: Connection, changes: Sequence[tuple[Copy, Examined | None]]) -> int:
    """Each copy as it was, with the file now in its place. Returns how many new drifts that makes."""
    digests, paths = [copy.digest for copy, _ in changes], [copy.path for copy, _ in changes]
    logs = {log.digest: log for log in Log.objects.of(actor.workspace).filter(digest__in=digests)}
    standing = {drift.path: drift for drift in connection.drifts.filter(state=Drift.State.OPEN, path__in=paths)}
    new = []
    for copy, file in changes:
        found, log = file.digest if file else "", logs.get(copy.digest)
        if drift := standing.get(copy.path):
            if found == drift.expected:
                drift.state = Drift.State.RESTORED
            else:
                drift.found = found
        deleted = log and log.state in Log.DELETED
        if found == copy.digest or (copy.refusal and not log) or (deleted and not found):
            continue
        # Every overwritten log gets a row, reported or not, by which an erasure finds its older versions.
        quiet = drift or deleted or copy.stamp == VANISHED or (log and file and _has_only_grown(log, file))
        if log or not quiet:
            state = Drift.State.SUPERSEDED if quiet else Drift.State.OPEN
            place = {"workspace": actor.workspace, "connection": connection, "path": copy.path}
            new.append(Drift(**place, expected=copy.digest, found=found, state=state))
    Drift.objects.bulk_update(standing.values(), ["state", "found"])
    if reported := [drift.expected for drift in Drift.objects.bulk_create(new) if drift.state == Drift.State.OPEN]:
        record(actor, "registry.drift", connection.name, digests=reported)
    return len(reported)


def note_changes(actor: Actor, connection: Connection, batch: Sequence[Examined]) -> int:
    """Call under the write lock, before the copies' rows are brought up to date."""
    files = {storable(file.entry.path): file for file in batch if file.digest}
    before = connection.copies.filter(path__among=files).exclude(digest="")
    changes = [(c, files[c.path]) for c in before if c.digest != files[c.path].digest or c.stamp == VANISHED]
    return _note(actor, connection, changes) if changes else 0


def note_vanished(actor: Actor, connection: Connection, copies: Sequence[Copy]) -> int:
    with actor.acting():
        connection.require_connected()
        new = _note(actor, connection, [(copy, None) for copy in copies])
        Copy.objects.filter(pk__in=[copy.pk for copy in copies]).update(stamp=VANISHED)
        mark_altered(actor.workspace, Log.objects.filter(state=Log.State.ALTERED))
        # The portal's own evidence is published again.
        connection.publications.filter(envelope__digest__in=[copy.digest for copy in copies]).delete()
    return new


def announce(connection: Connection, count: int) -> None:
    if count:
        title, body = f"Registry {connection.name} has drifted", f"Files changed or vanished: {count:,}."
        notify(connection.workspace, Topic.REGISTRIES, title, body, connection.get_absolute_url())


def accept(actor: Actor, connection: Connection, up_to: int) -> int:
    """Closes the open drifts as far as the one with id `up_to`, so that none is closed unseen."""
    with actor.acting(Role.ADMIN):
        count = connection.drifts.filter(state=Drift.State.OPEN, pk__lte=up_to).update(state=Drift.State.ACCEPTED)
        if count:
            record(actor, "registry.accept-drift", connection.name, files=count)
    return count
