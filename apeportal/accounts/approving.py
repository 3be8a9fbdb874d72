"""The part of a page that asks for a passkey or a password: a form, and accounts/credential.html to show it."""

import secrets
from datetime import datetime
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.request import split_domain_port
from django.utils import timezone
from django.views.decorators.http import require_POST

from apeportal.accounts.credentials import PasskeyAnswer, passkeys, request_options
from apeportal.web.pages import page
from apeportal.workspaces.actors import Actor

ASKED = "approval challenge"


def site_of(request: HttpRequest) -> str:
    """The host name that passkeys are bound to."""
    return split_domain_port(request.get_host())[0]


class ApprovalForm(forms.Form):
    """Cleans to its own fields and `credential`, which is for `credentials.confirm`."""

    assertion = forms.JSONField(required=False, widget=forms.HiddenInput)

    def __init__(self, request: HttpRequest, actor: Actor, data: Any = None, **options: Any) -> None:
        super().__init__(data, **options)
        self.request, self.actor = request, actor

    @property
    def has_passkey(self) -> bool:
        return bool(passkeys(self.actor))

    @property
    def needs_passkey(self) -> bool:
        return not self.actor.person.has_usable_password()

    def clean(self) -> dict[str, Any]:
        if not (assertion := self.cleaned_data.pop("assertion", None)):
            return self.cleaned_data | {"credential": self.data.get("password", "")}
        if not (asked := self.request.session.pop(ASKED, None)):
            raise forms.ValidationError("That passkey answer was already used. Try again.")
        challenge, asked_at = bytes.fromhex(asked["challenge"]), datetime.fromisoformat(asked["at"])
        return self.cleaned_data | {"credential": PasskeyAnswer(assertion, site_of(self.request), challenge, asked_at)}


@require_POST
@page()
def approval_challenge(request: HttpRequest, actor: Actor) -> HttpResponse:
    challenge = secrets.token_bytes(32)
    options = request_options(actor, site_of(request), challenge)
    request.session[ASKED] = {"challenge": challenge.hex(), "at": timezone.now().isoformat()}
    return JsonResponse(options)
