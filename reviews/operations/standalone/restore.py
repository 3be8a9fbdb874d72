"""Bring a backup back. Logs that were deleted since then stay deleted."""

import argparse
from pathlib import Path

from apeportal.commandline import Answer, warn
from apeportal.local import boot


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="as `apeportal backup` wrote it")
    parser.add_argument("--secret", type=Path, metavar="FILE", help="the root secret, if this machine lacks it")
    parser.add_argument("--replace", action="store_true", help="discard what the portal holds now")
    parser.add_argument("--prune", action="store_true", help="also delete the stored files that a lost database owned")
    parser.add_argument(
        "--ledger-from", type=Path, metavar="FOLDER", help="a later backup, whose deletions are applied too"
    )
    parser.add_argument("--skip-damaged", action="store_true", help="go on without the files that the backup has lost")


def run(args: argparse.Namespace) -> Answer:
    boot.load_django()
    from reviews.operations.backups import restore

    restored = restore(
        args.folder,
        secret=args.secret.read_text().strip() if args.secret else "",
        later_backup=args.ledger_from,
        replace=args.replace,
        prune=args.prune,
        skip_damaged=args.skip_damaged,
    )
    if restored.orphans:
        warn(
            f"Files in the log store that this portal has no key for: {restored.orphans:,}. "
            "Restore again with --replace --prune to delete them."
        )
    if restored.lost:
        warn(f"Files that could not be restored: {restored.lost:,}. `apeportal audit` says what they held.")
    for name in restored.cut_trails:
        warn(
            f"The trail of workspace {name} was signed for past this backup's end. "
            f"`audit` fails until you run `apeportal trail accept-break --workspace {name} --reason TEXT`."
        )
    return Answer(f"Restored {args.folder}.", {"restored": str(args.folder), "orphans": restored.orphans})
