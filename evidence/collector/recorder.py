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
from evidence.collector.state import RecordedRepository, State, locate

TURN_ENDS = ("stop", "afteragent")
TRANSCRIPT_TAIL = 2**18
MODEL = re.compile(rb'(?<!\\)"model": ?"([\w.:/@-]{1,100})"')


def _file_name(harness: str, session: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9-]", "_", session)[:80]
    suffix = "" if plain == session else f"-{zlib.crc32(session.encode(errors='replace')):08x}"
    return f"{harness}-{plain}{suffix}.jsonl"


def _repository_of_session(state: State, folders: list[Path], name: str) -> RecordedRepository | None:
    """Where a session is recorded. It is followed out of a repository, but not into an unrecorded one."""
    for folder in folders:
        if repository := state.repository_at(folder):
            return repository
    if any(map(locate, folders)):
        return None
    for repository in state.repositories().values():
        if (repository.sessions / name).exists():
            return repository
    return None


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


def _session_facts(harness: str, payload: dict, repository: RecordedRepository, folder: Path) -> dict:
    from evidence.collector.mcp import configured_servers, harness_version

    checkout = locate(folder)
    return {
        "harness_version": payload.get("cursor_version") or harness_version(harness),
        "repository": repository.name,
        "owner": repository.owner,
        "mcp_servers": configured_servers(harness, checkout.tree if checkout else folder),
    }


def _append(path: Path, row: dict) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # parallel tool calls fire parallel hooks
        file.write(json.dumps(row, separators=(",", ":")).encode() + b"\n")


def record(state: State, harness: str, data: bytes) -> None:
    payload = json.loads(data.decode("utf-8-sig", errors="replace"), strict=False)
    session = payload.get("conversation_id") or payload.get("session_id")
    if not session:
        raise Invalid("A hook payload named no session, and was dropped.")
    if "cursor_version" in payload:  # Cursor also runs the hooks that are installed for Claude Code
        harness = "cursor"
    named = [payload.get("cwd"), *(payload.get("workspace_roots") or [])]
    folders = [Path(folder) for folder in named if folder] or [Path.cwd()]
    name = _file_name(harness, str(session))
    repository = _repository_of_session(state, folders, name)
    if not repository:
        return
    event = str(payload.get("hook_event_name")).lower()
    path = repository.sessions / name
    ours = {"ts": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"), "harness": harness}
    try:
        if event == "sessionstart" or not path.exists():
            ours |= _session_facts(harness, payload, repository, folders[0])
        may_commit = event in ("pretooluse", "beforetool") and b"commit" in data
        if (event in TURN_ENDS or may_commit) and not payload.get("model"):
            ours |= _last_model(payload.get("transcript_path") or "")
    except Exception as error:  # the event itself must still be recorded
        state.note_error("record", error)
    _append(path, payload | {"apeportal": ours})
    if event == "sessionend":
        state.start("send", str(path))
    elif event == "sessionstart":  # for sessions that ended without saying so, and for what waits in the outbox
        state.start("send")
