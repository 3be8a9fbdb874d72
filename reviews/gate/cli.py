"""The commands `gate`, `policy` and `forge`.

`gate --url` runs without Django, so whatever needs Django is imported inside the function that uses it.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from apeportal.commandline import (
    NO,
    WAITING,
    YES,
    Command,
    CommandResult,
    Group,
    global_options,
    pass_actor,
    require_one_of,
    warn,
)
from apeportal.core.retry import retry
from apeportal.errors import Invalid, Unavailable
from evidence.collector.git import commits_in
from evidence.formats.values import Json

if TYPE_CHECKING:
    from apeportal.workspaces.actors import Actor
    from evidence.collector.gate_client import RemoteGate
    from reviews.policies.policy import Policy

STATUSES = {"block": NO, "escalate": WAITING, "pass": YES}  # the worst first
POLL_SECONDS = 2


class LocalGate:
    """This installation's gate, with the same methods as `RemoteGate`."""

    def __init__(self, workspace: str, repository: str) -> None:
        self.actor = click.get_current_context().obj.start_operator(workspace)
        self.repository = repository

    def ask(self, subject: str) -> Json:
        from reviews.gate.actions import ask

        answer = ask(self.actor, subject, self.repository)
        if self.repository:
            from reviews.gate.statuses import post_from_command

            post_from_command(self.actor.workspace, self.repository)
        return answer

    def ask_release(self, subject: str) -> Json:
        from reviews.gate.releases import ask_release

        return ask_release(self.actor, subject, self.repository)

    def input(self, subject: str) -> Json:
        from reviews.gate.actions import gate_input

        return gate_input(self.actor, subject, self.repository)

    def summary(self, subject: str) -> bytes:
        from reviews.gate.summaries import signed_summary

        return signed_summary(self.actor, subject, self.repository)


def _open_gate(url: str | None, token: str | None, repository: str) -> "LocalGate | RemoteGate":
    if url is None:
        return LocalGate(global_options().workspace, repository)
    from evidence.collector.gate_client import RemoteGate  # httpx is slow to load

    return RemoteGate(url, token or os.environ.get("APEPORTAL_TOKEN", ""), repository)


def _commit_ids(commit_range: str) -> list[str]:
    if ".." not in commit_range:
        raise Invalid("A range is BASE..HEAD, such as origin/main..HEAD.")
    return [commit.id for commit in commits_in(commit_range)]


def _worst_verdict(answers: list[Json]) -> str:
    return min((answer["verdict"] for answer in answers), key=list(STATUSES).index)


def _wait_for_verdicts(ask: Callable[[str], Json], subjects: list[str], seconds: float) -> list[Json]:
    """Asks until nothing waits for review, or the time is up. While waiting, a portal that restarts is asked again."""
    deadline = time.monotonic() + seconds
    announced = False

    def is_undecided(outcome: list[Json] | BaseException) -> bool:
        if not time.monotonic() < deadline:
            return False
        if isinstance(outcome, BaseException):
            return isinstance(outcome, Unavailable)
        return _worst_verdict(outcome) == "escalate"

    def pause(_: int, outcome: list[Json] | BaseException) -> float:
        nonlocal announced
        if isinstance(outcome, list) and not announced:
            links = [answer["review_url"] for answer in outcome if answer.get("review_url")]
            warn(f"Waiting for review: {' '.join(links)}")
            announced = True
        return max(0, min(POLL_SECONDS, deadline - time.monotonic()))

    return retry(lambda: [ask(subject) for subject in subjects], when=is_undecided, pause=pause)


