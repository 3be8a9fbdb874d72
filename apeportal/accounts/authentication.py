"""Who is calling, by API token or by signed-in session, and in which workspace."""

import re
import time
from datetime import timedelta
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.core.cache import caches
from django.http import HttpRequest, HttpResponse
from django.urls import get_script_prefix, reverse, set_script_prefix
from django.utils import timezone
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, Throttled
from rest_framework.request import Request

from apeportal.accounts.actions import token_hash
from apeportal.accounts.models import Membership, Token, User
from apeportal.db.prepared import execute, one_of_each
from apeportal.errors import Forbidden, NotFound, TooLarge
from apeportal.web.pages import LARGEST_ANONYMOUS_BODY, Handler, content_length, refusal_page
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace

BY_TOKEN = """
  JOIN accounts_token ON accounts_token.member_id = accounts_membership.id
  JOIN accounts_user ON accounts_user.id = accounts_membership.user_id
  JOIN workspaces_workspace ON workspaces_workspace.id = accounts_membership.workspace_id
 WHERE accounts_token.hash = %s AND accounts_token.revoked_at IS NULL AND accounts_user.is_active
"""
# A call never waits to note its use.
NOTE_USE = """
UPDATE accounts_token SET last_used_at = %s
 WHERE id = (SELECT id FROM accounts_token WHERE id = %s FOR NO KEY UPDATE SKIP LOCKED)
"""
USE_NOTED_EVERY = timedelta(minutes=1)
PREFIX = re.compile(r"/w/([-\w]+)(/.*)", re.ASCII)
OPEN_WITH_ISSUED_PASSWORD = ("/api/", "/healthz", "/accounts/password/change/", "/accounts/logout/")


def count_call(token: str) -> None:
    """Counts a call against the token's limit. Each web process counts by itself, which spares a round trip."""
    minute, second = divmod(int(time.time()), 60)
    counts = caches["process"]
    key = f"calls:{token}:{minute}"
    calls = counts.get(key, 0)
    if calls >= settings.CALLS_PER_MINUTE:
        raise Throttled(60 - second, f"This token is over the limit of {settings.CALLS_PER_MINUTE} calls a minute.")
    counts.set(key, calls + 1, 60)


def _note_use(token: Token) -> None:
    now = timezone.now()
    if not token.last_used_at or now - token.last_used_at >= USE_NOTED_EVERY:
        execute(NOTE_USE, [now, token.pk])


def bearer_of(request: Request) -> str | None:
    scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


class TokenAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Actor] | None:
        if (secret := bearer_of(request)) is None:
            return None
        token = token_hash(secret)
        if not (found := one_of_each((Membership, User, Workspace, Token), BY_TOKEN, [token])):
            raise AuthenticationFailed("This token is unknown or revoked.")
        member, user, workspace, row = found
        member.user = user
        member.workspace = workspace
        row.member = member
        if row.state != "active":
            raise AuthenticationFailed(f"This token {row.state} on {row.ends_at:%Y-%m-%d}. {row.remedy}")
        _note_use(row)
        count_call(token)
        return member.user, member.actor("token")

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


def choose_workspace(handle: Handler) -> Handler:
    """Middleware that sets `request.actor` for the workspace in the path's /w/NAME/ prefix.

    So a link or a second tab never acts in the wrong workspace. The prefix is taken off the path here, and put back by
    `reverse`. Without one, a person gets their first workspace.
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
    """Middleware that lets someone whose password an admin has seen only change it, or sign out."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path_info.startswith(OPEN_WITH_ISSUED_PASSWORD):
            return handle(request)
        if request.user.is_authenticated and request.user.must_change_password:
            afterwards = request.get_full_path() if request.method == "GET" else reverse("home")
            return redirect_to_login(afterwards, reverse("account_change_password"))
        return handle(request)

    return middleware


class AccountAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def pre_login(self, request: HttpRequest, user: User, **options: Any) -> HttpResponse | None:
        """Refuses a password or passkey for a single sign-on account, which the provider may have dropped."""
        by_provider = "sociallogin" in (options.get("signal_kwargs") or {})
        if settings.OIDC_URL and not by_provider and user.socialaccount_set.exists():  # type: ignore[attr-defined]
            return refusal_page(request, Forbidden("This account signs in through single sign-on."))
        return super().pre_login(request, user, **options)

    def add_message(self, request: HttpRequest, level: int, message_template: str = "", *args: Any, **kw: Any) -> None:
        if not message_template.endswith("logged_in.txt"):
            super().add_message(request, level, message_template, *args, **kw)
