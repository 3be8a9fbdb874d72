"""Check each step from the agent's hook to the gate. Exit status 1 if one is broken."""

import argparse
import os

from apeportal.commandline import NO, YES, Answer
from evidence.collector.doctor import Health, check_path
from evidence.collector.state import State


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--url", default="", metavar="PORTAL", help="the portal to ask about HEAD; default: $APEPORTAL_URL"
    )


def run(args: argparse.Namespace) -> Answer:
    links = list(check_path(State(), args.url or os.environ.get("APEPORTAL_URL", "")))
    broken = next((link.link for link in links if link.state == Health.BROKEN), None)
    lines = [f"{link.state:<7}{link.link:<12}{link.message}" for link in links]
    lines.append(f"\nThe first broken step: {broken}." if broken else "\nNothing is broken.")
    return Answer(
        "\n".join(lines), {"broken": broken, "links": [link._asdict() for link in links]}, NO if broken else YES
    )