def _verdict_lines(answer: Json, label: str = "") -> Iterator[str]:
    would = answer.get("would")
    yield label + answer["verdict"] + (f" (observe mode: would {would})" if would not in (None, "pass") else "")
    for reason in answer["reasons"]:
        yield f"  {reason['rule']}: {' '.join(reason['message'].split())}"
        if answer["verdict"] != "pass" and reason.get("remedy"):
            yield f"    {reason['remedy']}"
    if answer.get("approvers"):
        yield f"  Approved by {', '.join(answer['approvers'])}."
    for derived in answer.get("derived", ()):
        same = f"the same {derived['kind']} in {derived['subject'][:10]}"
        yield f"  {derived['rule']}: derived, since {derived['reviewer']} approved {same}."
    if release := answer.get("release"):
        yield f"  Commits judged: {release['added']:,}" + (f", since {release['since']}." if release["since"] else ".")
    for waiting in release["reviews"] if release else [answer]:
        if waiting.get("review_url"):
            yield f"  Review: {waiting['review_url']}"


def _range_result(answers: list[Json]) -> CommandResult:
    verdict = _worst_verdict(answers)
    lines: list[str] = []
    reasons = []
    for answer in answers:
        lines += _verdict_lines(answer, f"{answer['subject'][:10]} ")
        reasons += [reason | {"subject": answer["subject"]} for reason in answer["reasons"]]
    data = {"verdict": verdict, "reasons": reasons, "review": None, "commits": answers}
    return CommandResult("\n".join([*lines, verdict]), data, STATUSES[verdict])


@click.command(cls=Command)
@click.argument("subject", required=False, help="A full commit id, or another digest.")
@click.option(
    "--range",
    "commit_range",
    metavar="BASE..HEAD",
    help="Check every commit of a branch in this git repository, merges included, and give the worst verdict. "
    "An empty range and a shallow clone are refused.",
)
@click.option(
    "--release",
    is_flag=True,
    help="Judge a commit or an artifact by every commit since the last tag, and by the open incidents on any in it.",
)
@click.option("--repository", default="", metavar="URL", help="Where the commit is to be merged or shipped.")
@click.option("--url", metavar="URL", help="Ask this portal, and use no database.")
@click.option(
    "--token", help="An API token of any role, for --url. Default: $APEPORTAL_TOKEN, or the job's OIDC token."
)
@click.option(
    "--wait",
    type=float,
    default=0,
    metavar="SECONDS",
    help="Ask again for this long while a review is open or the portal is away. Time running out leaves status 3 or 2.",
)
@click.option("--input", "print_input", is_flag=True, help="Print what rules see in place of a verdict.")
@click.option("--summary", type=Path, metavar="FILE", help="Also write a signed SLSA verification summary.")
def gate(
    subject: str | None,
    commit_range: str | None,
    release: bool,
    repository: str,
    url: str | None,
    token: str | None,
    wait: float,
    print_input: bool,
    summary: Path | None,
) -> CommandResult:
    """Ask for the verdict on a commit, a range or a release. Exit status: 0 pass, 1 block, 3 waiting for review."""
    require_one_of({"SUBJECT": subject, "--range": commit_range})
    if commit_range is not None and (print_input or summary):
        raise Invalid("--input and --summary are about one commit, not a range.")
    if release and (commit_range is not None or print_input or summary):
        raise Invalid("--release takes a SUBJECT, and none of --range, --input and --summary.")
    if token is not None and url is None:
        raise Invalid("--token is for a remote portal. Give its --url too.")
    if subject is None:
        commits = _commit_ids(str(commit_range))
        return _range_result(_wait_for_verdicts(_open_gate(url, token, repository).ask, commits, wait))

    client = _open_gate(url, token, repository)
    if print_input:
        rule_input = client.input(subject)
        return CommandResult(json.dumps(rule_input, indent=2), rule_input)
    [answer] = _wait_for_verdicts(client.ask_release if release else client.ask, [subject], wait)
    if summary:
        summary.write_bytes(client.summary(subject))
    return CommandResult("\n".join(_verdict_lines(answer)), answer, STATUSES[answer["verdict"]])


@click.group(cls=Group)
def policy() -> None:
    """Export, import or try out the workspace's policy."""


policy_file = click.argument("file", type=Path, help="The policy, as YAML.")


def _read_policy_file(path: Path) -> "Policy":
    from reviews.policies.policy import LARGEST, read_policy

    with path.open("rb") as file:
        return read_policy(file.read(LARGEST + 1))


