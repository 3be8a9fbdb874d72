"""One sync's pass over a registry: an import of what has changed, which also notices what has gone."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from django.conf import settings
from django.db.models import Max

from apeportal import wiring
from apeportal.core.batching import batches, groups
from apeportal.core.text import storable
from apeportal.errors import NotFound, Refusal
from apeportal.jobs.parts import has_helpers, spread
from apeportal.workspaces.actors import Actor
from evidence.formats.changes import CHANGE_FORMAT
from evidence.records.copies import TO_BE_READ_AGAIN, VANISHED, erased_among, hidden_path, note_copies
from evidence.records.ingest import Import
from evidence.records.models import ERASED, Copy, Log, Origin
from evidence.records.parse import Examined
from evidence.records.revocation import revoke_evidence
from evidence.records.tally import Tally
from evidence.registries.folder import Folder
from evidence.registries.protocol import REVOKED, Entry
from evidence.sync.drift import announce, note_changes, note_vanished
from evidence.sync.failures import Guarded, Troubles
from evidence.sync.models import Connection

# For confirming that files have vanished.
BATCH = 500
THREADS = 8


def _latecomers(connection: Connection, files: list[Examined]) -> set[str]:
    """The digests of those files that are erased logs, if this registry allows erasing."""
    return erased_among(connection.workspace_id, files) if connection.erases else set()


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
