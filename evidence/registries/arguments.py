"""Credentials at the command line. A secret is never an argument, which other users and the shell's history see."""

import argparse
import getpass
import sys

from apeportal.errors import Invalid
from evidence.registries.opening import environment_credentials, is_folder
from evidence.registries.protocol import Credentials


def add_credential_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--user", default="", help="a user name or an S3 access key id; none for a token")
    parser.add_argument(
        "--secret-stdin", action="store_true", help="read the password, secret key or token from standard input"
    )


def given_credentials(args: argparse.Namespace, url: str) -> Credentials:
    """From the options, else from the environment."""
    if not args.secret_stdin:
        if args.user:
            raise Invalid("--user needs --secret-stdin.")
        return Credentials() if is_folder(url) else environment_credentials(url)
    if not (
        secret := (
            getpass.getpass("Token, password or secret key: ") if sys.stdin.isatty() else sys.stdin.read()
        ).strip("\ufeff \t\r\n")
    ):
        raise Invalid("Standard input held no secret.")
    return Credentials(args.user, secret)