@policy.command("export")
@click.option("--version", type=int, metavar="N", help="An earlier version. Default: the one in force.")
@pass_actor
def policy_export(actor: "Actor", version: int | None) -> CommandResult:
    """Print the policy as YAML."""
    from reviews.gate.policies import current_policy, policy_at
    from reviews.policies.policy import write_policy

    if version is None:
        version, _ = current_policy(actor.workspace)
    chosen = policy_at(actor.workspace, version)
    data = {"version": version, "digest": chosen.digest} | chosen.document
    return CommandResult(write_policy(chosen).rstrip("\n"), data)


@policy.command("import")
@policy_file
@pass_actor
def policy_import(actor: "Actor", file: Path) -> CommandResult:
    """Replace the whole policy with a YAML file. The same file again makes no new version."""
    from reviews.gate.policies import current_policy, differences, save_policy

    old_version, old = current_policy(actor.workspace)
    new = _read_policy_file(file)
    version = save_policy(actor, new)
    changes = differences(old, new)
    done = "Nothing changed" if version == old_version else "Saved"
    return CommandResult("\n".join([f"{done}: version {version}.", *changes]), {"version": version, "changes": changes})


@policy.command("try")
@policy_file
@click.option(
    "--last", default=1000, show_default=True, metavar="N", help="How many of the latest commits, up to 100,000."
)
@pass_actor
def policy_try(actor: "Actor", file: Path, last: int) -> CommandResult:
    """Check a YAML file, and say what each of its rules would have done. Saves nothing."""
    from reviews.gate.history import try_rules

    if not 0 < last <= 100_000:
        raise Invalid("--last is from 1 to 100,000.")
    lines = []
    rules = []
    for trial in try_rules(actor, _read_policy_file(file).rules, last):
        hits = [{"subject": subject.value, "message": reason.message} for subject, reason in trial.hits]
        rules.append({"rule": trial.rule.name, "effect": trial.rule.effect, "tried": trial.tried, "hits": hits})
        lines.append(f"{trial.rule.name} {trial}")
        lines += [f"  {hit['subject']} {hit['message']}" for hit in hits]
    return CommandResult("\n".join(lines) or "The policy is valid, and has no rules.", {"rules": rules})


@click.group(cls=Group)
def forge() -> None:
    """Connect GitHub or GitLab, for commit statuses and diffs."""


@forge.command("add")
@click.argument("kind", type=click.Choice(["github", "gitlab"]), help="The kind of server.")
@click.argument("prefix", help="The repositories at or below this, such as github.com/acme.")
@click.option(
    "--api-url", default="", metavar="URL", help="The address of its API. Default: the usual one for that host."
)
@click.option(
    "--token-stdin", is_flag=True, required=True, expose_value=False, help="Read its access token from standard input."
)
@pass_actor
def forge_add(actor: "Actor", kind: str, prefix: str, api_url: str) -> CommandResult:
    """Connect a forge, or replace its token."""
    from reviews.gate.forges import connect_forge

    added = connect_forge(actor, kind, prefix, sys.stdin.readline(), api_url)
    return CommandResult(f"Commit statuses for {added.prefix} go to {added.api_url}.", {"prefix": added.prefix})


@forge.command("remove")
@click.argument("prefix", help="As `forge list` shows it.")
@pass_actor
def forge_remove(actor: "Actor", prefix: str) -> CommandResult:
    """Disconnect a forge."""
    from reviews.gate.forges import disconnect_forge

    disconnect_forge(actor, prefix)
    return CommandResult(f"Disconnected {prefix}.")


@forge.command("list")
@pass_actor
def forge_list(actor: "Actor") -> CommandResult:
    """List the forges."""
    from reviews.gate.models import Forge

    rows = list(Forge.objects.of(actor.workspace).order_by("prefix").values("prefix", "kind", "api_url"))
    lines = [f"{row['prefix']}\t{row['kind']}\t{row['api_url']}" for row in rows]
    return CommandResult("\n".join(lines), {"forges": rows})
