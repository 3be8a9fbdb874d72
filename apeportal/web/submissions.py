"""A form that is sent twice, by a double click or a reload, is done once.

Django masks the CSRF token afresh for every page that it renders, and accepts no form without one. So the token and
the fields together identify a submission, and no template or view has to take part.
"""

import hashlib
import json
import secrets
from datetime import timedelta
from typing import Any

import msgspec
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.urls import reverse
from django.utils.cache import add_never_cache_headers
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRefresh

from apeportal.db.locks import exclusively
from apeportal.errors import Conflict
from apeportal.web.models import Memo
from apeportal.web.pages import Handler, actor_of, refusal_page

REMEMBERED_FOR = timedelta(days=1)
CARRIED_FOR = timedelta(minutes=5)
TICKET_PARAMETER = "shown"
ALREADY_SENT = "That form had already been sent, so nothing was done again."
INTERRUPTED = (
    "This form was sent before, and the portal was interrupted while working on it. "
    "Check in another tab whether it took effect. If it did not, reload this page to send it again."
)
# Stands in for the answer while the view runs.
STARTED = b"started"


class StoredResponse(msgspec.Struct):
    """What a repeat of the submission gets."""

    status: int
    headers: dict[str, str]
    body: bytes
    messages: list[tuple[int, str]]


def once_per_submission(handle: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponse:
        name = _identify(request)
        if name is None:
            return handle(request)
        with exclusively(f"submission {name}", wait=True):
            stored = Memo.read(name)
            if stored is None:
                return _answer_first(request, handle, name)
            if stored == STARTED:
                Memo.discard(name)
                return refusal_page(request, Conflict(INTERRUPTED))
            return _answer_repeat(request, msgspec.msgpack.decode(stored, type=StoredResponse))

    return middleware


def _page_token(request: HttpRequest) -> str:
    return request.POST.get("csrfmiddlewaretoken") or request.headers.get("X-CSRFToken", "")


def _identify(request: HttpRequest) -> str | None:
    if request.method != "POST" or request.path_info.startswith("/api/") or not request.user.is_authenticated:
        return None
    token = _page_token(request)
    if len(token) != CSRF_TOKEN_LENGTH:  # it comes from no page
        return None
    files = []
    for field, uploads in request.FILES.lists():
        for upload in uploads:
            files.append((field, upload.name, hashlib.sha256(upload.read()).hexdigest()))
            upload.seek(0)
    parts = [request.user.pk, request.get_full_path(), token, sorted(request.POST.lists()), files]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _answer_first(request: HttpRequest, handle: Handler, name: str) -> HttpResponse:
    Memo.write(name, STARTED, REMEMBERED_FOR)
    earlier_messages = len(_waiting_messages(request))
    response = handle(request)
    if answer := _answer_to_keep(request, response, earlier_messages):
        Memo.write(name, msgspec.msgpack.encode(answer), REMEMBERED_FOR)
        _supersede_earlier(request, name)
    elif response.status_code != 500:
        Memo.discard(name)
    return response


def _supersede_earlier(request: HttpRequest, name: str) -> None:
    """Forgets the page's earlier submission, since going back to an earlier choice is a new act."""
    latest = f"latest {request.user.pk} {_page_token(request)}"
    earlier = Memo.read(latest)
    if earlier and earlier.decode() != name:
        Memo.discard(earlier.decode())
    Memo.write(latest, name.encode(), REMEMBERED_FOR)


def _answer_to_keep(request: HttpRequest, response: HttpResponse, earlier_messages: int) -> StoredResponse | None:
    """What to answer a repeat with. None if the form was refused or only read something, and can be sent again."""
    if response.status_code >= 400 or response.streaming or "Content-Disposition" in response:
        return None
    actor = actor_of(request)
    acted = actor is not None and actor.acts.done > 0
    if getattr(response, "is_repeatable", False):
        return _copy(response, [])
    if response.content:  # a page may hold log text, which stays out of the database
        return _copy(_back(request), [(messages.INFO, ALREADY_SENT)]) if acted else None
    told = _waiting_messages(request)[earlier_messages:]
    refused = not acted and any(level == messages.ERROR for level, _ in told)
    return None if refused else _copy(response, told)


def _answer_repeat(request: HttpRequest, answer: StoredResponse) -> HttpResponse:
    """Sends the stored answer and its messages again, since a browser drops the first answer of a double click."""
    waiting = _waiting_messages(request)
    for level, text in answer.messages:
        if (level, text) not in waiting:
            messages.add_message(request, level, text)
    if "Location" in answer.headers:
        return HttpResponseRedirect(answer.headers["Location"], status=answer.status)
    response = HttpResponse(answer.body, status=answer.status, headers=answer.headers)
    add_never_cache_headers(response)
    return response


def _copy(response: HttpResponse, told: list[tuple[int, str]]) -> StoredResponse:
    return StoredResponse(response.status_code, dict(response.items()), response.content, told)


def _waiting_messages(request: HttpRequest) -> list[tuple[int, str]]:
    storage: Any = messages.get_messages(request)
    waiting = [(message.level, str(message)) for message in storage]
    storage.used = False  # or reading them would clear them
    return waiting


def _back(request: HttpRequest) -> HttpResponse:
    if request.headers.get("HX-Request"):
        return HttpResponseClientRefresh()
    origin = request.headers.get("Referer", "")
    is_ours = url_has_allowed_host_and_scheme(origin, request.get_host())
    return HttpResponseRedirect(origin if is_ours else reverse("home"))


def repeatable(response: HttpResponse) -> HttpResponse:
    """Marks a page of results that holds no log text and no secret, so that a repeat is shown the same page."""
    response.is_repeatable = True  # type: ignore[attr-defined]
    return response


def redirect_carrying(request: HttpRequest, address: str, **named: str) -> HttpResponse:
    """Leads to a page that gets these values, such as a new token, from `take_carried`, one time."""
    ticket = secrets.token_urlsafe(24)
    Memo.write(_carried_name(request, ticket), msgspec.json.encode(named), CARRIED_FOR)
    separator = "&" if "?" in address else "?"
    return HttpResponseRedirect(f"{address}{separator}{TICKET_PARAMETER}={ticket}")


def take_carried(request: HttpRequest) -> dict[str, str]:
    if TICKET_PARAMETER not in request.GET:
        return {}
    name = _carried_name(request, request.GET[TICKET_PARAMETER])
    stored = Memo.read(name)
    return msgspec.json.decode(stored) if stored and Memo.discard(name) else {}


def _carried_name(request: HttpRequest, ticket: str) -> str:
    return f"carried {request.user.pk} {ticket}"
