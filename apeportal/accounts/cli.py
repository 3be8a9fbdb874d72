"""The commands `user`, `token` and `workspace`."""

import click

from apeportal.accounts.actions import (
    DEFAULT_DAYS,
    MOST_DAYS,
    add_member,
    add_token,
    add_workspace,
    describe_end,
    member_named,
    token_hash,
    tokens_of,
)
from apeportal.accounts.models import Token
from apeportal.commandline import CommandResult, Group, pass_actor, read_password, warn
from apeportal.core.text import printable
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace


@click.group(cls=Group)
def user() -> None:
    """Add people to a workspace."""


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
@click.option("--alias", "aliases", multiple=True, help="Another login or address of theirs. Repeats.")
@click.option(
    "--password-stdin", is_flag=True, help="Read their password from standard input. Without it they have none."
)
@pass_actor
def user_add(
    actor: Actor, name: str, email: str, roles: tuple[str, ...], aliases: tuple[str, ...], password_stdin: bool
) -> CommandResult:
    """Add a person, or an account for a collector."""
    password = read_password() if password_stdin else None
    member = add_member(actor, name, email, list(roles), password, list(aliases))
    if password is not None and not member.user.check_password(password):
        warn(f"{name} already has an account, which keeps its password. `apeportal changepassword` sets another.")
    return CommandResult(f"Added {name} to {member.workspace}.", {"name": name, "roles": member.roles})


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
