"""What each app's `cli.py` is built from.

A command is a click command of the class `Command`, and returns a `CommandResult`, which `apeportal.cli` prints.
"""

import getpass
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import wraps
from itertools import pairwise, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import click

from apeportal.core.text import printable

if TYPE_CHECKING:
    from apeportal.workspaces.actors import Actor

# Exit statuses.
YES = 0
NO = 1
COULD_NOT_RUN = 2
WAITING = 3

# The folder that holds the three packages.
ROOT = Path(__file__).parent.parent

Arguments = ParamSpec("Arguments")
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


@dataclass
class CommandResult:
    """`text` is printed for people, and `data` in its place under --json."""

    text: str
    data: Any = field(default_factory=dict)
    status: int = YES


@dataclass
class GlobalOptions:
    """--json and --workspace, wherever on the command line they stood."""

    as_json: bool = False
    named_workspace: str | None = None

    @property
    def workspace(self) -> str:
        return "default" if self.named_workspace is None else self.named_workspace


@dataclass
class Invocation:
    """One run of `apeportal`, as the object of click's context."""

    options: GlobalOptions
    # Starts the database, and returns a workspace's operator. `apeportal.cli` supplies it, so that the packages that
    # work without Django can import this module.
    start_operator: Callable[[str], "Actor"]


def global_options() -> GlobalOptions:
    return click.get_current_context().obj.options


def _remember(context: click.Context, option: click.Parameter, value: str | bool | None) -> None:
    if value is not None and value is not False:
        setattr(context.obj.options, str(option.name), value)


GLOBAL_OPTIONS = (
    click.Option(
        ["--json", "as_json"], is_flag=True, expose_value=False, callback=_remember, help="Print one JSON document."
    ),
    click.Option(
        ["--workspace", "named_workspace"],
        metavar="NAME",
        expose_value=False,
        callback=_remember,
        help="The workspace to act in, if not `default`.",
    ),
)


class Command(click.Command):
    """Takes the global options. Groups do too, so that they may stand before or after a subcommand."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *GLOBAL_OPTIONS]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuses an option whose value is missing, as after an empty `$VARIABLE`. click would take the next option."""
        options = {
            name: option
            for option in self.get_params(ctx)
            if isinstance(option, click.Option)
            for name in (*option.opts, *option.secondary_opts)
        }
        for word, following in pairwise(takewhile(lambda word: word != "--", args)):
            if word in options and not options[word].is_flag and following.partition("=")[0] in options:
                raise click.BadOptionUsage(word, f"Option {word!r} requires an argument.", ctx)
        return super().parse_args(ctx, args)


class Group(Command, click.Group):
    command_class = Command


def pass_actor(
    function: Callable[Concatenate["Actor", Arguments], CommandResult],
) -> Callable[Arguments, CommandResult]:
    """Starts Django and the database, and passes the operator of the chosen workspace as the first argument."""

    @wraps(function)
    def with_actor(*args: Arguments.args, **kwargs: Arguments.kwargs) -> CommandResult:
        invocation: Invocation = click.get_current_context().obj
        return function(invocation.start_operator(invocation.options.workspace), *args, **kwargs)

    return with_actor


def combine(*options: Decorator) -> Decorator:
    """Makes one decorator of several options that commands share."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def require_one_of(values: Mapping[str, object]) -> None:
    """Takes each option's name and its value, which is None if the option was not given."""
    given = [name for name, value in values.items() if value is not None]
    if len(given) != 1:
        raise click.UsageError(f"Give exactly one of {', '.join(given or values)}.")


class Day(click.ParamType):
    name = "YYYY-MM-DD"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> date:
        try:
            return date.fromisoformat(value)
        except ValueError:
            self.fail(f"{value!r} is not a date such as 2026-03-25", param, ctx)


def read_password() -> str:
    """The first line of standard input. Spaces around it are part of it. A terminal does not show it."""
    if sys.stdin.isatty():
        return getpass.getpass()
    return sys.stdin.readline().rstrip("\r\n")


def show_progress(line: str) -> None:
    """On a terminal only, where the next line overwrites it."""
    if sys.stderr.isatty():
        print(line, end="\r", file=sys.stderr)


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)
