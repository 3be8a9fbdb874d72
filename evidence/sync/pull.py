"""One sync's pass over a registry: an import of what has changed, which also notices what has gone."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from django.conf import settings
from django.db.models import Max

from apeportal import wiring
from apeportal.core.batching import batches, groups
from apeportal.core.text import storable
from apeportal.errors import Forbidden, NotFound, Refusal, Unavailable
from apeportal.jobs.parts import has_helpers, spread
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.changes import CHANGE_FORMAT
from evidence.records.copies import TO_BE_READ_AGAIN, VANISHED, hidden_path, mark_altered, note_copies
from evidence.records.ingest import Import, Tally
from evidence.records.models import ERASED, Copy, Log, Origin
from evidence.records.parse import Examined
from evidence.records.revocation import revoke_evidence
from evidence.registries.folder import Folder
from evidence.registries.protocol import REVOKED, Entry, Registry, Throttled
from evidence.sync.models import Connection, Drift

MOST_FAILURES_IN_A_ROW = 16
# For confirming that files have vanished.
BATCH = 500
THREADS = 8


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


def accept(actor: Actor, connection: Connection, up_to: int) -> int:
    """Closes the open drifts as far as the one with id `up_to`, so that none is closed unseen."""
    with actor.acting(Role.ADMIN):
        count = connection.drifts.filter(state=Drift.State.OPEN, pk__lte=up_to).update(state=Drift.State.ACCEPTED)
        if count:
            record(actor, "registry.accept-drift", connection.name, files=count)
    return count


@dataclass
class Troubles:
    """The failures that one worker met at a registry."""

    failures: int
    first: str
    # Why it stopped asking, if it did, and for how many seconds the registry wants to be left alone.
    stop: str
    pause: float


class Guarded:
    """A remote registry that is no longer asked once it is down or busy. What it gave until then is still stored."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.url = registry.url
        self.stopped: Refusal | None = None
        self.failures = 0
        self.in_a_row = 0
        self.first_failure = ""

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
            self.failures += 1
            self.in_a_row += 1
            self.first_failure = self.first_failure or str(refusal)
            # Files that may not be read are passed over, or they would keep every sync from reaching the rest.
            if isinstance(refusal, Throttled) or (
                isinstance(refusal, Unavailable) and self.in_a_row >= MOST_FAILURES_IN_A_ROW
            ):
                self.stopped = refusal
            raise
        self.in_a_row = 0
        return data

    def troubles(self) -> Troubles:
        pause = self.stopped.seconds if isinstance(self.stopped, Throttled) else 0
        return Troubles(self.failures, self.first_failure, str(self.stopped or ""), pause)

    def add_troubles(self, troubles: Troubles) -> None:
        """Takes on what another worker met."""
        self.failures += troubles.failures
        self.first_failure = self.first_failure or troubles.first
        if troubles.stop:
            self.stopped = Throttled(troubles.pause) if troubles.pause else Unavailable(troubles.stop)

    def raise_failure(self) -> None:
        if self.stopped:
            raise self.stopped
        if self.failures:
            raise Unavailable(f"Files not fetched: {self.failures:,}. They will be tried again. {self.first_failure}")


def _latecomers(connection: Connection, files: list[Examined]) -> set[str]:
    """The digests of those files that are erased logs, if this registry allows erasing."""
    if not connection.erases:
        return set()
    erased = Log.objects.of(connection.workspace).filter(state__in=(Log.State.ERASED, Log.State.REDACTED))
    return set(erased.filter(digest__in=[file.digest for file in files]).values_list("digest", flat=True))


def note_drift_of_import(actor: Actor, origin: Origin, files: list[Examined]) -> None:
    """Notes the drift that an import of a connected registry meets, since a later sync would not see it.

    An import deletes nothing, so it marks erased logs for the next sync to read again.
    """
    if connection := Connection.objects.of(actor.workspace).filter(url=origin.url).first():
        announce(connection, note_changes(actor, connection, files))
        latecomers = _latecomers(connection, files)
        for file in files:
            if file.digest in latecomers:
                file.entry = file.entry._replace(stamp=TO_BE_READ_AGAIN)


class KnownCopy(NamedTuple):
    pk: int
    path: str
    stamp: str
    digest: str
    refusal: str
    envelopes: int


@dataclass
class PartResult:
    """What a worker did with its share of a pull."""

    files: int
    tally: Tally
    drifted: int
    refused: dict[str, list[str]]
    troubles: Troubles | None


