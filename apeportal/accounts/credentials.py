"""Confirming an approval with the person's password or passkey."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from allauth.mfa.models import Authenticator
from django.core.cache import cache
from django.http import HttpRequest
from django.http.request import split_domain_port
from django.utils import timezone
from fido2.utils import websafe_encode

from apeportal.accounts.models import User
from apeportal.core.passkeys import check_assertion
from apeportal.errors import Forbidden, Invalid
from apeportal.workspaces.actors import Actor

MOST_WRONG_PASSWORDS = 10
LOCKOUT_SECONDS = 300
# Where the browser's session keeps the challenge that it was last given.
CHALLENGE_KEY = "approval challenge"
CHALLENGE_LASTS = timedelta(minutes=5)
SIGNED_PARTS = ("authenticatorData", "clientDataJSON", "signature")


@dataclass
class PasskeyAnswer:
    """What the browser sent back, and what it had been asked."""

    assertion: Any
    site: str
    challenge: bytes
    asked_at: datetime


def passkeys(actor: Actor) -> dict[str, str]:
    """The attested data of each of the person's passkeys, by its id; both in base64url."""
    rows = Authenticator.objects.filter(user=actor.person, type=Authenticator.Type.WEBAUTHN)
    found = (row.wrap().authenticator_data.credential_data for row in rows)
    return {websafe_encode(data.credential_id): websafe_encode(data) for data in found if data}


def request_options(actor: Actor, site: str, challenge: bytes) -> dict[str, Any]:
    """The options for the browser's `navigator.credentials.get`."""
    if not (known := passkeys(actor)):
        raise Forbidden("You have no passkey yet. Add one under Passkeys.")
    return {
        "challenge": websafe_encode(challenge),
        "rpId": site,
        "allowCredentials": [{"type": "public-key", "id": identifier} for identifier in known],
        "userVerification": "required",
    }


def confirm_passkey(actor: Actor, answer: PasskeyAnswer) -> dict[str, Any]:
    """Checks a passkey's answer. Returns the proof, with which anyone can check it again."""
    if timezone.now() - answer.asked_at > CHALLENGE_LASTS:
        raise Forbidden("The passkey was asked more than five minutes ago. Try again.")
    match answer.assertion:
        case {"id": str(identifier), "response": dict(response)} if data := passkeys(actor).get(identifier):
            signed = {name: response.get(name) for name in SIGNED_PARTS}
        case _:
            raise Forbidden("That is not one of your passkeys.")
    assertion = {"id": identifier, "rawId": identifier, "type": "public-key", "response": signed}
    proof = {"rpId": answer.site, "credentialData": data, "assertion": assertion}
    try:
        check_assertion(proof, answer.challenge)
    except Invalid as error:
        raise Forbidden(str(error)) from None
    return proof


def confirm_password(actor: Actor, password: str) -> User:
    """Checks the person's password. Call it before the act's transaction, which would roll back a failure's count."""
    user = actor.person
    failures = f"wrong-passwords:{user.pk}"
    if (count := cache.get(failures, 0)) >= MOST_WRONG_PASSWORDS:
        raise Forbidden("Too many wrong passwords. Try again in five minutes.")
    if not user.check_password(password):
        cache.set(failures, count + 1, LOCKOUT_SECONDS)
        raise Forbidden("That is not your password. Approval needs it each time.")
    if user.must_change_password:
        raise Forbidden("An admin has seen this password, so it approves nothing. Sign in and choose your own first.")
    return user


def confirm(actor: Actor, credential: str | PasskeyAnswer) -> User:
    """Checks a password or a passkey's answer. Call it before the act's transaction."""
    if isinstance(credential, str):
        return confirm_password(actor, credential)
    confirm_passkey(actor, credential)
    return actor.person


def site_of(request: HttpRequest) -> str:
    """The host name that passkeys are bound to."""
    return split_domain_port(request.get_host())[0]
