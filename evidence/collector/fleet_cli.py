"""The command `fleet`, which turns recording on for all of a machine's users. It needs no database."""

import contextlib
from collections.abc import Iterable, Iterator

import click

from apeportal.commandline import COULD_NOT_RUN, YES, CommandResult, Group, warn
from apeportal.errors import Forbidden, Invalid, Unavailable
from evidence.collector import managed
from evidence.collector.cli import read_harness
from evidence.collector.enrolment import Fleet
from evidence.collector.fleet import FLEET_FILE, on_system
from evidence.collector.harnesses import HARNESSES
from evidence.formats.patterns import read_patterns
from evidence.registries.cli import credential_options, given_credentials
from evidence.registries.lookup import FORMS, make_if_folder, open_registry


@click.group(cls=Group)
def fleet() -> None:
    """Record the organisation's repositories for every user of this machine, through the agents' managed settings.

    Run it as root, from your device management. With $APEPORTAL_SYSTEM_ROOT it writes under that folder, for a package
    that also puts the collector at its present path.
    """


@contextlib.contextmanager
def _as_administrator() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise Forbidden(f"{error.filename} cannot be written. Run this as root.") from None


def _set_hooks(harnesses: Iterable[str], *, installed: bool) -> tuple[dict[str, str], list[str]]:
    """Returns each harness's file, and why any was left alone."""
    files = {}
    problems = []
    for name in harnesses:
        try:
            managed.set_managed_hook(name, installed=installed)
            files[name] = str(managed.managed_file(name))
        except Invalid as refusal:
            warn(str(refusal))
            problems.append(str(refusal))
    return files, problems


@fleet.command("install")
@click.argument(
    "harnesses", nargs=-1, type=read_harness, metavar="[HARNESS]...", help=f"Default: all of {', '.join(HARNESSES)}."
)
@click.option("--to", required=True, metavar="URL", help=f"Where sessions go: {FORMS}.")
@click.option(
    "--repository",
    "repositories",
    multiple=True,
    required=True,
    metavar="PATTERN",
    help="Record each clone that has such a remote, as in github.com/acme. Repeats.",
)
@credential_options
def fleet_install(
    harnesses: tuple[str, ...], to: str, repositories: tuple[str, ...], user: str, secret_stdin: bool
) -> CommandResult:
    """Write the managed settings. Run it again to change them, or after moving the collector.

    Every user of the machine can read the credentials, so give them only the right to upload.
    """
    patterns = read_patterns(repositories)
    make_if_folder(to)
    credentials = given_credentials(to, user, secret_stdin)
    registry = open_registry(to, credentials)
    try:
        registry.check()
    except Unavailable as outage:
        warn(f"{outage} Sessions will wait on this machine until it answers.")
    with _as_administrator():
        managed.write_fleet(Fleet(registry.url, patterns, credentials))
        files, problems = _set_hooks(harnesses or HARNESSES, installed=True)
    if closed := managed.closed_to_others():
        warn(f"Other users cannot read {closed}, so their sessions would go unrecorded. Install under /opt instead.")
    lines = [f"{HARNESSES[name].label}: hooks are in {path}." for name, path in files.items()]
    lines.append(f"Sessions in {', '.join(patterns)} go to {registry.url}, with secrets masked.")
    lines.append("A clone is set up when an agent first works in it. There, `apeportal doctor` checks the setup.")
    data = {"to": registry.url, "repositories": patterns, "fleet": on_system(FLEET_FILE), "files": files}
    return CommandResult("\n".join(lines), data | {"problems": problems}, COULD_NOT_RUN if problems else YES)


@fleet.command("uninstall")
def fleet_uninstall() -> CommandResult:
    """Take the hooks out of the managed settings. What users have set up with `hook install` stays."""
    with _as_administrator():
        _, problems = _set_hooks(HARNESSES, installed=False)
        managed.write_fleet(None)
    text = "This machine's managed settings no longer record sessions."
    return CommandResult(text, {"problems": problems}, COULD_NOT_RUN if problems else YES)
