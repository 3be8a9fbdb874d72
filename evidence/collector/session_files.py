"""All that a session left on this machine: its transcript, its subagents' transcripts, and its side files."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from evidence.formats.json_records import read_records, refuse_oversize
from evidence.formats.logs import gemini, side_files
from evidence.formats.logs.readers import read_log
from evidence.formats.values import Json, mapping, text

# A subagent names its parent within its first rows.
HEAD = 2**20
# It looks behind only once it has found the name, which is many times quicker.
WORKING_FOLDER = re.compile(rb'"cwd"(?<!\\"cwd"): ?("(?:[^"\\]|\\.)+")')
TRANSCRIPT_MEMBERS = ("transcript_path", "agent_transcript_path")


class SessionFile(NamedTuple):
    path: Path
    # Of a side file, which holds a tool's long output: the session that it belongs to.
    output_of: str = ""
    # Of a subagent's transcript that does not name its parent: that parent.
    parent: str = ""

    def logs(self, *, growing: bool) -> Iterator[bytes]:
        """What to upload for it. Of a file that is `growing`, only the lines that are finished."""
        refuse_oversize(self.path.stat().st_size, str(self.path))
        data = self.path.read_bytes()
        if growing and self.path.suffix == ".jsonl":
            data = data[: data.rfind(b"\n") + 1]
        if data.strip():
            yield side_files.wrapped(self.output_of, data) if self.output_of else data
            if self.parent:  # the file's place, which alone said so, is lost in a registry
                ours = {"harness": gemini.HARNESS, "parent": self.parent}
                row = {"session_id": self.path.stem, "hook_event_name": "SubagentStart", "apeportal": ours}
                yield json.dumps(row).encode() + b"\n"


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD)


def _outputs(folder: Path, session_id: str) -> Iterator[SessionFile]:
    files = sorted(file for file in folder.glob("*") if file.is_file() and not file.is_symlink())
    return (SessionFile(file, output_of=session_id) for file in files if file.suffix in (".txt", ".json"))


def _claude_files(transcript: Path, session_id: str) -> Iterator[SessionFile]:
    """Subagents are in a folder named like the transcript or, before version 2.1, beside it."""
    own = transcript.with_suffix("")
    for child in sorted([*transcript.parent.glob("agent-*.jsonl"), *(own / "subagents").rglob("agent-*.jsonl")]):
        head = _head(child)
        if session_id.encode(errors="replace") in head and read_log(head).parent_id == session_id:
            yield SessionFile(child)
    yield from _outputs(own / "tool-results", session_id)


def _gemini_files(chats: Path, session_id: str, seen: set[str]) -> Iterator[SessionFile]:
    seen.add(session_id)
    yield from _outputs(chats.parent / "tool-outputs" / f"session-{session_id}", session_id)
    for child in sorted((chats / session_id).glob("*.json*")):
        if gemini.SUBAGENT_PATH.fullmatch(child.absolute().as_posix()) and child.stem not in seen:
            yield SessionFile(child, parent=session_id)
            yield from _gemini_files(chats, child.stem, seen)


def _codex_files(rollout: Path, session_id: str) -> Iterator[SessionFile]:
    """Subagents are later rollouts, in sessions/YEAR/MONTH/DAY, whose first row names the parent."""
    if not rollout.name.startswith("rollout-") or not rollout.parent.name.isdigit():
        return
    family = {session_id}
    for other in sorted(rollout.parents[3].glob("*/*/*/rollout-*.jsonl")):
        if other.name[:27] >= rollout.name[:27] and other != rollout and other.stat().st_size:
            with other.open("rb") as file:
                first = file.readline(HEAD)
            if b"subagent" in first and (child := read_log(first)).parent_id in family:
                family.add(child.session_id)
                yield SessionFile(other)


def companions(transcript: Path, session_id: str) -> Iterator[SessionFile]:
    """The files that a harness keeps beside a transcript."""
    if session_id and Path(session_id).name == session_id:
        yield from _claude_files(transcript, session_id)
        yield from _gemini_files(transcript.parent, session_id, set())
        yield from _codex_files(transcript.absolute(), session_id)


def working_folders(transcript: Path) -> set[Path]:
    """Where the session has worked, as far as its transcript says."""
    named = set(WORKING_FOLDER.findall(transcript.read_bytes()))
    return {Path(folder) for spelled in named if "\0" not in (folder := text(read_records(spelled)[0].value))}


def _transcripts(rows: list[Json]) -> list[Path]:
    named = []
    for row in rows:
        ours = mapping(row.get("apeportal"))
        if ours.get("harness") != "cursor":  # whose transcript has less than its hooks give
            named += [ours.get("transcript"), *map(row.get, TRANSCRIPT_MEMBERS)]
    paths = map(Path, dict.fromkeys(filter(None, map(text, named))))
    return [path for path in paths if path.suffix in (".jsonl", ".json") and path.is_file()]


def files_of(hook_log: Path, rows: list[Json]) -> list[SessionFile]:
    """The other files of the session whose hook log this is."""
    session_id = text(rows[0].get("session_id")) if rows else ""
    found = {path: SessionFile(path) for path in _transcripts(rows)}
    for transcript in list(found):
        found |= {file.path: file for file in companions(transcript, session_id)}
    return [*found.values(), *_outputs(hook_log.with_suffix(".outputs"), session_id)]
