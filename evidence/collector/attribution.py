"""Which recorded sessions worked on a commit. In doubt, a session is cited."""

import json
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath

from evidence.collector import bindings, git
from evidence.collector.git import Commit
from evidence.collector.recorder import TURN_ENDS
from evidence.collector.scope import mentions
from evidence.collector.sessions import KEPT_DAYS, read_rows, recorded
from evidence.collector.state import RecordedRepository, locate
from evidence.formats.logs.calls import Edit, command_of, edits_of, paths_read
from evidence.formats.logs.events import Event, EventKind, ParsedLog
from evidence.formats.logs.readers import read_log
from evidence.formats.values import mapping, mappings, text

COMMITS = re.compile(r"(?<![^;&|\n])(?>[^;&|\n]*?\bgit\b)[^;&|\n]*\s(?:commit|cherry-pick|revert|am)\b")
COMMITS_IN_ROWS = re.compile(rb"git\b.{0,200}? (?:commit|cherry|revert|am)")
WORD = re.compile(r"[^\s/'\"`;&|<>()=,:]+")
# Git keeps whole seconds.
SECOND = timedelta(seconds=1)
LONGEST_CALL = timedelta(minutes=10)
# Shorter lines, such as a closing brace, say nothing of who wrote them.
SHORTEST_DISTINCTIVE_LINE = 16
MOST_NAMES_TO_SCREEN_BY = 200
SCREENED_TAIL = 2**18


def _distinctive_lines(content: str) -> set[str]:
    lines = (line.strip() for line in content.split("\n"))
    return {line for line in lines if len(line) >= SHORTEST_DISTINCTIVE_LINE}


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]


def _start_of(session: ParsedLog, event: Event) -> datetime | None:
    """When a step began. Cursor's calls are logged once they are over, with how long they took."""
    result = session.events[event.pair] if event.pair and event.kind == EventKind.CALL else None
    if event.at and result and result.source is event.source:
        return event.at - timedelta(seconds=min(result.seconds or 0, KEPT_DAYS * 24 * 3600))
    return event.at


def _latest_end(session: ParsedLog, at: datetime) -> datetime:
    """By when a call that has no result was over. One that was refused has none, and ends with its turn."""
    ends = (event.at for event in session.events if event.at and event.at > at and event.label.lower() in TURN_ENDS)
    return min([at + LONGEST_CALL, *ends])


def _moments_of(commits: list[Commit]) -> dict[str, float]:
    """When each commit was made. Git keeps only the second, but what its logs hold of that second came before it."""
    bound = bindings.bound_logs(commits)
    moments = {}
    for commit in commits:
        second = commit.authored_at.timestamp()
        ends = [log.end.timestamp() for log in bound[commit.id] if log.end]
        moments[commit.id] = min(max([second - 0.001, *ends]), second + 1)
    return moments


