from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from django.conf import settings
from django.contrib.auth.models import AbstractUser
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower
from django.utils import timezone

from apeportal.db.prepared import ANY_ID, select
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import DigestField, Workspace, WorkspaceModel

EARLIEST_WARNING = timedelta(days=30)


class User(AbstractUser):
    # The hash of the last password that an admin was shown.
    issued_password = models.TextField(blank=True, default="", db_default="")
    # Their last single sign-on. Null for an account that has never used it.
    vouched_at = models.DateTimeField(null=True, blank=True)
    # By workspace, the limit that they had when single sign-on took their access away. It returns with the access.
    former_limits = models.JSONField(default=dict, blank=True, db_default={})

    class Meta:
        constraints = [models.UniqueConstraint(Lower("username"), name="user_name_in_any_case")]

    @property
    def display_name(self) -> str:
        return self.get_full_name() or self.username

    @property
    def must_change_password(self) -> bool:
        return bool(self.issued_password) and self.password == self.issued_password

    @property
    def has_authenticator_app(self) -> bool:
        return self.authenticator_set.filter(type="totp").exists()  # type: ignore[attr-defined]

    @property
    def tokens_lapse_at(self) -> datetime | None:
        """When their tokens stop unless they sign in again. The provider does not say when it drops someone."""
        if not (settings.OIDC_URL and self.vouched_at):
            return None
        return self.vouched_at + timedelta(days=settings.OIDC_TOKEN_DAYS)


# An admin can change anyone's rights, so each is named by another.
TEAM_ROLES = [role.value for role in Role if role != Role.ADMIN]


class Team(WorkspaceModel):
    """Gives its members roles, on top of their own."""

    name = models.TextField()
    roles = ArrayField(models.TextField(choices=Role))
    # The patterns that its roles are limited to. With none, they hold throughout the workspace.
    repositories = ArrayField(models.TextField(), default=list)
    # Groups at the identity provider. If it has any, each single sign-on decides whether the person is in it.
    groups = ArrayField(models.TextField(), default=list)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", Lower("name"), name="team_name")]


class Membership(WorkspaceModel):
    user = models.ForeignKey(User, models.PROTECT, related_name="memberships")
    roles = ArrayField(models.TextField(choices=Role), default=list, blank=True)
    # The patterns that those roles are limited to. With none, they hold throughout the workspace.
    repositories = ArrayField(models.TextField(), default=list, blank=True, db_default=[])
    # In the row, so that a call by someone who is in no team needs no second query.
    team_ids = ArrayField(models.BigIntegerField(), default=list, blank=True, db_default=[])
    # The person's other logins and e-mail addresses, as evidence may name them.
    aliases = ArrayField(models.TextField(), default=list, blank=True)

    class Meta:
        verbose_name = "member"
        constraints = [models.UniqueConstraint("workspace", "user", name="member_once")]

    def actor(self, via: Literal["page", "token", "command"]) -> Actor:
        rights = self.rights(self.teams)
        limits = {role: patterns for role, patterns in rights.items() if patterns}
        return Actor(self.workspace, frozenset(rights), via, self.user, limits)

    @property
    def teams(self) -> list[Team]:
        rest = f"WHERE workspace_id = %s AND id = {ANY_ID} ORDER BY name"
        return select(Team, rest, [self.workspace_id, self.team_ids]) if self.team_ids else []

    def rights(self, teams: Iterable[Team]) -> dict[str, tuple[str, ...]]:
        """Each role that they have, themselves or through one of these teams, with its patterns if it is limited."""
        grants: list[Membership | Team] = [self, *(team for team in teams if team.pk in self.team_ids)]
        found = {}
        for role in {role for grant in grants for role in grant.roles}:
            limits = [grant.repositories for grant in grants if role in grant.roles]
            found[role] = tuple(sorted(set().union(*limits))) if all(limits) else ()
        return found

    @property
    def identities(self) -> set[str]:
        return {name.strip().casefold() for name in (self.user.username, self.user.email, *self.aliases) if name}

    @property
    def active_tokens(self) -> list["Token"]:
        return [token for token in self.tokens.all() if token.state == "active"]


def members_with(workspace: Workspace, *roles: str) -> models.QuerySet[Membership]:
    """Those who have one of these roles in some repository, themselves or through a team."""
    teams = Team.objects.of(workspace).filter(roles__overlap=list(roles)).values_list("pk", flat=True)
    return Membership.objects.of(workspace).filter(Q(roles__overlap=list(roles)) | Q(team_ids__overlap=list(teams)))


def full_admins() -> models.QuerySet[Membership]:
    """In every workspace, the admins who are not limited to certain repositories."""
    return Membership.objects.filter(roles__contains=[Role.ADMIN], repositories=[])


class Token(WorkspaceModel):
    member = models.ForeignKey(Membership, models.CASCADE, related_name="tokens")
    label = models.TextField(blank=True)
    hash = DigestField(unique=True)
    created_at = models.DateTimeField(auto_now_add=True)
    revoked_at = models.DateTimeField(null=True)
    expires_at = models.DateTimeField()
    last_used_at = models.DateTimeField(null=True)
    # The end that a notice has announced.
    announced_end = models.DateTimeField(null=True)

    @property
    def ends_at(self) -> datetime:
        """When it expires or, if that is sooner, lapses."""
        return min(self.expires_at, self.member.user.tokens_lapse_at or self.expires_at)

    @property
    def state(self) -> Literal["active", "revoked", "expired", "lapsed"]:
        now = timezone.now()
        if self.revoked_at:
            return "revoked"
        if self.expires_at <= now:
            return "expired"
        return "lapsed" if self.ends_at <= now else "active"

    @property
    def lapses_first(self) -> bool:
        return self.ends_at < self.expires_at

    @property
    def is_ending(self) -> bool:
        """Whether it is in the last quarter of its term, and within 30 days of the end."""
        term = timedelta(days=settings.OIDC_TOKEN_DAYS) if self.lapses_first else self.expires_at - self.created_at
        return self.state == "active" and self.ends_at - timezone.now() < min(term / 4, EARLIEST_WARNING)

    @property
    def remedy(self) -> str:
        if self.lapses_first and self.state != "expired":
            return f"{self.member.user.username} renews it by signing in to the portal."
        return "An admin can make a new one under People."
