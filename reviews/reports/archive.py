"""Writing a report and its evidence as one zip, under a signed manifest."""

import hashlib
import time
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from django.db.models import Q, QuerySet
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.db.locks import writing
from apeportal.errors import Conflict, Forbidden, Gone, Unavailable
from apeportal.exports.tables import xlsx_chunks
from apeportal.jobs.models import Job, JobFile
from apeportal.storage import store
from evidence.formats.statements import Resource, statement
from evidence.formats.values import sha256
from evidence.offline.bundles import BUNDLE, EVIDENCE, KEYS, LOGS, MANIFEST, SUMS
from evidence.records.keys import sign_statement
from evidence.records.logs import body
from evidence.records.models import Envelope, Log
from reviews.reports.models import Export
from reviews.reports.pdf import typeset
from reviews.reports.report import Report
from reviews.reports.rows import TABLES
from reviews.reports.spools import Spool

PIECE = 4 * 2**20
PREFIX, SEARCHABLE = "zip-", "zip rows"
# Starts a piece that is not the whole zip, so that nothing tries to open it as one.
PART = b"part of a zip\n"


def stored_pieces(job: Job | None) -> QuerySet[JobFile]:
    return JobFile.objects.filter(job=job, name__startswith=PREFIX).order_by("pk")


def destroy_pieces(job: Job | None) -> None:
    if piece := stored_pieces(job).first() or JobFile.objects.filter(job=job, name=SEARCHABLE).first():
        piece.destroy()


def destroy_the_rest(instance: JobFile, origin: object, **_: object) -> None:
    """Whatever destroys one piece destroys them all. Runs after any job's file is deleted."""
    if origin is instance and instance.name.startswith((PREFIX, SEARCHABLE)):
        rest = stored_pieces(instance.job) | JobFile.objects.filter(job=instance.job, name=SEARCHABLE)
        for blob in rest.values_list("blob", flat=True):
            store.delete(blob)
        rest.only("pk").delete()
        Export.objects.filter(job=instance.job, pieces__gt=0).update(removed_at=timezone.now())


class Overtaken(Exception):
    """Something that the export had taken in has since been deleted or restricted."""


class PieceWriter:
    """A file for zipfile to write to. Each piece lists the logs that it holds, so that deleting one destroys it."""

    def __init__(self, job: Job) -> None:
        self.job, self.size, self.count, self.hash = job, 0, 0, hashlib.sha256()
        self._piece = bytearray()
        self._logs: list[str] = []
        self._is_abandoned = False

    def write(self, data: bytes) -> int:
        if len(self._piece) >= PIECE:
            self.keep()
        self._piece += data
        return len(data)

    def flush(self) -> None:
        """Does nothing: a piece is stored when it is full."""

    def abandon(self) -> None:
        """zipfile goes on writing as it closes, even after a failure. None of that is to be stored."""
        self._is_abandoned = True

    def holds(self, log: str) -> None:
        self._logs.append(log)

    def keep(self, *, last: bool = False) -> None:
        data, logs = bytes(self._piece), self._logs
        self._piece, self._logs = bytearray(), logs[-1:]  # the last log may go on in the next piece
        if self._is_abandoned:
            return
        JobFile.keep(self.job, f"{PREFIX}{self.count}", data if last and not self.count else PART + data, logs)
        self.hash.update(data)
        self.size, self.count = self.size + len(data), self.count + 1
        if logs:
            with writing(self.job.workspace):  # waits for a deletion that began too early to see this piece
                unreadable = ~Q(state=Log.State.PRESENT) | Q(restricted=True)
                if Log.objects.of(self.job.workspace).filter(unreadable, digest__in=logs).exists():
                    raise Overtaken

    def keep_searchable(self, rows: Iterable[bytes]) -> None:
        """An erasure searches stored files for a person, and cannot open a zip that is in several pieces."""
        waiting = bytearray()
        for part in rows:
            waiting += part
            if len(waiting) >= PIECE:
                JobFile.keep(self.job, SEARCHABLE, bytes(waiting))
                waiting.clear()
        JobFile.keep(self.job, SEARCHABLE, bytes(waiting))


def read_pieces(export: Export) -> Iterator[bytes]:
    """Refuses at once, before anything is sent."""
    if not export.pieces:
        raise Conflict(
            "This export is not ready." if export.job and not export.job.is_finished else "This export failed."
        )
    pieces = list(stored_pieces(export.job).defer("logs"))
    if len(pieces) != export.pieces:
        raise Gone("This zip is no longer kept: it was removed, or held something that has since been erased.")
    restricted = Log.objects.of(export.workspace).filter(restricted=True)
    if export.with_logs and restricted.exists():
        listed = stored_pieces(export.job).values_list("logs", flat=True).iterator(1)
        if any(restricted.filter(digest__in=logs).exists() for logs in listed):
            raise Forbidden("This zip holds a log that has since been restricted from reading. Export again.")
    return (piece.read().removeprefix(PART) for piece in pieces)


# Past this, the JSON may outgrow the older zip format, which every unpacker reads.
MANY_ROWS = 500_000
# A manifest is signed whole, in memory. Past this many envelopes and logs, it names a file that lists them.
MOST_IN_MANIFEST = 5000
README = f"""\
report.pdf          Start here.
report.xlsx         Every row of the report, one sheet for each table.
report.json         The same rows, for programs.
{EVIDENCE:<20}The signed envelopes, byte for byte as received, each named by its sha256.
{KEYS:<20}The public keys that the portal knows. report.pdf says what each is trusted for.
{LOGS:<20}The session logs, each named by its sha256, if they were asked for.
{MANIFEST:<20}The sha256 of every other file, signed by the portal.
{SUMS:<20}Only in a large zip: the sha256 of each envelope and log. The manifest then lists this in their place.

Get the portal's public key from its operator, not from this zip. Then, with no database or network:

    apeportal verify THIS.zip --key KEY.pub
"""


