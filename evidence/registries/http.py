"""HTTP as registries need it: retries, a limit on size, and failures named by their remedy."""

import base64
import json
import time
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import httpx

from apeportal.core.text import storable
from apeportal.errors import Conflict, Forbidden, Gone, Invalid, NotFound, Refusal, TooLarge, Unavailable
from evidence.formats.json_records import read_records, refuse_oversize
from evidence.formats.values import Json, mapping, mappings, text
from evidence.registries.protocol import Credentials, Throttled

ATTEMPTS = 4
LONGEST_WAIT, LONGEST_PAUSE = 30, 24 * 3600


def asked_pause(retry_after: str | None) -> float | None:
    """The seconds in a Retry-After header. Raises where they are too many to wait through."""
    try:
        seconds = int(retry_after or "")
    except ValueError:
        try:
            seconds = round(parsedate_to_datetime(retry_after or "").timestamp() - time.time())
        except ValueError:
            return None
    if seconds > LONGEST_WAIT:
        raise Throttled(min(seconds, LONGEST_PAUSE))
    return max(seconds, 0)


PASSING = (408, 429, 500, 502, 503, 504)
REFUSALS: dict[int, type[Refusal]] = {
    401: Forbidden,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    413: TooLarge,
}
FIRST_BACKOFF = 0.25


def basic(credentials: Credentials) -> str:
    return "Basic " + base64.b64encode(":".join(credentials).encode()).decode()


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes
    url: httpx.URL
    next_page: str

    @property
    def _document(self) -> Any:
        records = read_records(self.body)
        return records[0].value if len(records) == 1 else None

    @property
    def json(self) -> Json:
        """A sign-in page from a proxy must not read as an empty listing."""
        if not isinstance(document := self._document, dict):
            raise Unavailable(f"{self.url.host} did not answer with JSON. Is the URL a registry of this kind?")
        return document

    def checked(self) -> "Reply":
        if 200 <= self.status < 300:
            return self
        said = mapping(self._document) if len(self.body) < 10_000 else {}
        causes = [text(said.get("detail")), *(text(error.get("message")) for error in mappings(said.get("errors")))]
        cause = storable(" ".join(filter(None, causes)))[:300] or httpx.codes.get_reason_phrase(self.status)
        refusal = Unavailable if self.status in PASSING or self.status > 500 else REFUSALS.get(self.status, Invalid)
        advice = " Check the credentials and their rights." if refusal is Forbidden else ""
        raise refusal(f"{self.url.host} answered {self.status}: {cause.rstrip('.')}.{advice}")


class Http:
    """`authorization` goes only to the origin of `base`. httpx drops it when a redirect leaves that origin."""

    def __init__(self, base: str, authorization: str = "") -> None:
        try:
            self.base = httpx.URL(base)
        except httpx.InvalidURL:
            raise Invalid("The URL's host or port cannot be read.") from None
        self.authorization = authorization
        self.client = httpx.Client(timeout=httpx.Timeout(120, connect=10), headers={"User-Agent": "apeportal"})

    def __del__(self) -> None:
        if client := getattr(self, "client", None):
            client.close()

    def is_home(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self.base.scheme, self.base.netloc)

    def _without_credentials(self, complaint: bytearray) -> bytearray:
        """A server may quote what it refused, and its complaint is shown to readers and sent in notices."""
        scheme, _, value = self.authorization.partition(" ")
        password = base64.b64decode(value).decode().partition(":")[2] if scheme == "Basic" else ""
        for secret in filter(None, (value, password, json.dumps(password)[1:-1])):
            complaint = complaint.replace(secret.encode(), b"[secret]")
        return complaint

    def _once(self, method: str, url: httpx.URL, headers: dict[str, str], options: Json) -> Reply:
        if self.authorization and self.is_home(url):
            headers = headers | {"Authorization": self.authorization}
        # A redirect can turn a write into a GET, whose success would pass for the write's.
        follow = method in ("GET", "HEAD")
        with self.client.stream(method, url, headers=headers, follow_redirects=follow, **options) as response:
            body = bytearray()
            for chunk in response.iter_bytes():
                body += chunk
                refuse_oversize(len(body))
        if response.is_error:
            body = self._without_credentials(body)
        following = response.links.get("next", {}).get("url", "")
        return Reply(response.status_code, response.headers, bytes(body), response.url, following)

    def send(
        self, method: str, address: str, headers: dict[str, str] | None = None, attempts: int = ATTEMPTS, **options: Any
    ) -> Reply:
        """The last reply, whatever its status."""
        for attempt in range(1, attempts + 1):
            pause = None
            try:
                reply = self._once(method, self.base.join(address), headers or {}, options)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                if attempt == attempts or isinstance(error, httpx.TimeoutException):
                    cause = str(error).rstrip(".") or type(error).__name__
                    advice = " If it speaks plain HTTP, write +http after the kind." if "WRONG_VERSION" in cause else ""
                    raise Unavailable(f"{self.base.netloc.decode()} cannot be reached: {cause}.{advice}") from None
            else:
                if reply.status not in PASSING:
                    break
                pause = asked_pause(reply.headers.get("Retry-After"))
            if attempt < attempts:
                time.sleep(FIRST_BACKOFF * 2 ** (attempt - 1) if pause is None else pause)
        return reply

    def ask(self, method: str, address: str, headers: dict[str, str] | None = None, **options: Any) -> Reply:
        return self.send(method, address, headers, **options).checked()
