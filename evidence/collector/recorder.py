"""Appends one hook payload to its session's log. This module uses only the standard library."""

import contextlib
import fcntl
import json
import os
import re
import zlib
from datetime import UTC, datetime
from pathlib import Path

from apeportal.errors import Invalid
from evidence.collector.fleet import enrol
from evidence.collector.scope import is_foreign, mentions
from evidence.collector.state import BOUND, GUEST, MORE, PUSHED, RecordedRepository, State, locate, replace_file

TURN_ENDS = ("stop", "afteragent", "stopfailure")
CALL_ENDS = ("posttooluse", "posttoolusefailure", "aftertool")
# The event of the row that stands for what a session did in another repository.
UNRECORDED = "Unrecorded"
# Left as text, since only the end of a call needs them, and compiling them would slow every hook.
MAY_COMMIT = r"git\b.{0,300}?\b(?:commit|cherry-pick|revert|am)\b"
MAY_PUSH = r"git\b.{0,300}?\bpush\b|\b(?:gh pr|glab mr) create"
CATCH_UP_SECONDS = 20
TRANSCRIPT_TAIL = 2**18
MODEL = re.compile(rb'"model"(?<!\\"model"): ?"([\w.:/@-]{1,100})"')
LONGEST_NOTE = 5000
COPILOT_OUTPUT = re.compile(r"Saved to: (/[^\n]*/\d+-copilot-tool-output-[\w-]+\.txt)")


def _file_name(harness: str, session: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9-]", "_", session)[:80]
    suffix = "" if plain == session else f"-{zlib.crc32(session.encode(errors='replace')):08x}"
    return f"{harness}-{plain}{suffix}.jsonl"


def _last_model(transcript: str) -> dict[str, str]:
    """The model of the transcript's last reply. Claude Code's and Gemini's payloads name none."""
    path = Path(transcript)
    if not path.is_file():
        return {}
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - TRANSCRIPT_TAIL, 0))
        lines = [line for line in file.read().split(b"\n") if MODEL.search(line)]
    for line in reversed(lines):
        with contextlib.suppress(ValueError, AttributeError, KeyError, TypeError):
            row = json.loads(line)
            if row["type"] in ("assistant", "gemini") and MODEL.search(line):
                return {"model": row.get("message", row)["model"]}
    return {}


def _append(path: Path, row: dict) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # parallel tool calls fire parallel hooks
        file.write(json.dumps(row, separators=(",", ":")).encode() + b"\n")


def _is_fresh(mark: Path, log: Path) -> bool:
    """Whether git's own hook has left this mark since the session's last event."""
    try:
        return mark.stat().st_mtime_ns > log.stat().st_mtime_ns
    except FileNotFoundError:
        return False