def _json(report: Report) -> Iterator[bytes]:
    """One row to a line."""
    encode = msgspec.json.encode
    summary = {"about": report.about, "totals": report.totals, "attention": [p._asdict() for p in report.attention]}
    yield msgspec.json.format(encode(summary)).removesuffix(b"\n}") + b',\n  "tables": {'
    for place, (name, rows) in enumerate(report.tables.items()):
        yield b"%b\n    %b: [" % (b"," if place else b"", encode(name))
        for number, batch in enumerate(batches(rows)):
            yield (b"," if number else b"") + b",".join(b"\n      " + encode(row._asdict()) for row in batch)
        yield b"\n    ]" if rows else b"]"
    yield b"\n  }\n}\n"


def _flattened(about: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in about.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name} ")
        else:
            yield prefix + name, ", ".join(value) if isinstance(value, list) else value


def _workbook(report: Report) -> Iterator[bytes]:
    sheets: dict[str, Any] = {
        "about": (["name", "value"], list(_flattened(report.about))),
        "totals": (["name", "value"], list(report.totals.items())),
        "attention": (["text", "section", "serious"], report.attention),
    }
    return xlsx_chunks(sheets | {name: (TABLES[name]._fields, rows) for name, rows in report.tables.items()})


class Bundle:
    def __init__(self, job: Job) -> None:
        self.job, self.pieces = job, PieceWriter(job)
        self.archive = zipfile.ZipFile(self.pieces, "w", zipfile.ZIP_DEFLATED, compresslevel=1)  # type: ignore[call-overload]
        # zipfile would keep an entry for every member in memory, until it writes the directory at the end.
        # `filelist` is undocumented. Python 3.11, 3.13 and 3.14 only append to it, count it and loop over it.
        self.archive.filelist = Spool[zipfile.ZipInfo]()
        # Names and digests: of the report's own files, and of the envelopes and logs.
        self.files: list[tuple[str, str]] = []
        self.records = Spool[tuple[str, str]]()

    def add(self, name: str, parts: Iterable[bytes], *, is_huge: bool = False) -> None:
        digest, member = hashlib.sha256(), zipfile.ZipInfo(name, time.gmtime()[:6])
        member.compress_type = zipfile.ZIP_DEFLATED
        with self.archive.open(member, "w", force_zip64=is_huge) as file:
            for part in parts:
                digest.update(part)
                file.write(part)
        self.files.append((name, digest.hexdigest()))

    def _add_record(self, name: str, digest: str, data: bytes) -> None:
        if sha256(data) != digest:
            raise Unavailable(f"The stored copy of {name} was changed. Run `apeportal audit`.")
        self.archive.writestr(name, data)
        self.archive.NameToInfo.clear()
        self.records.append((name, digest))

    def add_envelopes(self, ids: list[int]) -> None:
        for digest, data in Envelope.objects.filter(pk__in=ids).order_by("pk").values_list("digest", "body"):
            self._add_record(f"{EVIDENCE}{digest}.json", digest, bytes(data))

    def add_logs(self, ids: list[int]) -> None:
        for log in Log.objects.filter(pk__in=ids).order_by("pk").only("digest", "state", "blob", "key"):
            try:
                data = body(log)
            except (Gone, Unavailable) as error:
                if Log.objects.filter(pk=log.pk, state__in=Log.DELETED).exists():
                    raise Overtaken from None
                raise Unavailable(f"Log {log.digest}: {error} Run `apeportal audit`.") from None
            self.pieces.holds(log.digest)
            self._add_record(f"{LOGS}{log.digest}.log", log.digest, data)

    def seal(self, about: dict[str, Any]) -> None:
        if len(self.records) > MOST_IN_MANIFEST:
            self.add(SUMS, (f"{digest}  {name}\n".encode() for name, digest in self.records))
        else:
            self.files += self.records
        subjects = [Resource(name, {"sha256": digest}) for name, digest in self.files]
        self.archive.writestr(MANIFEST, sign_statement(self.job.workspace, statement(BUNDLE, subjects, about)))
        self.archive.close()
        self.pieces.keep(last=True)

    def fill(self, report: Report) -> None:
        self.job.progress(0, len(report.envelopes) + len(report.logs))
        is_huge = sum(map(len, report.tables.values())) > MANY_ROWS
        self.add("README.txt", [README.encode()])
        self.add("report.pdf", [typeset(report)])
        self.add("report.xlsx", _workbook(report), is_huge=is_huge)
        self.add("report.json", _json(report), is_huge=is_huge)
        for fingerprint, pem in report.keys.items():
            self.add(f"{KEYS}{fingerprint}.pub", [pem.encode()])
        for add, ids in ((self.add_envelopes, report.envelopes), (self.add_logs, report.logs)):
            for batch in batches(ids, 500):
                add(batch)
                self.job.progress(self.job.done + len(batch))


def write_bundle(job: Job, report: Report) -> PieceWriter:
    bundle = Bundle(job)
    try:
        bundle.fill(report)
        bundle.seal(report.about)
    finally:
        bundle.pieces.abandon()
    if bundle.pieces.count > 1:
        bundle.pieces.keep_searchable(_json(report))
    return bundle.pieces
