"""Export, import or try out the workspace's policy."""

import argparse
from pathlib import Path

from apeportal.commandline import Answer, subcommands
from apeportal.errors import Invalid
from reviews.gate.history import TRIED, try_rules
from reviews.gate.policies import current_policy, differences, policy_at, save_policy
from reviews.policies.policy import LARGEST, Policy, read_policy, write_policy


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    action(export).add_argument(
        "--version", type=int, metavar="N", help="an earlier version; default: the one in force"
    )
    action(replace, "import").add_argument("file", type=Path, help="the policy, as YAML")
    trying = action(try_out, "try")
    trying.add_argument("file", type=Path, help="the policy, as YAML")
    trying.add_argument("--last", type=int, default=TRIED, metavar="N", help=f"how many subjects; default: {TRIED}")


def _read(path: Path) -> Policy:
    with path.open("rb") as file:
        return read_policy(file.read(LARGEST + 1))


def export(args: argparse.Namespace) -> Answer:
    """Print the policy as YAML."""
    workspace = args.actor.workspace
    version = current_policy(workspace)[0] if args.version is None else args.version
    policy = policy_at(workspace, version)
    return Answer(write_policy(policy).rstrip("\n"), {"version": version, "digest": policy.digest} | policy.document)


def replace(args: argparse.Namespace) -> Answer:
    """Replace the policy with a YAML file."""
    (before, old), new = current_policy(args.actor.workspace), _read(args.file)
    version, changes = save_policy(args.actor, new), differences(old, new)
    done = "Nothing changed" if version == before else "Saved"
    return Answer("\n".join([f"{done}: version {version}.", *changes]), {"version": version, "changes": changes})


def try_out(args: argparse.Namespace) -> Answer:
    """Check a YAML file, and say what each of its rules would have done. Saves nothing."""
    if not 0 < args.last <= 100_000:
        raise Invalid("--last is from 1 to 100,000.")
    lines, rules = [], []
    for trial in try_rules(args.actor, _read(args.file).rules, args.last):
        hits = [{"subject": subject.value, "message": reason.message} for subject, reason in trial.hits]
        rules.append({"rule": trial.rule.name, "effect": trial.rule.effect, "tried": trial.tried, "hits": hits})
        lines += [f"{trial.rule.name} {trial}", *(f"  {hit['subject']} {hit['message']}" for hit in hits)]
    return Answer("\n".join(lines) or "The policy is valid, and has no rules.", {"rules": rules})
