"""Answering an OCI registry's challenge, with a password or with a token from its token service."""

import re
from typing import Any

import httpx

from apeportal.errors import Forbidden
from evidence.formats.values import text
from evidence.registries.http import Http, Reply, basic
from evidence.registries.protocol import Credentials

PARAMETER = re.compile(r'\b(\w+)="([^"]*)"')


class Challenged(Http):
    def __init__(self, base: str, credentials: Credentials) -> None:
        super().__init__(base)
        self.credentials = credentials
        # Every scope asked for so far, so that one token serves reading and writing by turns.
        self.scopes: frozenset[str] = frozenset()

    def _token(self, challenge: dict[str, str]) -> str:
        realm = challenge.get("realm", "")
        if not realm.startswith(("https://", f"{self.base.scheme}://")):
            raise Forbidden("The registry names a token service that is not on HTTPS, so no credentials were sent.")
        self.scopes |= set(challenge.get("scope", "").split())
        service = Http(realm, basic(self.credentials) if self.credentials.secret else "")
        query = httpx.QueryParams({"service": challenge.get("service", ""), "scope": sorted(self.scopes)})
        answer = service.ask("GET", str(service.base.copy_merge_params(query))).json
        return text(answer.get("token") or answer.get("access_token"))

    def send(self, *arguments: Any, **options: Any) -> Reply:
        reply = super().send(*arguments, **options)
        # A host that a redirect led to has no say in where the credentials go.
        if reply.status != 401 or not self.is_home(reply.url):
            return reply
        scheme, _, parameters = reply.headers.get("WWW-Authenticate", "").partition(" ")
        if scheme.lower() == "bearer":
            self.authorization = f"Bearer {self._token(dict(PARAMETER.findall(parameters)))}"
        elif self.credentials.secret:
            self.authorization = basic(self.credentials)
        return super().send(*arguments, **options)
