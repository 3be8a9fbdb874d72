"""Revoked tokens, and members who were changed or removed. A restore must not let any of them back in."""

from apeportal.accounts.models import Membership, Token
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


def note_token(workspace: Workspace, token: Token) -> None:
    journal.append(workspace, "tokens", TokenEntry(token.hash, workspace=workspace.uuid))


def note_member(workspace: Workspace, member: Membership) -> None:
    roles = member.roles if member.pk else None
    entry = MemberEntry(
        member.user.username, roles, member.repositories, member.team_ids, member.aliases, workspace=workspace.uuid
    )
    journal.append(workspace, "members", entry)


def revoked_hashes(workspace: Workspace) -> list[str]:
    return [entry.hash for entry in journal.read(workspace, "tokens", TokenEntry)]


def member_entries(workspace: Workspace) -> list[MemberEntry]:
    return journal.read(workspace, "members", MemberEntry)
