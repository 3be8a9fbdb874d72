"""Importing every envelope and log in a folder, a registry or a set of uploaded files.

`Import.run` is the whole path. For each batch of files:

1. `pipeline.examine_all` fetches and reads them in helper processes, with no lock.
2. `logs.staging` writes the logs' encrypted bodies to the log store, and takes the write lock.
3. In one transaction under the write lock, `logs.store_logs` and `index.store_evidence` save and index them,
   `revisions.revise` carries the change to their subjects, and `copies.note_copies` records where they came from.

`apeportal.wiring` has what higher packages add to these steps.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.conf import settings
from django.db import connection

from apeportal import wiring
from apeportal.core.batching import batches, groups
from apeportal.core.text import storable
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.changes import CHANGE_FORMAT
from evidence.records.copies import VANISHED, erased_among, mark_altered, note_copies
from evidence.records.doubts import Doubt, altered_logs, doubtful_envelopes
from evidence.records.identities import pin_repositories
from evidence.records.index import store_evidence
from evidence.records.logs import staging, store_logs
from evidence.records.models import (
    Citation,
    Component,
    Copy,
    Envelope,
    Log,
    Origin,
    Session,
    Statement,
    StatementSubject,
    Subject,
)
from evidence.records.parse import Examined
from evidence.records.pipeline import examine_all
from evidence.records.revocation import revoke_evidence
from evidence.records.tally import Count, PartlyRead, Rejection, Tally
from evidence.records.uploaders import IMPORTERS, require_own_repositories
from evidence.records.uploads import Uploads
from evidence.records.verification import Keyring
from evidence.registries.folder import Folder
from evidence.registries.protocol import REVOKED, Entry, Source

FILES_PER_BATCH = 1000
ENTRIES_PER_LOOKUP = 5000


class Import:
    """One pass over a source, which reads every file. `labels` gives a `repository` or an `owner` to new logs.

    A sync is the subclass `evidence.sync.pull.Pull`, which overrides `run`, `select`, `take_all` and
    `note_files`.
    """

    def __init__(
        self,
        actor: Actor,
        source: Source,
        *,
        progress: Callable[[int], Any] | None = None,
        labels: dict[str, str] | None = None,
    ) -> None:
        actor.require(*IMPORTERS)
        self.actor = actor
        self.source = source
        self.progress = progress
        self.labels = labels or {}
        self.tally = Tally()
        self.files = 0
        # By path, why a file or a part of it was not taken.
        self.refused: dict[str, list[str]] = {}
        self.formats: Counter[str] = Counter()
        self.partly_read: list[PartlyRead] = []
        self._paths: set[str] = set()
        self._doubts: list[Doubt] = []
        self._new_when_analysed = 0

    def run(self) -> Tally:
        self.take_all(self._list_entries())
        self.take(self._refused_but_cited(), cited=True)
        with self.actor.acting(*IMPORTERS, on=()):
            if self.files:
                mark_altered(self.actor.workspace, Log.objects.all())
        self._analyse_tables(growth=1.2)
        for path, reasons in self.refused.items():
            self.tally.rejected += [Rejection(path, storable(reason)) for reason in reasons]
        return self.tally

    def _list_entries(self) -> Iterator[Entry]:
        for group in batches(self.source.list(), ENTRIES_PER_LOOKUP):
            yield from self.select(group)

    def select(self, entries: list[Entry]) -> list[Entry]:
        """Which of these listed files are to be read."""
        return entries

    def take_all(self, entries: Iterable[Entry]) -> None:
        self.take(entries, on_every_core=isinstance(self.source, Folder))

    def take(self, entries: Iterable[Entry], *, cited: bool = False, on_every_core: bool = False) -> None:
        """Reads these files and stores them, batch by batch. With `cited`, each is a log whatever it holds."""
        keyring = Keyring(self.actor.workspace)
        files = examine_all(
            self.source,
            entries,
            settings.APE_PREDICATE_TYPES,
            keyring.public_keys,
            cited=cited,
            remote=not isinstance(self.source, Folder | Uploads),
            on_every_core=on_every_core,
            screens=not self._is_known_source(),  # otherwise most of its logs may be stored already
        )
        for batch in groups(files, FILES_PER_BATCH, lambda file: file.entry.size):
            for item in (item for file in batch for item in file.evidence):
                keyring.identities(item.envelope)  # remembered, and so done outside the lock
            pin_repositories(self.actor, keyring)
            self._store(batch)
            self.count_files(len(batch))

    def _store(self, batch: list[Examined]) -> None:
        workspace = self.actor.workspace
        logs = []
        evidence = []
        for file in batch:
            evidence += file.evidence
            if file.log:
                facts = file.log.facts
                facts.repository = self.labels.get("repository") or facts.repository
                facts.owner = self.labels.get("owner") or facts.owner
                logs.append(file.log)
                self.formats[facts.format] += 1
                if facts.unreadable_records or facts.unknown_records:
                    path = storable(file.entry.path)
                    self.partly_read.append(PartlyRead(path, facts.unreadable_records, facts.unknown_records))

        require_own_repositories(self.actor, (item.claims for item in evidence))
        with staging(self.actor, logs, *IMPORTERS) as staged:
            new_logs = store_logs(self.actor, staged)
            new_envelopes = {envelope.digest for envelope in store_evidence(workspace, evidence)}
            if revoked := [item.envelope.digest for f in batch if f.entry.stamp == REVOKED for item in f.evidence]:
                revoke_evidence(self.actor, self.source.url, revoked)
            self.note_files(batch)
            if new_logs or new_envelopes:
                record(self.actor, "import", self.source.url, evidence=len(new_envelopes), logs=len(new_logs))

        self.tally.evidence += Count(new=len(new_envelopes), known=len(evidence) - len(new_envelopes))
        changes = sum(log.facts.format == CHANGE_FORMAT for log in logs)
        new_changes = sum(log.format == CHANGE_FORMAT for log in new_logs)
        known_changes = changes - new_changes
        self.tally.changes += Count(new=new_changes, known=known_changes)
        self.tally.logs += Count(new=len(new_logs) - new_changes, known=len(logs) - len(new_logs) - known_changes)
        self._doubts += doubtful_envelopes(workspace, batch, new_envelopes)
        for file in batch:
            path = storable(file.entry.path)
            self._paths.add(path)
            self.refused.pop(path, None)
            if file.refusals:
                self.refused[path] = file.refusals

    def note_files(self, batch: list[Examined]) -> None:
        """Records where these files are, in the transaction that stores them."""
        # The address of a new source that has only erased logs may name the person.
        if not self._is_known_source() and erased_among(self.actor.workspace.pk, batch) == {f.digest for f in batch}:
            return
        wiring.note_drift(self.actor, self.origin, batch)
        note_copies(self.origin, batch)

    def count_files(self, files: int) -> None:
        self.files += files
        self._analyse_tables(growth=3)
        if self.progress:
            self.progress(self.files)

    def doubts(self) -> list[Doubt]:
        """The files of this pass that are altered or unverified. Call it after `run`."""
        logs = altered_logs(self.origin, self._paths) if self._is_known_source() else ()
        return sorted({*self._doubts, *logs})

    @functools.cached_property
    def origin(self) -> Origin:
        """The source's row, which is stored on first use."""
        return Origin.objects.get_or_create(workspace=self.actor.workspace, url=self.source.url)[0]

    def _is_known_source(self) -> bool:
        return Origin.objects.of(self.actor.workspace).filter(url=self.source.url).exists()

    def _refused_but_cited(self) -> list[Entry]:
        """Files that were not taken as logs, and that evidence turns out to cite."""
        if not self._is_known_source():
            return []
        logs = Log.objects.of(self.actor.workspace)
        copies = self.origin.copies.exclude(stamp=VANISHED)
        refused = copies.filter(path__among=self.refused, digest__in=logs.values("digest"))
        awaited = copies.filter(digest__in=logs.filter(state__in=Log.ABSENT).values("digest"))
        paths = {*refused.values_list("path", flat=True), *awaited.values_list("path", flat=True)}
        if not paths:
            return []
        return [entry for entry in self.source.list() if storable(entry.path) in paths]

    def _analyse_tables(self, growth: float) -> None:
        """Refreshes PostgreSQL's statistics, once the number of new rows has grown by this factor.

        Tables grow faster than autovacuum notices, and plans made for small tables are slow on large ones.
        """
        new = self.tally.logs.new + self.tally.evidence.new
        if new >= max(FILES_PER_BATCH, self._new_when_analysed * growth):
            tables = (StatementSubject, Citation, Component, Copy, Envelope, Log, Session, Statement, Subject)
            with connection.cursor() as cursor:
                cursor.execute("ANALYZE (SKIP_LOCKED) " + ", ".join(model._meta.db_table for model in tables))
            self._new_when_analysed = new
