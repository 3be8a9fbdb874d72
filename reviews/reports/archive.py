"""Writing a report and its evidence as one zip, under a signed manifest."""

import contextlib
import functools
import hashlib
import struct
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from django.db.models import Q

from apeportal.core.batching import batches
from apeportal.errors import Gone, Unavailable
from apeportal.exports.tables import xlsx_chunks
from apeportal.jobs.exports import ExportWriter, Overtaken, ZipPieces
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import Resource, statement
from evidence.formats.values import Json, sha256
from evidence.offline.bundles import BUNDLE, EVIDENCE, IDENTITIES, KEYS, LOGS, MANIFEST, ROOTS, SUMS
from evidence.records.keys import sign_statement
from evidence.records.logs import NEEDED_TO_READ, body
from evidence.records.models import Envelope, Log, TrustedKey, TrustedRoot
from reviews.reports.pdf import typeset
from reviews.reports.report import About, Report
from reviews.reports.rows import Tables
from reviews.reports.spools import Spool

# Past this, the JSON may outgrow the older zip format, which every unpacker reads.
MANY_ROWS = 500_000
# A manifest is signed whole, in memory. Past this many envelopes and logs, it names a file that lists them.
MOST_IN_MANIFEST = 5000
RECORDS_AT_ONCE = 500
HOW_TO_VERIFY = """\
Get the portal's public key from its operator, not from this zip. Then, with no database or network:

    apeportal verify THIS.zip --key KEY.pub
"""
README = f"""\
report.pdf          Start here.
report.xlsx         Every row of the report, one sheet for each table.
report.json         The same rows, for programs.
{EVIDENCE:<20}The signed envelopes, byte for byte as received, each named by its sha256.
{KEYS:<20}The public keys that the portal knows. report.pdf says what each is trusted for.
{LOGS:<20}The session logs, each named by its sha256, if they were asked for.
{MANIFEST:<20}The sha256 of every other file, signed by the portal.
{SUMS:<20}Only in a large zip: the sha256 of each envelope and log. The manifest then lists this in their place.

{HOW_TO_VERIFY}"""

# The records that end a zip: sections 4.3.14 to 4.3.16 of its specification, APPNOTE.TXT.
ZIP64_END = struct.Struct("<4sQHHIIQQQQ")
ZIP64_LOCATOR = struct.Struct("<4sIQI")
END = struct.Struct("<4sHHHHIIH")
ZIP64_VERSION = 45
MOST_MEMBERS_WITHOUT_ZIP64 = 0xFFFF
MOST_BYTES_WITHOUT_ZIP64 = 0xFFFFFFFF


