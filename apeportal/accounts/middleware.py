import re

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.urls import get_script_prefix, reverse, set_script_prefix

from apeportal.errors import NotFound, TooLarge
from apeportal.web.middleware import LARGEST_ANONYMOUS_BODY, Handler, content_length
from apeportal.web.pages import refusal_page

PREFIX = re.compile(r"/w/([-\w]+)(/.*)", re.ASCII)
OPEN_WITH_ISSUED_PASSWORD = ("/api/", "/healthz", "/accounts/password/change/", "/accounts/logout/")


def choose_workspace(handle: Handler) -> Handler:
    """Pages live under /w/NAME/, so that a link or a second tab never acts in the wrong workspace.

    The prefix is taken off the path here and put back by `reverse`. Without it, a person gets their first workspace.
    """

    def middleware(request: HttpRequest) -> HttpResponse:
        name = None
        if prefixed := PREFIX.fullmatch(request.path_info):
            name, request.path_info = prefixed.groups()
        if request.path_info.startswith("/api/"):
            return handle(request)
        if not request.user.is_authenticated:
            if content_length(request) > LARGEST_ANONYMOUS_BODY:  # the CSRF check would read it all into memory
                return refusal_page(request, TooLarge("Sign in before you send this much."))
            return handle(request)
        members = list(request.user.memberships.select_related("workspace").order_by("workspace_id"))
        member = next((member for member in members if name in (None, member.workspace.name)), None)
        if member is None:
            return refusal_page(request, NotFound("You belong to no such workspace.")) if name else handle(request)
        request.actor = member.actor("page")  # type: ignore[attr-defined]
        request.workspaces = [member.workspace for member in members]  # type: ignore[attr-defined]
        outer = get_script_prefix()
        set_script_prefix(f"{outer}w/{member.workspace.name}/")
        try:
            return handle(request)
        finally:
            set_script_prefix(outer)

    return middleware


def require_own_password(handle: Handler) -> Handler:
    """Someone whose password an admin has seen can only change it, or sign out."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path_info.startswith(OPEN_WITH_ISSUED_PASSWORD):
            return handle(request)
        if request.user.is_authenticated and request.user.must_change_password:
            afterwards = request.get_full_path() if request.method == "GET" else reverse("home")
            return redirect_to_login(afterwards, reverse("account_change_password"))
        return handle(request)

    return middleware
