from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apeportal.errors import Invalid
from apeportal.web.pages import download, page
from apeportal.web.submissions import repeatable
from apeportal.workspaces.actors import READERS, Actor
from evidence.formats.addresses import read_digest
from evidence.formats.json_records import read_records
from evidence.formats.values import as_text
from evidence.records.importing import Import
from evidence.records.intake import IMPORTERS
from evidence.records.models import Envelope, TrustedKey
from evidence.records.standing import Keyring
from evidence.records.uploads import Uploads

LARGEST_INDENTED = 2**20  # indenting can make a payload a hundred times as long


@page(*IMPORTERS)
def upload(request: HttpRequest, actor: Actor) -> HttpResponse:
    limits = {"megabytes": settings.FILE_UPLOAD_MAX_MEMORY_SIZE >> 20, "files": settings.DATA_UPLOAD_MAX_NUMBER_FILES}
    context: dict[str, Any] = {"limits": limits, "is_reader": actor.may(*READERS)}
    if request.method == "POST":
        if not (files := request.FILES.getlist("files")):
            raise Invalid("No file arrived. One upload holds up to {files} files and {megabytes} MB.".format(**limits))
        run = Import(actor, Uploads((file.name or "file", file.read()) for file in files))
        context["tally"] = run.run()
        context["doubts"] = run.doubts()
    context["trusts_nobody"] = not TrustedKey.objects.of(actor.workspace).filter(secret=None).exists()
    return repeatable(render(request, "records/upload.html", context))


@page(*READERS)
def evidence(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    envelope = Envelope.objects.of(actor.workspace).select_related("statement").find(digest=read_digest(digest))
    if "download" in request.GET:
        return download(bytes(envelope.body), f"{envelope.digest}.json", "application/json")
    statement = envelope.statement
    alone, payload = Keyring(actor.workspace).judge_alone(envelope), bytes(statement.payload)
    records = read_records(payload) if len(payload) <= LARGEST_INDENTED else []
    context = {
        "envelope": envelope,
        "statement": statement,
        "alone": alone,
        "signers": TrustedKey.objects.of(actor.workspace).filter(pk__in=alone.signers),
        "payload": (len(records) == 1 and as_text(records[0].value)) or payload.decode(errors="replace"),
    }
    return render(request, "records/evidence.html", context)
