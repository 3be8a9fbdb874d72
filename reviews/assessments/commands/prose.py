"""Manage the policies that are written in plain language, which an evaluator judges."""

import argparse
from datetime import date
from pathlib import Path

from apeportal.commandline import Answer, subcommands
from apeportal.errors import Invalid
from reviews.assessments.actions import add_policy, retire_policy
from reviews.assessments.tasks import active_policies


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    adding = action(add)
    adding.add_argument("name", help="letters, digits and hyphens, such as stay-on-task")
    wording = adding.add_mutually_exclusive_group(required=True)
    wording.add_argument("--text", help="the policy, in plain language")
    wording.add_argument("--file", type=Path, help="a UTF-8 file that holds it")
    adding.add_argument(
        "--since", type=date.fromisoformat, metavar="YYYY-MM-DD", help="apply it to the logs received from that day on"
    )
    action(retire).add_argument("name", help="the policy's name")
    action(list_all, "list")


def add(args: argparse.Namespace) -> Answer:
    """Add a policy, or replace the one of that name. Logs escalate until they are evaluated against it."""
    try:
        text = args.file.read_text("utf-8-sig") if args.file else args.text
    except UnicodeDecodeError:
        raise Invalid(f"{args.file} is not UTF-8. Save it as UTF-8.") from None
    policy = add_policy(args.actor, args.name, text, args.since)
    scope = f"logs received since {policy.since:%Y-%m-%d %H:%M} UTC" if policy.since else "every log"
    data = {"name": policy.name, "sha256": policy.digest, "since": policy.since}
    return Answer(f"Added {policy.name}, sha256 {policy.digest}, for {scope}.", data)


def retire(args: argparse.Namespace) -> Answer:
    """Stop applying a policy. Evidence that was signed under it stays."""
    retire_policy(args.actor, args.name)
    return Answer(f"Retired {args.name}.")


def list_all(args: argparse.Namespace) -> Answer:
    """List the policies in force."""
    policies = active_policies(args.actor.workspace)
    return Answer(
        "\n".join(f"{policy.name}\t{policy.digest[:10]}\t{policy.text.splitlines()[0][:80]}" for policy in policies)
        or "No prose policy is in force.",
        {"policies": [{"name": p.name, "sha256": p.digest, "text": p.text, "since": p.since} for p in policies]},
    )
