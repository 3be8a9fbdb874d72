"""Exporting a release. A bundle has no log text, so it is made on request and never stored."""

import re
from collections.abc import Iterator

import msgspec
from django.utils import timezone

from apeportal import __version__
from apeportal.core.batching import batches
from apeportal.trail import chain
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.values import Json, timestamp
from evidence.offline.bundles import EVIDENCE, KEYS, MANIFEST
from evidence.records.keys import own_key, require_signer
from evidence.records.models import Envelope, TrustedKey
from reviews.reports.signed_zip import HOW_TO_VERIFY, RECORDS_AT_ONCE, SignedZip
from reviews.shipping.cyclonedx import bill_of_materials
from reviews.shipping.record import Record, record_of
from reviews.shipping.selectors import find_release

EXPORTERS = (Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)
CYCLONEDX = "application/vnd.cyclonedx+json"
README = f"""\
release.json        The verdict, the commits since the last tag, the agents' share, sign-offs and exceptions.
release.cdx.json    The models and tools behind those commits, as CycloneDX.
{EVIDENCE:<20}The signed envelopes about them, byte for byte as received, each named by its sha256.
{KEYS:<20}The public keys that the portal knows.
{MANIFEST:<20}The sha256 of every other file, signed by the portal.

{HOW_TO_VERIFY}"""


def _pretty(document: Json) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def file_name(record: Record, ending: str) -> str:
    return f"release-{re.sub(r'[^-.A-Za-z0-9]+', '-', record.name)[:80]}{ending}"


def export_bill(actor: Actor, name: str, repository: str = "") -> tuple[str, bytes]:
    """A file's name and bytes."""
    actor.require(*READERS)
    record = record_of(actor.workspace, *find_release(actor.workspace, name, repository))
    record.require_complete()
    return file_name(record, ".cdx.json"), _pretty(bill_of_materials(record, timezone.now()))


def _pieces(actor: Actor, record: Record) -> Iterator[bytes]:
    workspace = actor.workspace
    now = timezone.now()
    written: list[bytes] = []
    bundle = SignedZip(workspace, written.append)
    about = {
        "kind": "release",
        "title": "Release",
        "scope": f"{record.name} ({record.digest}), with the verdict {record.judged.outcome}",
        "subject": record.digest,
        "repository": record.repository,
        "verdict": str(record.judged.outcome),
        "workspace": {"name": workspace.name, "id": str(workspace.uuid), "demo": workspace.is_demo},
        "time": timestamp(now),
        "exported_by": actor.name,
        "software": f"apeportal {__version__}",
        "key": own_key(workspace).fingerprint,
    }
    bundle.add_file("README.txt", [README.encode()])
    bundle.add_file("release.json", [_pretty(record.as_json())])
    bundle.add_file("release.cdx.json", [_pretty(bill_of_materials(record, now))])
    for key in TrustedKey.objects.of(workspace).exclude(pem="").order_by("pk"):
        bundle.add_file(f"{KEYS}{key.fingerprint}.pub", [key.pem.encode()])
    for statements in batches(sorted(record.statements), RECORDS_AT_ONCE):
        envelopes = Envelope.objects.of(workspace).filter(statement__in=statements)
        bundle.add_envelopes(list(envelopes.values_list("pk", flat=True)))
        yield b"".join(written)
        written.clear()
    bundle.add_manifest(about)
    bundle.zip.close()
    yield b"".join(written)


def export_bundle(actor: Actor, name: str, repository: str = "") -> tuple[str, Iterator[bytes]]:
    """A zip's name and its bytes, in pieces. The verdict that it signs is worked out afresh."""
    actor.require(*EXPORTERS)
    workspace = actor.workspace
    record = record_of(workspace, *find_release(workspace, name, repository), afresh=True)
    record.require_complete()
    require_signer(workspace)  # the manifest comes last, when it is too late to answer with an error
    chain.record(actor, "release.export", record.digest, outcome=record.judged.outcome, repository=record.repository)
    return file_name(record, ".zip"), _pieces(actor, record)
