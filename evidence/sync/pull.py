"""One sync's pass over a registry: an import of what has changed, which also notices what has gone."""

import dataclasses
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.conf import settings
from django.db.models import Max

from apeportal.core.batching import batches
from apeportal.core.text import storable
from apeportal.errors import Forbidden, NotFound, Refusal, Unavailable
from apeportal.jobs.parts import has_helpers, spread
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.values import Json
from evidence.records.copies import TO_BE_READ_AGAIN, VANISHED, mark_altered, note_copies
from evidence.records.ingest import Import, Tally
from evidence.records.models import Copy, Log, Origin
from evidence.records.parse import Examined, groups
from evidence.records.signals import erased_logs_found, send_requiring_retention
from evidence.registries.folder import Folder
from evidence.registries.protocol import Entry, Registry, Throttled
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


MOST_FAILURES_IN_A_ROW = 16
BATCH, THREADS = 500, 8


class Guarded:
    """A remote registry that is no longer asked once it is down or busy. What it gave until then is still stored."""

    def __init__(self, registry: Registry) -> None:
        self.registry, self.url = registry, registry.url
        self.stopped: Refusal | None = None
        self.failures, self.in_a_row, self.first_failure = 0, 0, ""

    def list(self) -> Iterator[Entry]:
        try:
            yield from itertools.takewhile(lambda _: not self.stopped, self.registry.list())
        except Refusal as refusal:
            self.stopped = refusal

    def fetch(self, path: str) -> bytes:
        if self.stopped:
            raise Unavailable("The sync stopped before it, and will try it again.")
        try:
            data = self.registry.fetch(path)
        except (Unavailable, Forbidden) as refusal:
            self.failures, self.in_a_row = self.failures + 1, self.in_a_row + 1
            self.first_failure = self.first_failure or str(refusal)
            # Files that may not be read are passed over, or they would keep every sync from reaching the rest.
            if isinstance(refusal, Throttled) or (
                isinstance(refusal, Unavailable) and self.in_a_row >= MOST_FAILURES_IN_A_ROW
            ):
                self.stopped = refusal
            raise
        self.in_a_row = 0
        return data

    def troubles(self) -> Json:
        pause = self.stopped.seconds if isinstance(self.stopped, Throttled) else 0
        return {"failures": self.failures, "first": self.first_failure, "stop": str(self.stopped or ""), "pause": pause}

    def learn(self, troubles: Json) -> None:
        """Of what another worker met."""
        self.failures += troubles["failures"]
        self.first_failure = self.first_failure or troubles["first"]
        if troubles["stop"]:
            self.stopped = Throttled(troubles["pause"]) if troubles["pause"] else Unavailable(troubles["stop"])

    def raise_failure(self) -> None:
        if self.stopped:
            raise self.stopped
        if self.failures:
            raise Unavailable(f"Files not fetched: {self.failures:,}. They will be tried again. {self.first_failure}")


def _latecomers(connection: Connection, files: list[Examined]) -> set[str]:
    if not connection.erases:
        return set()
    erased = Log.objects.of(connection.workspace).filter(state__in=(Log.State.ERASED, Log.State.REDACTED))
    return set(erased.filter(digest__in=[file.digest for file in files]).values_list("digest", flat=True))


def on_import(actor: Actor, origin: Origin, files: list[Examined], **_: Any) -> None:
    """A sync would take these files for unchanged. An import deletes nothing, so it leaves latecomers to the sync."""
    if connection := Connection.objects.of(actor.workspace).filter(url=origin.url).first():
        announce(connection, note_changes(actor, connection, files))
        latecomers = _latecomers(connection, files)
        for file in files:
            if file.digest in latecomers:
                file.entry = file.entry._replace(stamp=TO_BE_READ_AGAIN)