class Pull(Import):
    """An import of a connected registry. It fetches only changed files, and notes what has drifted or vanished."""

    def __init__(self, actor: Actor, connection: Connection, progress: Callable[[int], Any] | None) -> None:
        registry = connection.open()
        self.guard = None if isinstance(registry, Folder) else Guarded(registry)
        super().__init__(actor, self.guard or registry, progress=progress)
        self.connection = connection
        self.listed = 0
        self.drifted = 0
        # The digests of erased logs that have turned up in the registry.
        self.latecomers: set[str] = set()
        # One byte for each id of a copy that was known before this pass, set once the listing has named it.
        self.seen = bytearray()

    def run(self) -> Tally:
        try:
            # The rows of failed fetches say nothing of a file's bytes, and this pass writes them anew.
            self.origin.copies.filter(digest="").delete()
            last_id = Copy.objects.aggregate(last=Max("pk"))["last"] or 0
            self.seen = bytearray(last_id + 1)
            tally = super().run()
            if not (self.guard and self.guard.stopped):
                self._note_vanished()
        finally:
            announce(self.connection, self.drifted)
            self.hand_over_latecomers()
        if self.guard:
            self.guard.raise_failure()
        return tally

    def select(self, entries: list[Entry]) -> list[Entry]:
        """The files that are new or changed. The rest are counted as known."""
        self.listed += len(entries)
        paths = [storable(entry.path) for entry in entries]
        known = self._known_copies(paths)
        if self._hides_paths:
            real_paths = {hidden_path(path): path for path in paths if path not in known}
            known |= {real_paths[hidden]: copy for hidden, copy in self._known_copies(list(real_paths)).items()}
        for listed in known.values():
            if listed.pk < len(self.seen):
                self.seen[listed.pk] = True

        self._note_revoked([known.get(path) for path, e in zip(paths, entries, strict=True) if e.stamp == REVOKED])

        changed = []
        digests = []
        for path, entry in zip(paths, entries, strict=True):
            copy = known.get(path)
            if copy is None or copy.stamp != entry.stamp:
                changed.append(entry)
                continue
            self.tally.evidence.known += copy.envelopes
            if copy.refusal:
                self.refused[path] = [copy.refusal]
            else:
                digests.append(copy.digest)
        logs = Log.objects.of(self.actor.workspace).filter(digest__among=digests)
        formats = dict(logs.values_list("digest", "format"))
        for digest in filter(formats.__contains__, digests):
            (self.tally.changes if formats[digest] == CHANGE_FORMAT else self.tally.logs).known += 1
        return changed

    def _note_revoked(self, copies: list[KnownCopy | None]) -> None:
        """By the digests that are known, since a registry may no longer serve what it has revoked."""
        if digests := [copy.digest for copy in copies if copy and copy.stamp != REVOKED]:
            with self.actor.acting():
                revoke_evidence(self.actor, self.connection.url, digests)

    @functools.cached_property
    def _hides_paths(self) -> bool:
        return self.origin.copies.filter(path__startswith=ERASED).exists()

    def _known_copies(self, paths: list[str]) -> dict[str, KnownCopy]:
        rows = self.origin.copies.filter(path__among=paths).exclude(stamp="").values_list(*KnownCopy._fields)
        return {copy.path: copy for copy in map(KnownCopy._make, rows)}

    def take_all(self, entries: Iterable[Entry]) -> None:
        if has_helpers(self.actor):
            self._take_on_workers(entries)
        else:
            super().take_all(entries)

    def _take_on_workers(self, entries: Iterable[Entry]) -> None:
        parts = groups(entries, settings.PART_SIZE, lambda entry: entry.size)
        # As JSON text, which can spell a file name that PostgreSQL's own JSON cannot.
        for answer in spread(self.actor, pull_part, (json.dumps([self.connection.pk, part]) for part in parts)):
            result = msgspec.convert(json.loads(answer), PartResult)
            self.tally += result.tally
            self.refused |= result.refused
            self.drifted += result.drifted
            if self.guard and result.troubles:
                self.guard.add_troubles(result.troubles)
            self.count_files(result.files)

    def note_files(self, batch: list[Examined]) -> None:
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
        """Records the files that the listing no longer names.

        A listing can be cut short or lag behind, so each absence is confirmed by asking for the file.
        """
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
            wiring.erase_from_registry(self.actor, self.connection, sorted(self.latecomers))


def pull_part(actor: Actor, share: str) -> str:
    """Takes one share of a pull's files, on another worker. Returns a `PartResult` as JSON."""
    connection_id, entries = json.loads(share)
    pull = Pull(actor, Connection.objects.of(actor.workspace).find(pk=connection_id), None)
    try:
        pull.take(itertools.starmap(Entry, entries))
    finally:
        pull.hand_over_latecomers()
    troubles = pull.guard.troubles() if pull.guard else None
    result = PartResult(pull.files, pull.tally, pull.drifted, pull.refused, troubles)
    return json.dumps(dataclasses.asdict(result))
