"""The pages for keys and identities."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apeportal.errors import NotFound
from apeportal.web.edits import edited
from apeportal.web.pages import download, page, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.patterns import has_host
from evidence.records.forms import IdentityForm, IdentityTermsForm, KeyForm, TermsForm
from evidence.records.identities import trust_identity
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
from evidence.records.models import TrustedKey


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
    known = TrustedKey.objects.of(actor.workspace)
    key = known.find(pk=pk)
    form = (IdentityTermsForm if key.identity else TermsForm)(request.POST or None)

    def stored() -> Mapping[str, Any]:
        return known.values(*form.base_fields).get(pk=pk)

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
