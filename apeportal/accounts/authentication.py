import time

from django.conf import settings
from django.core.cache import caches
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, Throttled
from rest_framework.request import Request

from apeportal.accounts.models import Membership, Token, User
from apeportal.accounts.tokens import token_hash
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from apeportal.workspaces.prepared import one_of_each

BY_TOKEN = """
  JOIN accounts_token ON accounts_token.member_id = accounts_membership.id
  JOIN accounts_user ON accounts_user.id = accounts_membership.user_id
  JOIN workspaces_workspace ON workspaces_workspace.id = accounts_membership.workspace_id
 WHERE accounts_token.hash = %s AND accounts_token.revoked_at IS NULL AND accounts_user.is_active
"""


def _count_call(token: str) -> None:
    """Counted in each web process by itself, which spares every call a round trip."""
    minute, second = divmod(int(time.time()), 60)
    counts, key = caches["process"], f"calls:{token}:{minute}"
    if (calls := counts.get(key, 0)) >= settings.CALLS_PER_MINUTE:
        raise Throttled(60 - second, f"This token is over the limit of {settings.CALLS_PER_MINUTE} calls a minute.")
    counts.set(key, calls + 1, 60)


class TokenAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Actor] | None:
        scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        token = token_hash(secret.strip())
        if not (found := one_of_each((Membership, User, Workspace, Token), BY_TOKEN, [token])):
            raise AuthenticationFailed("This token is unknown or revoked.")
        member, member.user, member.workspace, row = found
        row.member = member
        if row.state != "active":
            raise AuthenticationFailed(f"This token {row.state} on {row.ends_at:%Y-%m-%d}. {row.remedy}")
        _count_call(token)
        return member.user, member.actor("token")

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"
