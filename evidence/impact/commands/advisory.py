"""Add OSV advisories, watch a feed of them, and tie their packages to the labels in logs."""

import argparse
import dataclasses
from pathlib import Path

from apeportal.commandline import Answer, subcommands, warn
from apeportal.errors import Unavailable
from evidence.impact.advisories import add_advisories, decide_label, unwatch_feed, watch_feed
from evidence.impact.models import Feed


def add(args: argparse.Namespace) -> Answer:
    """Add a record, a list of records or a zip."""
    added = add_advisories(args.actor, args.file.read_bytes())
    for refusal in added.refusals:
        warn(refusal)
    return Answer(str(added), dataclasses.asdict(added))


def watch(args: argparse.Namespace) -> Answer:
    """Read an address now, and every hour while the portal is up."""
    feed = watch_feed(args.actor, args.url)
    feed.refresh_from_db()
    if feed.error:
        raise Unavailable(f"{feed.error} It stays watched.")
    return Answer(f"Watching {feed.url}.", {"id": feed.pk})


def unwatch(args: argparse.Namespace) -> Answer:
    """Stop reading an address. Its advisories stay."""
    unwatch_feed(args.actor, Feed.objects.of(args.actor.workspace).find(url=args.url))
    return Answer(f"No longer watching {args.url}.")


def label(args: argparse.Namespace) -> Answer:
    """Confirm that logs mean this package by that label."""
    decide_label(args.actor, args.package, args.label, not args.reject)
    return Answer(f"{args.label} is {'not ' * args.reject}{args.package}.")


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    action(add).add_argument("file", type=Path, metavar="FILE", help="an OSV record, a JSON list of them, or a zip")
    action(watch).add_argument("url", metavar="URL", help="an address that serves such a file")
    action(unwatch).add_argument("url", metavar="URL", help="as it was given to watch")
    labelling = action(label)
    labelling.add_argument("package", metavar="PACKAGE", help="such as npm:postmark-mcp")
    labelling.add_argument("label", metavar="LABEL", help="such as postmark")
    labelling.add_argument("--reject", action="store_true", help="record that the label is not this package")
