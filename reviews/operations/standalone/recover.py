"""Go on without a root secret, log store or database that is lost for good."""

import argparse

from apeportal.commandline import Answer, subcommands
from apeportal.local import boot


def secret(args: argparse.Namespace) -> Answer:
    """Take a new root secret. Logs and evidence stay; signing keys are retired, and stored credentials go."""
    boot.load_django()
    from reviews.operations.recovery import replace_secret

    dropped = replace_secret(lost=args.lost)
    lines = ["The portal has a new root secret. Make a new backup, and hand out what `trust export` now prints."]
    lines += [f"  Lost in workspace {what}" for what in dropped]
    return Answer("\n".join(lines), {"lost": dropped})


def store(args: argparse.Namespace) -> Answer:
    """Accept a log store that has no label. With --lost, logs that it lacks count as missing until imported again."""
    boot.load_django()
    from reviews.operations.recovery import adopt_store

    files = adopt_store(lost=args.lost)
    return Answer(f"The log store is this portal's. Files given up: {files:,}.", {"given_up": files})


def database(args: argparse.Namespace) -> Answer:
    """Start an empty database beside the old log store. Deleted logs stay deleted; others must be imported again."""
    boot.load_django()
    from reviews.operations.recovery import begin_database

    begin_database(lost=args.lost)
    return Answer("The portal has a new database. Add its people, keys and registries again.")


def configure(parser: argparse.ArgumentParser) -> None:
    add = subcommands(parser)
    for part in (secret, store, database):
        add(part).add_argument("--lost", action="store_true", help="confirm that it is lost for good")
