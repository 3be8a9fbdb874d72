"""The commands that record sessions: `hook` and `doctor`. Neither needs Django or a database."""

import os
import shutil
from pathlib import Path

import click

from apeportal.commandline import COULD_NOT_RUN, NO, YES, Command, CommandResult, Group, warn
from apeportal.errors import Invalid, Refusal, Unavailable
from evidence.collector import entry, git, git_hooks, harness_hooks, sessions, tasks
from evidence.collector.harnesses import HARNESSES
from evidence.collector.outbox import Outbox, open_destination
from evidence.collector.state import State
from evidence.registries.cli import credential_options, given_credentials
from evidence.registries.lookup import FORMS, make_if_folder, open_registry
from evidence.registries.protocol import Credentials

SHORT_HARNESS_NAMES = {"claude": "claude-code", "copilot": "copilot-cli", "gemini": "gemini-cli"}


@click.group(cls=Group)
def hook() -> None:
    """Record agents' sessions in this repository, and bind them to its commits. It needs no database."""


def read_harness(word: str) -> str:
    name = SHORT_HARNESS_NAMES.get(word.lower(), word.lower())
    if name not in HARNESSES:
        raise ValueError(f"choose from {', '.join(HARNESSES)}")
    return name


def _git_folder() -> str:
    """The folder that this repository's worktrees share, under which its settings are kept."""
    git.working_tree()  # refuses outside a repository
    return str(Path(git.git("rev-parse", "--git-common-dir")).resolve())


def _choose_destination(state: State, given: str | None, stored: str, user: str, secret_stdin: bool) -> str:
    """Checks the registry that sessions will go to, stores its credentials, and returns its URL."""
    url = given or stored or os.environ.get("APEPORTAL_TO")
    if not url:
        raise Invalid(f"Say where sessions go, with --to: {FORMS}.")
    is_named_now = given or not stored
    if is_named_now:
        make_if_folder(url)
    credentials = given_credentials(url, user, secret_stdin) if is_named_now or user or secret_stdin else Credentials()
    registry = open_registry(url, credentials) if any(credentials) else open_destination(state, url)
    try:
        registry.check()
    except Unavailable as outage:
        warn(f"{outage} Sessions will wait on this machine until it answers.")
    if any(credentials):  # a harness that was started from the desktop does not see a shell's variables
        state.put("credentials", registry.url, credentials)
    return registry.url


@hook.command("install")
@click.argument(
    "harnesses",
    nargs=-1,
    type=read_harness,
    metavar="[HARNESS]...",
    help=f"Any of {', '.join(HARNESSES)}. Default: those that have settings on this machine.",
)
@click.option("--to", metavar="URL", help=f"Where sessions go: {FORMS}. Default: as before, or $APEPORTAL_TO.")
@click.option("--owner", metavar="WHO", help="Whose sessions they are. Default: git's user.email.")
@click.option(
    "--mask-secrets/--no-mask-secrets", default=None, help="Replace secrets before a log is uploaded. Default: yes."
)
@credential_options
def hook_install(
    harnesses: tuple[str, ...],
    to: str | None,
    owner: str | None,
    mask_secrets: bool | None,
    user: str,
    secret_stdin: bool,
) -> CommandResult:
    """Start recording in this repository: add hooks to the agents and to git. Run it again to repair or change them."""
    state = State()
    git_folder = _git_folder()
    tree = git.working_tree()
    before = state.read("repositories").get(git_folder, {})
    chosen = harnesses or [name for name, harness in HARNESSES.items() if harness.folder.is_dir()]
    if not chosen:
        raise Invalid(f"No harness has settings on this machine yet. Name one: {', '.join(HARNESSES)}.")
    if state.folder.is_relative_to(tree) and tree != Path.home().resolve():
        raise Invalid(f"Sessions would be kept in {state.folder}, inside the working tree. Move APEPORTAL_HOME out.")
    settings = {
        "to": _choose_destination(state, to, before.get("to", ""), user, secret_stdin),
        "keeps_secrets": before.get("keeps_secrets", False) if mask_secrets is None else not mask_secrets,
        "owner": owner or before.get("owner") or git.git("config", "user.email", may_fail=True),
        "repository": git.repository(),
    }
    state.put("repositories", git_folder, settings)

    problems = git_hooks.install_all(state)
    installed = []
    for name in chosen:
        try:
            harness_hooks.set_hook(state, name, installed=True)
            installed.append(name)
        except Refusal as refusal:
            problems.append(str(refusal))
    for problem in problems:
        warn(problem)

    lines = [f"{HARNESSES[name].label}: hooks are in {HARNESSES[name].hooks_file}." for name in installed]
    if "codex" in installed:
        lines.append("Codex runs a new hook only once you have trusted it: open /hooks in Codex.")
    masking = ", secrets included" if settings["keeps_secrets"] else ", with secrets masked"
    lines.append(f"Sessions in {tree} go to {settings['to']}{masking}.")
    lines.append("Start a new agent session to record it. `apeportal doctor` checks the setup.")
    data = settings | {"masks": not settings["keeps_secrets"], "harnesses": installed, "problems": problems}
    return CommandResult("\n".join(lines), data, COULD_NOT_RUN if problems else YES)


