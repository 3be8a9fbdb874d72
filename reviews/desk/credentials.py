"""What a person gives, each time they sign, to show that it is their own act."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.utils import timezone

from apeportal.accounts import credentials
from apeportal.accounts.credentials import PasskeyAnswer, confirm_passkey, confirm_password
from apeportal.errors import Forbidden
from apeportal.workspaces.actors import Actor
from evidence.formats.values import Json
from evidence.offline.envelopes import challenge
from reviews.desk.selectors import signing_policy


@dataclass
class SigningAttempt:
    """The time and nonce of one act of signing. For a passkey they are fixed before the device is asked."""

    time: datetime = field(default_factory=timezone.now)
    nonce: str = field(default_factory=lambda: secrets.token_hex(16))


@dataclass
class Password:
    password: str
    attempt: SigningAttempt = field(default_factory=SigningAttempt)

    def confirm(self, actor: Actor) -> None:
        if signing_policy(actor.workspace).require_passkeys:
            raise Forbidden("This workspace requires a passkey. Sign on the review's page.")
        if not self.password:
            raise Forbidden("A sign-off needs your password or passkey each time.")
        confirm_password(actor, self.password)

    def proof(self, actor: Actor, contents: list[str]) -> Json:
        return {"type": "password"}


@dataclass
class Passkey:
    assertion: Any
    site: str
    attempt: SigningAttempt

    def confirm(self, actor: Actor) -> None:
        """Nothing can be checked until the contents are known."""

    def proof(self, actor: Actor, contents: list[str]) -> Json:
        answer = PasskeyAnswer(self.assertion, self.site, challenge(contents), self.attempt.time)
        return {"type": "passkey", "contents": sorted(contents)} | confirm_passkey(actor, answer)


def request_options(actor: Actor, site: str, contents: list[str]) -> Json:
    return credentials.request_options(actor, site, challenge(contents))
