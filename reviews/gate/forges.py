"""GitHub and GitLab: connecting them, and the calls that set a commit's status and get its diff."""

import contextlib
import functools
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import httpx
from django.utils import timezone

from apeportal.core.retry import retry_after
from apeportal.db.sight import whole
from apeportal.errors import Invalid, NotFound, Unavailable
from apeportal.storage import secrets
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import repository_name
from evidence.formats.patterns import matches, read_pattern
from evidence.formats.values import mapping, mappings, text
from evidence.records.repositories import within
from reviews.gate.models import Forge, GateRequest
from reviews.gate.policies import RECENT

CONTEXT = "apeportal/gate"
PROJECT = re.compile(r"[\w.-]+(/[\w.-]+)+", re.ASCII)
ALL_BELOW = re.compile(r"(/\*)+$")
FILES_SHOWN = 100


class ForgeUnavailable(Unavailable):
    """The forge is down or limiting our rate, so its other calls should wait too."""

    def __init__(self, message: str, until: datetime | None = None) -> None:
        super().__init__(message)
        self.until = until


class RateLimited(ForgeUnavailable):
    """It did not say for how long."""


class ChangedFile(NamedTuple):
    path: str
    patch: str


def _default_api(kind: str, host: str) -> str:
    if kind == Forge.Kind.GITLAB:
        return f"https://{host}/api/v4"
    return "https://api.github.com" if host == "github.com" else f"https://{host}/api/v3"


def connect_forge(actor: Actor, kind: str, repositories: str, token: str, api_url: str = "") -> Forge:
    """Connects a forge for these repositories. Connecting them again replaces the token."""
    prefix = ALL_BELOW.sub("", read_pattern(repositories))
    token = token.strip()
    # The host has no wildcard: a forge has one address, and gets the statuses of no other host's repositories.
    if kind not in Forge.Kind.values or not re.fullmatch(r"[\w.-]+(/[\w.*-]+)*", prefix, re.ASCII):
        raise Invalid("A forge is github or gitlab, for one host or repositories on it, such as github.com/acme.")
    if not re.fullmatch(r"[!-~]+", token):
        raise Invalid("The token is empty, or holds a space or another character that no token has.")
    api_url = api_url.rstrip("/") or _default_api(kind, prefix.partition("/")[0])
    if not re.fullmatch(r"https?://[\w.-]+(:\d{1,5})?(/[\w./-]*)?", api_url, re.ASCII) or (
        api_url.startswith("http:") and urlsplit(api_url).hostname not in ("localhost", "127.0.0.1")
    ):
        raise Invalid("The API's address must be https://HOST/PATH, so that the token is not sent in the clear.")
    fields = {"kind": kind, "api_url": api_url, "token": secrets.conceal(token.encode()), "paused_until": None}
    with actor.acting(Role.ADMIN):
        forge, _ = Forge.objects.update_or_create(fields, workspace=actor.workspace, prefix=prefix)
        now = timezone.now()
        asked = GateRequest.objects.of(actor.workspace).filter(
            within("repository", [prefix]), asked_at__gt=now - RECENT
        )
        asked.update(post_at=now, attempts=0)
        record(actor, "forge.connect", prefix, kind=kind, api=api_url)
    return forge


def disconnect_forge(actor: Actor, prefix: str) -> None:
    with actor.acting(Role.ADMIN):
        Forge.objects.of(actor.workspace).find(prefix=ALL_BELOW.sub("", repository_name(prefix))).delete()
        record(actor, "forge.disconnect", prefix)


@whole()
def forge_for(workspace: Workspace, repository: str) -> Forge | None:
    """Of the forges that cover the repository, the one whose pattern spells out most of its name."""
    steps = repository.split("/")
    if not PROJECT.fullmatch(repository.partition("/")[2]) or {".", ".."} & set(steps):
        return None
    covering = [forge for forge in Forge.objects.of(workspace).order_by("pk") if matches(repository, [forge.prefix])]
    forge = max(covering, key=lambda forge: len(forge.prefix.replace("*", "")), default=None)
    # A GitHub repository is OWNER/NAME. More steps would name another call of its API.
    return None if forge and forge.kind == Forge.Kind.GITHUB and len(steps) != 3 else forge


def _resumes_at(response: httpx.Response) -> datetime | None:
    headers = response.headers
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        seconds = retry_after(headers.get("retry-after"))
        if seconds is not None:
            return timezone.now() + timedelta(seconds=seconds)
        if headers["x-ratelimit-remaining"] == "0":
            return datetime.fromtimestamp(int(headers["x-ratelimit-reset"]), UTC)
    return None


def _is_rate_limit(response: httpx.Response) -> bool:
    """Only its message tells GitHub's secondary limit from a missing right."""
    return response.status_code == 429 or (response.status_code == 403 and "rate limit" in response.text.lower())


@functools.cache
def _client() -> httpx.Client:
    return httpx.Client(timeout=10)


def _call(forge: Forge, method: str, repository: str, path: str, **options: Any) -> httpx.Response:
    token = secrets.reveal(forge.token).decode()
    project = repository.partition("/")[2]
    if forge.kind == Forge.Kind.GITHUB:
        base = f"repos/{project}"
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
    else:
        base = f"projects/{quote(project, safe='')}"
        headers = {"PRIVATE-TOKEN": token}
    try:
        response = _client().request(method, f"{forge.api_url}/{base}/{path}", headers=headers, **options)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ForgeUnavailable(f"{forge.api_url} could not be reached ({type(error).__name__}).") from None
    # GitLab refuses to go from a state to itself.
    if response.is_success or (response.status_code == 400 and "Cannot transition status" in response.text):
        return response
    status = response.status_code
    until = _resumes_at(response)
    message = f"{forge.get_kind_display()} answered {status} {response.reason_phrase}."
    if _is_rate_limit(response) and not until:
        raise RateLimited(f"{message} It is limiting the rate of calls.")
    if until or status >= 500 or status == 401:
        raise ForgeUnavailable(message, until)
    if status in (404, 422) or response.is_redirect:
        raise NotFound(f"{message} It has no such repository or commit, or the token cannot see it.")
    raise Unavailable(message)


def post_status(forge: Forge, repository: str, commit: str, outcome: str, description: str, url: str) -> None:
    """Sets a commit's status. It is never neutral or skipped: either would satisfy a required check."""
    github = forge.kind == Forge.Kind.GITHUB
    state = {"pass": "success", "escalate": "pending", "block": "failure" if github else "failed"}[outcome]
    body = {
        "state": state,
        "context" if github else "name": CONTEXT,
        "description": description[:140],
        "target_url": url,
    }
    _call(forge, "POST", repository, f"statuses/{commit}", json=body)


def changed_files(forge: Forge, repository: str, commit: str) -> Iterator[ChangedFile]:
    """The first files that a commit changes. A file that is binary or too large has no patch."""
    github = forge.kind == Forge.Kind.GITHUB
    path = f"commits/{commit}" if github else f"repository/commits/{commit}/diff"
    try:
        answer = _call(forge, "GET", repository, path, params={"per_page": FILES_SHOWN}).json()
    except ValueError:
        raise Unavailable(f"{forge.api_url} did not answer with JSON.") from None
    for entry in mappings(mapping(answer).get("files") if github else answer):
        yield ChangedFile(
            text(entry.get("filename") or entry.get("new_path")), text(entry.get("patch") or entry.get("diff"))
        )
