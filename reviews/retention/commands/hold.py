"""Keep logs from deletion."""

import argparse
import getpass
import sys

from apeportal.accounts.actions import member_named
from apeportal.commandline import Answer, subcommands
from apeportal.errors import Invalid
from reviews.retention.actions import place_hold, release_hold
from reviews.retention.holds import active_holds
from reviews.retention.inputs import read_day
from reviews.retention.models import Hold


def add(args: argparse.Namespace) -> Answer:
    """Place a hold. It covers whole sessions, and logs that arrive later."""
    hold = place_hold(args.actor, args.reason, args.log, args.subject, args.repository, args.first, args.last, args.due)
    return Answer(f"Hold {hold.pk} is in force.", {"id": hold.pk})


def release(args: argparse.Namespace) -> Answer:
    """End a hold, as an auditor or a compliance officer who gives their password."""
    workspace = args.actor.workspace
    hold = Hold.objects.of(workspace).find(pk=args.hold)
    actor = member_named(workspace, args.user).actor("command")
    if args.password_stdin:
        password = sys.stdin.readline().rstrip("\r\n")
    elif sys.stdin.isatty():
        password = getpass.getpass(f"Password of {actor.name}: ")
    else:
        raise Invalid("There is no terminal to ask for the password. Give it with --password-stdin.")
    release_hold(actor, hold, args.reason, password)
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
        ("--subject", "DIGEST", "a commit id or other digest, whose sessions are held"),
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
    releasing.add_argument("--user", required=True, metavar="NAME", help="the auditor or officer who releases it")
    releasing.add_argument("--password-stdin", action="store_true", help="read their password from standard input")
    for needing_reason in (adding, releasing):
        needing_reason.add_argument("--reason", required=True, help="kept encrypted, outside the database")
    action(list_holds, "list")
