"""The files in a report's zip."""

import functools
from collections.abc import Iterator
from typing import Any

import msgspec
from django.db.models import Q

from apeportal.core.batching import batches
from apeportal.errors import Gone, Unavailable
from apeportal.exports.tables import xlsx_chunks
from apeportal.jobs.exports import ExportWriter, Overtaken, ZipPieces
from apeportal.workspaces.models import Workspace
from evidence.offline.bundles import EVIDENCE, KEYS, LOGS, MANIFEST, SUMS
from evidence.records.logs import NEEDED_TO_READ, body
from evidence.records.models import Log
from reviews.reports.pdf import typeset
from reviews.reports.report import Report
from reviews.reports.rows import Tables
from reviews.reports.signed_zip import HOW_TO_VERIFY, RECORDS_AT_ONCE, SignedZip

# Past this, the JSON may outgrow the older zip format, which every unpacker reads.
MANY_ROWS = 500_000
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
    bundle.add_manifest(msgspec.to_builtins(report.about))
    bundle.zip.close()
    bundle.pieces.close(text=_json(report))
    return bundle.pieces
