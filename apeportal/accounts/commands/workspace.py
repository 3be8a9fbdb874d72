"""Add and list workspaces."""

import argparse

from apeportal.accounts.actions import add_workspace
from apeportal.commandline import Answer, subcommands
from apeportal.workspaces.models import Workspace


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    action(add).add_argument("name", help="letters, digits, hyphens and underscores")
    action(list_all, "list")


def add(args: argparse.Namespace) -> Answer:
    """Make an empty workspace."""
    workspace = add_workspace(args.name)
    return Answer(f"Made workspace {workspace}.", {"name": workspace.name, "uuid": workspace.uuid})


def list_all(args: argparse.Namespace) -> Answer:
    """List the workspaces."""
    workspaces = list(Workspace.objects.order_by("name").values("name", "uuid"))
    return Answer("\n".join(workspace["name"] for workspace in workspaces), {"workspaces": workspaces})
