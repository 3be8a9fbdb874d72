"""Import a file, a folder or a registry, once. Nothing is written to it."""

import argparse
import dataclasses
import sys

from apeportal.commandline import Answer
from apeportal.core.processes import collecting_hardly_ever
from evidence.formats.addresses import repository_name
from evidence.records.ingest import Import
from evidence.registries.lookup import open_registry

MOST_DOUBTS_PRINTED = 50


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a file, a folder, or a registry's URL")
    parser.add_argument("--repository", default="", metavar="URL", help="the repository that its logs worked on")
    parser.add_argument("--owner", default="", metavar="WHO", help="the person whose logs they are")


def show_progress(files: int) -> None:
    if sys.stderr.isatty():
        print(f"{files:,} files read", end="\r", file=sys.stderr)


def run(args: argparse.Namespace) -> Answer:
    labels = {"repository": repository_name(args.repository), "owner": args.owner}
    with collecting_hardly_ever():
        job = Import(args.actor, open_registry(args.source), progress=show_progress, labels=labels)
        tally = job.run()
    doubts = job.doubts()
    lines = [f"{doubt.status.capitalize()} {doubt.source}: {doubt.reason}" for doubt in doubts[:MOST_DOUBTS_PRINTED]]
    if len(doubts) > len(lines):
        lines.append(f"{len(doubts) - len(lines):,} more are altered or unverified. --json lists them all.")
    data = dataclasses.asdict(tally)
    if doubts:
        data["doubts"] = [dataclasses.asdict(doubt) for doubt in doubts]
    return Answer("\n".join([*lines, str(tally)]), data)
