"""Connect GitHub or GitLab, for commit statuses and diffs."""

import argparse
import sys

from apeportal.commandline import Answer, subcommands
from reviews.gate.forges import connect_forge, disconnect_forge
from reviews.gate.models import Forge


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    adding = action(add)
    adding.add_argument("kind", choices=Forge.Kind.values, help="the kind of server")
    adding.add_argument("prefix", help="the repositories at or below this, such as github.com/acme")
    adding.add_argument("--api-url", default="", help="the address of its API; default: the usual one for that host")
    adding.add_argument(
        "--token-stdin", action="store_true", required=True, help="read its access token from standard input"
    )
    action(remove).add_argument("prefix", help="as `forge list` shows it")
    action(list_all, "list")


def add(args: argparse.Namespace) -> Answer:
    """Connect a forge, or replace its token."""
    forge = connect_forge(args.actor, args.kind, args.prefix, sys.stdin.readline(), args.api_url)
    return Answer(f"Commit statuses for {forge.prefix} go to {forge.api_url}.", {"prefix": forge.prefix})


def remove(args: argparse.Namespace) -> Answer:
    """Disconnect a forge."""
    disconnect_forge(args.actor, args.prefix)
    return Answer(f"Disconnected {args.prefix}.")


def list_all(args: argparse.Namespace) -> Answer:
    """List the forges."""
    forges = list(Forge.objects.of(args.actor.workspace).order_by("prefix").values("prefix", "kind", "api_url"))
    return Answer("\n".join("\t".join(map(str, forge.values())) for forge in forges), {"forges": forges})
