"""The command `registry`."""

import dataclasses

import click

from apeportal.commandline import COULD_NOT_RUN, NO, YES, CommandResult, Group, pass_actor, warn
from apeportal.workspaces.actors import Actor
from evidence.formats.values import Json
from evidence.registries.cli import credential_options, given_credentials
from evidence.registries.lookup import READABLE_FORMS, make_if_folder
from evidence.registries.protocol import Credentials
from evidence.sync import actions
from evidence.sync.models import NOTHING_FOUND, Connection, Drift
from evidence.sync.serializers import RegistrySerializer


@click.group(cls=Group)
def registry() -> None:
    """Connect registries, sync them and see their state."""


registry_name = click.argument("name", help="The registry's name in the portal.")


def _connection_named(actor: Actor, name: str) -> Connection:
    return Connection.objects.of(actor.workspace).find(name=name)


def _connections(actor: Actor) -> list[Connection]:
    return list(Connection.objects.of(actor.workspace).order_by("name"))


@registry.command("add")
@registry_name
@click.argument("url", help=f"One of: {READABLE_FORMS}.")
@click.option("--write", is_flag=True, help="Publish the portal's evidence there. A missing folder is made.")
@click.option("--erase", is_flag=True, help="Delete erased logs there.")
@credential_options
@pass_actor
def registry_add(
    actor: Actor, name: str, url: str, write: bool, erase: bool, user: str, secret_stdin: bool
) -> CommandResult:
    """Test a registry, and connect it for scheduled sync.

    Without --secret-stdin, the credentials come from APEPORTAL_REGISTRY_USER and APEPORTAL_REGISTRY_SECRET.
    """
    credentials = given_credentials(url, user, secret_stdin)
    if write:
        make_if_folder(url)
    connection = actions.connect(actor, name, url, writes=write, erases=erase, credentials=credentials)
    return CommandResult(f"Connected {connection.name} at {connection.url}.", RegistrySerializer(connection).data)


@registry.command("change")
@registry_name
@click.option("--write/--no-write", default=None, help="Whether to publish the portal's evidence there.")
@click.option("--erase/--no-erase", default=None, help="Whether to delete erased logs there.")
@credential_options
@pass_actor
def registry_change(
    actor: Actor, name: str, write: bool | None, erase: bool | None, user: str, secret_stdin: bool
) -> CommandResult:
    """Replace a registry's credentials, or change what the portal may do there. The URL cannot be changed."""
    connection = _connection_named(actor, name)
    actions.change(
        actor,
        connection,
        writes=connection.writes if write is None else write,
        erases=connection.erases if erase is None else erase,
        credentials=given_credentials(connection.url, user, secret_stdin) if user or secret_stdin else Credentials(),
    )
    return CommandResult(f"Changed {connection.name}.", RegistrySerializer(connection).data)


@registry.command("test")
@registry_name
@pass_actor
def registry_test(actor: Actor, name: str) -> CommandResult:
    """Read from a registry with its stored credentials, and note versioning or Object Lock.

    Nothing is written, so the right to write is not tested.
    """
    message = actions.check(actor, _connection_named(actor, name))
    return CommandResult(message, {"message": message})


@registry.command("remove")
@registry_name
@pass_actor
def registry_remove(actor: Actor, name: str) -> CommandResult:
    """Disconnect a registry. What was imported from it stays."""
    actions.disconnect(actor, _connection_named(actor, name))
    return CommandResult(f"Disconnected {name}.", {"name": name})


def _describe(row: Json) -> str:
    lag = "" if row["lag_seconds"] is None else f", lag {row['lag_seconds']:,} s"
    counts = f"{row['files']:,} files, {row['drift']:,} drifted, {row['unpublished']:,} to publish"
    return f"{row['name']}  {row['url']}\n  {row['state']}{lag}; {counts}\n  {row['error']}".rstrip()


@registry.command("list")
@pass_actor
def registry_list(actor: Actor) -> CommandResult:
    """List the registries, with each one's state, lag, last error, open drift and what is still to publish."""
    rows = [RegistrySerializer(connection).data for connection in _connections(actor)]
    return CommandResult("\n".join(map(_describe, rows)) or "No registry is connected.", {"registries": rows})


@registry.command("drift")
@registry_name
@click.option("--accept", "accepting", is_flag=True, help="Mark them as known, so that they are no longer listed.")
@pass_actor
def registry_drift(actor: Actor, name: str, accepting: bool) -> CommandResult:
    """List the files that changed or vanished after they were read. Exit status 1 while there are any."""
    connection = _connection_named(actor, name)
    drifts = list(connection.drifts.filter(state=Drift.State.OPEN).order_by("pk"))
    if accepting and drifts:
        actions.accept_drift(actor, connection, drifts[-1].pk)
    rows = [
        {"path": drift.path, "change": drift.change, "expected": drift.expected, "found": drift.found or None}
        for drift in drifts
    ]
    text = "\n".join(f"{drift.change:<9} {drift.path}" for drift in drifts) or "No drift."
    return CommandResult(text, {"drift": rows}, NO if drifts and not accepting else YES)


@registry.command("sync")
@click.argument("name", required=False, help="Default: every registry.")
@click.option("--full", is_flag=True, help="Read every file again, even if it is listed as unchanged.")
@pass_actor
def registry_sync(actor: Actor, name: str | None, full: bool) -> CommandResult:
    """Pull and publish now. Exit status 2 if a registry failed."""
    chosen = [_connection_named(actor, name)] if name else _connections(actor)
    tally, errors = actions.sync_many(actor, chosen, full=full)
    drifts = Drift.objects.filter(connection__in=chosen, state=Drift.State.OPEN).count()
    for failed, error in errors.items():
        warn(f"{failed}: {error}")
    for connection in Connection.objects.filter(pk__in=[row.pk for row in chosen], error=""):
        if connection.found_nothing:
            warn(f"{connection.name}: {NOTHING_FOUND}")
    if drifts:
        warn(f"Files changed or vanished in a registry: {drifts:,}. `apeportal registry drift NAME` lists them.")
    data = dataclasses.asdict(tally) | {"errors": errors}
    return CommandResult(str(tally), data, COULD_NOT_RUN if errors else YES)