@hook.command("uninstall")
def hook_uninstall() -> CommandResult:
    """Stop recording in this repository.

    It queues what is unsent, deletes this repository's recorded sessions, and removes the git hooks.
    The harnesses' hooks go with the last repository.
    """
    state = State()
    git_folder = _git_folder()
    repository = state.repositories().get(git_folder)
    if not repository:
        raise Invalid("Sessions are not recorded in this repository.")
    sessions.queue_all(state, repository)
    try:
        tasks.send(state, only=repository.to)
    except Unavailable as outage:
        warn(str(outage))
    state.put("repositories", git_folder, None)
    remaining = state.repositories().values()
    if not remaining or git.git_path("hooks").resolve().is_relative_to(git_folder):  # else others use these hooks
        for name in git_hooks.HOOKS:
            git_hooks.uninstall(name)
    if repository.to not in {*Outbox(state).waiting(), *(other.to for other in remaining)}:
        state.put("credentials", repository.to, None)
        state.put("tickets", repository.to, None)
    shutil.rmtree(repository.sessions, ignore_errors=True)
    if not remaining:
        for name in HARNESSES:
            try:
                harness_hooks.set_hook(state, name, installed=False)
            except Refusal as refusal:
                warn(str(refusal))
    return CommandResult("Sessions are no longer recorded in this repository.", {"repositories": len(remaining)})


@hook.command("send")
@click.option("--all", "unfinished_too", is_flag=True, help="Also send the sessions that are still going on.")
@click.option("--to", metavar="URL", help="Send only what waits for this registry, with the environment's credentials.")
def hook_send(unfinished_too: bool, to: str | None) -> CommandResult:
    """Upload now what is queued, and the sessions that have gone quiet."""
    state = State()
    if unfinished_too:
        for repository in state.repositories().values():
            sessions.queue_all(state, repository)
    tasks.send(state, only=open_registry(to).url if to else "", named=bool(to))
    return CommandResult("Nothing is left to send.", {"waiting": 0})


@hook.command("bind")
@click.argument("revision", default="HEAD", metavar="[COMMIT]", help="Default: HEAD.")
def hook_bind(revision: str) -> CommandResult:
    """Bind the recorded sessions to a commit, as the post-commit hook does."""
    state = State()
    commit = git.commit_at(revision)
    repository = state.repository_at(Path.cwd())
    if not repository:
        raise Invalid("Sessions are not recorded in this repository. Run `apeportal hook install`.")
    logs = [log.sha256 for log in tasks.bind_recorded(state, repository, commit)]
    return CommandResult(f"Sessions bound to {commit.id[:10]}: {len(logs)}.", {"commit": commit.id, "logs": logs})


@hook.command("ci")
@click.argument(
    "forge",
    type=click.Choice(["github", "github-releases", "gitlab"]),
    help="Where the job will run. On GitHub, history and deployments are signed by a second workflow.",
)
def hook_ci(forge: str) -> CommandResult:
    """Print the CI job that signs the bindings and asks the gate."""
    job = (Path(__file__).with_name("ci") / f"{forge}.yml").read_text()
    return CommandResult(job.rstrip(), {"job": job})


git_arguments = click.argument("arguments", nargs=-1, help="As git gives them.")


@hook.command("post-commit")
@git_arguments
def hook_post_commit(arguments: tuple[str, ...]) -> CommandResult:
    """Call this from git's post-commit hook, if a hook manager owns that hook. It never fails."""
    entry.main("", "post-commit", *arguments[:1])
    return CommandResult("")


@hook.command("pre-push")
@git_arguments
def hook_pre_push(arguments: tuple[str, ...]) -> CommandResult:
    """Call this from git's pre-push hook, if a hook manager owns that hook. It never fails."""
    entry.main("", "pre-push", *arguments[:1])
    return CommandResult("")


@click.command(cls=Command)
@click.option("--url", default="", metavar="PORTAL", help="The portal to ask about HEAD. Default: $APEPORTAL_URL.")
def doctor(url: str) -> CommandResult:
    """Check each step from the agent's hook to the gate. Exit status 1 if one is broken.

    The steps are: repository, harnesses, recording, git hooks, upload, binding, push, signing and gate.
    """
    from evidence.collector.doctor import Health, check_steps  # it loads httpx, which is slow

    steps = list(check_steps(State(), url or os.environ.get("APEPORTAL_URL", "")))
    broken = next((step.link for step in steps if step.state == Health.BROKEN), None)
    lines = [f"{step.state:<7}{step.link:<12}{step.message}" for step in steps]
    lines.append(f"\nThe first broken step: {broken}." if broken else "\nNothing is broken.")
    data = {"broken": broken, "links": [step._asdict() for step in steps]}
    return CommandResult("\n".join(lines), data, NO if broken else YES)
