"""The commands `import` and `trust`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from apeportal.commandline import Command, CommandResult, Group, pass_actor, show_progress, warn
from apeportal.core.processes import collecting_hardly_ever
from apeportal.errors import Invalid
from apeportal.workspaces.actors import Actor
from evidence.formats.addresses import repository_name
from evidence.formats.values import Json
from evidence.records.doubts import doubts_in_words
from evidence.records.identities import trust_identity
from evidence.records.ingest import Import
from evidence.records.keys import (
    DEFAULT_PURPOSES,
    GRANTABLE_PURPOSES,
    IDENTITY_PURPOSES,
    change_key,
    own_key,
    retire_key,
    revoke_key,
    rotate_own_key,
    trust_key,
    use_signer,
)
from evidence.records.models import Purpose, TrustedKey
from evidence.records.remote_keys import SIGNER_FORMS
from evidence.records.tally import some_of
from evidence.records.verification import identity_of
from evidence.registries.lookup import READABLE_FORMS, open_registry


def _show_files_read(files: int) -> None:
    show_progress(f"{files:,} files read")


def _what_was_read(job: Import) -> Iterator[str]:
    if job.formats:
        yield f"Read {', '.join(f'{count:,} {name}' for name, count in job.formats.most_common())}."
    unreadable = [log.source for log in job.partly_read if log.unreadable_records]
    unknown = [log.source for log in job.partly_read if not log.unreadable_records]
    if unreadable:
        yield f"Partly or wholly unreadable: {some_of(unreadable)}."
    if unknown:
        yield f"With records that were not understood: {some_of(unknown)}."


@click.command("import", cls=Command)
@click.argument("source", help=f"A file, or a registry: {READABLE_FORMS}.")
@click.option("--repository", default="", metavar="URL", help="The repository that its logs worked on.")
@click.option("--owner", default="", metavar="WHO", help="The person whose logs they are.")
@pass_actor
def import_(actor: Actor, source: str, repository: str, owner: str) -> CommandResult:
    """Import a file, a folder or a registry, once. Nothing is written to it."""
    labels = {"repository": repository_name(repository), "owner": owner}
    with collecting_hardly_ever():
        job = Import(actor, open_registry(source), progress=_show_files_read, labels=labels)
        tally = job.run()
    doubts = job.doubts()
    data = dataclasses.asdict(tally)
    if doubts:
        data["doubts"] = [dataclasses.asdict(doubt) for doubt in doubts]
    if job.partly_read:
        data["partly_read"] = [dataclasses.asdict(log) for log in job.partly_read]
    return CommandResult("\n".join([*_what_was_read(job), *doubts_in_words(doubts), str(tally)]), data)


@click.group(cls=Group)
def trust() -> None:
    """Manage the keys and identities whose signatures count."""


key_name = click.argument("name", help="The key's name, as `trust list` shows it.")
repository_option = click.option(
    "--repository",
    "repositories",
    multiple=True,
    metavar="PATTERN",
    help="Trust it only for these repositories. Repeats.",
)


def _terms(key: TrustedKey) -> str:
    limits = f", only in {', '.join(key.repositories)}" if key.repositories else ""
    if key.identity:
        limits += f", from {identity_of(key)}"
    if key.signer:
        limits += f", kept in {key.signer['uri']}"
    return ", ".join(key.purposes) + limits


def _key_json(key: TrustedKey) -> Json:
    return {
        "name": key.name,
        "state": key.state,
        "sha256": key.fingerprint,
        "purposes": key.purposes,
        "repositories": key.repositories,
        "identity": key.identity,
        "signer": key.signer and key.signer["uri"],
    }


def _trusted(key: TrustedKey) -> CommandResult:
    return CommandResult(f"Trusting {key.name} for {_terms(key)}.", _key_json(key))


@trust.command("add")
@click.argument("key", type=Path, help="A PEM public key.")
@click.option("--name", required=True, help="What to call it in the portal.")
@click.option(
    "--for",
    "purposes",
    multiple=True,
    type=click.Choice(GRANTABLE_PURPOSES),
    help="The kind of evidence that it may sign. Repeats. Default: process and alignment.",
)
@repository_option
@pass_actor
def trust_add(
    actor: Actor, key: Path, name: str, purposes: tuple[str, ...], repositories: tuple[str, ...]
) -> CommandResult:
    """Trust a key. It applies to what is already stored."""
    return _trusted(trust_key(actor, name, key.read_bytes(), purposes or DEFAULT_PURPOSES, repositories))


@trust.command("identity")
@click.option("--name", required=True, help="What to call it in the portal.")
@click.option("--issuer", required=True, metavar="URL", help="Who vouches for the job.")
@click.option("--source-repository", required=True, metavar="URL", help="The job's repository, where it counts.")
@click.option("--repository-id", default="", metavar="N", help="The forge's number for it. Default: as first seen.")
@click.option("--workflow", default="", metavar="PATH[@REF]", help="The job's workflow. Default: any.")
@click.option("--environment", default="", metavar="NAME", help="The job's environment. Default: any.")
@click.option("--trusted-root", type=Path, metavar="ROOT.json", help="Also count its keyless Sigstore bundles.")
@click.option(
    "--for",
    "purposes",
    multiple=True,
    type=click.Choice(IDENTITY_PURPOSES),
    help="The kind of evidence that it may sign, or gate for none. Repeats. "
    "Default: process, or build with --trusted-root.",
)
@pass_actor
def trust_add_identity(
    actor: Actor, name: str, trusted_root: Path | None, source_repository: str, **terms: Any
) -> CommandResult:
    """Trust a CI job, which then needs no key and no stored token. Run it again to replace the trusted root."""
    root = trusted_root.read_bytes() if trusted_root else None
    key = trust_identity(actor, name, root, repository=source_repository, **terms)
    identity = identity_of(key)
    if identity == identity.anywhere() and key.purposes != [Purpose.GATE]:
        warn("With no ref and no environment, anyone who can change the pipeline on a branch can sign.")
    return _trusted(key)


@trust.command("change")
@key_name
@click.option(
    "--for",
    "purposes",
    multiple=True,
    type=click.Choice([*GRANTABLE_PURPOSES, Purpose.GATE.value]),
    help="The kind of evidence that it may sign. Repeats. Default: as before.",
)
@repository_option
@click.option("--any-repository", is_flag=True, help="Trust it for every repository.")
@pass_actor
def trust_change(
    actor: Actor, name: str, purposes: tuple[str, ...], repositories: tuple[str, ...], any_repository: bool
) -> CommandResult:
    """Replace a key's purposes or repositories. It applies to all that the key has signed."""
    if repositories and any_repository:
        raise click.UsageError("Give --repository or --any-repository, but not both.")
    if not (purposes or repositories or any_repository):
        raise Invalid("Say what to change: --for, --repository or --any-repository.")
    new_repositories = list(repositories) if repositories or any_repository else None
    return _trusted(change_key(actor, name, list(purposes) or None, new_repositories))


