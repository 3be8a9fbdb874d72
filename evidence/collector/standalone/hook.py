"""Record agents' sessions in this repository, and bind them to its commits. Needs no database."""

import argparse
import os
import shutil
from pathlib import Path

from apeportal.commandline import COULD_NOT_RUN, YES, Answer, subcommands, warn
from apeportal.errors import Invalid, Refusal, Unavailable
from evidence.collector import entry, git, git_hooks, harness_hooks, sessions, tasks
from evidence.collector.harnesses import HARNESSES
from evidence.collector.outbox import Outbox, open_destination
from evidence.collector.state import State
from evidence.registries.lookup import FORMS, add_credential_options, given_credentials, make_if_folder, open_registry
from evidence.registries.protocol import Credentials

SHORT_NAMES = {"claude": "claude-code", "gemini": "gemini-cli"}


def _harness(word: str) -> str:
    if (name := SHORT_NAMES.get(word.lower(), word.lower())) not in HARNESSES:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(HARNESSES)}")
    return name


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    add = (installing := action(install)).add_argument
    add("harnesses", nargs="*", type=_harness, metavar="HARNESS", help=f"{', '.join(HARNESSES)}; default: those in use")
    add("--to", metavar="URL", help=f"where sessions go: {FORMS}")
    add("--owner", metavar="WHO", help="whose sessions they are; default: git's user.email")
    add("--mask-secrets", action=argparse.BooleanOptionalAction, help="replace secrets before a log is uploaded")
    add_credential_options(installing)
    action(uninstall)
    add = action(send).add_argument
    add("--all", action="store_true", help="also the sessions that are still going on")
    add("--to", metavar="URL", help="only what waits for this registry, with the environment's credentials")
    action(bind).add_argument("commit", nargs="?", default="HEAD", help="default: HEAD")
    action(ci).add_argument("forge", choices=("github", "gitlab"), help="where the job will run")
    for hook in git_hooks.HOOKS:
        (called := action(from_git, hook)).set_defaults(hook=hook)
        called.add_argument("arguments", nargs="*", help="as git gives them")


def _git_folder() -> str:
    git.working_tree()
    return str(Path(git.git("rev-parse", "--git-common-dir")).resolve())


def _destination(state: State, args: argparse.Namespace, stored: str) -> str:
    if not (to := args.to or stored or os.environ.get("APEPORTAL_TO")):
        raise Invalid(f"Say where sessions go, with --to: {FORMS}.")
    if named := args.to or not stored:
        make_if_folder(to)
    credentials = given_credentials(args, to) if named or args.user or args.secret_stdin else Credentials()
    registry = open_registry(to, credentials) if any(credentials) else open_destination(state, to)
    try:
        registry.check()
    except Unavailable as outage:
        warn(f"{outage} Sessions will wait on this machine until it answers.")
    if any(credentials):  # a harness that was started from the desktop does not see a shell's variables
        state.put("credentials", registry.url, credentials)
    return registry.url


def _install_git_hooks(state: State) -> list[str]:
    left = []
    for hook in git_hooks.HOOKS:
        if git_hooks.is_current(state, hook):
            continue
        if why := git_hooks.why_left_alone(hook):
            left.append(f'{git_hooks.hook_path(hook)} {why}, so have it run this yourself: apeportal hook {hook} "$@"')
        else:
            git_hooks.install(state, hook)
    return left


