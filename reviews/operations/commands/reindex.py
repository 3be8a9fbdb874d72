"""Read the stored logs and evidence again, and rebuild their index."""

import argparse
import dataclasses
import sys

from apeportal.commandline import NO, YES, Answer
from evidence.records.reindex import Reindexed
from reviews.operations.audit import mend_index


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options of its own."""


def _summary(done: Reindexed) -> str:
    return f"Reindexed {done.statements:,} statements and {done.logs:,} logs."


def show_progress(done: Reindexed) -> None:
    if sys.stderr.isatty():
        print(_summary(done), end="\r", file=sys.stderr)


def run(args: argparse.Namespace) -> Answer:
    done = mend_index(args.actor, show_progress)
    lines = [f"{log.digest} keeps its old index. {log.reason}" for log in done.damaged]
    return Answer("\n".join([*lines, _summary(done)]), dataclasses.asdict(done), NO if done.damaged else YES)
