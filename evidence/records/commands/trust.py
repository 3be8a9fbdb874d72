"""Manage the keys whose signatures count."""

import argparse
from pathlib import Path

from apeportal.commandline import Answer, subcommands
from evidence.records.issuing import own_key, rotate_own_key
from evidence.records.models import TrustedKey
from evidence.records.trust import DEFAULT_PURPOSES, GRANTABLE_PURPOSES, retire_key, revoke_key, trust_key


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    adding = action(add)
    adding.add_argument("key", type=Path, help="a PEM public key")
    adding.add_argument("--name", required=True, help="what to call it in the portal")
    adding.add_argument(
        "--for",
        dest="purposes",
        action="append",
        choices=GRANTABLE_PURPOSES,
        help="the kind of evidence that it may sign; repeats (default: process and alignment)",
    )
    adding.add_argument(
        "--repository",
        action="append",
        default=[],
        metavar="GLOB",
        help="trust it only for these repositories; repeats",
    )
    for withdrawal in (revoke, retire):
        action(withdrawal).add_argument("name", help="the key's name, as `trust list` shows it")
    action(export)
    action(rotate)
    action(list_all, "list")


def add(args: argparse.Namespace) -> Answer:
    """Trust a key. It applies to what is already imported."""
    key = trust_key(args.actor, args.name, args.key.read_bytes(), args.purposes or DEFAULT_PURPOSES, args.repository)
    return Answer(f"Trusting {key.name} for {', '.join(key.purposes)}.", {"name": key.name, "sha256": key.fingerprint})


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
        "\n".join(f"{key.name}\t{key.state}\t{', '.join(key.purposes)}" for key in keys),
        {"keys": [{"name": k.name, "state": k.state, "purposes": k.purposes, "sha256": k.fingerprint} for k in keys]},
    )