class Attribution:
    """Compares sessions with what one commit changed, and when."""

    def __init__(self, commit: Commit) -> None:
        self.commit = commit
        self.tree = git.working_tree()
        diff_tree = ("diff-tree", "-r", "-c", "--root", "--no-commit-id", commit.id)
        self.files = set(git.names(*diff_tree, "-z", "--name-only"))
        self.last_committed = self._last_committed()
        self.write_times = list(filter(None, map(self._write_time, self.files)))
        patch = git.git(*diff_tree, "-p", "-M", "-U0").split("\n")
        self.added_lines = _distinctive_lines("\n".join(line.lstrip("+") for line in patch if line.startswith("+")))

    def _last_committed(self) -> dict[str, float]:
        """When this author last committed each file. A colleague's commit says nothing of edits made here."""
        latest: dict[str, tuple[int, str]] = {}
        if self.commit.parents:
            since = self.commit.committed_at - timedelta(days=2 * KEPT_DAYS)
            author = f"--author=<{self.commit.email}>"
            for made, files in git.files_changed("%at %H", "-F", author, f"--since={since}", self.commit.parents[0]):
                seconds, commit_id = made.split()
                for file in self.files.intersection(files):
                    if int(seconds) > latest.get(file, (0, ""))[0]:
                        latest[file] = int(seconds), commit_id
        moments = _moments_of(git.commits_at({commit_id for _, commit_id in latest.values()}))
        return {file: moments[commit_id] for file, (_, commit_id) in latest.items()}

    def _write_time(self, file: str) -> datetime | None:
        """When the working tree's copy last changed. A deleted file leaves its time on its folder."""
        path = next(filter(os.path.lexists, [self.tree / file, *(self.tree / file).parents]))
        # Not mtime, which `mv`, `cp -p` and archives carry over.
        at = datetime.fromtimestamp(path.lstat().st_ctime, UTC)
        return at if self._includes_change(file, at) and at <= self.commit.committed_at + SECOND else None

    def _includes_change(self, file: str, at: datetime) -> bool:
        """Whether a change to the file at that time went into this commit, and not into an earlier one."""
        return file in self.files and at.timestamp() > self.last_committed.get(file, 0)

    def _edit_contributed(self, edit: Edit, folder: Path, at: datetime) -> bool:
        path = os.path.realpath(folder / edit.path.replace("\0", ""))
        if self._includes_change(os.path.relpath(path, self.tree), at):
            return True
        # Committed in parts, or squashed from another branch or worktree: the lines themselves tell.
        written = _distinctive_lines(edit.new) - _distinctive_lines(edit.old)
        return not written.isdisjoint(self.added_lines) and any(path.endswith(f"/{file}") for file in self.files)

    def _command_contributed(self, session: ParsedLog, call: Event, folder: Path, at: datetime) -> bool:
        """Whether a shell command made the commit, was running when a file of it was written, or names such a file."""
        command = command_of(call)
        if not command:
            return False
        checkout = locate(folder)
        ran_here = checkout is not None and checkout.tree == self.tree
        if not ran_here and not mentions(f"{command} {text(mapping(call.data).get('dir_path'))}", self.tree, folder):
            return False
        returned = session.events[call.pair].at if call.pair else None
        if COMMITS.search(command) and (returned or _latest_end(session, at)) >= self.commit.committed_at:
            return True
        if returned and any(at <= written <= returned for written in self.write_times):  # a script names no file
            return True
        only_read = {PurePosixPath(path).name for path in paths_read(call)} if ">" not in command else set()
        words = set(WORD.findall(command)) - only_read
        for file in self.files:
            name = _file_name(file)
            if (name in words or (" " in name and name in command)) and self._includes_change(file, at):
                return True
        return False

    def contributed(self, session: ParsedLog) -> bool:
        for event in reversed(session.events):  # what a commit holds is mostly the latest work
            at = _start_of(session, event)
            if not at or at > self.commit.committed_at + SECOND:
                continue
            row = mapping(event.source)
            folder = Path(text(row.get("cwd")) or session.cwd or self.tree)
            # Cursor may tell of an edit only afterwards, in a row that is no call.
            edits = edits_of(event) or [
                Edit(text(row.get("file_path")), "", text(edit.get("new_string")))
                for edit in mappings(row.get("edits"))
            ]
            if any(self._edit_contributed(edit, folder, at) for edit in edits):
                return True
            if self._command_contributed(session, event, folder, at):
                return True
        return False

    def may_have_contributed(self, rows: bytes, last_event: float) -> bool:
        """A quick screen of the unparsed log, which saves reading a month of sessions at every commit."""
        if any(written.timestamp() <= last_event for written in self.write_times):
            return True
        if len(self.files) > MOST_NAMES_TO_SCREEN_BY or COMMITS_IN_ROWS.search(rows[-SCREENED_TAIL:]):
            return True
        names = {json.dumps(_file_name(file)).strip('"').encode() for file in self.files}
        return any(name in rows for name in names) or b'"parent_' in rows


def _parent_ids(session: ParsedLog) -> set[str]:
    named = (mapping(event.source).get("parent_conversation_id") for event in session.events)
    return {session.parent_id, *map(text, named)} - {"", session.session_id}


def _readings(rows: bytes) -> Iterator[ParsedLog]:
    """A long log's latest rows, which mostly show that it contributed, and only then all of it."""
    if len(rows) > 2 * SCREENED_TAIL:
        first = rows[: rows.find(b"\n") + 1]  # it names the session
        yield read_log(first + rows[-SCREENED_TAIL:].partition(b"\n")[2])
    yield read_log(rows)


def contributing_sessions(repository: RecordedRepository, commit: Commit) -> list[Path]:
    """The recorded sessions that worked on a commit, and their subagents, where those have files of their own."""
    attribution = Attribution(commit)
    chosen = []
    session_ids = {}
    parents_of_others = {}
    for path in recorded(repository):
        rows = read_rows(path)
        if not attribution.may_have_contributed(rows, path.stat().st_mtime):
            continue
        for session in _readings(rows):
            session_ids[path] = session.session_id
            if attribution.contributed(session):
                chosen.append(path)
                break
        else:
            parents_of_others[path] = _parent_ids(session)
    while True:
        chosen_ids = {session_ids[path] for path in chosen}
        children = [path for path, parents in parents_of_others.items() if parents & chosen_ids and path not in chosen]
        if not children:
            return chosen
        chosen += children
