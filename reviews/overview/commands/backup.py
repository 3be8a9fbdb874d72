"""Copy the database, the log store and the root secret into a new private folder."""

import argparse
from pathlib import Path

from apeportal.commandline import Answer
from reviews.overview.backups import back_up


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a new or empty folder")


def run(args: argparse.Namespace) -> Answer:
    files = back_up(args.folder)
    return Answer(f"Backed up to {args.folder}. It holds every log and its key: guard it.", {"files": files})
