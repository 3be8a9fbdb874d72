"""How `hook install` and `registry` take a registry's credentials."""

import getpass
import sys

import click

from apeportal.commandline import combine
from apeportal.errors import Invalid
from evidence.registries.lookup import environment_credentials, is_folder
from evidence.registries.protocol import Credentials

credential_options = combine(
    click.option("--user", default="", help="A user name or an S3 access key id. A token needs none."),
    click.option("--secret-stdin", is_flag=True, help="Read the password, secret key or token from standard input."),
)


def given_credentials(url: str, user: str, secret_stdin: bool) -> Credentials:
    """The credentials that the options give, or else the environment's."""
    if not secret_stdin:
        if user:
            raise Invalid("--user needs --secret-stdin.")
        return Credentials() if is_folder(url) else environment_credentials(url)
    typed = getpass.getpass("Token, password or secret key: ") if sys.stdin.isatty() else sys.stdin.read()
    secret = typed.strip("\ufeff \t\r\n")
    if not secret:
        raise Invalid("Standard input gave no secret.")
    return Credentials(user, secret)
