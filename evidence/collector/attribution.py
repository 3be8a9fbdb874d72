"""Which recorded sessions had a hand in a commit. In doubt, a session is cited."""

import json
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath

from evidence.collector import git
from evidence.collector.git import Commit
from evidence.collector.sessions import KEPT_DAYS, recorded, whole_rows
from evidence.collector.state import Allowed, locate
from evidence.formats.logs.calls import Edit, command_of, edits_of, paths_read
from evidence.formats.logs.events import Event, ParsedLog
from evidence.formats.logs.readers import read_log
from evidence.formats.values import mapping, mappings, text

COMMITS = re.compile(r"(?<![^;&|\n])(?>[^;&|\n]*?\bgit\b)[^;&|\n]*\s(?:commit|cherry-pick|revert|am)\b")
WORD = re.compile(r"[^\s/'\"`;&|<>()=,:]+")
# Git keeps whole seconds.
SECOND = timedelta(seconds=1)
LONGEST_CALL = timedelta(minutes=10)
# Shorter lines, such as a closing brace, say nothing of who wrote them.
TELLING_LENGTH = 16
MOST_NAMES_TO_SCREEN_BY = 200


def _telling_lines(content: str) -> set[str]:
    return {line for raw in content.split("\n") if len(line := raw.strip()) >= TELLING_LENGTH}


class Attribution:
    def __init__(self, commit: git.Commit) -> None:
        self.commit, self.tree = commit, git.working_tree()
        self.difference = ("diff-tree", "-r", "-c", "--root", "--no-commit-id", commit.id)
        self.files = set(git.names(*self.difference, "-z", "--name-only"))
        self.last_committed = self._last_committed()
        self.written_at = [at for file in self.files if (at := self._written_at(file))]
        patch = git.git(*self.difference, "-p", "-M", "-U0").split("\n")
        self.added = _telling_lines("\n".join(line.lstrip("+") for line in patch if line.startswith("+")))

    def _last_committed(self) -> dict[str, float]:
        """When this author last committed each file. A colleague's commit says nothing of edits made here."""
        times: dict[str, float] = {}
        if self.commit.parents:
            since = self.commit.committed_at - timedelta(days=2 * KEPT_DAYS)
            author = f"--author=<{self.commit.email}>"
            for seconds, files in git.files_changed("%at", "-F", author, f"--since={since}", self.commit.parents[0]):
                for file in self.files.intersection(files):
                    times[file] = max(times.get(file, 0), int(seconds))
        return times

    def _written_at(self, file: str) -> datetime | None:
        """When the working tree's copy last changed. A deleted file leaves its time on its folder."""
        path = next(filter(os.path.lexists, [self.tree / file, *(self.tree / file).parents]))
        # Not mtime, which `mv`, `cp -p` and archives carry over.
        at = datetime.fromtimestamp(path.lstat().st_ctime, UTC)
        return at if self._is_uncommitted(file, at) and at <= self.commit.committed_at + SECOND else None

    def _is_uncommitted(self, file: str, at: datetime) -> bool:
        return file in self.files and at.timestamp() >= self.last_committed.get(file, 0)

    def _edited(self, edit: Edit, folder: Path, at: datetime) -> bool:
        path = os.path.realpath(folder / edit.path.replace("\0", ""))
        if self._is_uncommitted(os.path.relpath(path, self.tree), at):
            return True
        # Committed in parts, or squashed from another branch or worktree: the lines themselves tell.
        written = _telling_lines(edit.new) - _telling_lines(edit.old)
        return not written.isdisjoint(self.added) and any(path.endswith(f"/{file}") for file in self.files)

    def _ran(self, session: ParsedLog, call: Event, folder: Path, at: datetime) -> bool:
        command = command_of(call)
        if not command or ((locate(folder) or (None,))[0] != self.tree and str(self.tree) not in command):
            return False
        returned = session.events[call.pair].at if call.pair else None
        if COMMITS.search(command) and (returned or at + LONGEST_CALL) >= self.commit.committed_at:
            return True
        if returned and any(at <= written <= returned for written in self.written_at):  # a script names no file
            return True
        only_read = {PurePosixPath(path).name for path in paths_read(call)} if ">" not in command else set()
        words = set(WORD.findall(command)) - only_read
        named = (
            file
            for file in self.files
            if (name := file.rpartition("/")[2]) in words or (" " in name and name in command)
        )
        return any(self._is_uncommitted(file, at) for file in named)

    def had_a_hand(self, session: ParsedLog) -> bool:
        for event in session.events:
            if not event.at or event.at > self.commit.committed_at + SECOND:
                continue
            row = mapping(event.source)
            folder = Path(text(row.get("cwd")) or session.cwd or self.tree)
            # Cursor may tell of an edit only afterwards, in a row that is no call.
            reported = [
                Edit(text(row.get("file_path")), "", text(e.get("new_string"))) for e in mappings(row.get("edits"))
            ]
            edits = edits_of(event) or reported
            if any(self._edited(edit, folder, event.at) for edit in edits) or self._ran(
                session, event, folder, event.at
            ):
                return True
        return False

    def may_have(self, rows: bytes, last_event: float) -> bool:
        """A quick screen, which saves reading a month of sessions at every commit."""
        if any(written.timestamp() <= last_event for written in self.written_at):
            return True
        if len(self.files) > MOST_NAMES_TO_SCREEN_BY or re.search(
            rb"git\b.{0,200}? (?:commit|cherry|revert|am)", rows[-(2**18) :]
        ):
            return True
        names = {json.dumps(file.rpartition("/")[2]).strip('"').encode() for file in self.files}
        return any(name in rows for name in names) or b'"parent_' in rows


