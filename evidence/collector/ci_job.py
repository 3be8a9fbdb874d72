"""A CI job that shows the portal its OIDC token, in place of a stored token and a key."""

import hmac
import json
import os
import secrets
import time
from typing import TYPE_CHECKING

from apeportal.core.text import printable
from apeportal.errors import Forbidden, Invalid
from evidence.collector.state import State
from evidence.formats import dsse
from evidence.formats.addresses import portal_parts
from evidence.formats.values import Json, count, text

if TYPE_CHECKING:
    from evidence.registries.http import Http

HOW_TO_GET_A_TOKEN = "A CI job needs only `id-token: write` on GitHub, or the ID token APEPORTAL_ID_TOKEN on GitLab."
RENEWED_SECONDS_EARLY = 300
JSON = {"Content-Type": "application/json"}


def _http(base: str, token: str) -> "Http":
    from evidence.registries.http import Http  # httpx is slow to load

    if not (token.isascii() and token.isprintable()):
        raise Invalid("The job's token holds a character that a request's header cannot carry.")
    return Http(base, f"Bearer {token}")


def _machine_secret() -> bytes:
    """Together with a job's token it gives the job's secret. Neither is any use alone, once the job has signed in."""
    return State().secret("ci-secret")


class CiJob:
    """It signs in on first use. GitHub gives a new token each time; GitLab gives one for all of a job's commands."""

    def __init__(self, portal: str, audience: str, given_token: str) -> None:
        self.portal = portal
        self.audience = audience
        self.given_token = given_token
        self._secret = ""
        self._answer: Json = {}
        self._renew_at = 0.0

    def _ask_github(self) -> str:
        runner = _http(os.environ["ACTIONS_ID_TOKEN_REQUEST_URL"], os.environ["ACTIONS_ID_TOKEN_REQUEST_TOKEN"])
        address = runner.base.copy_add_param("audience", self.audience)
        if not (token := text(runner.ask("GET", str(address)).json.get("value"))):
            raise Invalid("GitHub answered with no OIDC token.")
        return token

    def _signed_in(self) -> Json:
        if time.time() >= self._renew_at:
            token = self.given_token or self._ask_github()
            key = _machine_secret() if self.given_token else secrets.token_bytes(32)
            secret = "job_" + hmac.new(key, f"{self.portal} {token}".encode(), "sha256").hexdigest()
            answer = _http(self.portal, token).ask("POST", "/api/v1/ci/sign-in/", json={"secret": secret}).json
            self._secret, self._answer = secret, answer
            self._renew_at = time.time() + count(answer.get("expires_in")) - RENEWED_SECONDS_EARLY
        return self._answer

    def token(self) -> str:
        """Its API token."""
        self._signed_in()
        return self._secret

    @property
    def repository(self) -> str:
        return text(self._signed_in().get("repository"))

    @property
    def masking_key(self) -> bytes:
        if not (key := text(self._signed_in().get("masking_key"))):
            raise Forbidden(printable(text(self._answer.get("limitation"))))
        return key.encode()

    def sign(self, statement: Json) -> bytes:
        portal = _http(self.portal, self.token())
        envelope = portal.ask("POST", "/api/v1/ci/statements/", JSON, content=json.dumps(statement).encode()).body
        return dsse.parse_envelope(envelope).raw


# So that one command signs in once, though it uploads, signs and asks.
_jobs: dict[tuple[str, str], CiJob] = {}


def ci_job(url: str) -> CiJob | None:
    """This job at the portal that the user has named, if the environment is that of a job with an OIDC token."""
    given = os.environ.get("APEPORTAL_ID_TOKEN", "").strip()
    for_asking = os.environ.get("ACTIONS_ID_TOKEN_REQUEST_URL") and os.environ.get("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
    portal, workspace = portal_parts(url)
    if not (proof := given or for_asking) or not portal.startswith(("http://", "https://")):
        return None
    usual_portal, usual_workspace = portal_parts(os.environ.get("APEPORTAL_URL", ""))
    workspace = workspace or (usual_workspace if usual_portal == portal else "")
    audience = f"{portal}/w/{workspace}" if workspace else portal
    return _jobs.setdefault((portal, proof), CiJob(portal, audience, given))
