"""The commands `verify` and `inspect`, which need no database and no network.

Each imports its work inside the function, so that neither waits for the other's libraries.
"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from apeportal.commandline import NO, Command, CommandResult
from apeportal.errors import Invalid

LABELS = {"mcp_servers": "MCP servers", "mcp_servers_connected": "Only connected", "guessed": "Not stated, inferred"}


def _read_resource(given: str) -> tuple[str, float]:
    name, _, amount = given.rpartition("=")
    try:
        return name, float(amount)
    except ValueError:
        raise ValueError("give a name and a number, such as tokens=5000") from None


@click.command(cls=Command)
@click.argument(
    "file", type=Path, help="Envelopes, a Sigstore bundle, a receipt chain, a Testigo packet or an exported zip."
)
@click.option("--key", "key_files", type=Path, multiple=True, help="A PEM public key. Repeats.")
@click.option("--trusted-root", type=Path, metavar="ROOT.json", help="For a keyless bundle, in place of --key.")
@click.option("--issuer", metavar="URL", help="Who vouched for the job that signed it.")
@click.option("--source-repository", metavar="URL", help="The repository in which that job ran.")
@click.option("--workflow", metavar="PATH[@REF]", help="The job's workflow. Default: any.")
@click.option("--repository-id", metavar="N", help="The forge's number for that repository. Default: any.")
@click.option("--environment", metavar="NAME", help="The job's environment. Default: any.")
@click.option("--delegation", type=Path, metavar="FILE", help="The orchestrator's signed evidence.")
@click.option("--orchestrator-key", type=Path, metavar="KEY", help="The PEM public key that signed that evidence.")
@click.option("--session", default="", metavar="ID", help="Which of its delegations, if it has several.")
@click.option("--result", type=Path, metavar="FILE", help="The result that the subagent returned.")
@click.option("--task", metavar="SHA256", help="The task's digest. This and the options below replace --delegation.")
@click.option("--nonce", help="The nonce that the subagent was given.")
@click.option(
    "--safety-check", "safety_checks", multiple=True, metavar="NAME", help="A check that must have passed. Repeats."
)
@click.option(
    "--resource",
    "resources",
    multiple=True,
    type=_read_resource,
    metavar="NAME=AMOUNT",
    help="Expected use, such as tokens=5000. Repeats.",
)
@click.option("--tolerance", type=float, help="How far use may differ from that. The default, 0.2, is 20%.")
def verify(
    file: Path,
    key_files: tuple[Path, ...],
    trusted_root: Path | None,
    issuer: str | None,
    source_repository: str | None,
    workflow: str | None,
    repository_id: str | None,
    environment: str | None,
    **chain_options: Any,
) -> CommandResult:
    """Check a file's signatures against the given keys or identity. Exit status 1 if it is not verified.

    It needs no database and no network. The options from --delegation on say what a receipt chain must show.
    """
    from evidence.offline.verifiers import (
        NOTHING_EXPECTED,
        ExpectedChain,
        read_keys,
        signed_by_identity,
        verify_envelopes,
        verify_file,
    )

    expected = ExpectedChain(**chain_options)
    narrowing = {"workflow": workflow, "repository_id": repository_id, "environment": environment}
    terms = {name: value for name, value in narrowing.items() if value is not None}
    if key_files and not terms and all(term is None for term in (trusted_root, issuer, source_repository)):
        check = partial(verify_file, file, read_keys(key_files), expected)
    elif key_files or not (trusted_root and issuer and source_repository):
        raise click.UsageError("Give either --key, or --trusted-root with --issuer and --source-repository.")
    elif expected != NOTHING_EXPECTED:
        raise click.UsageError("A receipt chain is checked with --key.")
    elif not all(map(str.strip, terms.values())):
        raise click.UsageError("--workflow, --repository-id and --environment cannot be empty.")
    else:
        check = partial(verify_envelopes, file, signed_by_identity(trusted_root, issuer, source_repository, **terms))
    try:
        return check()
    except Invalid as error:
        return CommandResult(f"NOT verified. {error}", {"verified": False, "reason": str(error)}, NO)


def _in_words(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_in_words, value))
    if isinstance(value, dict):
        return " ".join(_in_words(part) for part in value.values() if part)
    return f"{value:,}" if isinstance(value, int) else " ".join(str(value).split())


@click.command(cls=Command)
@click.argument("log", type=Path, help="A session log or transcript file.")
def inspect(log: Path) -> CommandResult:
    """Say what a log contains: its format, components, counts, and the findings that would escalate.

    It needs no database. Names are as the log spells them. A file in no known format gives exit status 2.

    With --json, `models`, `tools` and `mcp_servers` list those that were used, `mcp_servers_connected` those that
    were never called, and `guessed` the components that were inferred. What the log does not record is null.
    A Claude Code subagent's log has its parent's `session_id` and its own `agent_id`. `remarks` has a Testigo
    packet's redactions and failed checks.
    """
    from evidence.offline.log_summary import summarise_file

    facts = summarise_file(log)
    lines = []
    for name, value in facts.items():
        if name != "findings" and value not in (None, []):
            label = LABELS.get(name, name.replace("_", " ").capitalize())
            lines.append(f"{label:<22}{_in_words(value)}")
    lines += ["Finding at event {event}: {message} ({rule})".format(**finding) for finding in facts["findings"]]
    return CommandResult("\n".join(lines), facts)
