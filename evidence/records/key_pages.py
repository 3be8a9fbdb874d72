"""An admin's page for keys."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.postgres.forms import SimpleArrayField
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apeportal.web.edits import edited
from apeportal.web.pages import download, page, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.repositories import has_host
from evidence.records.issuing import own_key_at_hand, rotate_own_key
from evidence.records.models import TrustedKey
from evidence.records.trust import (
    DEFAULT_PURPOSES,
    GRANTABLE_PURPOSES,
    change_key,
    is_changeable,
    retire_key,
    revoke_key,
    trust_key,
)
from evidence.records.widgets import PatternInput


class TermsForm(forms.Form):
    purposes = forms.MultipleChoiceField(
        label="Trust it for",
        choices=[(purpose, f"{purpose} evidence") for purpose in GRANTABLE_PURPOSES],
        initial=list(map(str, DEFAULT_PURPOSES)),
        widget=forms.CheckboxSelectMultiple,
    )
    repositories = SimpleArrayField(
        forms.CharField(),
        label="Only in these repositories",
        widget=PatternInput,
        required=False,
        help_text="Names or patterns separated by commas, such as git.example.com/shop/*.",
    )


class KeyForm(TermsForm):
    name = forms.CharField(max_length=100, help_text="Whose key it is, such as ci-collector.")
    file = forms.FileField(label="Public key file", required=False)
    pem = forms.CharField(
        label="Or paste the key",
        required=False,
        widget=forms.Textarea({"rows": 4, "placeholder": "-----BEGIN PUBLIC KEY-----"}),
    )
    field_order = ["name", "file", "pem"]

    def clean(self) -> dict[str, Any]:
        file, pasted = self.cleaned_data.pop("file", None), self.cleaned_data.get("pem", "")
        if bool(file) == bool(pasted) and not self.errors:
            raise forms.ValidationError("Either choose the key's file or paste the key.")
        return self.cleaned_data | {"pem": file.read() if file else pasted.encode()}


@page(*READERS)
def keys(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        actor.require(Role.ADMIN)
    form = KeyForm(request.POST or None, request.FILES or None)
    if key := submitted(form, partial(trust_key, actor)):
        messages.success(request, f"{key.name} is now trusted. Stored evidence has been checked against it.")
        return redirect("keys")
    own, known = own_key_at_hand(actor.workspace), TrustedKey.objects.of(actor.workspace).order_by("name")
    context = {
        "own": own,
        "keys": [(key, is_changeable(key), not all(map(has_host, key.repositories))) for key in known],
        "form": form,
        "is_admin": actor.may(Role.ADMIN),
    }
    return render(request, "records/keys.html", context)


@page(Role.ADMIN)
def change(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    keys = TrustedKey.objects.of(actor.workspace)
    key = keys.find(pk=pk)

    def stored() -> Mapping[str, Any]:
        return keys.values("purposes", "repositories").get(pk=pk)

    form = TermsForm(request.POST or None)
    if edited(actor, form, stored, partial(change_key, actor, key.name)):
        messages.success(request, f"{key.name} is changed. What it signed has been checked again.")
        return redirect("keys")
    return render(request, "records/key.html", {"key": key, "form": form})


@page(*READERS)
def public_key(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    key = TrustedKey.objects.of(actor.workspace).find(pk=pk)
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
