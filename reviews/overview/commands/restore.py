"""Bring a backup back. Logs that were deleted since then stay deleted."""

import argparse
from pathlib import Path

from apeportal.commandline import Answer, warn
from reviews.overview.backups import restore


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="as `apeportal backup` wrote it")
    parser.add_argument("--replace", action="store_true", help="discard what the portal holds now")
    parser.add_argument("--prune", action="store_true", help="also delete the stored files that a lost database owned")


def run(args: argparse.Namespace) -> Answer:
    if orphans := restore(args.folder, replace=args.replace, prune=args.prune):
        warn(
            f"Files in the log store that this portal has no key for: {orphans:,}. If no other database uses "
            "that store, restore again with --replace --prune to delete them."
        )
    return Answer(f"Restored {args.folder}.", {"restored": str(args.folder), "orphans": orphans})
