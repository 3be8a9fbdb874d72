from collections.abc import Callable

from django.http import HttpRequest, HttpResponse, JsonResponse

Handler = Callable[[HttpRequest], HttpResponse]

LARGEST_ANONYMOUS_BODY = 2**16


def content_length(request: HttpRequest) -> int:
    length = request.META.get("CONTENT_LENGTH") or ""
    return int(length) if str(length).isdecimal() else 0


def refuse_nul(handle: Handler) -> Handler:
    """No name or digest holds a NUL, and PostgreSQL refuses even to compare one."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if "\x00" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return JsonResponse({"detail": "The address holds a NUL character."}, status=400)
        return handle(request)

    return middleware
