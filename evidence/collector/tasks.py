"""What the git hooks and the background tasks do."""

import contextlib
import fcntl
import os
import time
from pathlib import Path

from apeportal.errors import Unavailable
from evidence.collector import bindings, git, sessions
from evidence.collector.attribution import contributing_sessions
from evidence.collector.citations import Citation, cite_together
from evidence.collector.enrolment import enrol_here
from evidence.collector.outbox import Outbox, open_destination
from evidence.collector.state import BOUND, MORE, PUSHED, RecordedRepository, State, replace_file
from evidence.formats.json_records import read_records
from evidence.formats.values import EARLIEST, mapping, moment, sha256
from evidence.registries.folder import Folder
from evidence.registries.lookup import is_folder

MOST_MISSED = 50
MOST_MOVES = 300
NEW_WORK = ("commit", "cherry-pick", "revert", "am:", "rebase (continue)")
# How long a harness is given to exit. It writes the last rows of its transcript after its last hook.
EXIT_SECONDS = {"turn-end": 2, "session-end": 10}
# A session that goes on after a commit is sent again this often, at the end of a turn.
RESEND_SECONDS = 5 * 60


def _mark(repository: RecordedRepository, what: str) -> Path:
    """A file that exists once a commit or a push has been dealt with."""
    return repository.sessions / f"{sha256(os.fsencode(what))[:24]}.done"


def bind_recorded(
    state: State, repository: RecordedRepository, commit: git.Commit, *, by_git: bool = False
) -> list[Citation]:
    """Binds the sessions that worked on a commit to it. It needs no network: the logs wait in the outbox."""
    # A folder may be unmounted.
    registry = Folder(Path()) if is_folder(repository.to) else open_destination(state, repository.to)
    logs = []
    paths = contributing_sessions(repository, commit)
    for path in paths:
        taken = sessions.queue(state, repository, path)
        logs += cite_together(taken.logs, registry, lacks_file=taken.lacks_file)
        path.with_suffix(MORE).touch()
    if logs:
        bindings.bind(commit, logs)
        _mark(repository, commit.id).touch()
    for path in paths if by_git else ():
        path.with_suffix(BOUND).touch()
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


def _start_of(session: Path) -> int:
    with session.open("rb") as file:
        (first,) = read_records(file.readline())
    return int((moment(mapping(mapping(first.value).get("apeportal")).get("ts")) or EARLIEST).timestamp())


def catch_up(state: State, session: Path) -> None:
    """Does what git's hooks would have done for the commits and pushes since a session began.

    Gemini CLI runs git with its hooks switched off, and any agent can pass --no-verify.
    """
    repository = state.repository_at(Path.cwd())
    if not repository:
        return
    with (state.folder / "catch-up.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        moves = git.moves_since(_start_of(session), MOST_MOVES)
        for move in moves:
            if move.action.startswith(NEW_WORK) and not _mark(repository, move.commit).exists():
                if bind_recorded(state, repository, git.commit_at(move.commit)):
                    state.start("send")
                _mark(repository, move.commit).touch()
        for move in moves:
            pushed = _mark(repository, f"{move.ref} {move.commit}")
            # Notes go only where this clone has itself just pushed.
            if move.action == "update by push" and not pushed.exists():
                for remote in git.git("remote").split():
                    if move.ref.startswith(f"refs/remotes/{remote}/"):
                        bindings.push(remote)
                pushed.touch()


def _wait_for_exit(pid: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    with contextlib.suppress(OSError):
        while time.monotonic() < deadline:
            os.kill(pid, 0)  # no signal: it only asks whether the process is there
            time.sleep(0.1)


def _has_news(session: Path) -> bool:
    """Whether a session that is still open has done something that the gate should see now."""
    queued = session.with_suffix(sessions.QUEUED)
    if session.with_suffix(MORE).exists():
        session.with_suffix(MORE).unlink(missing_ok=True)
        return True
    return queued.exists() and time.time() - queued.stat().st_mtime > RESEND_SECONDS


def _send_rest(state: State, action: str, session: Path, pid: str) -> None:
    try:
        catch_up(state, session)
    finally:
        if action == "session-end" or _has_news(session):
            if pid:
                _wait_for_exit(int(pid), EXIT_SECONDS[action])
            send(state, str(session))


def run(state: State, action: str, argument: str = "", pid: str = "") -> None:
    if action == "send":
        send(state)
    elif action == "enrol":
        enrol_here(state)
    elif action == "catch-up":
        catch_up(state, Path(argument))
    elif action in EXIT_SECONDS:
        _send_rest(state, action, Path(argument), pid)
    elif (repository := state.repository_at(Path.cwd())) is None:
        return
    elif action == "post-commit":
        if not _is_picked_by_rebase() and bind_recorded(state, repository, git.commit_at("HEAD"), by_git=True):
            state.start("send")
    elif action == "pre-push":
        try:
            _bind_missed(state, repository)
            bindings.push(argument)
            replace_file(repository.sessions / PUSHED, b"")
        finally:
            send(state, only=repository.to)
