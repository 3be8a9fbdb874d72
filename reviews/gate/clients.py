"""The gate as the command reaches it: in this installation, or over HTTP without Django."""

import re
from typing import TYPE_CHECKING
from urllib.parse import quote

from apeportal.errors import Forbidden, Invalid, Unavailable
from evidence.formats.values import Json, mapping, text

if TYPE_CHECKING:
    import httpx


class LocalGate:
    def __init__(self, workspace: str, repository: str) -> None:
        from apeportal.local import boot

        self.actor, self.repository = boot.operator(workspace), repository

    def ask(self, subject: str) -> Json:
        from reviews.gate.actions import ask

        answer = ask(self.actor, subject, self.repository)
        if self.repository:
            from reviews.gate.forges import post_from_command

            post_from_command(self.actor.workspace, self.repository)
        return answer

    def input(self, subject: str) -> Json:
        from reviews.gate.actions import gate_input

        return gate_input(self.actor, subject, self.repository)

    def summary(self, subject: str) -> bytes:
        from reviews.gate.summaries import signed_summary

        return signed_summary(self.actor, subject, self.repository)


class RemoteGate:
    def __init__(self, url: str, token: str, repository: str) -> None:
        import httpx

        if not url.lower().startswith(("http://", "https://")):
            raise Invalid("--url is the portal's address, starting with https:// or http://.")
        if not re.fullmatch(r"[!-~]+", token := token.strip()):
            raise Invalid("--url needs an API token, in --token or APEPORTAL_TOKEN.")
        self.url = re.sub(r"(/w/[-\w]+|/api/v1)?/*$", "", url, count=1)
        headers = {"Authorization": f"Bearer {token}"}
        self.client = httpx.Client(
            headers=headers, params={"repository": repository}, timeout=httpx.Timeout(120, connect=10)
        )

    def _get(self, subject: str, part: str = "") -> "tuple[httpx.Response, Json]":
        import httpx

        try:
            response = self.client.get(f"{self.url}/api/v1/gate/{quote(subject, safe='')}/{part}")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(f"{self.url} could not be reached: {error}") from None
        try:
            answer = mapping(response.json())
        except ValueError:
            answer = {}
        if (status := response.status_code) == 200 and answer:
            return response, answer
        refusal = Unavailable if status >= 500 or status == 429 else Forbidden if status in (401, 403) else Invalid
        raise refusal(f"{self.url} answered {status}. {text(answer.get('detail')) or 'That is no answer of the gate.'}")

    def ask(self, subject: str) -> Json:
        _, answer = self._get(subject)
        if answer.get("verdict") not in ("pass", "block", "escalate"):
            raise Invalid(f"{self.url} answered with no verdict. Is that the portal's address?")
        return answer

    def input(self, subject: str) -> Json:
        return self._get(subject, "input/")[1]

    def summary(self, subject: str) -> bytes:
        return self._get(subject, "summary/")[0].content
