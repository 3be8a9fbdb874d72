"""Add people to a workspace."""

import argparse
import sys

from apeportal.accounts.actions import add_member
from apeportal.commandline import Answer, subcommands, warn
from apeportal.workspaces.actors import Role


def configure(parser: argparse.ArgumentParser) -> None:
    adding = subcommands(parser)(add)
    adding.add_argument("name", help="the name that they sign in with")
    adding.add_argument("--email", required=True, help="their e-mail address, as evidence names them")
    adding.add_argument(
        "--role",
        action="append",
        default=[],
        type=str.lower,
        choices=Role.values,
        help="what they may do; repeat it for several roles",
    )
    adding.add_argument("--alias", action="append", default=[], help="another login or address of theirs; repeats")
    adding.add_argument(
        "--password-stdin",
        action="store_true",
        help="read their password from standard input; without it they have none",
    )


def add(args: argparse.Namespace) -> Answer:
    """Add a person, or an account for a collector."""
    password = sys.stdin.readline().rstrip("\r\n") if args.password_stdin else None
    member = add_member(args.actor, args.name, args.email, args.role, password, args.alias)
    if password is not None and not member.user.check_password(password):
        warn(f"{args.name} already has an account, which keeps its password. `apeportal changepassword` sets another.")
    return Answer(f"Added {args.name} to {member.workspace}.", {"name": args.name, "roles": member.roles})
