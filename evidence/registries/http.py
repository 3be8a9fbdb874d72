"""HTTP as registries need it: retries, a limit on size, and failures named by their remedy."""

import base64
import json
from typing import Any, NamedTuple

import httpx

from apeportal.core.retry import TEMPORARY_STATUSES, backoff, retry, retry_after
from apeportal.core.text import storable
from apeportal.errors import Conflict, Forbidden, Gone, Invalid, NotFound, Refusal, TooLarge, Unavailable
from evidence.formats.json_records import read_records, refuse_oversize
from evidence.formats.values import Json, mapping, mappings, text
from evidence.registries.protocol import Credentials, Throttled

ATTEMPTS = 4
FIRST_BACKOFF = 0.25
# A request waits this many seconds at most. For a longer pause, the registry is left alone: for a day at most.
LONGEST_WAIT = 30
LONGEST_PAUSE = 24 * 3600
REFUSALS: dict[int, type[Refusal]] = {
    401: Forbidden,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    413: TooLarge,
}


def asked_pause(header: str | None) -> float | None:
    """The seconds in a Retry-After header. Raises `Throttled` if they are too many to wait through."""
    seconds = retry_after(header)
    if seconds is not None and seconds > LONGEST_WAIT:
        raise Throttled(min(seconds, LONGEST_PAUSE))
    return seconds


def basic_authorization(credentials: Credentials) -> str:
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
        """The body, which must be a JSON object: a proxy's sign-in page must not read as an empty listing."""
        document = self._document
        if not isinstance(document, dict):
            raise Unavailable(f"{self.url.host} did not answer with JSON. Is the URL a registry of this kind?")
        return document

    def asked_pause(self) -> float | None:
        return asked_pause(self.headers.get("Retry-After")) if self.status in TEMPORARY_STATUSES else None

    def checked(self) -> "Reply":
        """Returns this reply if it is a success, and otherwise raises the refusal that it amounts to."""
        if 200 <= self.status < 300:
            return self
        said = mapping(self._document) if len(self.body) < 10_000 else {}
        causes = [text(said.get("detail")), *(text(error.get("message")) for error in mappings(said.get("errors")))]
        cause = storable(" ".join(filter(None, causes)))[:300] or httpx.codes.get_reason_phrase(self.status)
        is_temporary = self.status in TEMPORARY_STATUSES or self.status > 500
        refusal = Unavailable if is_temporary else REFUSALS.get(self.status, Invalid)
        advice = " Check the credentials and their rights." if refusal is Forbidden else ""
        raise refusal(f"{self.url.host} answered {self.status}: {cause.rstrip('.')}.{advice}")


def _is_temporary(outcome: Reply | BaseException) -> bool:
    if isinstance(outcome, Reply):
        return outcome.status in TEMPORARY_STATUSES
    # A timeout has taken long enough already.
    return isinstance(outcome, httpx.HTTPError | httpx.InvalidURL) and not isinstance(outcome, httpx.TimeoutException)


def _pause(failures: int, outcome: Reply | BaseException) -> float:
    asked = outcome.asked_pause() if isinstance(outcome, Reply) else None
    return backoff(failures, first=FIRST_BACKOFF) if asked is None else asked


class Http:
    """A client for one server. `authorization` goes only to the origin of `base`, even after a redirect."""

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

    def is_same_origin(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self.base.scheme, self.base.netloc)

    def _without_credentials(self, error_body: bytearray) -> bytearray:
        """A server may quote what it refused, and its error is shown to readers and sent in notices."""
        scheme, _, value = self.authorization.partition(" ")
        password = base64.b64decode(value).decode().partition(":")[2] if scheme == "Basic" else ""
        for secret in filter(None, (value, password, json.dumps(password)[1:-1])):
            error_body = error_body.replace(secret.encode(), b"[secret]")
        return error_body

    def _once(self, method: str, url: httpx.URL, headers: dict[str, str], options: Json) -> Reply:
        if self.authorization and self.is_same_origin(url):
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
        """Makes a request, with retries, and returns the last reply, whatever its status."""

        def once() -> Reply:
            reply = self._once(method, self.base.join(address), headers or {}, options)
            reply.asked_pause()  # raises for a long one, on the last attempt too
            return reply

        try:
            return retry(once, when=_is_temporary, pause=_pause, attempts=attempts)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error).rstrip(".") or type(error).__name__
            advice = " If it speaks plain HTTP, write +http after the kind." if "WRONG_VERSION" in cause else ""
            raise Unavailable(f"{self.base.netloc.decode()} cannot be reached: {cause}.{advice}") from None

    def ask(self, method: str, address: str, headers: dict[str, str] | None = None, **options: Any) -> Reply:
        """Like `send`, but raises unless the reply is a success."""
        return self.send(method, address, headers, **options).checked()