class StreamedZip:
    """Writes a zip of any number of members in flat memory.

    A `ZipFile` keeps an entry in memory for each member, until it writes the directory at the end. So each group of
    members gets a `ZipFile` of its own. Their directories wait on disk, and `close` joins them into one.
    """

    def __init__(self, output: Callable[[bytes], object]) -> None:
        self._output = output
        self._position = 0
        self._members = 0
        self._directories = Spool[bytes]()
        # While a group's ZipFile closes: what it writes.
        self._ending: bytearray | None = None

    def write(self, data: bytes) -> int:
        if self._ending is None:
            self._position += len(data)
            self._output(data)
        else:
            self._ending += data
        return len(data)

    def tell(self) -> int:
        return self._position + len(self._ending or b"")

    def flush(self) -> None:
        """Does nothing, but zipfile calls it."""

    @contextlib.contextmanager
    def group(self) -> Iterator[zipfile.ZipFile]:
        """A `ZipFile` to which to add the next members."""
        with zipfile.ZipFile(self, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            try:
                yield archive
            finally:
                self._ending = bytearray()
        *_, directory_size, _, _ = END.unpack(self._ending[-END.size :])
        self._directories.append(bytes(self._ending[:directory_size]))
        self._members += len(archive.infolist())
        self._ending = None

    def close(self) -> None:
        start = self._position
        for directory in self._directories:
            self.write(directory)
        end = self._position
        size = end - start
        members = self._members
        if members >= MOST_MEMBERS_WITHOUT_ZIP64 or end >= MOST_BYTES_WITHOUT_ZIP64:
            rest = ZIP64_END.size - 12  # the record's length after this field
            self.write(
                ZIP64_END.pack(b"PK\6\6", rest, ZIP64_VERSION, ZIP64_VERSION, 0, 0, members, members, size, start)
            )
            self.write(ZIP64_LOCATOR.pack(b"PK\6\7", 0, end, 1))
            members = min(members, MOST_MEMBERS_WITHOUT_ZIP64)
            size = min(size, MOST_BYTES_WITHOUT_ZIP64)
            start = min(start, MOST_BYTES_WITHOUT_ZIP64)
        self.write(END.pack(b"PK\5\6", 0, 0, members, members, size, start, 0))


def _json(report: Report) -> Iterator[bytes]:
    """The text of report.json, with one row to a line."""
    encode = msgspec.json.encode
    attention = [point._asdict() for point in report.attention]
    summary = {"about": report.about, "totals": report.totals, "attention": attention}
    yield msgspec.json.format(encode(summary)).removesuffix(b"\n}") + b',\n  "tables": {'
    for place, (name, rows) in enumerate(report.tables.by_name().items()):
        yield b"%b\n    %b: [" % (b"," if place else b"", encode(name))
        for number, batch in enumerate(batches(rows)):
            yield (b"," if number else b"") + b",".join(b"\n      " + encode(row._asdict()) for row in batch)
        yield b"\n    ]" if rows else b"]"
    yield b"\n  }\n}\n"


def _flattened(about: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested values as the rows of a sheet, such as `workspace name`."""
    for name, value in about.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name} ")
        else:
            yield prefix + name, ", ".join(value) if isinstance(value, list) else value


def _workbook(report: Report) -> Iterator[bytes]:
    sheets: dict[str, Any] = {
        "about": (["name", "value"], list(_flattened(msgspec.to_builtins(report.about)))),
        "totals": (["name", "value"], list(msgspec.structs.asdict(report.totals).items())),
        "attention": (["text", "section", "serious"], report.attention),
    }
    for name, rows in report.tables.by_name().items():
        sheets[name] = (Tables.columns(name), rows)
    return xlsx_chunks(sheets)


def _require_readable(workspace: Workspace, digests: list[str]) -> None:
    unreadable = ~Q(state=Log.State.PRESENT) | Q(restricted=True)
    if Log.objects.of(workspace).filter(unreadable, digest__in=digests).exists():
        raise Overtaken


class SignedZip:
    """A zip that `apeportal verify` checks, while it is written."""

    def __init__(self, workspace: Workspace, output: Callable[[bytes], object]) -> None:
        self.workspace = workspace
        self.zip = StreamedZip(output)
        # Names and digests: of its own files, and of the envelopes and logs.
        self.files: list[tuple[str, str]] = []
        self.records = Spool[tuple[str, str]]()

    def add_file(self, name: str, parts: Iterable[bytes], *, is_huge: bool = False) -> None:
        digest = hashlib.sha256()
        member = zipfile.ZipInfo(name, time.gmtime()[:6])
        member.compress_type = zipfile.ZIP_DEFLATED
        with self.zip.group() as archive, archive.open(member, "w", force_zip64=is_huge) as file:
            for part in parts:
                digest.update(part)
                file.write(part)
        self.files.append((name, digest.hexdigest()))

    def _add_record(self, archive: zipfile.ZipFile, name: str, digest: str, data: bytes) -> None:
        if sha256(data) != digest:
            raise Unavailable(f"The stored copy of {name} was changed. Run `apeportal audit`.")
        archive.writestr(name, data)
        self.records.append((name, digest))

    def add_envelopes(self, ids: list[int]) -> None:
        with self.zip.group() as archive:
            for digest, data in Envelope.objects.filter(pk__in=ids).order_by("pk").values_list("digest", "body"):
                self._add_record(archive, f"{EVIDENCE}{digest}.json", digest, bytes(data))

    def add_identities(self) -> None:
        """What it takes to tell which CI job an envelope is from, with no portal."""
        keys = TrustedKey.objects.of(self.workspace).exclude(identity=None).order_by("pk")
        roots = TrustedRoot.objects.of(self.workspace).filter(pk__in=keys.values("root")).in_bulk()
        listed = [
            {
                "name": key.name,
                "sha256": key.fingerprint,
                "state": key.state,
                "purposes": key.purposes,
                "identity": key.identity,
                "root": roots[key.root_id].digest if key.root_id in roots else None,
            }
            for key in keys
        ]
        if listed:
            self.add_file(IDENTITIES, [msgspec.json.format(msgspec.json.encode(listed))])
        for root in roots.values():
            self.add_file(ROOTS + root.digest, [bytes(root.body)])

    def add_manifest(self, about: About | Json) -> None:
        self.add_identities()
        if len(self.records) > MOST_IN_MANIFEST:
            self.add_file(SUMS, (f"{digest}  {name}\n".encode() for name, digest in self.records))
        else:
            self.files += self.records
        subjects = [Resource(name, {"sha256": digest}) for name, digest in self.files]
        manifest = statement(BUNDLE, subjects, msgspec.to_builtins(about))
        with self.zip.group() as archive:
            archive.writestr(MANIFEST, sign_statement(self.workspace, manifest))


class Bundle(SignedZip):
    """The zip of one report, which is stored as an export and can hold logs."""

    def __init__(self, export: ExportWriter) -> None:
        self.pieces = ZipPieces(export, functools.partial(_require_readable, export.job.workspace))
        super().__init__(export.job.workspace, self.pieces.write)

    def add_logs(self, ids: list[int]) -> None:
        with self.zip.group() as archive:
            for log in Log.objects.filter(pk__in=ids).order_by("pk").only(*NEEDED_TO_READ):
                try:
                    data = body(log)
                except (Gone, Unavailable) as error:
                    if Log.objects.filter(pk=log.pk, state__in=Log.DELETED).exists():
                        raise Overtaken from None
                    raise Unavailable(f"Log {log.digest}: {error} Run `apeportal audit`.") from None
                self.pieces.begin_log(log.digest)
                self._add_record(archive, f"{LOGS}{log.digest}.log", log.digest, data)


def write_bundle(export: ExportWriter, report: Report) -> ZipPieces:
    """Stores the report's zip as the pieces of this export."""
    job = export.job
    job.progress(0, len(report.envelopes) + len(report.logs))
    is_huge = sum(map(len, report.tables.by_name().values())) > MANY_ROWS
    bundle = Bundle(export)
    bundle.add_file("README.txt", [README.encode()])
    bundle.add_file("report.pdf", [typeset(report)])
    bundle.add_file("report.xlsx", _workbook(report), is_huge=is_huge)
    bundle.add_file("report.json", _json(report), is_huge=is_huge)
    for fingerprint, pem in report.keys.items():
        bundle.add_file(f"{KEYS}{fingerprint}.pub", [pem.encode()])
    for ids in batches(report.envelopes, RECORDS_AT_ONCE):
        bundle.add_envelopes(ids)
        job.progress(job.done + len(ids))
    for ids in batches(report.logs, RECORDS_AT_ONCE):
        bundle.add_logs(ids)
        job.progress(job.done + len(ids))
    bundle.add_manifest(report.about)
    bundle.zip.close()
    bundle.pieces.close(text=_json(report))
    return bundle.pieces