def install(args: argparse.Namespace) -> Answer:
    """Start recording in this repository: add hooks to the agents and to git. Run it again to repair or change them."""
    state, git_folder = State(), _git_folder()
    before = state.read("repositories").get(git_folder, {})
    if not (harnesses := args.harnesses or [name for name, harness in HARNESSES.items() if harness.folder.is_dir()]):
        raise Invalid(f"No harness has settings on this machine yet. Name one: {', '.join(HARNESSES)}.")
    if state.folder.is_relative_to(tree := git.working_tree()) and tree != Path.home().resolve():
        raise Invalid(f"Sessions would be kept in {state.folder}, inside the working tree. Move APEPORTAL_HOME out.")
    settings = {
        "to": _destination(state, args, before.get("to", "")),
        "masks": before.get("masks", False) if args.mask_secrets is None else args.mask_secrets,
        "owner": args.owner or before.get("owner") or git.git("config", "user.email", may_fail=True),
        "repository": git.repository(),
    }
    state.put("repositories", git_folder, settings)
    installed, left = [], _install_git_hooks(state)
    for name in harnesses:
        try:
            harness_hooks.set_hook(state, name, installed=True)
            installed.append(name)
        except Refusal as refusal:
            left.append(str(refusal))
    for problem in left:
        warn(problem)
    lines = [f"{HARNESSES[name].label}: hooks are in {HARNESSES[name].hooks_file}." for name in installed]
    if "codex" in installed:
        lines.append("Codex runs a new hook only once you have trusted it: open /hooks in Codex.")
    lines.append(f"Sessions in {tree} go to {settings['to']}{', with secrets masked' * settings['masks']}.")
    lines.append("Start a new agent session to record it. `apeportal doctor` checks the setup.")
    data = settings | {"harnesses": installed, "problems": left}
    return Answer("\n".join(lines), data, COULD_NOT_RUN if left else YES)


def uninstall(args: argparse.Namespace) -> Answer:
    """Stop recording in this repository. The harnesses' hooks go with the last repository."""
    state, git_folder = State(), _git_folder()
    if not (allowed := state.allowed().get(git_folder)):
        raise Invalid("Sessions are not recorded in this repository.")
    sessions.queue_all(state, allowed)
    try:
        tasks.send(state, only=allowed.to)
    except Unavailable as outage:
        warn(str(outage))
    state.put("repositories", git_folder, None)
    remaining = state.allowed().values()
    if not remaining or git.git_path("hooks").resolve().is_relative_to(git_folder):  # else others use these hooks
        for hook in git_hooks.HOOKS:
            git_hooks.uninstall(hook)
    if allowed.to not in {*Outbox(state).waiting(), *(other.to for other in remaining)}:
        state.put("credentials", allowed.to, None)
    shutil.rmtree(allowed.sessions, ignore_errors=True)
    for name in () if remaining else HARNESSES:
        try:
            harness_hooks.set_hook(state, name, installed=False)
        except Refusal as refusal:
            warn(str(refusal))
    return Answer("Sessions are no longer recorded in this repository.", {"repositories": len(remaining)})


def send(args: argparse.Namespace) -> Answer:
    """Upload now what is queued, and the sessions that have gone quiet."""
    state = State()
    for allowed in state.allowed().values() if args.all else ():
        sessions.queue_all(state, allowed)
    tasks.send(state, only=open_registry(args.to).url if args.to else "", named=bool(args.to))
    return Answer("Nothing is left to send.", {"waiting": 0})


def bind(args: argparse.Namespace) -> Answer:
    """Bind the recorded sessions to a commit, as the post-commit hook does."""
    state, commit = State(), git.commit_at(args.commit)
    if not (allowed := state.allowing(Path.cwd())):
        raise Invalid("Sessions are not recorded in this repository. Run `apeportal hook install`.")
    logs = [log.sha256 for log in tasks.bind_recorded(state, allowed, commit)]
    return Answer(f"Sessions bound to {commit.id[:10]}: {len(logs)}.", {"commit": commit.id, "logs": logs})


def ci(args: argparse.Namespace) -> Answer:
    """Print the CI job that holds the key, signs the bindings and asks the gate."""
    job = (Path(entry.__file__).with_name("ci") / f"{args.forge}.yml").read_text()
    return Answer(job.rstrip(), {"job": job})


def from_git(args: argparse.Namespace) -> Answer:
    """Call this from the git hook of that name, if a hook manager owns that hook. It never fails."""
    entry.main("", args.hook, "".join(args.arguments[:1]))
    return Answer("")
