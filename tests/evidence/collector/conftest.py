"""A developer's machine, in a scratch HOME."""

import contextlib
import io
import json
import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from apeportal import cli
from apeportal.local import boot
from evidence.collector import launch
from evidence.collector.harnesses import HARNESSES
from evidence.collector.recorder import record
from evidence.collector.state import State
from evidence.formats.dsse import parse_envelope
from evidence.formats.keys import PrivateKey
from evidence.formats.statements import read_claims

AUTHOR = "dev@example.com"


class Laptop:
    def __init__(self, folder):
        self.folder, self.home, self.tree = folder, folder / "user", folder / "orders"
        self.store, self.key = folder / "store", folder / "key.pem"
        self.key.write_bytes(PrivateKey.generate().pem)
        self.git("init", "-q", "-b", "main", self.tree, cwd=folder)
        self.git("remote", "add", "origin", "https://robot:hunter2@git.example.com/shop/orders.git")

    @property
    def state(self):
        return State()

    def git(self, *words, cwd=None, **environment):
        command, environment = ["git", *map(str, words)], os.environ | environment
        done = subprocess.run(command, cwd=cwd or self.tree, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self.said = done.stderr
        return done.stdout.strip()

    def commit(self, files, message="Change", *options, **environment):
        for name, content in files.items():
            (self.tree / name).parent.mkdir(parents=True, exist_ok=True)
            (self.tree / name).write_text(content)
        self.git("add", "--", *files)
        self.git("commit", "-qm", message, *options, **environment)
        assert "apeportal" not in self.said
        return self.git("rev-parse", "HEAD")

    def run(self, *words, status=0):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            actual = cli.execute([*map(str, words), "--json"])
        assert actual == status, output.getvalue()
        return json.loads(output.getvalue())

    def install(self, *words, **options):
        return self.run("hook", "install", *words or ["claude"], "--to", self.store, **options)

    def attest(self, *words, **options):
        return self.run("attest", "--key", self.key, "--to", self.store, *words, **options)

    def claims(self, answer):
        envelope = parse_envelope(next(self.store.rglob(f"{answer['evidence']}.json")).read_bytes())
        return read_claims(envelope.payload_type, envelope.payload)

    def event(self, name, session="s1", harness="claude-code", **fields):
        """Recorded in this process. The tasks that a hook would start are left out."""
        payload = {"session_id": session, "cwd": str(self.tree), "hook_event_name": name} | fields
        with mock.patch.object(State, "start"):
            record(self.state, harness, json.dumps(payload).encode())

    def edit(self, file, content="x = 1", session="s1"):
        if not list(self.state.folder.glob(f"sessions/*/*-{session}.jsonl")):
            self.event("SessionStart", session, source="startup")
        self.event("PreToolUse", session, tool_name="Write", tool_input={"file_path": file, "content": content})

    def fire(self, harness, payload):
        """Runs the command in the harness's own settings, as the harness would."""
        entry = json.loads(HARNESSES[harness].hooks_file.read_text())["hooks"].popitem()[1][-1]
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        hook = entry.get("hooks", [entry])[0]
        command = hook.get("command") or hook["bash"]
        done = subprocess.run(command, shell=True, input=data, capture_output=True)
        assert (done.returncode, done.stdout) == (0, b"")

    def rows(self):
        files = sorted(self.state.folder.glob("sessions/*/*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]

    def uploaded(self):
        return {path.stem: path.read_bytes() for path in self.store.rglob("*.log")}


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GIT_", "XDG_", "CLAUDE", "CODEX", "COPILOT", "GEMINI", "APEPORTAL_REGISTRY")) or name in (
            "APEPORTAL_TOKEN",
            "APEPORTAL_ID_TOKEN",
            "ACTIONS_ID_TOKEN_REQUEST_URL",
        ):
            monkeypatch.delenv(name)
    (home := tmp_path / "user").mkdir()
    (home / ".gitconfig").write_text(f"[user]\nname = Dev\nemail = {AUTHOR}\n")
    for name, value in {"HOME": home, "APEPORTAL_HOME": home / "ape portal", "GIT_CONFIG_NOSYSTEM": 1}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")  # its origin has a host's name
    # So that no harness that is installed on this machine is looked at.
    folders = [f for f in os.get_exec_path() if not any(Path(f, h.program).exists() for h in HARNESSES.values())]
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, os.defpath]))
    assert Path.home() == home
    monkeypatch.setattr(launch, "MOST_ANCESTORS", 0)  # nor any that runs these tests
    monkeypatch.setattr(boot, "is_database_absent", lambda: False)  # the tests' own is not in this home
    laptop = Laptop(tmp_path)
    monkeypatch.chdir(laptop.tree)
    return laptop
