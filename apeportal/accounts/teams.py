"""Adding, changing and removing teams."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet

from apeportal import wiring
from apeportal.accounts import access_ledger
from apeportal.accounts.actions import member_named, revoke_token
from apeportal.accounts.models import TEAM_ROLES, Membership, Team
from apeportal.errors import Conflict, Invalid, NotFound
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace

LONGEST_NAME = 100
LONGEST_GROUP = 500


def team_named(workspace: Workspace, name: str) -> Team:
    team = Team.objects.of(workspace).filter(name__iexact=name).first()
    if team is None:
        raise NotFound(f"Workspace {workspace} has no team {name!r}. `apeportal team add` adds one.")
    return team


def members_of(team: Team) -> QuerySet[Membership]:
    members = Membership.objects.of(team.workspace).filter(team_ids__contains=[team.pk])
    return members.select_related("user").order_by("user__username")


def described(team: Team) -> dict[str, Any]:
    """The arguments of `save_team` that would leave it as it is."""
    return {
        "name": team.name,
        "roles": team.roles,
        "repositories": team.repositories,
        "groups": team.groups,
        "members": [member.user.username for member in members_of(team)],
    }


def _read_words(text: str, what: str, longest: int) -> str:
    if not (0 < len(text := text.strip()) <= longest and text.isprintable()):
        raise Invalid(f"{what} has from 1 to {longest} printable characters.")
    return text


def _set_members(actor: Actor, team: Team, members: list[Membership]) -> None:
    for member in {*members_of(team), *members}:
        others = [pk for pk in member.team_ids if pk != team.pk]
        member.team_ids = sorted([*others, team.pk] if member in members else others)
        member.save(update_fields=["team_ids"])
        access_ledger.note_member(actor.workspace, member)
        wiring.apply_rights(actor, member.user)
        if not member.roles and not member.team_ids:
            # With no role there is no limit either, and any token can ask the gate.
            for token in member.tokens.filter(revoked_at=None):
                revoke_token(actor, token.pk)


def save_team(
    actor: Actor,
    team: Team | None,
    name: str,
    roles: Iterable[str],
    repositories: Iterable[str] = (),
    groups: Iterable[str] = (),
    members: Iterable[str] = (),
) -> Team:
    """Adds a team, or replaces all that is said of one. `members` are sign-in names."""
    workspace = actor.workspace
    with actor.acting(Role.ADMIN):
        teams = Team.objects.of(workspace)
        action = "team.change" if team else "team.add"
        team = teams.find(pk=team.pk) if team else Team(workspace=workspace)
        team.name = _read_words(name, "A team's name", LONGEST_NAME)
        team.roles = sorted(set(map(str, roles)))
        team.repositories = wiring.read_limit(repositories)
        team.groups = sorted({_read_words(group, "A group's name", LONGEST_GROUP) for group in groups})
        if not team.roles or not set(team.roles) <= set(TEAM_ROLES):
            raise Invalid(f"A team needs one or more of these roles: {', '.join(TEAM_ROLES)}.")
        if teams.filter(name__iexact=team.name).exclude(pk=team.pk).exists():
            raise Conflict(f"Another team is named {team.name!r}.")
        team.save()
        _set_members(actor, team, [member_named(workspace, login) for login in members])
        details = described(team)
        record(actor, action, details.pop("name"), **details)
        access_ledger.note_team(workspace, team)
    return team


def remove_team(actor: Actor, team: Team) -> None:
    """Its members lose what it gave them, and stay in the workspace."""
    with actor.acting(Role.ADMIN):
        team = Team.objects.of(actor.workspace).find(pk=team.pk)
        _set_members(actor, team, [])
        record(actor, "team.remove", team.name)
        team.roles = []
        access_ledger.note_team(actor.workspace, team)
        team.delete()
