"""The command `ci`, which the shipped CI jobs call. Each of its commands prints one word a line."""

import os
import re

import click

from apeportal.commandline import CommandResult, Group
from apeportal.errors import Invalid
from evidence.collector import merges

api_argument = click.argument(
    "api", metavar="URL", help="The repository in the forge's API, for $APEPORTAL_FORGE_TOKEN."
)
number_argument = click.argument("number", type=click.IntRange(1), help="The pull request's number.")


def _token() -> str:
    token = os.environ.get("APEPORTAL_FORGE_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise Invalid("Set APEPORTAL_FORGE_TOKEN to a token that can read pull requests.")
    return token


@click.group(cls=Group)
def ci() -> None:
    """What the jobs of `apeportal hook ci` ask about a pull request. It needs no database."""


@ci.command("queued")
@click.argument(
    "branch", help="The branch of a GitHub merge queue, which must be checked out with every branch fetched."
)
def ci_queued(branch: str) -> CommandResult:
    """Print the last commit of each pull request that a merge queue is about to merge."""
    heads = merges.queued_heads(branch)
    return CommandResult("\n".join(heads), {"commits": heads})


@ci.command("commits")
@click.argument("span", metavar="BASE..HEAD", help="The pull request's commits.")
@click.argument("merged", metavar="COMMIT", help="The commit that merging it made.")
def ci_commits(span: str, merged: str) -> CommandResult:
    """Print the pull request's earlier commits, as a merge or a rebase has kept them."""
    commits = merges.kept_commits(span, merged)
    return CommandResult("\n".join(commits), {"commits": commits})


@ci.command("approvers")
@click.argument("forge", type=click.Choice(["github", "gitlab"]), help="Where the pull request is.")
@api_argument
@number_argument
@click.argument("commit", help="The commit that merging it made.")
def ci_approvers(forge: str, api: str, number: int, commit: str) -> CommandResult:
    """Print who approved a merged pull request. On GitHub, only a member's approval of its last commit counts."""
    names = merges.approvers(forge, api, _token(), number, commit)
    return CommandResult("\n".join(names), {"approvers": names})


@ci.command("fork")
@api_argument
@number_argument
def ci_fork(api: str, number: int) -> CommandResult:
    """Print the clone address of the fork that a GitLab merge request came from, if any."""
    address = merges.gitlab_fork(api, _token(), number)
    return CommandResult(address, {"fork": address or None})
