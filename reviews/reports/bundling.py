"""Writing a report and its evidence as one zip, under a signed manifest."""

import hashlib
import time
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from apeportal.batching import batches
from apeportal.errors import Gone, Unavailable
from apeportal.jobs.models import Job
from apeportal.web.tables import xlsx_chunks
from evidence.formats.statements import Resource, statement
from evidence.formats.values import sha256
from evidence.offline.bundles import BUNDLE, EVIDENCE, KEYS, LOGS, MANIFEST, SUMS
from evidence.records.issuing import sign_statement
from evidence.records.logs import body
from evidence.records.models import Envelope, Log
from reviews.reports.gathering import Report
from reviews.reports.pdf import typeset
from reviews.reports.pieces import Overtaken, PieceWriter
from reviews.reports.rows import TABLES
from reviews.reports.spools import Spool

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
