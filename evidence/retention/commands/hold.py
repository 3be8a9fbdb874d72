"""Keep logs from deletion."""

import argparse

from apeportal.commandline import Answer, subcommands
from evidence.retention.holds import place_hold, release_hold
from evidence.retention.inputs import read_day
from evidence.retention.keeping import active_holds
from evidence.retention.models import Hold


def add(args: argparse.Namespace) -> Answer:
    """Place a hold. It also covers logs that arrive later."""
    hold = place_hold(args.actor, args.reason, args.log, args.subject, args.repository, args.first, args.last, args.due)
    return Answer(f"Hold {hold.pk} is in force.", {"id": hold.pk})


def release(args: argparse.Namespace) -> Answer:
    """End a hold."""
    release_hold(args.actor, Hold.objects.of(args.actor.workspace).find(pk=args.hold), args.reason)
    return Answer(f"Hold {args.hold} is released.", {"id": args.hold})


def list_holds(args: argparse.Namespace) -> Answer:
    """List the holds in force."""
    holds = [{"id": hold.pk, "reason": hold.reason.text} for hold in active_holds(args.actor.workspace)]
    return Answer("\n".join("{id}  {reason}".format(**hold) for hold in holds) or "There is no hold.", {"holds": holds})


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    adding, releasing = action(add), action(release)
    for option, metavar, what in (
        ("--log", "DIGEST", "a log's sha256"),
        ("--subject", "DIGEST", "a commit id or other digest, whose logs are held"),
        ("--repository", "NAME", "a repository with its host, in which * stands for any text"),
    ):
        adding.add_argument(option, action="append", default=[], metavar=metavar, help=f"{what}; can be repeated")
    for option, name, what in (
        ("--from", "first", "the first UTC day of a period to hold"),
        ("--to", "last", "its last day"),
        ("--due", "due", "the day by which a regulator or court must be answered"),
    ):
        adding.add_argument(option, dest=name, type=read_day, metavar="YYYY-MM-DD", help=what)
    releasing.add_argument("hold", type=int, metavar="ID", help="as `hold list` prints it")
    for needing_reason in (adding, releasing):
        needing_reason.add_argument("--reason", required=True, help="kept encrypted, outside the database")
    action(list_holds, "list")