class Pull(Import):
    def __init__(self, actor: Actor, connection: Connection, progress: Callable[[int], Any] | None) -> None:
        registry = connection.open()
        self.guard = None if isinstance(registry, Folder) else Guarded(registry)
        super().__init__(actor, self.guard or registry, only_changed=True, progress=progress)
        self.connection, self.listed, self.drifted = connection, 0, 0
        self.latecomers: set[str] = set()
        # One byte for each id of a copy that was known before this pass, set once the listing has named it.
        self.seen = bytearray()

    def _entries(self) -> Iterator[Entry]:
        # The rows of failed fetches say nothing of a file's bytes, and this pass writes them anew.
        self.origin.copies.filter(digest="").delete()
        self.seen = bytearray((Copy.objects.aggregate(last=Max("pk"))["last"] or 0) + 1)
        return super()._entries()

    def _take_all(self, entries: Iterable[Entry]) -> None:
        if has_helpers(self.actor):
            self._take_on_workers(entries)
        else:
            super()._take_all(entries)

    def _take_on_workers(self, entries: Iterable[Entry]) -> None:
        parts = groups(entries, settings.PART_SIZE, lambda entry: entry.size)
        # As JSON text, which can spell a file name that PostgreSQL's own JSON cannot.
        for result in spread(self.actor, pull_part, (json.dumps([self.connection.pk, part]) for part in parts)):
            taken = json.loads(result)
            self.tally += Tally(**taken["tally"])
            self.refused |= taken["refused"]
            self.drifted += taken["drifted"]
            if self.guard:
                self.guard.learn(taken["troubles"])
            self._count(taken["files"])

    def _drop_unchanged(self, entries: list[Entry]) -> None:
        self.listed += len(entries)
        super()._drop_unchanged(entries)

    def _still_listed(self, copy_ids: list[int]) -> None:
        for pk in copy_ids:
            if pk < len(self.seen):
                self.seen[pk] = True

    def _note(self, batch: list[Examined]) -> None:
        self.connection.require_connected()
        self.drifted += note_changes(self.actor, self.connection, batch)
        self.latecomers |= _latecomers(self.connection, batch)
        note_copies(self.origin, batch)

    def _is_gone(self, copy: Copy) -> bool:
        try:
            self.source.fetch(copy.path)
        except Refusal as refusal:
            return isinstance(refusal, NotFound)
        return False

    def _note_vanished(self) -> None:
        """A listing can be cut short or lag behind, so each absence is confirmed by asking for the file."""
        known = self.origin.copies.filter(pk__lt=len(self.seen)).exclude(stamp__in=["", VANISHED])
        unlisted = (pk for pk in known.values_list("pk", flat=True).iterator(20_000) if not self.seen[pk])
        with ThreadPoolExecutor(THREADS) as pool:
            for ids in batches(unlisted, BATCH):
                copies = list(Copy.objects.filter(pk__in=ids))
                if gone := list(itertools.compress(copies, pool.map(self._is_gone, copies))):
                    self.drifted += note_vanished(self.actor, self.connection, gone)

    def hand_over_latecomers(self) -> None:
        """Has retention delete the erased logs that this pass found in the registry. Only it knows the holds."""
        if self.latecomers:
            digests = sorted(self.latecomers)
            send_requiring_retention(
                erased_logs_found, Pull, actor=self.actor, connection=self.connection, digests=digests
            )

    def run(self) -> Tally:
        try:
            tally = super().run()
            if not (self.guard and self.guard.stopped):
                self._note_vanished()
        finally:
            announce(self.connection, self.drifted)
            self.hand_over_latecomers()
        if self.guard:
            self.guard.raise_failure()
        return tally


def pull_part(actor: Actor, share: str) -> str:
    connection_id, entries = json.loads(share)
    pull = Pull(actor, Connection.objects.of(actor.workspace).find(pk=connection_id), None)
    try:
        pull.take(itertools.starmap(Entry, entries))
    finally:
        pull.hand_over_latecomers()
    counts = {"files": pull.files, "tally": dataclasses.asdict(pull.tally), "drifted": pull.drifted}
    return json.dumps(counts | {"refused": pull.refused, "troubles": pull.guard and pull.guard.troubles()})
