"""Reading the git repository in the current folder."""

import os
import re
import subprocess
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from apeportal.errors import Invalid
from evidence.formats.addresses import repository_name

# Replace refs could show other content under a commit's id; showSignature would add lines to the output.
GIT = ["git", "--no-replace-objects", "-c", "log.showSignature=false"]
NOTHING_FOUND = 1
MOVE = re.compile(r"(\w+) (\S+)@\{(\d+)\} (.*)")
COMMIT_FORMAT = "--format=%H%n%P%n%an%n%ae%n%at%n%ct%n%B"


def git_bytes(*words: str, stdin: bytes = b"", may_fail: bool = False, timeout: float | None = None) -> bytes:
    """Runs git and returns its output. With `may_fail`, a failure gives no output and no error."""
    try:
        done = subprocess.run([*GIT, *words], input=stdin, capture_output=True, check=False, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise Invalid(f"git {words[0]} did not finish in time.") from None
    found_nothing = words[0] == "grep" and done.returncode == NOTHING_FOUND
    if done.returncode and not may_fail and not found_nothing:
        raise Invalid(f"git: {done.stderr.decode(errors='replace').strip().removeprefix('fatal: ')}")
    return b"" if done.returncode else done.stdout


def git(*words: str, stdin: str = "", may_fail: bool = False, timeout: float | None = None) -> str:
    return os.fsdecode(git_bytes(*words, stdin=stdin.encode(), may_fail=may_fail, timeout=timeout)).rstrip("\n")


def names(*words: str, stdin: str = "") -> list[str]:
    """The NUL-separated output of a command that is given -z."""
    return [name for name in git(*words, stdin=stdin).split("\0") if name]


class Commit(NamedTuple):
    id: str
    parents: list[str]
    author: str
    email: str
    authored_at: datetime
    committed_at: datetime
    message: str


def _commits(*words: str) -> list[Commit]:
    found = []
    for entry in names("log", "-z", "--no-notes", "--encoding=UTF-8", COMMIT_FORMAT, *words, "--"):
        commit, parents, author, email, *times, message = [*entry.split("\n", 6), ""][:7]
        authored_at, committed_at = (datetime.fromtimestamp(int(seconds or 0), UTC) for seconds in times)
        found.append(Commit(commit, parents.split(), author, email, authored_at, committed_at, message))
    return found


def working_tree() -> Path:
    top = git("rev-parse", "--show-toplevel", may_fail=True)
    if not top:
        raise Invalid("Run this inside the git repository.")
    return Path(top).resolve()


def git_path(name: str) -> Path:
    return Path(git("rev-parse", "--git-path", name)).absolute()


def commit_at(revision: str) -> Commit:
    commit = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", may_fail=True)
    if not commit:
        git("rev-parse", "--git-dir")  # outside a repository, fail with git's own message
        raise Invalid(f"This repository has no commit {revision!r}.")
    return _commits("-1", commit)[0]


def commits_at(ids: Collection[str]) -> list[Commit]:
    return _commits("--no-walk", *ids) if ids else []


def is_shallow() -> bool:
    return git("rev-parse", "--is-shallow-repository") == "true"


def commits_in(span: str) -> list[Commit]:
    """The commits of a range, oldest first."""
    if is_shallow():
        raise Invalid("This clone is shallow, so the range could miss commits. Run `git fetch --unshallow`.")
    commits = _commits("--reverse", "--end-of-options", span)
    if not commits:
        raise Invalid(f"{span} holds no commits.")
    return commits


def first_parents(commit: str, most: int) -> list[Commit]:
    """The commit and those before it on its own line, newest first."""
    return _commits(f"-{most}", "--first-parent", commit)


def files_changed(field: str, *words: str, stdin: str = "") -> Iterator[tuple[str, list[str]]]:
    """For each commit that `git log` gives, one format field and the files that it changes."""
    options = ("-z", "--name-only", "--root", "--no-renames", "--no-relative", "--no-notes", f"--format=%x01{field}")
    for entry in git("log", *options, *words, "--", stdin=stdin).split("\x01")[1:]:
        value, *files = entry.replace("\0\n", "\0", 1).split("\0")
        yield value, sorted(filter(None, files))


def unpushed(most: int) -> list[Commit]:
    return _commits(f"-{most}", "--no-merges", "--ignore-missing", "HEAD", "--not", "--remotes")


class Move(NamedTuple):
    """An entry of the reflog."""

    commit: str
    ref: str
    action: str


def moves_since(second: int, most: int) -> list[Move]:
    """How this clone's branches, and its copies of the remotes', have moved since then. Oldest first."""
    options = (f"-{most}", "--walk-reflogs", "--date=unix", "--format=%H %gD %gs", "--no-notes", "-z")
    moves = []
    for entry in git("log", *options, "--all", may_fail=True).split("\0"):
        if (found := MOVE.match(entry)) and int(found[3]) >= second:
            moves.append(Move(found[1], found[2], found[4]))
    return moves[::-1]


def is_clean_merge(commit: Commit) -> bool:
    """Whether it only joins its parents, with no line of its own."""
    return len(commit.parents) > 1 and not git("diff-tree", "--cc", "--no-commit-id", commit.id)


def repositories() -> Iterator[str]:
    """Each remote as `host/team/name`, origin first, without the credentials in its URL. Empty for a local one."""
    for remote in sorted(git("remote").split(), key=lambda name: name != "origin"):
        url = git("config", f"remote.{remote}.url", may_fail=True)
        yield repository_name(url) if ":" in url and not url.startswith(("/", ".", "file:")) else ""


def repository() -> str:
    return next(repositories(), "")
