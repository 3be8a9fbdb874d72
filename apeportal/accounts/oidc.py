"""Sign-in through an OpenID Connect provider, whose groups decide a person's roles and teams each time."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialLogin
from django.conf import settings
from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone

from apeportal.accounts import access_ledger
from apeportal.accounts.actions import close_if_unused
from apeportal.accounts.models import Membership, Team, User
from apeportal.accounts.restoring import former_limit
from apeportal.errors import Forbidden
from apeportal.trail.chain import record
from apeportal.web.pages import refusal_page
from apeportal.wiring import apply_rights
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace

TOO_MANY_GROUPS = (
    "Your identity provider left your groups out, as Entra ID does above 200. Your roles here are unchanged. "
    "Ask its admin to send only the groups that are assigned to this application."
)


def _claims(login: SocialLogin) -> dict[str, Any]:
    """Providers put a claim in the ID token, in the user info, or in both."""
    sent = login.account.extra_data
    stated = {name: value for name, value in sent.get("userinfo", {}).items() if value not in (None, "")}
    return sent.get("id_token", {}) | stated


def _withholds_groups(claims: dict[str, Any]) -> bool:
    """Whether the provider says that there are groups, and does not list them."""
    name = settings.OIDC_GROUPS_CLAIM
    elsewhere = name in (claims.get("_claim_names") or {}) or (name == "groups" and bool(claims.get("hasgroups")))
    return elsewhere and name not in claims


@dataclass
class Granted:
    """What a person's groups give them in one workspace."""

    roles: set[str] = field(default_factory=set)
    team_ids: set[int] = field(default_factory=set)


def _granted(login: SocialLogin) -> dict[str, Granted]:
    """By workspace. The setting grants `ROLE`, in the default workspace, or `WORKSPACE:ROLE`. Teams name groups."""
    groups = _claims(login).get(settings.OIDC_GROUPS_CLAIM) or []
    if isinstance(groups, str):
        groups = [groups]
    granted: dict[str, Granted] = defaultdict(Granted)
    for group in groups:
        for grant in settings.OIDC_ROLES.get(group, ()):
            workspace, _, role = grant.rpartition(":")
            granted[workspace or "default"].roles |= {role} & set(Role.values)
    for team in Team.objects.exclude(groups=[]).select_related("workspace"):
        if any(group in groups for group in team.groups):
            granted[team.workspace.name].team_ids.add(team.pk)
    return dict(granted)


def _grant(actor: Actor, member: Membership, granted: Granted) -> None:
    by_an_admin = {team.pk for team in member.teams if not team.groups}
    rights = sorted(granted.roles), sorted(granted.team_ids | by_an_admin)
    if member.pk is None or (member.roles, member.team_ids) != rights:
        member.roles, member.team_ids = rights
        member.save()
        teams = {"teams": [team.name for team in member.teams]} if member.team_ids else {}
        record(actor, "member.change", member.user.username, roles=member.roles, by="oidc", **teams)
        access_ledger.note_member(actor.workspace, member)
        apply_rights(actor, member.user)


@transaction.atomic
def _apply(user: User, granted: dict[str, Granted]) -> None:
    """Makes the user's memberships match what their groups grant. A limit that an admin has set stays."""
    for workspace in Workspace.objects.order_by("pk"):
        member = Membership.objects.of(workspace).filter(user=user).first()
        actor = Actor.portal(workspace)
        if workspace.name not in granted:
            if member:
                user.former_limits[workspace.name] = member.repositories
                member.delete()
                record(actor, "member.remove", user.username, by="oidc")
                access_ledger.note_member(workspace, member)
                apply_rights(actor, user)
        else:
            member = member or Membership(workspace=workspace, user=user, repositories=former_limit(workspace, user))
            user.former_limits.pop(workspace.name, None)
            _grant(actor, member, granted[workspace.name])
    user.vouched_at = timezone.now()
    user.save(update_fields=["vouched_at", "former_limits"])
    if not granted:
        close_if_unused(user)


class OidcAdapter(DefaultSocialAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        return True

    def populate_user(self, request: HttpRequest, sociallogin: SocialLogin, data: dict[str, Any]) -> User:
        """allauth would read the user info alone."""
        claims = {"userinfo": _claims(sociallogin)}
        sociallogin.email_addresses = sociallogin.provider.extract_email_addresses(claims)
        fields = sociallogin.provider.extract_common_fields(claims)
        fields["email"] = sociallogin.provider.cleanup_email_addresses(fields["email"], sociallogin.email_addresses)
        return super().populate_user(request, sociallogin, fields)

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        claims = _claims(sociallogin)
        if _withholds_groups(claims):
            raise ImmediateHttpResponse(refusal_page(request, Forbidden(TOO_MANY_GROUPS)))
        granted = _granted(sociallogin)
        email = sociallogin.user.email
        refusal = ""
        if sociallogin.is_existing:
            _apply(sociallogin.user, granted)
        elif not email:
            refusal = (
                "Your identity provider gave no e-mail address, which the portal needs to know whose work is yours."
            )
        elif User.objects.filter(email__iexact=email).exists():
            refusal = "An account with your e-mail address signs in by password. Use that, or ask an admin."
        if not refusal and not granted:
            refusal = "None of your groups has access to this portal."
            if settings.OIDC_GROUPS_CLAIM not in claims:
                refusal = (
                    f"Your identity provider sent no “{settings.OIDC_GROUPS_CLAIM}” claim. "
                    "Either you are in no group, or it is not set up to send them."
                )
        if refusal:
            raise ImmediateHttpResponse(refusal_page(request, Forbidden(refusal)))

    def save_user(self, request: HttpRequest, sociallogin: SocialLogin, form: Any = None) -> User:
        user = super().save_user(request, sociallogin, form)
        _apply(user, _granted(sociallogin))
        return user
