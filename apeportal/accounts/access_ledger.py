"""Revoked tokens, and changes to members, teams and credentials. A restore must give back no access that they took."""

import hashlib
from collections.abc import Collection
from typing import Any

from allauth.mfa.models import Authenticator

from apeportal.accounts.models import Membership, Team, Token, User
from apeportal.workspaces import journal
from apeportal.workspaces.models import Workspace


class TokenEntry(journal.Entry):
    hash: str


class MemberEntry(journal.Entry):
    name: str
    # None if they were removed.
    roles: list[str] | None
    repositories: list[str]
    team_ids: list[int]
    aliases: list[str]
    email: str = ""


class TeamEntry(journal.Entry):
    team_id: int
    # Empty if it was removed.
    roles: list[str]
    repositories: list[str]
    groups: list[str]


class CredentialsEntry(journal.Entry):
    name: str
    digest: str


def note_token(workspace: Workspace, token: Token) -> None:
    journal.append(workspace, "tokens", TokenEntry(token.hash, workspace=workspace.uuid))


def note_member(workspace: Workspace, member: Membership) -> None:
    roles = member.roles if member.pk else None
    user = member.user
    entry = MemberEntry(
        user.username, roles, member.repositories, member.team_ids, member.aliases, user.email, workspace=workspace.uuid
    )
    journal.append(workspace, "members", entry)


def note_team(workspace: Workspace, team: Team) -> None:
    entry = TeamEntry(team.pk, team.roles, team.repositories, team.groups, workspace=workspace.uuid)
    journal.append(workspace, "teams", entry)


def credentials_digest(user_id: int) -> str:
    """It changes with the password, and when a passkey or an authenticator app is added or removed."""
    rows = User.objects.filter(pk=user_id).order_by("authenticator").values_list("password", "authenticator")
    return hashlib.sha256(repr(list(rows)).encode()).hexdigest()


def _note_credentials(user_id: int) -> None:
    for member in Membership.objects.filter(user=user_id).select_related("user", "workspace"):
        entry = CredentialsEntry(member.user.username, credentials_digest(user_id), workspace=member.workspace.uuid)
        journal.append(member.workspace, "credentials", entry)


def note_password(instance: User, update_fields: Collection[str] | None, **_: Any) -> None:
    if update_fields is None or "password" in update_fields:
        _note_credentials(instance.pk)


def note_authenticator(instance: Authenticator, created: bool = True, **_: Any) -> None:
    """Each use saves it too. A deletion gives no `created`."""
    if created:
        _note_credentials(instance.user_id)


def revoked_hashes(workspace: Workspace) -> list[str]:
    return [entry.hash for entry in journal.read(workspace, "tokens", TokenEntry)]


def member_entries(workspace: Workspace) -> list[MemberEntry]:
    return journal.read(workspace, "members", MemberEntry)


def last_team_entries(workspace: Workspace) -> dict[int, TeamEntry]:
    return {entry.team_id: entry for entry in journal.read(workspace, "teams", TeamEntry)}


def last_credentials_entries(workspace: Workspace) -> dict[str, CredentialsEntry]:
    return {entry.name: entry for entry in journal.read(workspace, "credentials", CredentialsEntry)}
