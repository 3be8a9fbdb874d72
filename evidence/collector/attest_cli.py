"""The commands that sign evidence: `attest` and `keygen`. Neither needs Django or a database."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from apeportal.commandline import COULD_NOT_RUN, YES, Command, CommandResult, warn
from apeportal.errors import Conflict
from evidence.collector.attestation import Attested, Attester, AttestOptions
from evidence.collector.signing import KEY_HELP
from evidence.collector.state import locate, replace_file
from evidence.collector.statement import DEVELOPMENT, REVIEW, SUPPORT
from evidence.formats.keys import PrivateKey
from evidence.formats.statements import NO_AGENT_SESSION

PROCESS_TYPES = {"development": DEVELOPMENT, "review": REVIEW, "support": SUPPORT}
RESULTS = ("COMPLETED", "FAILED", "CANCELLED", "APPROVED", "REJECTED")


def _read_process_type(word: str) -> str:
    """Takes the short name, or the one that statements use."""
    process_type = PROCESS_TYPES.get(word, word)
    if process_type not in PROCESS_TYPES.values():
        raise ValueError(f"choose from {', '.join(PROCESS_TYPES)}")
    return process_type


def _attested_line(attested: Attested) -> str:
    cited = "no agent session recorded" if attested.type == NO_AGENT_SESSION else f"logs cited: {len(attested.logs)}"
    if attested.type != NO_AGENT_SESSION and not attested.logs:
        cited = "an agent worked here, and its log is unavailable"
    return f"Evidence {attested.evidence} for {(attested.commit or 'the log')[:10]} ({cited})."


@click.command(cls=Command)
@click.argument(
    "logs", nargs=-1, type=Path, metavar="[LOG]...", help="Session logs. Default: those recorded for the commit."
)
@click.option("--commit", metavar="SHA", help="The commit to attest. Default: HEAD.")
@click.option("--owner", default="", metavar="WHO", help="The accountable person. Default: the commit's author.")
@click.option(
    "--reviewer",
    "reviewers",
    multiple=True,
    metavar="WHO",
    help="A person who oversaw the work. An agent or a bot is left out, "
    "and so is the owner if a session was headless or has no log. Repeats.",
)
@click.option("--key", type=Path, metavar="KEY.pem", help=KEY_HELP)
@click.option(
    "--to", metavar="URL", help="A registry or a portal. Default: $APEPORTAL_TO, or as `hook install` was told."
)
@click.option(
    "--repository", default="", metavar="URL", help="Where the commit lives. Default: the remote named origin."
)
@click.option(
    "--mask-secrets/--no-mask-secrets",
    default=None,
    help="Replace secrets before a log is hashed and uploaded. Default: yes.",
)
@click.option(
    "--from-range",
    metavar="BASE..HEAD",
    help="For a squash, rebase or merge: also cite the logs of those commits. "
    "Those that have none are listed, and the gate judges each.",
)
@click.option(
    "--each",
    metavar="RANGE",
    help="Sign one statement for each commit in the range that has logs. HEAD is all history.",
)
@click.option(
    "--entire",
    is_flag=True,
    help="Also read the Entire CLI's transcripts, by Entire-Checkpoint trailers. "
    "Fetch entire/checkpoints/v1 and refs/entire/* first.",
)
@click.option(
    "--no-agent",
    is_flag=True,
    help='Sign "no agent session recorded". Refused if one was, or if the commit\'s trailers or author name an agent.',
)
@click.option("--or-no-agent", is_flag=True, help="The same, but only where no log is found.")
@click.option(
    "--type",
    "process_type",
    type=_read_process_type,
    default="development",
    show_default=True,
    metavar=f"[{'|'.join(PROCESS_TYPES)}]",
    help="A review needs LOG, --result and --change-class. "
    "A support process needs LOG, --ticket and --owner; without --commit, the log is its subject.",
)
@click.option(
    "--result", type=click.Choice(RESULTS, case_sensitive=False), help="Default: completed. A review must give its own."
)
@click.option("--change-class", type=str.upper, metavar="CLASS", help="For a review, such as NEGLIGIBLE.")
@click.option("--ticket", metavar="ID", help="The ticket that a support process handled.")
@click.option("--order-id", metavar="ID", help="The order that a support process was about.")
@click.option("--pull-request", metavar="URL", help="The pull or merge request that the commit belongs to.")
@click.option(
    "--intent", "intents", multiple=True, metavar="TEXT", help="What the work was for. It can never be erased. Repeats."
)
@click.option("--summary", default="", metavar="TEXT", help="What was done. It can never be erased.")
@click.option(
    "--requirement", "requirements", multiple=True, metavar="URL", help="A task that the work addressed. Repeats."
)
@click.option(
    "--context",
    multiple=True,
    type=Path,
    metavar="FILE",
    help="A policy that the agent had, beside its harness's instruction files at the base commit. Repeats.",
)
@click.option("--trace", default="", metavar="ID", help="The process's own identifier.")
@click.option("--delegations", type=Path, metavar="FILE.json", help="The tasks that the agent gave to subagents.")
def attest(**given: Any) -> CommandResult:
    """Upload session logs, then sign and upload process evidence for a commit. It needs no database."""
    options = AttestOptions(**given)
    attester = Attester(options)
    if options.each:
        attested, skipped = attester.attest_each(options.each)
        data = {"attested": [asdict(one) for one in attested], "skipped": [asdict(one) for one in skipped]}
    else:
        attested = [attester.attest_one()]
        skipped = []
        data = asdict(attested[0])
    if attester.outage:
        warn(
            f"{attester.outage} The upload is queued: the next attest, or `apeportal hook send --to URL`, delivers it."
        )
    text = "\n".join(map(_attested_line, attested)) or "No commit in the range has a log."
    status = COULD_NOT_RUN if attester.outage or skipped else YES
    return CommandResult(text, data | {"queued": bool(attester.outage)}, status)


@click.command(cls=Command)
@click.argument("name", default="collector", help="A path, without its ending. Default: collector.")
def keygen(name: str) -> CommandResult:
    """Make a signing key: NAME.pem for the job that attests, and NAME.pub for the portal to trust."""
    stem = name.removesuffix(".pem")
    private = Path(f"{stem}.pem")
    public = Path(f"{stem}.pub")
    for path in (private, public):
        if path.exists():
            raise Conflict(f"{path} exists, and a key is never overwritten.")
    key = PrivateKey.generate()
    replace_file(private, key.pem)
    replace_file(public, key.public.pem.encode(), 0o644)
    if locate(private.parent):
        warn(f"{private} is in a git working tree, where an agent can read it and a commit can publish it.")
    text = (
        f"Wrote {private} and {public}.\n"
        f"Put {private} in the CI secret APEPORTAL_SIGNING_KEY, then delete it here.\n"
        f"On the portal: apeportal trust add {shlex.quote(str(public))} --name {shlex.quote(public.stem)}"
    )
    return CommandResult(text, {"private": private, "public": public, "fingerprint": key.public.fingerprint})