def _parents(session: ParsedLog) -> set[str]:
    named = (mapping(event.source).get("parent_conversation_id") for event in session.events)
    return {session.parent_id, *map(text, named)} - {"", session.session_id}


def sessions_behind(allowed: Allowed, commit: git.Commit) -> list[Path]:
    """With their subagents. Most harnesses log those in the session's own file."""
    attribution, chosen, children = Attribution(commit), {}, {}
    for path in recorded(allowed):
        if attribution.may_have(rows := whole_rows(path), path.stat().st_mtime):
            session = read_log(rows)
            if attribution.had_a_hand(session):
                chosen[path] = session.session_id
            else:
                children[path] = session.session_id, _parents(session)
    while found := [path for path, (_, parents) in children.items() if not parents.isdisjoint(chosen.values())]:
        chosen |= {path: children.pop(path)[0] for path in found}
    return list(chosen)


AGENTS = (
    r"claude(?: (?:code|opus|sonnet|haiku)\b.*+)?|(?:github )?copilot|cursor(?: ?agent)?|(?:openai |chatgpt-)?codex"
    r"|gemini[ -](?:cli|code[ -]assist)|gemini|aider(?: \(.*\))?|devin[ -]ai|openhands|opencode|amp|windsurf|cline"
    r"|google-labs-jules|qwen-coder"
)
# The whole name must be an agent's, so that a person called Claude Martin is not taken for one.
AGENT_NAME = re.compile(rf"(?:{AGENTS})(?:[\w-]*\[bot\])?", re.IGNORECASE)
AGENT_ADDRESS = re.compile(
    r"(?:noreply@anthropic\.com|(?:noreply|codex)@openai\.com|cursoragent@cursor\.com|@aider\.chat"
    r"|\bcopilot@(?:users\.noreply\.)?github\.com)$",
    re.IGNORECASE,
)
PERSON = re.compile(r"\s*(?:co-authored-by|co-developed-by|signed-off-by|made-with):([^<]*)<?([^>]*)", re.IGNORECASE)
AGENT_LINE = re.compile(
    rf"\s*(?:assisted-by|generated-by|ai-assisted-by|entire-(?:checkpoint|session|agent)|claude-session|amp-thread-id):"
    rf"|\W*generated (?:with|by) \[?(?:{AGENTS})\b",
    re.IGNORECASE,
)
# Accounts that GitHub and GitLab give to programs.
BOT = re.compile(r"\[bot\]|\b(?:(?:project|group)_\d+_bot|service_account_)")


def _is_agent(name: str, address: str) -> bool:
    return bool(AGENT_NAME.fullmatch(name.strip()) or AGENT_ADDRESS.search(address.strip()))


def is_program(who: str) -> bool:
    """`who` is a name, an address, or `@login <address>`."""
    name, _, address = who.removeprefix("@").removesuffix(">").partition("<")
    return bool(BOT.search(who)) or _is_agent(name, address or name)


def agent_named(commit: Commit) -> str:
    """The line that names an agent. Every line counts, since a squash moves trailers into the body."""
    for line in commit.message.splitlines():
        if AGENT_LINE.match(line) or ((person := PERSON.match(line)) and _is_agent(person[1], person[2])):
            return line.strip()
    return f"Author: {commit.author} <{commit.email}>" if _is_agent(commit.author, commit.email) else ""
