"""Importing everything in a source: examine in parallel, then store in batches."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.db import connection

from apeportal.batching import batches
from apeportal.text import storable
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.records.copies import VANISHED, copies_read, erased_among, hidden_path, mark_altered, note_copies
from evidence.records.doubts import Doubt, altered_logs, doubtful_envelopes
from evidence.records.examining import Examined, fetch_and_examine
from evidence.records.intake import IMPORTERS
from evidence.records.logs import staging, store_logs
from evidence.records.models import (
    ERASED,
    About,
    Citation,
    Component,
    Copy,
    Envelope,
    Log,
    Origin,
    Session,
    Statement,
    Subject,
)
from evidence.records.reading_ahead import examine_all, groups
from evidence.records.standing import Keyring
from evidence.records.statements import store_evidence
from evidence.records.uploads import Uploads
from evidence.registries.folder import Folder
from evidence.registries.protocol import Entry, Source

FILES_PER_BATCH = 1000


@dataclass
class Tally:
    evidence: dict[str, int] = field(default_factory=lambda: {"new": 0, "known": 0})
    logs: dict[str, int] = field(default_factory=lambda: {"new": 0, "known": 0})
    rejected: list[dict[str, str]] = field(default_factory=list)

    def __add__(self, other: "Tally") -> "Tally":
        evidence = {name: number + other.evidence[name] for name, number in self.evidence.items()}
        logs = {name: number + other.logs[name] for name, number in self.logs.items()}
        return Tally(evidence, logs, self.rejected + other.rejected)

    def __str__(self) -> str:
        lines = [f"Rejected {file['source']}: {file['reason']}" for file in self.rejected]
        summary = "Evidence: {new} new, {known} known.".format(**self.evidence)
        summary += " Logs: {new} new, {known} known.".format(**self.logs)
        return "\n".join([*lines, f"{summary} Rejected: {len(self.rejected)}."])


class Import:
    """One pass over a source. With `only_changed`, files that are as they were last time are not fetched.

    `labels` gives a `repository` or an `owner` to new logs.
    """

    def __init__(
        self,
        actor: Actor,
        source: Source,
        *,
        only_changed: bool = False,
        progress: Callable[[int], Any] | None = None,
        labels: dict[str, str] | None = None,
    ) -> None:
        actor.require(*IMPORTERS)
        self.actor, self.source, self.only_changed, self.progress = actor, source, only_changed, progress
        self.tally, self.files, self.analysed_at = Tally(), 0, 0
        self.labels = {name: value for name, value in (labels or {}).items() if value}
        self.refused: dict[str, list[str]] = {}
        self._paths: set[str] = set()
        self._doubtful_envelopes: list[Doubt] = []

    @functools.cached_property
    def origin(self) -> Origin:
        """Stored on first use. The address of a source that has only erased logs may name the person."""
        return Origin.objects.get_or_create(workspace=self.actor.workspace, url=self.source.url)[0]

    def _is_known_source(self) -> bool:
        return Origin.objects.of(self.actor.workspace).filter(url=self.source.url).exists()

    def run(self) -> Tally:
        self._take_all(self._entries())
        self.take(self._cited_strays(), cited=True)
        with self.actor.acting(*IMPORTERS):
            if self.files:
                mark_altered(self.actor.workspace, Log.objects.all())
        self._analyse(growth=1.2)
        self.tally.rejected = [
            {"source": path, "reason": storable(reason)} for path, reasons in self.refused.items() for reason in reasons
        ]
        return self.tally

    def doubts(self) -> list[Doubt]:
        """Call after `run`."""
        logs = altered_logs(self.origin, self._paths) if self._is_known_source() else ()
        return sorted({*self._doubtful_envelopes, *logs})

    def _entries(self) -> Iterator[Entry]:
        for group in batches(self.source.list(), 5000):
            if self.only_changed:
                self._drop_unchanged(group)
            yield from group

    @functools.cached_property
    def _hides_paths(self) -> bool:
        return self.origin.copies.filter(path__startswith=ERASED).exists()

    def _known_copies(self, paths: list[str]) -> dict[str, tuple[str, str, str, str, int, int]]:
        copies = self.origin.copies.filter(path__among=paths).exclude(stamp="")
        return {row[0]: row for row in copies.values_list("path", "stamp", "digest", "refusal", "pk", "envelopes")}

    def _drop_unchanged(self, entries: list[Entry]) -> None:
        paths = [storable(entry.path) for entry in entries]
        known = self._known_copies(paths)
        if self._hides_paths:
            hidden = {hidden_path(path): path for path in paths if path not in known}
            known |= {hidden[stand_in]: row for stand_in, row in self._known_copies(list(hidden)).items()}
        self._still_listed([row[4] for row in known.values()])
        changed, digests = [], []
        for path, entry in zip(paths, entries, strict=True):
            if not (row := known.get(path)) or row[1] != entry.stamp:
                changed.append(entry)
                continue
            self.tally.evidence["known"] += row[5]
            if row[3]:
                self.refused[path] = [row[3]]
            else:
                digests.append(row[2])
        entries[:] = changed
        logs = set(Log.objects.of(self.actor.workspace).filter(digest__among=digests).values_list("digest", flat=True))
        self.tally.logs["known"] += sum(digest in logs for digest in digests)

    def _still_listed(self, copy_ids: list[int]) -> None:
        """For a sync, which reports the files that are not."""

    def _note(self, batch: list[Examined]) -> None:
        if not self._is_known_source() and erased_among(self.actor.workspace.pk, batch) == {f.digest for f in batch}:
            return
        copies_read.send(Import, actor=self.actor, origin=self.origin, files=batch)
        note_copies(self.origin, batch)

    def _cited_strays(self) -> list[Entry]:
        """Files that were not taken as logs, and that evidence turns out to cite."""
        if not self._is_known_source():
            return []
        logs = Log.objects.of(self.actor.workspace)
        refused = self.origin.copies.filter(path__among=self.refused, digest__in=logs.values("digest"))
        awaited = self.origin.copies.filter(digest__in=logs.filter(state__in=Log.ABSENT).values("digest"))
        strays = (copies.exclude(stamp=VANISHED) for copies in (refused, awaited))
        paths = {path for copies in strays for path in copies.values_list("path", flat=True)}
        return [entry for entry in self.source.list() if storable(entry.path) in paths] if paths else []

    def _take_all(self, entries: Iterable[Entry]) -> None:
        self.take(entries, in_processes=isinstance(self.source, Folder))

    def take(self, entries: Iterable[Entry], *, cited: bool = False, in_processes: bool = False) -> None:
        keys = [key.public for key in Keyring(self.actor.workspace).keys]
        examine = functools.partial(fetch_and_examine, self.source, settings.APE_PREDICATE_TYPES, keys, cited)
        remote = not isinstance(self.source, Folder | Uploads)
        files = examine_all(examine, entries, remote=remote, in_processes=in_processes)
        for batch in groups(files, FILES_PER_BATCH, lambda file: file.entry.size):
            self._store(batch)
            self._count(len(batch))

    def _count(self, files: int) -> None:
        self.files += files
        self._analyse(growth=3)
        if self.progress:
            self.progress(self.files)

    def _store(self, batch: list[Examined]) -> None:
        workspace = self.actor.workspace
        logs, evidence = [file.log for file in batch if file.log], [item for file in batch for item in file.evidence]
        for log in logs:
            log.facts |= self.labels
        with staging(workspace, logs) as staged, self.actor.acting(*IMPORTERS):
            new_logs = len(store_logs(self.actor, staged))
            new_envelopes = {envelope.digest for envelope in store_evidence(workspace, evidence)}
            new_evidence = len(new_envelopes)
            self._note(batch)
            if new_logs or new_evidence:
                record(self.actor, "import", self.source.url, evidence=new_evidence, logs=new_logs)
        self.tally += Tally(
            {"new": new_evidence, "known": len(evidence) - new_evidence},
            {"new": new_logs, "known": len(logs) - new_logs},
        )
        self._doubtful_envelopes += doubtful_envelopes(workspace, batch, new_envelopes)
        for file in batch:
            self._paths.add(storable(file.entry.path))
            self.refused.pop(storable(file.entry.path), None)
            if file.refusals:
                self.refused[storable(file.entry.path)] = file.refusals

    def _analyse(self, growth: float) -> None:
        """Tables grow faster than autovacuum notices, and plans made for small tables are slow on large ones."""
        new = self.tally.logs["new"] + self.tally.evidence["new"]
        if new >= max(FILES_PER_BATCH, self.analysed_at * growth):
            tables = (About, Citation, Component, Copy, Envelope, Log, Session, Statement, Subject)
            with connection.cursor() as cursor:
                cursor.execute("ANALYZE (SKIP_LOCKED) " + ", ".join(model._meta.db_table for model in tables))
            self.analysed_at = new
