"""The commands `init`, `audit`, `reindex`, `backup`, `restore` and `recover`.

The last two take no actor, since they must work where the database does not start.
Backups and recovery are slow to load, and `up` waits for `init`, so their commands import them.
"""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
from django.conf import settings

from apeportal.accounts.actions import add_first_admin
from apeportal.commandline import (
    NO,
    YES,
    Command,
    CommandResult,
    Group,
    global_options,
    pass_actor,
    show_progress,
    warn,
)
from apeportal.errors import Invalid
from apeportal.local.greeting import sign_in_lines
from apeportal.local.identity import secret_source
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats import dsse
from evidence.records.reindex import Reindexed
from reviews.operations.audit import audit as audit_workspace
from reviews.operations.audit import mend_index
from reviews.reports.checkpoints import Checkpoint, read_checkpoints

LARGEST_CHECKPOINT = 2**20


@click.command(cls=Command)
@click.option("--demo", is_flag=True, help="Also fill the workspace `demo` with a generated company.")
@pass_actor
def init(actor: Actor, demo: bool) -> CommandResult:
    """Make the first account, `admin`, and print its password. `up` does this by itself."""
    passwords = add_first_admin(actor)
    if demo:
        from reviews.demo.workspace import fill_demo  # slow to load, and `up` waits for this command

        passwords |= fill_demo()
    url = f"{settings.PUBLIC_URL}/{'w/demo/' if demo else ''}"
    text = "\n".join(sign_in_lines(passwords)) or "There are accounts already."
    return CommandResult(text, {"url": url, "passwords": passwords})


def _envelopes_in(path: Path) -> Iterator[dsse.Envelope]:
    files = path.rglob("*") if path.is_dir() else [path.resolve(strict=True)]
    for file in files:
        if file.is_file() and file.stat().st_size <= LARGEST_CHECKPOINT:
            with contextlib.suppress(Invalid):
                yield dsse.parse_envelope(file.read_bytes())


def _outside_checkpoints(workspaces: list[Workspace], paths: tuple[Path, ...]) -> dict[Workspace, list[Checkpoint]]:
    outside: dict[Workspace, list[Checkpoint]] = {workspace: [] for workspace in workspaces}
    for path in paths:
        found = {workspace: list(read_checkpoints(workspace, _envelopes_in(path))) for workspace in workspaces}
        if not any(found.values()):
            raise Invalid(f"{path} holds no checkpoint that an audited workspace signed for its own trail.")
        for workspace, checkpoints in found.items():
            outside[workspace] += checkpoints
    return outside


@click.command(cls=Command)
@click.option(
    "--checkpoint",
    "checkpoints",
    type=Path,
    multiple=True,
    help="A checkpoint kept outside the portal, or a folder that has some. Repeats.",
)
@pass_actor
def audit(actor: Actor, checkpoints: tuple[Path, ...]) -> CommandResult:
    """Check every stored envelope, log and trail entry, and the index. Exit status 1 if there is a problem.

    It checks every workspace, unless --workspace names one.
    """
    if global_options().named_workspace is None:
        workspaces = list(Workspace.objects.order_by("name"))
    else:
        workspaces = [actor.workspace]
    problems = []
    count = 0
    checked: Counter[str] = Counter()
    for workspace, outside in _outside_checkpoints(workspaces, checkpoints).items():
        result = audit_workspace(Actor.operator(workspace), outside)
        prefix = f"Workspace {workspace}: " if len(workspaces) > 1 else ""
        problems += [prefix + problem for problem in result.problems]
        count += result.count
        checked.update(result.checked)
    names = [workspace.name for workspace in workspaces]
    totals = ", ".join(f"{name.replace('_', ' ')}: {total:,}" for name, total in checked.items())
    summary = f"Checked {totals}, in {', '.join(names)}. Problems: {count or 'none'}."
    data = {"problems": problems, "count": count, "checked": checked, "workspaces": names}
    return CommandResult("\n".join([*problems, summary]), data, NO if count else YES)


def _reindex_summary(done: Reindexed) -> str:
    return f"Reindexed {done.statements:,} statements and {done.logs:,} logs."


@click.command(cls=Command)
@pass_actor
def reindex(actor: Actor) -> CommandResult:
    """Read the stored logs and evidence again, and rebuild their index. Exit status 1 if a log is damaged."""
    done = mend_index(actor, lambda so_far: show_progress(_reindex_summary(so_far)))
    lines = [f"{log.digest} keeps its old index. {log.reason}" for log in done.damaged]
    lines.append(_reindex_summary(done))
    return CommandResult("\n".join(lines), dataclasses.asdict(done), NO if done.damaged else YES)


