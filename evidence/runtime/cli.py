"""The commands `adapter` and `reporter`."""

import click

from apeportal.commandline import CommandResult, Group, combine, pass_actor
from apeportal.workspaces.actors import Actor
from evidence.runtime.actions import (
    DEFAULT_TIMEOUT,
    LONGEST_TIMEOUT,
    add_adapter,
    allow_reporter,
    disallow_reporter,
    remove_adapter,
)
from evidence.runtime.models import Adapter, Allowance


@click.group(cls=Group)
def adapter() -> None:
    """Manage the adapters through which runtimes replay their executions."""


@adapter.command("add")
@click.argument("name", help="What to call the adapter.")
@click.argument("url", help="Where it takes requests: https, or http on loopback.")
@click.option("--reporter", "username", required=True, metavar="USER", help="The user whose executions it can replay.")
@click.option(
    "--timeout",
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help=f"How long a replay may take, up to {LONGEST_TIMEOUT:,}.",
)
@pass_actor
def adapter_add(actor: Actor, name: str, url: str, username: str, timeout: int) -> CommandResult:
    """Register a replay adapter."""
    added = add_adapter(actor, name, url, username, timeout)
    return CommandResult(f"Added {added}, for the executions of {added.reporter.username}.", {"name": added.name})


@adapter.command("remove")
@click.argument("name", help="The adapter's name.")
@pass_actor
def adapter_remove(actor: Actor, name: str) -> CommandResult:
    """Stop calling an adapter. Its replays stay on record."""
    remove_adapter(actor, name)
    return CommandResult(f"Removed {name}.")


@adapter.command("list")
@pass_actor
def adapter_list(actor: Actor) -> CommandResult:
    """List the adapters."""
    adapters = Adapter.objects.of(actor.workspace).filter(removed_at=None).order_by("name")
    rows = adapters.values_list("name", "url", "reporter__username")
    listed = [{"name": name, "url": url, "reporter": username} for name, url, username in rows]
    return CommandResult("\n".join(map("\t".join, rows)) or "No adapter is registered.", {"adapters": listed})


@click.group(cls=Group)
def reporter() -> None:
    """Say whose reported executions count at the gate."""


allowance_options = combine(
    click.argument("name", help="The user whose tokens report."),
    click.option("--repository", required=True, metavar="PATTERN", help="A name or a pattern. * is every gate."),
)


@reporter.command("allow")
@allowance_options
@pass_actor
def reporter_allow(actor: Actor, name: str, repository: str) -> CommandResult:
    """Count what this user reports, and has reported, at a repository's gate."""
    pattern = allow_reporter(actor, name, repository).repository
    return CommandResult(f"Executions that {name} reports now count for {pattern}.", {"repository": pattern})


@reporter.command("disallow")
@allowance_options
@pass_actor
def reporter_disallow(actor: Actor, name: str, repository: str) -> CommandResult:
    """Stop counting what this user reports, and has reported."""
    disallow_reporter(actor, name, repository)
    return CommandResult(f"Executions that {name} reports no longer count for {repository}.")


@reporter.command("list")
@pass_actor
def reporter_list(actor: Actor) -> CommandResult:
    """List the allowed reporters."""
    rows = Allowance.objects.of(actor.workspace).order_by("pk").values_list("reporter__username", "repository")
    listed = [{"name": name, "repository": repository} for name, repository in rows]
    return CommandResult("\n".join(map("\t".join, rows)) or "No reporter is allowed.", {"reporters": listed})
