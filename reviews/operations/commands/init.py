"""Make the first account, `admin`, and print its password. `up` does this by itself."""

import argparse

from django.conf import settings

from apeportal.accounts.actions import add_first_admin
from apeportal.commandline import Answer
from apeportal.local.greeting import sign_in_lines


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--demo", action="store_true", help="also fill the workspace `demo` with a generated company")


def run(args: argparse.Namespace) -> Answer:
    passwords = add_first_admin(args.actor)
    if args.demo:
        from reviews.demo.workspace import fill_demo  # slow to load, and `up` waits for this command

        passwords |= fill_demo()
    url = f"{settings.PUBLIC_URL}/{'w/demo/' if args.demo else ''}"
    return Answer(
        "\n".join(sign_in_lines(passwords)) or "There are accounts already.", {"url": url, "passwords": passwords}
    )
