"""What every page uses: the `@page(roles)` decorator, form handling, refusals and downloads."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

from django import forms
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils.cache import add_never_cache_headers
from django.utils.http import content_disposition_header
from django_htmx.http import HttpResponseClientRefresh

from apeportal.db.sight import Sight, each_seeing, seeing
from apeportal.errors import Forbidden, NotFound, Refusal
from apeportal.workspaces.actors import Actor

View = Callable[..., HttpResponseBase]
Handler = Callable[[HttpRequest], HttpResponse]

LARGEST_ANONYMOUS_BODY = 2**16


def actor_of(request: HttpRequest) -> Actor | None:
    return getattr(request, "actor", None)


def refusal_page(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    return render(request, "web/refusal.html", {"refusal": refusal}, status=refusal.status)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path_info.startswith("/api/"):
        return JsonResponse({"detail": "There is no such call. /api/v1/schema/ lists them."}, status=404)
    return refusal_page(request, NotFound("There is no page at this address."))


def answered(sight: Sight | None, answer: Callable[[], HttpResponseBase]) -> HttpResponseBase:
    """Makes a response with this sight, which a streamed one keeps to its end."""
    if sight is None:
        return answer()
    with seeing(sight):
        response = answer()
    return keeping_sight(sight, response)


def keeping_sight(sight: Sight, response: HttpResponseBase) -> HttpResponseBase:
    if isinstance(response, StreamingHttpResponse):
        response.streaming_content = each_seeing(sight, cast(Iterator[bytes], response.streaming_content))
    return response


def page(*roles: str) -> Callable[[View], View]:
    """Admits a member with any one of the roles; with none named, every member. They see what those roles cover."""

    def decorate(view: View) -> View:
        @functools.wraps(view)
        def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                if request.headers.get("HX-Request"):  # or the sign-in page would be swapped in as a fragment
                    return HttpResponseClientRefresh()
                return redirect_to_login(request.get_full_path())
            try:
                if (actor := actor_of(request)) is None:
                    raise Forbidden("You belong to no workspace yet. Ask an admin to add you.")
                actor.require(*roles)
                response = answered(actor.sight(*roles), lambda: view(request, actor, **arguments))
            except Refusal as refusal:
                response = refusal_page(request, refusal)
            add_never_cache_headers(response)  # a browser's cache is out of erasure's reach
            return response

        return guarded

    return decorate


def submitted(form: forms.BaseForm, act: Callable[..., Any]) -> Any:
    """Calls `act` with a valid form's fields and returns its result, or True if it has none.

    None means that the form is to be shown: it is unbound, invalid, or holds the act's refusal.
    """
    if not form.is_valid():
        return None
    try:
        result = act(**form.cleaned_data)
    except Refusal as refusal:
        form.add_error(None, str(refusal))
        return None
    return True if result is None else result


def _as_file(filename: str) -> dict[str, Any]:
    disposition = content_disposition_header(as_attachment=True, filename=filename)
    return {"Content-Disposition": disposition, "Cache-Control": "no-store"}


def download(data: bytes, filename: str, content_type: str = "application/octet-stream") -> HttpResponse:
    return HttpResponse(data, content_type, headers=_as_file(filename))


def streamed_download(chunks: Iterator[bytes], filename: str, content_type: str) -> StreamingHttpResponse:
    return StreamingHttpResponse(chunks, content_type, headers=_as_file(filename))


def content_length(request: HttpRequest) -> int:
    length = request.META.get("CONTENT_LENGTH") or ""
    return int(length) if str(length).isdecimal() else 0


def refuse_nul(handle: Handler) -> Handler:
    """Middleware that refuses an address with a NUL, which PostgreSQL cannot even compare."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if "\x00" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return JsonResponse({"detail": "The address holds a NUL character."}, status=400)
        return handle(request)

    return middleware
