"""Options that `impact` and `grep` share."""

import argparse


def add_scope(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from", metavar="DATE", help="the first UTC day or time, such as 2026-09-17 or 2026-09-17T08:30Z"
    )
    parser.add_argument("--to", metavar="DATE", help="the last UTC day or time, which is included")
    parser.add_argument("--repository", metavar="NAME", action="append", help="such as org/repo or org/*; repeats")
