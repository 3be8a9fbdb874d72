"""API tokens. Only a token's hash is kept."""

import hashlib
import secrets
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from apeportal.accounts.models import Membership, Token
from apeportal.errors import Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace

DEFAULT_DAYS = 365
MOST_DAYS = 730
# How long after its end a token is still pointed out.
POINTED_OUT_FOR = timedelta(days=7)


def token_hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def add_token(actor: Actor, member: Membership, label: str = "", days: int = DEFAULT_DAYS) -> str:
    if not 1 <= days <= MOST_DAYS:
        raise Invalid(f"A token lasts from 1 to {MOST_DAYS} days.")
    expires_at = timezone.now() + timedelta(days=days)
    secret = "ape_" + secrets.token_urlsafe(32)
    with actor.acting(Role.ADMIN):
        token = Token.objects.create(
            workspace=actor.workspace, member=member, label=label, hash=token_hash(secret), expires_at=expires_at
        )
        record(actor, "token.add", member.user.username, token=token.pk, expires_at=expires_at)
    return secret


def revoke_token(actor: Actor, token_id: int) -> None:
    with actor.acting(Role.ADMIN):
        token = Token.objects.of(actor.workspace).find(pk=token_id)
        token.revoked_at = token.revoked_at or timezone.now()
        token.save()
        record(actor, "token.revoke", token.member.user.username, token=token.pk)


def tokens_of(workspace: Workspace) -> QuerySet[Token]:
    return Token.objects.of(workspace).select_related("member__user").order_by("-pk")


def ending_tokens(workspace: Workspace) -> list[Token]:
    """Those that will soon stop working, or lately have. Revoking one takes it off the list."""
    now = timezone.now()
    candidates = tokens_of(workspace).filter(revoked_at=None, expires_at__gt=now - POINTED_OUT_FOR)
    ending = [token for token in candidates if token.is_ending or now - POINTED_OUT_FOR < token.ends_at <= now]
    return sorted(ending, key=lambda token: token.ends_at)


def describe_end(token: Token) -> str:
    name = f"The token “{token.label}”" if token.label else "A token"
    verb = token.state if token.state != "active" else "lapses" if token.lapses_first else "expires"
    return f"{name} of {token.member.user.username} {verb} on {token.ends_at:%Y-%m-%d}"
