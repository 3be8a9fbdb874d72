"""The commands `user`, `team`, `token` and `workspace`."""

from typing import Any

import click

from apeportal.accounts.actions import (
    DEFAULT_DAYS,
    MOST_DAYS,
    add_member,
    add_token,
    add_workspace,
    change_member,
    describe_end,
    member_named,
    token_hash,
    tokens_of,
)
from apeportal.accounts.models import TEAM_ROLES, Team, Token
from apeportal.accounts.teams import described, remove_team, save_team, team_named
from apeportal.commandline import CommandResult, Group, combine, pass_actor, read_password, require_one_of, warn
from apeportal.core.text import printable
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace

repositories_option = click.option(
    "--repository",
    "repositories",
    metavar="PATTERN",
    multiple=True,
    help="Limits the roles to these repositories. `*` is no limit. Repeats.",
)


@click.group(cls=Group)
def user() -> None:
    """Add people to a workspace, and limit their roles."""


@user.command("add")
@click.argument("name", help="The name that they sign in with.")
@click.option("--email", required=True, help="Their e-mail address, as evidence names them.")
@click.option(
    "--role",
    "roles",
    multiple=True,
    type=click.Choice(Role.values, case_sensitive=False),
    help="What they may do. Repeats.",
)
@repositories_option
@click.option("--alias", "aliases", multiple=True, help="Another login or address of theirs. Repeats.")
@click.option(
    "--password-stdin", is_flag=True, help="Read their password from standard input. Without it they have none."
)
@pass_actor
def user_add(
    actor: Actor,
    name: str,
    email: str,
    roles: tuple[str, ...],
    repositories: tuple[str, ...],
    aliases: tuple[str, ...],
    password_stdin: bool,
) -> CommandResult:
    """Add a person, or an account for a collector."""
    password = read_password() if password_stdin else None
    member = add_member(actor, name, email, list(roles), password, list(aliases), repositories)
    if password is not None and not member.user.check_password(password):
        warn(f"{name} already has an account, which keeps its password. `apeportal changepassword` sets another.")
    return CommandResult(
        f"Added {name} to {member.workspace}.",
        {"name": name, "roles": member.roles, "repositories": member.repositories},
    )


def _where(repositories: list[str]) -> str:
    return ", ".join(repositories) or "the whole workspace"


@user.command("limit")
@click.argument("name", help="The name that they sign in with.")
@repositories_option
@pass_actor
def user_limit(actor: Actor, name: str, repositories: tuple[str, ...]) -> CommandResult:
    """Replace the repositories that a person's own roles hold in. What their teams give them stays."""
    require_one_of({"--repository": repositories or None})
    member = member_named(actor.workspace, name)
    change_member(actor, member, member.roles, member.aliases, repositories=repositories)
    text = f"The roles of {name} now hold in {_where(member.repositories)}."
    return CommandResult(text, {"name": name, "roles": member.roles, "repositories": member.repositories})


@click.group(cls=Group)
def team() -> None:
    """Give groups of people roles in certain repositories."""


team_options = combine(
    click.argument("name", help="The team's name."),
    click.option(
        "--role",
        "roles",
        multiple=True,
        type=click.Choice(TEAM_ROLES, case_sensitive=False),
        help="What its members may do. Repeats.",
    ),
    repositories_option,
    click.option("--member", "members", metavar="NAME", multiple=True, help="Someone who is in it. Repeats."),
    click.option("--group", "groups", multiple=True, help="A single sign-on group whose people are in it. Repeats."),
)


def _team_line(row: Team) -> str:
    return printable(f"{row.name}: {', '.join(row.roles)} in {_where(row.repositories)}")


@team.command("add")
@team_options
@pass_actor
def team_add(actor: Actor, name: str, **terms: tuple[str, ...]) -> CommandResult:
    """Add a team."""
    added = save_team(actor, None, name, **terms)
    return CommandResult(f"Added {_team_line(added)}.", described(added))


@team.command("change")
@team_options
@pass_actor
def team_change(actor: Actor, name: str, **terms: tuple[str, ...]) -> CommandResult:
    """Replace each list that is given. The others stay."""
    known = team_named(actor.workspace, name)
    changes: dict[str, Any] = {term: given for term, given in terms.items() if given}
    saved = save_team(actor, known, **described(known) | changes)
    return CommandResult(f"Saved {_team_line(saved)}.", described(saved))


@team.command("remove")
@click.argument("name", help="The team's name.")
@pass_actor
def team_remove(actor: Actor, name: str) -> CommandResult:
    """Remove a team. Its members lose the roles that it gave them."""
    remove_team(actor, team_named(actor.workspace, name))
    return CommandResult(f"Removed the team {name}.", {"name": name})


@team.command("list")
@pass_actor
def team_list(actor: Actor) -> CommandResult:
    """List the teams."""
    rows = Team.objects.of(actor.workspace).order_by("name")
    return CommandResult("\n".join(map(_team_line, rows)), {"teams": list(map(described, rows))})


@click.group(cls=Group)
def token() -> None:
    """Make and list API tokens."""


@token.command("add")
@click.argument("name", help="The user whose roles the token gets.")
@click.option("--label", default="", help="What it is for.")
@click.option("--days", default=DEFAULT_DAYS, show_default=True, help=f"Until it expires, up to {MOST_DAYS}.")
@pass_actor
def token_add(actor: Actor, name: str, label: str, days: int) -> CommandResult:
    """Print a new token, bound to the workspace. It cannot be shown again."""
    secret = add_token(actor, member_named(actor.workspace, name), label, days)
    added = tokens_of(actor.workspace).get(hash=token_hash(secret))
    if added.lapses_first:
        warn(f"{describe_end(added)}. {added.remedy}")
    return CommandResult(secret, {"token": secret, "expires_at": added.expires_at})


def _last_use(token: Token) -> str:
    return f"Last used {token.last_used_at:%Y-%m-%d %H:%M} UTC" if token.last_used_at else "No use recorded"


@token.command("list")
@pass_actor
def token_list(actor: Actor) -> CommandResult:
    """List the tokens that are not revoked, when each stops working, and when it was last used."""
    tokens = tokens_of(actor.workspace).filter(revoked_at=None)
    rows = [
        {
            "user": one.member.user.username,
            "label": one.label,
            "state": one.state,
            "ends_at": one.ends_at,
            "last_used_at": one.last_used_at,
        }
        for one in tokens
    ]
    lines = [printable(f"{describe_end(one)}. {_last_use(one)}.") for one in tokens]
    return CommandResult("\n".join(lines), {"tokens": rows})


@click.group(cls=Group)
def workspace() -> None:
    """Add and list workspaces."""


@workspace.command("add")
@click.argument("name", help="Letters, digits, hyphens and underscores.")
@pass_actor
def workspace_add(actor: Actor, name: str) -> CommandResult:
    """Make an empty workspace."""
    added = add_workspace(name)
    return CommandResult(f"Made workspace {added}.", {"name": added.name, "uuid": added.uuid})


@workspace.command("list")
@pass_actor
def workspace_list(actor: Actor) -> CommandResult:
    """List the workspaces."""
    rows = list(Workspace.objects.order_by("name").values("name", "uuid"))
    return CommandResult("\n".join(row["name"] for row in rows), {"workspaces": rows})
