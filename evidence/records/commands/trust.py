"""Manage the keys whose signatures count."""

import argparse
from pathlib import Path

from apeportal.commandline import Answer, subcommands
from apeportal.errors import Invalid
from evidence.formats.values import Json
from evidence.records.keys import (
    DEFAULT_PURPOSES,
    GRANTABLE_PURPOSES,
    change_key,
    own_key,
    retire_key,
    revoke_key,
    rotate_own_key,
    trust_key,
)
from evidence.records.models import TrustedKey


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    adding = action(add)
    adding.add_argument("key", type=Path, help="a PEM public key")
    adding.add_argument("--name", required=True, help="what to call it in the portal")
    changing = action(change)
    changing.add_argument("name", help="the key's name, as `trust list` shows it")
    limits = changing.add_mutually_exclusive_group()
    for command, default in ((adding, "process and alignment"), (changing, "as before")):
        command.add_argument(
            "--for",
            dest="purposes",
            action="append",
            choices=GRANTABLE_PURPOSES,
            help=f"the kind of evidence that it may sign; repeats (default: {default})",
        )
    for options in (adding, limits):
        options.add_argument(
            "--repository", action="append", metavar="PATTERN", help="trust it only for these repositories; repeats"
        )
    limits.add_argument(
        "--any-repository", dest="repository", action="store_const", const=[], help="trust it for every repository"
    )
    for withdrawal in (revoke, retire):
        action(withdrawal).add_argument("name", help="the key's name, as `trust list` shows it")
    action(export)
    action(rotate)
    action(list_all, "list")


def _terms(key: TrustedKey) -> str:
    limits = f", only in {', '.join(key.repositories)}" if key.repositories else ""
    return ", ".join(key.purposes) + limits


def _described(key: TrustedKey) -> Json:
    terms = {"purposes": key.purposes, "repositories": key.repositories}
    return {"name": key.name, "state": key.state, "sha256": key.fingerprint, **terms}


def _trusting(key: TrustedKey) -> Answer:
    return Answer(f"Trusting {key.name} for {_terms(key)}.", _described(key))


def add(args: argparse.Namespace) -> Answer:
    """Trust a key. It applies to what is already imported."""
    purposes = args.purposes or DEFAULT_PURPOSES
    return _trusting(trust_key(args.actor, args.name, args.key.read_bytes(), purposes, args.repository or ()))


def change(args: argparse.Namespace) -> Answer:
    """Replace a key's purposes or repositories. It applies to all that the key has signed."""
    if args.purposes is None and args.repository is None:
        raise Invalid("Say what to change: --for, --repository or --any-repository.")
    return _trusting(change_key(args.actor, args.name, args.purposes, args.repository))


def revoke(args: argparse.Namespace) -> Answer:
    """For a stolen key: evidence that only it vouches for stops counting."""
    changed = revoke_key(args.actor, args.name)
    return Answer(f"Revoked {args.name}. Statements that it had vouched for: {changed:,}.", {"statements": changed})


def retire(args: argparse.Namespace) -> Answer:
    """Keep what the key has signed so far, and accept no more."""
    retire_key(args.actor, args.name)
    return Answer(f"Retired {args.name}.")


def export(args: argparse.Namespace) -> Answer:
    """Print the workspace's own public signing key as PEM."""
    key = own_key(args.actor.workspace)
    return Answer(key.pem.strip(), {"name": key.name, "pem": key.pem})


def rotate(args: argparse.Namespace) -> Answer:
    """Sign with a new key from now on. What the old one signed stays verified."""
    key = rotate_own_key(args.actor)
    return Answer(f"The portal now signs with {key.name}.", {"name": key.name, "pem": key.pem})


def list_all(args: argparse.Namespace) -> Answer:
    """List the keys."""
    keys = TrustedKey.objects.of(args.actor.workspace).order_by("name")
    return Answer(
        "\n".join(f"{key.name}\t{key.state}\t{_terms(key)}" for key in keys),
        {"keys": [_described(key) for key in keys]},
    )
