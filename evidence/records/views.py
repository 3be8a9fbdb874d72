"""The pages for evidence, uploads, keys and repositories."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apeportal.errors import Invalid, NotFound
from apeportal.web.edits import edited
from apeportal.web.lists import filtered, listing
from apeportal.web.pages import download, page, submitted
from apeportal.web.submissions import repeatable
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import read_digest, repository_name
from evidence.formats.dsse import parse_envelope
from evidence.formats.json_records import read_records
from evidence.formats.patterns import has_host, on_any_host, read_pattern
from evidence.formats.values import as_text
from evidence.records.forms import IdentityForm, IdentityTermsForm, KeyForm, RepositoryFilter, TermsForm
from evidence.records.identities import trust_identity
from evidence.records.ingest import Import, Uploads
from evidence.records.keys import (
    change_key,
    is_changeable,
    own_key_at_hand,
    retire_key,
    revoke_key,
    rotate_own_key,
    signs_remotely,
    trust_key,
)
from evidence.records.models import Envelope, Repository, TrustedKey
from evidence.records.repositories import matching
from evidence.records.uploaders import IMPORTERS
from evidence.records.verification import Keyring

LARGEST_INDENTED = 2**20  # indenting can make a payload a hundred times as long
MOST_PREVIEWED = 10
MOST_NAMED = 5
MOST_SUGGESTED = 50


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


@page(*READERS)
def keys(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        actor.require(Role.ADMIN)
    form = KeyForm(request.POST or None, request.FILES or None)
    if key := submitted(form, partial(trust_key, actor)):
        messages.success(request, f"{key.name} is now trusted. Stored evidence has been checked against it.")
        return redirect("keys")
    own = own_key_at_hand(actor.workspace)
    known = TrustedKey.objects.of(actor.workspace).order_by("name")
    context = {
        "own": own,
        "lacks_signer": not own and signs_remotely(actor.workspace),
        "keys": [(key, is_changeable(key), not all(map(has_host, key.repositories))) for key in known],
        "form": form,
        "is_admin": actor.may(Role.ADMIN),
    }
    return render(request, "records/keys.html", context)


@page(Role.ADMIN)
def identity(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = IdentityForm(request.POST or None, request.FILES or None)
    if key := submitted(form, partial(trust_identity, actor)):
        messages.success(request, f"{key.name} is now trusted. Stored evidence has been checked against it.")
        return redirect("keys")
    return render(request, "records/identity.html", {"form": form})


@page(Role.ADMIN)
def change(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    keys = TrustedKey.objects.of(actor.workspace)
    key = keys.find(pk=pk)

    form = (IdentityTermsForm if key.identity else TermsForm)(request.POST or None)

    def stored() -> Mapping[str, Any]:
        return keys.values(*form.base_fields).get(pk=pk)

    if edited(actor, form, stored, partial(change_key, actor, key.name)):
        messages.success(request, f"{key.name} is changed. What it signed has been checked again.")
        return redirect("keys")
    return render(request, "records/key.html", {"key": key, "form": form})


@page(*READERS)
def public_key(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    key = TrustedKey.objects.of(actor.workspace).find(pk=pk)
    if key.root:
        return download(bytes(key.root.body), "trusted_root.jsonl", "application/json")
    if key.identity:
        raise NotFound("This identity has no trusted root.")
    return download(key.pem.encode(), f"{key.fingerprint[:10]}.pub", "application/x-pem-file")


@page(Role.ADMIN)
@require_POST
def withdraw(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    name = TrustedKey.objects.of(actor.workspace).find(pk=pk).name
    if "revoke" in request.POST:
        messages.success(request, f"Revoked {name}. Statements that it had vouched for: {revoke_key(actor, name):,}.")
    else:
        retire_key(actor, name)
        messages.success(request, f"Retired {name}. What it signed until now still counts.")
    return redirect("keys")


@page(Role.ADMIN)
@require_POST
def rotate(request: HttpRequest, actor: Actor) -> HttpResponse:
    messages.success(request, f"The portal now signs with {rotate_own_key(actor).name}.")
    return redirect("keys")


@dataclass
class Preview:
    """What one typed pattern matches, or why it is refused."""

    pattern: str = ""
    refusal: str = ""
    count: int = 0
    # Some that it matches or, if there are none, some that may be meant.
    names: tuple[str, ...] = ()


def _containing(workspace: Workspace, typed: str, most: int) -> tuple[str, ...]:
    found = Repository.objects.of(workspace).filter(name__contains=repository_name(typed).strip("*"))
    return tuple(found.order_by("name").values_list("name", flat=True)[:most])


def _preview(workspace: Workspace, typed: str, needs_host: bool) -> Preview:
    try:
        pattern = read_pattern(typed, needs_host=needs_host)
    except Invalid as refusal:
        return Preview(refusal=str(refusal), names=_containing(workspace, typed, MOST_NAMED))
    found = matching(workspace, [pattern] if needs_host else on_any_host([pattern]))
    if names := tuple(found.order_by("name").values_list("name", flat=True)[:MOST_NAMED]):
        return Preview(pattern, count=found.count(), names=names)
    last_step = pattern.rstrip("/*").rpartition("/")[2]
    return Preview(pattern, names=_containing(workspace, last_step, MOST_NAMED))


@page(*READERS)
def repositories(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = filtered(RepositoryFilter(request.GET, Repository.objects.of(actor.workspace)))
    return render(request, "records/repositories.html", {"page": listing(request, rows, {"name": "name"}, "name")})


@page(*READERS)
def preview(request: HttpRequest, actor: Actor) -> HttpResponse:
    """What the patterns in the form's control named by `field` match today."""
    typed = re.findall(r"[^\s,;]+", request.GET.get(request.GET.get("field", ""), ""))
    needs_host = "any_host" not in request.GET
    previews = [_preview(actor.workspace, pattern, needs_host) for pattern in typed[:MOST_PREVIEWED]]
    return render(request, "records/pattern_matches.html", {"previews": previews, "more": len(typed) - len(previews)})


@page(*READERS)
def suggestions(request: HttpRequest, actor: Actor) -> HttpResponse:
    names = _containing(actor.workspace, request.GET.get("repository", ""), MOST_SUGGESTED)
    return render(request, "records/repository_options.html", {"names": names})
