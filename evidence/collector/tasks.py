"""What the git hooks and the background sender do."""

from pathlib import Path

from apeportal.errors import Unavailable
from evidence.collector import bindings, git, sessions
from evidence.collector.attribution import contributing_sessions
from evidence.collector.outbox import Outbox, open_destination
from evidence.collector.state import RecordedRepository, State
from evidence.collector.statement import Citation, cite
from evidence.registries.folder import Folder
from evidence.registries.lookup import is_folder

MOST_MISSED = 50


def bind_recorded(state: State, repository: RecordedRepository, commit: git.Commit) -> list[Citation]:
    """Binds the sessions that worked on a commit to it. It needs no network: the logs wait in the outbox."""
    registry = (
        Folder(Path()) if is_folder(repository.to) else open_destination(state, repository.to)
    )  # may be unmounted
    logs = [
        cite(sessions.queue(state, repository, path), registry) for path in contributing_sessions(repository, commit)
    ]
    if logs:
        bindings.bind(commit, logs)
    return logs


def send(state: State, ended: str = "", *, only: str = "", named: bool = False) -> None:
    sessions.queue_ended(state, ended)
    if problems := Outbox(state).send(only, named=named):
        raise Unavailable(" ".join(problems))


def _is_picked_by_rebase() -> bool:
    """A commit that a rebase picks gets its predecessor's note. One whose conflict was resolved has new work."""
    action = git.git("reflog", "-1", "--format=%gs", may_fail=True).partition(": ")[0]
    return action.startswith(("rebase", "pull")) and "(continue)" not in action


def _bind_missed(state: State, repository: RecordedRepository) -> None:
    """Binds unpushed commits late. In a sandbox the post-commit hook cannot write, and some clients run no hooks."""
    commits = git.unpushed(MOST_MISSED)
    bound = bindings.bound_logs(commits)
    for commit in commits:
        if not bound[commit.id]:
            bind_recorded(state, repository, commit)


def run(state: State, action: str, argument: str) -> None:
    if action == "send":
        send(state, argument)
        return
    repository = state.repository_at(Path.cwd())
    if repository is None:
        return
    if action == "post-commit":
        if not _is_picked_by_rebase() and bind_recorded(state, repository, git.commit_at("HEAD")):
            state.start("send")
    elif action == "pre-push":
        try:
            _bind_missed(state, repository)
            bindings.push(argument)
        finally:
            send(state, only=repository.to)
