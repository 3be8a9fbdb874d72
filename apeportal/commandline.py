"""What a command module is made of: `configure(parser)`, and `run(args)` that returns an `Answer`."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from apeportal.core.text import printable

YES, NO, COULD_NOT_RUN, WAITING = range(4)
# The folder that holds the three packages.
ROOT = Path(__file__).parent.parent


@dataclass
class Answer:
    text: str
    data: Any = field(default_factory=dict)
    status: int = YES


class Parser(argparse.ArgumentParser):
    """Takes --json and --workspace at every level, so that they may stand before or after a subcommand."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON document")
        self.add_argument(
            "--workspace", metavar="NAME", default=argparse.SUPPRESS, help="the workspace to act in, if not `default`"
        )


def subcommands(parser: argparse.ArgumentParser) -> Callable[..., argparse.ArgumentParser]:
    """Returns `add(function)`, which names a subcommand after the function and describes it by its docstring."""
    group = parser.add_subparsers(required=True, metavar="ACTION")

    def add(run: Callable[[argparse.Namespace], Answer], name: str = "") -> argparse.ArgumentParser:
        subcommand = group.add_parser(name or run.__name__, help=run.__doc__, description=run.__doc__)
        subcommand.set_defaults(run=run)
        return subcommand

    return add


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)
