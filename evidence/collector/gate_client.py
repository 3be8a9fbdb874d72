"""Asks a remote portal's gate over HTTP, with no database and no Django."""

import re
from urllib.parse import quote

import httpx

from apeportal.errors import Forbidden, Invalid, Refusal, Unavailable
from evidence.collector.ci_job import HOW_TO_GET_A_TOKEN, ci_job
from evidence.formats.addresses import portal_parts
from evidence.formats.values import Json, mapping, text


def _refusal_for(status: int) -> type[Refusal]:
    if status >= 500 or status == 429:
        return Unavailable
    return Forbidden if status in (401, 403) else Invalid


class RemoteGate:
    def __init__(self, url: str, token: str, repository: str) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise Invalid("--url is the portal's address, starting with https:// or http://.")
        self.token = token.strip()
        self.job = None if self.token else ci_job(url)
        if not self.job and not re.fullmatch(r"[!-~]+", self.token):
            raise Invalid(f"--url needs an API token, in --token or APEPORTAL_TOKEN. {HOW_TO_GET_A_TOKEN}")
        self.url, _ = portal_parts(url)
        self.client = httpx.Client(params={"repository": repository}, timeout=httpx.Timeout(120, connect=10))

    def _get(self, subject: str, part: str = "", **more: str) -> httpx.Response:
        """Returns only a successful response that holds a JSON object."""
        address = f"{self.url}/api/v1/gate/{quote(subject, safe='')}/{part}"
        headers = {"Authorization": f"Bearer {self.job.token() if self.job else self.token}"}
        try:
            response = self.client.get(address, params=more, headers=headers)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(f"{self.url} could not be reached: {error}") from None
        try:
            answer = mapping(response.json())
        except ValueError:
            answer = {}
        if response.status_code == 200 and answer:
            return response
        detail = text(answer.get("detail")) or "That is no answer of the gate."
        raise _refusal_for(response.status_code)(f"{self.url} answered {response.status_code}. {detail}")

    def ask(self, subject: str, **more: str) -> Json:
        answer = self._get(subject, **more).json()
        if answer.get("verdict") not in ("pass", "block", "escalate"):
            raise Invalid(f"{self.url} answered with no verdict. Is that the portal's address?")
        return answer

    def ask_release(self, subject: str) -> Json:
        answer = self.ask(subject, release="true")
        if "release" not in answer:  # it would have judged the one commit
            raise Invalid(f"{self.url} cannot judge a release. Upgrade the portal.")
        return answer

    def input(self, subject: str) -> Json:
        return self._get(subject, "input/").json()

    def summary(self, subject: str) -> bytes:
        return self._get(subject, "summary/").content
