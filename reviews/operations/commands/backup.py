"""Copy the database and the log store into a new folder, encrypted under the root secret, and check the copy."""

import argparse
from pathlib import Path

from apeportal.commandline import Answer
from apeportal.local.identity import secret_source
from reviews.operations.backups import back_up


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument(
        "--with-secret", action="store_true", help="enclose the root secret, so that the folder alone opens every log"
    )


def run(args: argparse.Namespace) -> Answer:
    files = back_up(args.folder, with_secret=args.with_secret)
    if args.with_secret:
        advice = "It holds every log and the root secret that opens them: guard it."
    else:
        advice = f"It cannot be restored without the root secret in {secret_source()}. Keep a copy of that elsewhere."
    return Answer(f"Backed up to {args.folder}. {advice}", {"files": files})
