"""The collector on a laptop of its own: each kind of event, early in a session and late in one of 50 MB."""

import json
import os
import secrets
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, timed
from benchmarks.transcripts import Transcript
from evidence.collector.state import State
from tests.programs import Installation

LONG_SESSION = 50 * 2**20
WRITE = {"tool_name": "Write", "tool_input": {"file_path": "a.py", "content": "x = 1\n" * 500}}
COMMIT = {"tool_name": "Bash", "tool_input": {"command": "git commit -m A"}}
PUSH = {"tool_name": "Bash", "tool_input": {"command": "git push"}}
# Long enough for the work that an event starts in the background to end.
PAUSE_SECONDS = 0.5
EVENTS = {
    "at the end of a turn": {"hook_event_name": "Stop"},
    "before a call": {"hook_event_name": "PreToolUse"} | WRITE,
    "after a call": {"hook_event_name": "PostToolUse", "tool_response": "Done."} | WRITE,
    "before a commit": {"hook_event_name": "PreToolUse"} | COMMIT,
    "after a push that skipped git's hooks": {"hook_event_name": "PostToolUse"} | PUSH,
}


class Laptop:
    def __init__(self, folder: Path) -> None:
        self.folder, self.tree = folder, folder / "tree"
        self.tree.mkdir(parents=True)
        (folder / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")
        self.state = State(str(folder / "data/collector"))
        self.apeportal = Installation(folder / "data")
        places = {"HOME": folder, "APEPORTAL_HOME": folder / "data", "APEPORTAL_SYSTEM_ROOT": folder / "system"}
        self.apeportal.environment = {"PATH": os.environ["PATH"]} | {name: str(path) for name, path in places.items()}
        self.run("git", "init", "-q")
        self.run("git", "init", "-q", "--bare", str(folder / "remote"))
        self.run("git", "remote", "add", "origin", str(folder / "remote"))
        self.apeportal.run("hook", "install", "claude-code", "--to", folder / "store", cwd=self.tree)
        (self.tree / ".mcp.json").write_text('{"mcpServers": {"mail": {"command": "npx", "args": ["mail-mcp@1.0.0"]}}}')

    def run(self, *command: str, stdin: str = "") -> None:
        subprocess.run(command, cwd=self.tree, env=self.apeportal.environment, input=stdin.encode(), check=True)

    def transcript_of(self, session: str) -> Path:
        return self.folder / f"{session}.jsonl"

    def fire(self, session: str, event: dict[str, Any]) -> None:
        payload = {"session_id": session, "cwd": str(self.tree), "transcript_path": str(self.transcript_of(session))}
        self.run(*self.state.command("record", "claude-code"), stdin=json.dumps(payload | event))

    def begin(self, size: int) -> str:
        """A session whose transcript has this size, as its hook log has."""
        transcript = Transcript(secrets.randbits(32), str(self.tree)).grow_to(size)
        session = transcript.session_id
        self.transcript_of(session).write_bytes(transcript.data)
        self.fire(session, {"hook_event_name": "SessionStart", "source": "startup"})
        self.fire(session, EVENTS["after a call"])
        (log,) = self.state.folder.glob(f"sessions/*/*{session}.jsonl")
        row = json.loads(log.read_bytes().splitlines()[-1])
        with log.open("a") as file:
            while file.tell() < size:
                file.write(json.dumps(row | {"tool_use_id": secrets.token_hex(8)}) + "\n")
        return session

    def commit(self, session: str) -> None:
        (self.tree / "a.py").write_text(content := f"x = {secrets.randbits(32)}\n")
        self.fire(session, EVENTS["after a call"] | {"tool_input": {"file_path": "a.py", "content": content}})
        self.run("git", "add", "a.py")
        self.run("git", "commit", "-qm", "A")


def _with_pauses(call: Callable[[], None]) -> dict[str, float]:
    times = []
    for _ in range(7):
        times.append(timed(call, 1)["ms"])
        time.sleep(PAUSE_SECONDS)
    return {"median_ms": statistics.median(times)}


def _session(laptop: Laptop, size: int) -> dict[str, Any]:
    session = laptop.begin(size)
    # The end of a turn comes first: after a push or a commit, it has the whole session sent.
    figures = {f"hook {name}": _with_pauses(partial(laptop.fire, session, event)) for name, event in EVENTS.items()}
    for which in ("first", "second"):
        figures[f"git commit, the {which}"] = timed(partial(laptop.commit, session), 1)
        ended = partial(laptop.fire, session, {"hook_event_name": "PostToolUse"} | COMMIT)
        figures[f"hook after the {which} commit"] = timed(ended, 1)
        time.sleep(4 * PAUSE_SECONDS)
    figures["git push"] = timed(partial(laptop.run, "git", "push", "-q", "origin", "HEAD"), 1)
    figures["hook after that push"] = timed(partial(laptop.fire, session, {"hook_event_name": "PostToolUse"} | PUSH), 1)
    time.sleep(4 * PAUSE_SECONDS)
    if laptop.state.errors.exists():
        raise RuntimeError(laptop.state.errors.read_text())
    return figures


def measure(bench: Bench) -> dict[str, Any]:
    short, long = (Laptop(bench.folder / f"laptop-{secrets.token_hex(4)}") for _ in range(2))
    figures = {f"short session, {name}": figure for name, figure in _session(short, 20_000).items()}
    short.apeportal.run("keygen", short.folder / "key")
    attest = partial(short.apeportal.run, "attest", "--key", short.folder / "key.pem", cwd=short.tree)
    figures["command, attest"] = timed(attest, 5)
    figures["hook, a session's first event"] = timed(lambda: short.fire(secrets.token_hex(8), EVENTS["before a call"]))
    return figures | {f"50 MB session, {name}": figure for name, figure in _session(long, LONG_SESSION).items()}
