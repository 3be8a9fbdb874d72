"""The pages for uploading evidence and for one envelope."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apeportal.errors import Invalid
from apeportal.web.pages import download, page
from apeportal.web.submissions import repeatable
from apeportal.workspaces.actors import READERS, Actor
from evidence.formats.addresses import read_digest
from evidence.formats.dsse import parse_envelope
from evidence.formats.json_records import read_records
from evidence.formats.values import as_text
from evidence.records.ingest import Import
from evidence.records.models import Envelope, TrustedKey
from evidence.records.uploaders import IMPORTERS
from evidence.records.uploads import Uploads
from evidence.records.verification import Keyring

LARGEST_INDENTED = 2**20  # indenting can make a payload a hundred times as long


@page(*IMPORTERS)
def upload(request: HttpRequest, actor: Actor) -> HttpResponse:
    limits = {"megabytes": settings.FILE_UPLOAD_MAX_MEMORY_SIZE >> 20, "files": settings.DATA_UPLOAD_MAX_NUMBER_FILES}
    context: dict[str, Any] = {"limits": limits, "is_reader": actor.may(*READERS)}
    if request.method == "POST":
        files = request.FILES.getlist("files")
        if not files:
            raise Invalid("No file arrived. One upload holds up to {files} files and {megabytes} MB.".format(**limits))
        run = Import(actor, Uploads((file.name or "file", file.read()) for file in files))
        context["tally"] = run.run()
        context["doubts"] = run.doubts()
    context["trusts_nobody"] = all(key.is_own for key in TrustedKey.objects.of(actor.workspace).only("purposes"))
    return repeatable(render(request, "records/upload.html", context))


def _indented(payload: bytes) -> str:
    """The payload as indented JSON or, if it is too large or is no JSON, as it is."""
    records = read_records(payload) if len(payload) <= LARGEST_INDENTED else []
    indented = as_text(records[0].value) if len(records) == 1 else ""
    return indented or payload.decode(errors="replace")


@page(*READERS)
def evidence(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    envelope = Envelope.objects.of(actor.workspace).select_related("statement").find(digest=read_digest(digest))
    if "download" in request.GET:
        return download(bytes(envelope.body), f"{envelope.digest}.json", "application/json")
    statement = envelope.statement
    keyring = Keyring(actor.workspace)
    alone = keyring.verify_envelope(envelope)
    signers = [key for key in keyring.keys if key.pk in alone.signers]
    parsed = parse_envelope(bytes(envelope.body))
    context = {
        "envelope": envelope,
        "statement": statement,
        "alone": alone,
        "signers": signers,
        "keyless_problem": "" if alone.signers else keyring.why_not_keyless(parsed),
        "ci_job": parsed.ci_job if any(key.is_own for key in signers) else None,
        "payload": _indented(statement.payload),
    }
    return render(request, "records/evidence.html", context)
