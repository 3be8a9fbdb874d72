"""What the git hooks and the background sender do."""

from pathlib import Path

from apeportal.errors import Unavailable
from evidence.collector import bindings, git, sessions
from evidence.collector.attribution import sessions_behind
from evidence.collector.citations import Cited, cite
from evidence.collector.outbox import Outbox, open_destination
from evidence.collector.state import Allowed, State
from evidence.registries.folder import Folder
from evidence.registries.lookup import is_folder

MOST_MISSED = 50


def bind_recorded(state: State, allowed: Allowed, commit: git.Commit) -> list[Cited]:
    """Needs no network: the logs wait in the outbox."""
    registry = Folder(Path()) if is_folder(allowed.to) else open_destination(state, allowed.to)  # may be unmounted
    logs = [cite(sessions.queue(state, allowed, path), registry) for path in sessions_behind(allowed, commit)]
    if logs:
        bindings.bind(commit, logs)
    return logs


def send(state: State, ended: str = "", *, only: str = "", named: bool = False) -> None:
    sessions.queue_ended(state, ended)
    if problems := Outbox(state).send(only, named=named):
        raise Unavailable(" ".join(problems))


def _is_replayed() -> bool:
    """A commit that a rebase picks gets its predecessor's note. One whose conflict was resolved has new work."""
    action = git.git("reflog", "-1", "--format=%gs", may_fail=True).partition(": ")[0]
    return action.startswith(("rebase", "pull")) and "(continue)" not in action


def _bind_missed(state: State, allowed: Allowed) -> None:
    """In an agent's sandbox the post-commit hook cannot write, and some git clients run no hooks."""
    commits = git.unpushed(MOST_MISSED)
    bound = bindings.bound_logs(commits)
    for commit in commits:
        if not bound[commit.id]:
            bind_recorded(state, allowed, commit)


def run(state: State, action: str, argument: str) -> None:
    if action == "send":
        send(state, argument)
    elif (allowed := state.allowing(Path.cwd())) is None:
        return
    elif action == "post-commit":
        if not _is_replayed() and bind_recorded(state, allowed, git.commit_at("HEAD")):
            state.start("send")
    elif action == "pre-push":
        try:
            _bind_missed(state, allowed)
            bindings.push(argument)
        finally:
            send(state, only=allowed.to)
