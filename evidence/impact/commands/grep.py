"""Which logs contain a text, whatever its letter case, accents' composition or JSON escaping?"""

import argparse

from apeportal.commandline import Answer, warn
from apeportal.trail.chain import record
from evidence.impact.arguments import add_scope
from evidence.impact.search.query import Scope
from evidence.impact.text_search import logs_in, not_searched
from evidence.records.models import Log
from evidence.records.text_search import scan


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="taken literally; put -- before one that starts with a hyphen")
    add_scope(parser)


def run(args: argparse.Namespace) -> Answer:
    workspace, scope = args.actor.workspace, Scope.read(vars(args))
    logs = logs_in(workspace, scope)
    readable = logs.filter(restricted=False, state=Log.State.PRESENT)
    damaged: list[Log] = []
    digests = [log.digest for log, _ in scan(args.actor, [args.text], readable, damaged=damaged)]
    record(args.actor, "text.search", **scope.parameters)
    unseen = not_searched(logs, damaged)
    coverage = {"searched": readable.count() - len(damaged), "not_searched": unseen}
    gaps = ", ".join(f"{count:,} {why}" for why, count in unseen.items() if count)
    warn(f"Found in {len(digests):,} of {coverage['searched']:,} logs.{f' Not searched: {gaps}.' if gaps else ''}")
    return Answer("\n".join(digests), {"logs": digests, "coverage": coverage})
