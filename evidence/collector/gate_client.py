"""Asks a remote portal's gate over HTTP, with no database and no Django."""

import re
from urllib.parse import quote

import httpx

from apeportal.errors import Forbidden, Invalid, Refusal, Unavailable
from evidence.formats.values import Json, mapping, text


def _refusal_for(status: int) -> type[Refusal]:
    if status >= 500 or status == 429:
        return Unavailable
    return Forbidden if status in (401, 403) else Invalid


class RemoteGate:
    def __init__(self, url: str, token: str, repository: str) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise Invalid("--url is the portal's address, starting with https:// or http://.")
        token = token.strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise Invalid("--url needs an API token, in --token or APEPORTAL_TOKEN.")
        # People paste a workspace's address, or the API's.
        self.url = re.sub(r"(/w/[-\w]+|/api/v1)?/*$", "", url, count=1)
        self.client = httpx.Client(
            headers={"Authorization": f"Bearer {token}"},
            params={"repository": repository},
            timeout=httpx.Timeout(120, connect=10),
        )

    def _get(self, subject: str, part: str = "", **more: str) -> httpx.Response:
        """Returns only a successful response that holds a JSON object."""
        try:
            response = self.client.get(f"{self.url}/api/v1/gate/{quote(subject, safe='')}/{part}", params=more)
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