@click.command(cls=Command)
@click.argument("folder", type=Path, help="A new or empty folder.")
@click.option("--with-secret", is_flag=True, help="Enclose the root secret, so that the folder alone opens every log.")
@pass_actor
def backup(actor: Actor, folder: Path, with_secret: bool) -> CommandResult:
    """Copy the database and the log store into a new folder, encrypted under the root secret, and check the copy."""
    from reviews.operations import backups

    files = backups.back_up(folder, with_secret=with_secret)
    if with_secret:
        advice = "It holds every log and the root secret that opens them: guard it."
    else:
        advice = f"It cannot be restored without the root secret in {secret_source()}. Keep a copy of that elsewhere."
    return CommandResult(f"Backed up to {folder}. {advice}", {"files": files})


@click.command(cls=Command)
@click.argument("folder", type=Path, help="As `apeportal backup` wrote it.")
@click.option(
    "--secret",
    type=Path,
    metavar="FILE",
    help="The root secret, if this machine lacks it. APEPORTAL_SECRET can give it instead.",
)
@click.option(
    "--replace",
    is_flag=True,
    help="Needed if the portal has data: discard whatever arrived after the backup, with its stored files.",
)
@click.option("--prune", is_flag=True, help="Also delete the stored files whose keys went with a lost database.")
@click.option(
    "--ledger-from",
    type=Path,
    metavar="FOLDER",
    help="If the log store was lost too: a later backup, whose deletions are also applied.",
)
@click.option("--skip-damaged", is_flag=True, help="Go on without the files that the backup has lost.")
def restore(
    folder: Path, secret: Path | None, replace: bool, prune: bool, ledger_from: Path | None, skip_damaged: bool
) -> CommandResult:
    """Bring a backup back. Logs that were deleted since then stay deleted."""
    from reviews.operations import backups

    restored = backups.restore(
        folder,
        secret=secret.read_text().strip() if secret else "",
        later_backup=ledger_from,
        replace=replace,
        prune=prune,
        skip_damaged=skip_damaged,
    )
    if restored.orphans:
        warn(
            f"Files in the log store that this portal has no key for: {restored.orphans:,}. "
            "Restore again with --replace --prune to delete them."
        )
    if restored.lost:
        warn(f"Files that could not be restored: {restored.lost:,}. `apeportal audit` says what they contained.")
    for name in restored.locked_out:
        warn(
            f"{name} cannot sign in, since their password or second factor had changed after this backup. "
            f"Set a password under People, or with `apeportal changepassword {name}`."
        )
    for name in restored.cut_trails:
        warn(
            f"The trail of workspace {name} was signed for past this backup's end. "
            f"`audit` fails until you run `apeportal trail accept-break --workspace {name} --reason TEXT`."
        )
    return CommandResult(f"Restored {folder}.", {"restored": str(folder), "orphans": restored.orphans})


@click.group(cls=Group)
def recover() -> None:
    """Go on without a root secret, log store or database that is lost for good."""


lost_option = click.option("--lost", is_flag=True, help="Confirm that it is lost for good.")


@recover.command("secret")
@lost_option
def recover_secret(lost: bool) -> CommandResult:
    """Take a new root secret. Logs and evidence stay.

    Signing keys are retired. Forges, channels and stored credentials go. Backups without the secret stay closed,
    and later snapshots of logs that were already erased are no longer recognised.
    """
    from reviews.operations.recovery import replace_secret

    dropped = replace_secret(lost=lost)
    lines = ["The portal has a new root secret. Make a new backup, and hand out what `trust export` now prints."]
    lines += [f"  Lost in workspace {what}" for what in dropped]
    return CommandResult("\n".join(lines), {"lost": dropped})


@recover.command("store")
@lost_option
def recover_store(lost: bool) -> CommandResult:
    """Accept a log store that has no label.

    With --lost, the logs that it lacks count as missing, and block, until they are imported or synced again.
    Notes and exports that it lacks are gone. The ledger is written anew.
    """
    from reviews.operations.recovery import adopt_store

    files = adopt_store(lost=lost)
    return CommandResult(f"The log store is this portal's. Files given up: {files:,}.", {"given_up": files})


@recover.command("database")
@lost_option
def recover_database(lost: bool) -> CommandResult:
    """Start an empty database beside the old log store. Deleted logs stay deleted; others must be imported again."""
    from reviews.operations.recovery import begin_database

    begin_database(lost=lost)
    return CommandResult("The portal has a new database. Add its people, keys and registries again.")