class Recording:
    """One hook payload."""

    def __init__(self, state: State, harness: str, payload: dict) -> None:
        self.state = state
        self.payload = payload
        self.session = payload.get("conversation_id") or payload.get("session_id")
        if not self.session:
            raise Invalid("A hook payload named no session, and was dropped.")
        # Cursor also runs the hooks that are installed for Claude Code.
        self.harness = "cursor" if "cursor_version" in payload else harness
        self.event = str(payload.get("hook_event_name")).lower()
        named = [payload.get("cwd"), *(payload.get("workspace_roots") or [])]
        self.folders = [Path(folder) for folder in named if folder] or [Path.cwd()]
        self.arguments = json.dumps(payload.get("tool_input") or "", ensure_ascii=False)
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self.stamp = {"ts": now, "harness": self.harness}

    def log_in(self, repository: RecordedRepository) -> Path:
        """The session's log. Copilot gives each subagent an id of its own, which a link leads back to that log."""
        path = repository.sessions / _file_name(self.harness, str(self.session))
        parent = self.payload.get("parent_agent_id") if self.harness == "copilot-cli" else None
        if not parent or parent == self.session:
            return path
        parents = repository.sessions / _file_name(self.harness, str(parent))
        if parents.with_suffix(".subagent").exists():
            parents = parents.with_suffix(".subagent").resolve()
        if parents.exists():
            with contextlib.suppress(FileExistsError):
                path.with_suffix(".subagent").symlink_to(parents)
        return parents

    def record(self) -> None:
        """A session is recorded where it works, and where a call of its reaches. From then on it is followed."""
        state = self.state
        for start in self.folders:
            try:
                enrol(state, start)
            except OSError as error:  # what is recorded already must still be
                state.note_error("enrol", error)
        homes = {home.sessions: folder for folder in self.folders if (home := state.repository_at(folder))}
        for repository in state.repositories().values():
            path = self.log_in(repository)
            if folder := homes.get(repository.sessions):
                checkout = locate(folder)
                path.with_suffix(GUEST).unlink(missing_ok=True)
                self.write(repository, path, checkout.tree if checkout else folder)
            elif mentions(self.arguments, repository.tree, self.folders[0]):
                if not path.exists():
                    replace_file(path.with_suffix(GUEST), b"")
                self.write(repository, path, repository.tree)
            elif path.exists() and all(is_foreign(state, repository, folder) for folder in self.folders):
                row = {"session_id": self.session, "hook_event_name": UNRECORDED, "apeportal": self.stamp}
                self.append(path, row, repository.tree)
            elif path.exists():
                self.write(repository, path, repository.tree)

    def facts(self, repository: RecordedRepository, path: Path) -> dict:
        """What the payload does not say."""
        facts = {}
        if self.event == "sessionstart" or not path.exists():
            from evidence.collector.facts import session_facts

            facts = session_facts(self.harness, self.payload, repository, self.folders[0])
        if self.event == "beforetool" and self.payload.get("mcp_context"):
            from evidence.collector.mcp import called_server

            facts["mcp_called"] = called_server(self.payload["mcp_context"], self.folders[0])
        may_commit = self.event in ("pretooluse", "beforetool") and "commit" in self.arguments
        if (self.event in TURN_ENDS or may_commit) and not self.payload.get("model"):
            facts |= _last_model(self.payload.get("transcript_path") or "")
        return facts

    def keep_output(self, path: Path) -> None:
        """Copilot moves a long output to a file, which it deletes when it exits."""
        said = self.payload["tool_result"].get("text_result_for_llm") or ""
        if said.startswith("Output too large") and (found := COPILOT_OUTPUT.search(said[:LONGEST_NOTE])):
            file = Path(found[1])
            if not file.is_symlink():
                replace_file(path.with_suffix(".outputs") / file.name, file.read_bytes())

    def write(self, repository: RecordedRepository, path: Path, tree: Path) -> None:
        ours = dict(self.stamp)
        try:
            ours |= self.facts(repository, path)
            if self.harness == "copilot-cli" and "tool_result" in self.payload:
                self.keep_output(path)
        except Exception as error:  # the event itself must still be recorded
            self.state.note_error("record", error)
        self.append(path, self.payload | {"apeportal": ours}, tree)

    def marks_due(self, path: Path) -> list[Path]:
        """What git's own hooks leave if they ran, for a call that has ended and may have committed or pushed."""
        marks = []
        if self.event in CALL_ENDS and re.search(MAY_COMMIT, self.arguments):
            marks.append(path.with_suffix(BOUND))
        if self.event in CALL_ENDS and re.search(MAY_PUSH, self.arguments):
            marks.append(path.with_name(PUSHED))
        return marks

    def append(self, path: Path, row: dict, tree: Path) -> None:
        """Adds the row, and starts the work that it calls for."""
        state = self.state
        tree = tree if tree.is_dir() else state.folder
        due = self.marks_due(path)
        is_done = all(_is_fresh(mark, path) for mark in due)
        _append(path, row)
        if due:
            # Git's hooks may not have run. Then the agent waits, since its next call may open the pull request.
            path.with_suffix(MORE).touch()
            state.start("catch-up", str(path), folder=tree, wait=0 if is_done else CATCH_UP_SECONDS)
        elif self.event in TURN_ENDS or self.event == "sessionend":
            from evidence.collector.launch import launch_of

            launch = launch_of(self.harness)
            action = "session-end" if self.event == "sessionend" else "turn-end"
            state.start(action, str(path), str(launch.pid if launch else ""), folder=tree)
        elif self.event == "sessionstart":  # for sessions that ended without saying so, and for the outbox
            state.start("send")


def record(state: State, harness: str, data: bytes) -> None:
    Recording(state, harness, json.loads(data.decode("utf-8-sig", errors="replace"), strict=False)).record()
