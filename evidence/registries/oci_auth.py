"""Signing in to an OCI registry."""

import re
from typing import Any

import httpx

from apeportal.errors import Forbidden
from evidence.formats.values import text
from evidence.registries.http import Http, Reply, basic_authorization
from evidence.registries.lookup import require_botocore
from evidence.registries.protocol import Credentials

CHALLENGE_PARAMETER = re.compile(r'\b(\w+)="([^"]*)"')
ECR_HOST = re.compile(r"\d{12}\.dkr[.-]ecr(?:-fips)?\.([a-z0-9-]{1,30})\.(?:amazonaws\.com(?:\.cn)?|on\.aws)")
# The user name that goes with a password from `aws ecr get-login-password`.
ECR_USER = "AWS"
ECR_ADVICE = "An ECR password lasts 12 hours. Give an access key id as the user, with its secret, to have it renewed."


class OciHttp(Http):
    """Answers a 401 as OCI registries expect: with a token from the service that it names, or with the password."""

    def __init__(self, origin: str, name: str, credentials: Credentials) -> None:
        super().__init__(f"{origin}/v2/{name}/")
        self.name = name
        self.credentials = credentials
        # Every scope asked for so far, so that one token serves reading and writing by turns.
        self.scopes: frozenset[str] = frozenset()
        ecr = ECR_HOST.fullmatch(self.base.host)
        self.ecr_region = ecr[1] if ecr and credentials.user else ""
        self.has_lapsing_password = bool(self.ecr_region) and credentials.user == ECR_USER

    def _token(self, refused: Reply, challenge: dict[str, str]) -> str:
        realm = challenge.get("realm", "")
        if not realm.startswith(("https://", f"{self.base.scheme}://")):
            raise Forbidden("The registry names a token service that is not on HTTPS, so no credentials were sent.")
        # /v2/ is about no repository. GHCR's challenge for it names a made-up one, for which it gives no token.
        is_root = refused.url.path == "/v2/"
        self.scopes |= {f"repository:{self.name}:pull"} if is_root else set(challenge.get("scope", "").split())
        service = Http(realm, basic_authorization(self.credentials) if self.credentials.secret else "")
        query = httpx.QueryParams({"service": challenge.get("service", ""), "scope": sorted(self.scopes)})
        answer = service.ask("GET", str(service.base.copy_merge_params(query))).json
        return text(answer.get("token") or answer.get("access_token"))

    def _sign_in(self, refused: Reply) -> None:
        scheme, _, parameters = refused.headers.get("WWW-Authenticate", "").partition(" ")
        if self.ecr_region and not self.has_lapsing_password:
            require_botocore()
            from evidence.registries import ecr

            self.authorization = ecr.authorization(self.ecr_region, self.credentials)
        elif scheme.lower() == "bearer":
            self.authorization = f"Bearer {self._token(refused, dict(CHALLENGE_PARAMETER.findall(parameters)))}"
        elif self.credentials.secret:
            self.authorization = basic_authorization(self.credentials)

    def send(self, *arguments: Any, **options: Any) -> Reply:
        reply = super().send(*arguments, **options)
        # ECR answers 403 once its password has lapsed.
        is_refused = reply.status == 401 or (reply.status == 403 and self.ecr_region)
        # A host that a redirect led to has no say in where the credentials go.
        if not is_refused or not self.is_same_origin(reply.url):
            return reply
        self._sign_in(reply)
        reply = super().send(*arguments, **options)
        if self.has_lapsing_password and reply.status in (401, 403):
            raise Forbidden(f"{self.base.host} answered {reply.status}. {ECR_ADVICE}")
        return reply
