"""Make and list API tokens."""

import argparse

from apeportal.accounts.actions import (
    DEFAULT_DAYS,
    MOST_DAYS,
    add_token,
    describe_end,
    member_named,
    token_hash,
    tokens_of,
)
from apeportal.commandline import Answer, subcommands, warn
from apeportal.core.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    adding = action(add)
    adding.add_argument("name", help="the user whose roles the token gets")
    adding.add_argument("--label", default="", help="what it is for")
    adding.add_argument(
        "--days", type=int, default=DEFAULT_DAYS, help=f"until it expires, up to {MOST_DAYS}; default: {DEFAULT_DAYS}"
    )
    action(list_all, "list")


def add(args: argparse.Namespace) -> Answer:
    """Print a new token, bound to the workspace. It cannot be shown again."""
    workspace = args.actor.workspace
    secret = add_token(args.actor, member_named(workspace, args.name), args.label, args.days)
    token = tokens_of(workspace).get(hash=token_hash(secret))
    if token.lapses_first:
        warn(f"{describe_end(token)}. {token.remedy}")
    return Answer(secret, {"token": secret, "expires_at": token.expires_at})


def list_all(args: argparse.Namespace) -> Answer:
    """List the tokens that are not revoked, and when each stops working."""
    tokens = tokens_of(args.actor.workspace).filter(revoked_at=None)
    rows = [
        {"user": token.member.user.username, "label": token.label, "state": token.state, "ends_at": token.ends_at}
        for token in tokens
    ]
    return Answer("\n".join(printable(describe_end(token)) for token in tokens), {"tokens": rows})
