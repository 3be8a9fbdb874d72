"""Say whose reported executions count at the gate."""

import argparse

from apeportal.commandline import Answer, subcommands
from evidence.runtime.actions import allow_reporter, disallow_reporter
from evidence.runtime.models import Allowance


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    for subcommand in (action(allow), action(disallow)):
        subcommand.add_argument("name", help="the user whose tokens report")
        subcommand.add_argument("--repository", required=True, help="a name or a glob; * is every gate")
    action(list_all, "list")


def allow(args: argparse.Namespace) -> Answer:
    """Count what this user reports, and has reported, at a repository's gate."""
    repository = allow_reporter(args.actor, args.name, args.repository).repository
    return Answer(f"Executions that {args.name} reports now count for {repository}.", {"repository": repository})


def disallow(args: argparse.Namespace) -> Answer:
    """Stop counting what this user reports, and has reported."""
    disallow_reporter(args.actor, args.name, args.repository)
    return Answer(f"Executions that {args.name} reports no longer count for {args.repository}.")


def list_all(args: argparse.Namespace) -> Answer:
    """List the allowed reporters."""
    rows = Allowance.objects.of(args.actor.workspace).order_by("pk").values_list("reporter__username", "repository")
    reporters = [{"name": name, "repository": repository} for name, repository in rows]
    return Answer("\n".join(map("\t".join, rows)) or "No reporter is allowed.", {"reporters": reporters})
