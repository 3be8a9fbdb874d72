"""Taking in envelopes and logs: one at a time, or everything in a folder or registry."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.db import connection

from apeportal.core import budget
from apeportal.core.batching import batches
from apeportal.core.text import storable
from apeportal.errors import Gone, Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import read_digest
from evidence.formats.values import sha256
from evidence.records.copies import (
    UPLOADS,
    VANISHED,
    copies_read,
    erased_among,
    hidden_path,
    mark_altered,
    note_copies,
    stand_ins,
)
from evidence.records.index import store_evidence
from evidence.records.logs import find_log, staging, store_logs
from evidence.records.models import (
    ERASED,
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
    TrustedKey,
)
from evidence.records.parse import (
    Evidence,
    Examined,
    evidence_in,
    examine_all,
    fetch_and_examine,
    groups,
    prepare_log,
    refuse_crowded,
)
from evidence.records.verification import Keyring, purposes_for
from evidence.registries.folder import Folder
from evidence.registries.protocol import Entry, Source

ALTERED, UNVERIFIED = "altered", "unverified"


@dataclass(frozen=True, order=True)
class Doubt:
    """Altered files sort first."""

    status: str
    source: str
    reason: str


def _why_key_does_not_count(key: TrustedKey, item: Evidence, *, is_new: bool) -> str:
    if key.revoked_at:
        return f"It is signed by the key {key.name}, which is revoked."
    if key.retired_at and is_new:
        return f"It is signed by the key {key.name}, which was retired before it arrived."
    if purposes_for(item.claims).isdisjoint(key.purposes):
        return f"It is signed by the key {key.name}, which is not trusted for this kind of evidence."
    return ""


def _cause(keyring: Keyring, item: Evidence, *, is_new: bool) -> tuple[str, str] | None:
    if signers := keyring.signers(item.envelope):
        reasons = [_why_key_does_not_count(key, item, is_new=is_new) for key in signers]
        return (UNVERIFIED, reasons[0]) if all(reasons) else None
    if not item.envelope.signatures:
        return UNVERIFIED, "It has no signature."
    for key in keyring.keys:
        if any(keyid.encode() in item.envelope.raw for keyid in (key.public.keyid, key.public.fingerprint)):
            return ALTERED, f"It names the key {key.name}, but its signature does not match. It changed after signing."
    return UNVERIFIED, "No trusted key signed these bytes. Its key is not trusted here, or it changed after signing."


def doubtful_envelopes(workspace: Workspace, files: Sequence[Examined], new: Collection[str]) -> Iterator[Doubt]:
    """`new` has the digests of the envelopes that had not arrived before."""
    if not any(file.evidence for file in files):
        return
    keyring = Keyring(workspace)
    for file in files:
        for number, item in enumerate(file.evidence, 1):
            if cause := _cause(keyring, item, is_new=item.envelope.digest in new):
                status, reason = cause
                which = f"Envelope {number}: " if len(file.evidence) > 1 else ""
                yield Doubt(status, storable(file.entry.path), which + reason)


def altered_logs(origin: Origin, paths: Collection[str]) -> Iterator[Doubt]:
    """Those of the origin's files that stand in the place of a log which evidence cites with other bytes."""
    altered = Log.objects.of(origin.workspace).filter(state=Log.State.ALTERED)
    digests = dict(altered.values_list("pk", "digest"))
    for log_id, copies in stand_ins(origin.workspace, altered).items() if digests else ():
        reason = (
            f"Evidence cites log {digests[log_id][:10]} by this name, but these are other bytes. Send the original."
        )
        for path in {copy.path for copy in copies if copy.origin_id == origin.pk and copy.stamp != VANISHED}:
            if path in paths:
                yield Doubt(ALTERED, path, reason)


IMPORTERS = (Role.COLLECTOR, Role.ADMIN)


def receive_envelope(actor: Actor, data: bytes) -> tuple[Envelope, bool]:
    """The envelope's row, and whether it is new."""
    actor.require(*IMPORTERS)
    evidence = budget.run(evidence_in, data, settings.APE_PREDICATE_TYPES)
    Keyring(actor.workspace).signers(evidence.envelope)  # the arithmetic is remembered, and so done outside the lock
    with actor.acting(*IMPORTERS):
        if new := store_evidence(actor.workspace, [evidence]):
            mark_altered(actor.workspace, Log.objects.filter(citations__statement=new[0].statement))
            record(actor, "evidence.upload", new[0].digest)
    return new[0] if new else Envelope.objects.of(actor.workspace).get(digest=evidence.envelope.digest), bool(new)


def receive_log(actor: Actor, data: bytes, digest: str) -> tuple[Log, bool]:
    """The log's row, and whether it is new. Any format is taken, since the evidence that cites it comes after."""
    actor.require(*IMPORTERS)
    refuse_crowded(data)
    if (actual := sha256(data)) != read_digest(digest):
        raise Invalid(f"The sha256 of these bytes is {actual}, not {digest}.")
    with staging(actor.workspace, [prepare_log(data, actual)]) as staged, actor.acting(*IMPORTERS):
        if new := store_logs(actor, staged):
            record(actor, "log.upload", actual)
    log = new[0] if new else find_log(actor.workspace, actual)
    if log.state in Log.DELETED:
        raise Gone(f"This log was {log.state}, and cannot be brought back.")
    return log, bool(new)


class Uploads:
    url = UPLOADS

    def __init__(self, files: Iterable[tuple[str, bytes]]) -> None:
        self.files: dict[str, bytes] = {}
        for name, data in files:
            # Files from different folders may share a name.
            self.files[f"{name} ({len(self.files) + 1})" if name in self.files else name] = data

    def list(self) -> Iterator[Entry]:
        return (Entry(name, "", len(data)) for name, data in self.files.items())

    def fetch(self, path: str) -> bytes:
        return self.files[path]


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
            tables = (StatementSubject, Citation, Component, Copy, Envelope, Log, Session, Statement, Subject)
            with connection.cursor() as cursor:
                cursor.execute("ANALYZE (SKIP_LOCKED) " + ", ".join(model._meta.db_table for model in tables))
            self.analysed_at = new
