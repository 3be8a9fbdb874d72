"""Manage the adapters through which runtimes replay their executions."""

import argparse

from apeportal.commandline import Answer, subcommands
from evidence.runtime.actions import DEFAULT_TIMEOUT, add_adapter, remove_adapter
from evidence.runtime.models import Adapter


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    adding = action(add)
    adding.add_argument("name", help="what to call the adapter")
    adding.add_argument("url", help="where it takes requests: https, or http on loopback")
    adding.add_argument("--reporter", required=True, metavar="USER", help="the user whose executions it can replay")
    adding.add_argument(
        "--timeout",
        type=int,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="how long a replay may take; default: %(default)s",
    )
    action(remove).add_argument("name", help="the adapter's name")
    action(list_all, "list")


def add(args: argparse.Namespace) -> Answer:
    """Register a replay adapter."""
    adapter = add_adapter(args.actor, args.name, args.url, args.reporter, args.timeout)
    return Answer(f"Added {adapter}, for the executions of {adapter.reporter.username}.", {"name": adapter.name})


def remove(args: argparse.Namespace) -> Answer:
    """Stop calling an adapter. Its replays stay on record."""
    remove_adapter(args.actor, args.name)
    return Answer(f"Removed {args.name}.")


def list_all(args: argparse.Namespace) -> Answer:
    """List the adapters."""
    adapters = Adapter.objects.of(args.actor.workspace).filter(removed_at=None).order_by("name")
    rows = adapters.values_list("name", "url", "reporter__username")
    listed = [{"name": name, "url": url, "reporter": reporter} for name, url, reporter in rows]
    return Answer("\n".join(map("\t".join, rows)) or "No adapter is registered.", {"adapters": listed})