@trust.command("revoke")
@key_name
@pass_actor
def trust_revoke(actor: Actor, name: str) -> CommandResult:
    """For a stolen key: evidence that only it signed stops counting, and escalates if it was adverse."""
    changed = revoke_key(actor, name)
    return CommandResult(f"Revoked {name}. Statements that it had signed: {changed:,}.", {"statements": changed})


@trust.command("retire")
@key_name
@pass_actor
def trust_retire(actor: Actor, name: str) -> CommandResult:
    """Keep what the key has signed so far, and accept no more."""
    retire_key(actor, name)
    return CommandResult(f"Retired {name}.")


@trust.command("export")
@pass_actor
def trust_export(actor: Actor) -> CommandResult:
    """Print the workspace's own public signing key as PEM."""
    key = own_key(actor.workspace)
    return CommandResult(key.pem.strip(), {"name": key.name, "pem": key.pem})


@trust.command("rotate")
@click.option("--signer", metavar="URI", help=f"Use this key in an HSM or a KMS: {SIGNER_FORMS}.")
@click.option("--local", is_flag=True, help="Go back from a signer to a generated key.")
@pass_actor
def trust_rotate(actor: Actor, signer: str | None, local: bool) -> CommandResult:
    """Sign with a new key from now on. What the old one signed stays verified."""
    if signer is not None and local:
        raise click.UsageError("Give --signer or --local, but not both.")
    key = rotate_own_key(actor, leave_signer=local) if signer is None else use_signer(actor, signer)
    return CommandResult(f"The portal now signs with {key.name}.", {"name": key.name, "pem": key.pem})


@trust.command("list")
@pass_actor
def trust_list(actor: Actor) -> CommandResult:
    """List the keys and identities."""
    keys = TrustedKey.objects.of(actor.workspace).order_by("name")
    lines = [f"{key.name}\t{key.state}\t{_terms(key)}" for key in keys]
    return CommandResult("\n".join(lines), {"keys": [_key_json(key) for key in keys]})
