"""Connect registries, sync them and see their state."""

import argparse
import dataclasses

from apeportal.commandline import COULD_NOT_RUN, NO, YES, Answer, subcommands, warn
from evidence.formats.values import Json
from evidence.registries.lookup import READABLE_FORMS, add_credential_options, given_credentials, make_if_folder
from evidence.registries.protocol import Credentials
from evidence.sync import actions
from evidence.sync.models import NOTHING_FOUND, Connection, Drift
from evidence.sync.pull import accept
from evidence.sync.serializers import RegistrySerializer


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    adding, changing, drifting = action(add), action(change), action(drift)
    for one in (adding, changing, drifting, action(test), action(remove)):
        one.add_argument("name", help="the registry's name in the portal")
    adding.add_argument("url", help=READABLE_FORMS)
    for one, flag in ((adding, "store_true"), (changing, argparse.BooleanOptionalAction)):
        one.add_argument("--write", action=flag, help="publish the portal's evidence there")
        one.add_argument("--erase", action=flag, help="delete erased logs there")
        add_credential_options(one)
    drifting.add_argument("--accept", action="store_true", help="mark them as known, so that they are no longer listed")
    syncing = action(sync)
    syncing.add_argument("name", nargs="?", help="default: every registry")
    syncing.add_argument("--full", action="store_true", help="read every file again, even if it is listed as unchanged")
    action(show, "list")


def _named(args: argparse.Namespace) -> Connection:
    return Connection.objects.of(args.actor.workspace).find(name=args.name)


def add(args: argparse.Namespace) -> Answer:
    """Test a registry, and connect it for scheduled sync."""
    credentials = given_credentials(args, args.url)
    if args.write:
        make_if_folder(args.url)
    connection = actions.connect(
        args.actor, args.name, args.url, writes=args.write, erases=args.erase, credentials=credentials
    )
    return Answer(f"Connected {connection.name} at {connection.url}.", RegistrySerializer(connection).data)


def change(args: argparse.Namespace) -> Answer:
    """Replace a registry's credentials, or change what the portal may do there."""
    connection = _named(args)
    actions.change(
        args.actor,
        connection,
        writes=connection.writes if args.write is None else args.write,
        erases=connection.erases if args.erase is None else args.erase,
        credentials=given_credentials(args, connection.url) if args.user or args.secret_stdin else Credentials(),
    )
    return Answer(f"Changed {connection.name}.", RegistrySerializer(connection).data)


def test(args: argparse.Namespace) -> Answer:
    """Check that a registry answers to its stored credentials. Nothing is written."""
    message = actions.check(args.actor, _named(args))
    return Answer(message, {"message": message})


def remove(args: argparse.Namespace) -> Answer:
    """Disconnect a registry. What was imported from it stays."""
    actions.disconnect(args.actor, _named(args))
    return Answer(f"Disconnected {args.name}.", {"name": args.name})


def _describe(row: Json) -> str:
    lag = "" if row["lag_seconds"] is None else f", lag {row['lag_seconds']:,} s"
    counts = f"{row['files']:,} files, {row['drift']:,} drifted, {row['unpublished']:,} to publish"
    return f"{row['name']}  {row['url']}\n  {row['state']}{lag}; {counts}\n  {row['error']}".rstrip()


def show(args: argparse.Namespace) -> Answer:
    """List the registries, with each one's lag, last error and drift."""
    rows = [RegistrySerializer(row).data for row in Connection.objects.of(args.actor.workspace).order_by("name")]
    return Answer("\n".join(map(_describe, rows)) or "No registry is connected.", {"registries": rows})


def drift(args: argparse.Namespace) -> Answer:
    """List the files that changed or vanished after they were read. Exit status 1 while there are any."""
    connection = _named(args)
    drifts = list(connection.drifts.filter(state=Drift.State.OPEN).order_by("pk"))
    if args.accept and drifts:
        accept(args.actor, connection, drifts[-1].pk)
    rows = [{"path": d.path, "change": d.change, "expected": d.expected, "found": d.found or None} for d in drifts]
    text = "\n".join(f"{row['change']:<9} {row['path']}" for row in rows) or "No drift."
    return Answer(text, {"drift": rows}, NO if drifts and not args.accept else YES)


def sync(args: argparse.Namespace) -> Answer:
    """Pull and publish now."""
    chosen = [_named(args)] if args.name else list(Connection.objects.of(args.actor.workspace).order_by("name"))
    tally, errors = actions.sync_many(args.actor, chosen, full=args.full)
    drifts = Drift.objects.filter(connection__in=chosen, state=Drift.State.OPEN).count()
    for name, error in errors.items():
        warn(f"{name}: {error}")
    for connection in Connection.objects.filter(pk__in=[row.pk for row in chosen], error=""):
        if connection.found_nothing:
            warn(f"{connection.name}: {NOTHING_FOUND}")
    if drifts:
        warn(f"Files changed or vanished in a registry: {drifts:,}. `apeportal registry drift NAME` lists them.")
    data = dataclasses.asdict(tally) | {"errors": errors}
    return Answer(str(tally), data, COULD_NOT_RUN if errors else YES)
