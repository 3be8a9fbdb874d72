"""A real repository in which a scripted agent and a person both work. The agent's acts go into a transcript."""

import contextlib
import json
import os
import subprocess
import uuid
from datetime import UTC, datetime, timedelta
from unittest import mock

from apeportal import cli
from evidence.attribution.activity import read_activity
from evidence.attribution.tracing import trace
from evidence.collector import git
from evidence.collector.change import change_of
from evidence.formats.logs.readers import read_log
from evidence.formats.values import sha256
from evidence.records.ingest import Import
from evidence.registries.folder import Folder
from tests.portal import OWNER
from tests.shipping import ORDERS, Clone


class Workshop(Clone):
    """`detailed` says whether results hold the file as it was, as Claude Code's do and most harnesses' do not."""

    def __init__(self, folder, detailed=False):
        super().__init__(folder)
        self.session, self.rows, self.detailed = str(uuid.uuid4()), [], detailed
        self.clock = datetime.now(UTC) - timedelta(days=400)

    def _row(self, role, content, **fields):
        self.clock += timedelta(seconds=3)
        row = {"type": role, "sessionId": self.session, "uuid": str(uuid.uuid4()), "isSidechain": False}
        message = {"role": role, "content": content} | ({"model": "claude-opus-4-8"} if role == "assistant" else {})
        row |= {"cwd": str(self.folder), "version": "2.1.0", "timestamp": self.clock.isoformat(), "message": message}
        self.rows.append(row | {"parentUuid": self.rows[-1]["uuid"] if self.rows else None} | fields)

    def prompt(self, text):
        self._row("user", text)

    def call(self, tool, arguments, result="ok", failed=False, **outcome):
        """Returns the call's event."""
        event, call = len(self.rows), f"toolu_{uuid.uuid4().hex}"
        self._row("assistant", [{"type": "tool_use", "id": call, "name": tool, "input": arguments}])
        answer = {"type": "tool_result", "tool_use_id": call, "content": result, "is_error": failed}
        self._row("user", [answer], toolUseResult=outcome if self.detailed else {})
        return event

    def text(self, name):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""

    def type(self, name, text):
        """The person saves a file."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def retype(self, name, old, new):
        assert old in self.text(name)
        self.type(name, self.text(name).replace(old, new, 1))

    def read(self, name):
        numbered = "".join(f"{n:>6}\t{line}\n" for n, line in enumerate(self.text(name).splitlines(), 1))
        return self.call("Read", {"file_path": str(self.folder / name)}, numbered)

    def write(self, name, text):
        before = self.text(name)
        self.type(name, text)
        return self.call("Write", {"file_path": str(self.folder / name), "content": text}, originalFile=before)

    def edit(self, name, old, new, refused=False):
        if not refused:
            self.retype(name, old, new)
        arguments = {"file_path": str(self.folder / name), "old_string": old, "new_string": new}
        return self.call("Edit", arguments, "The user said no." if refused else "ok", failed=refused)

    def shell(self, command):
        done = subprocess.run(["sh", "-c", command], cwd=self.folder, capture_output=True, text=True, check=True)
        return self.call("Bash", {"command": command}, done.stdout)

    def save(self, message="Change"):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.head

    @property
    def log(self):
        return "".join(json.dumps(row) + "\n" for row in self.rows).encode()

    @property
    def digest(self):
        return sha256(self.log)

    def change(self, commit="HEAD", span=None):
        with contextlib.chdir(self.folder):
            return change_of(git.commit_at(commit), git.commits_in(span) if span else [])

    def traced(self, *other_logs):
        """Commits. By path, each added line's number, its text, and its event or None."""
        self.save()
        change = self.change()
        assert len(read_log(self.log).events) == len(self.rows)
        found = {}
        for file, ranges in zip(
            change.files, trace(change, [*map(read_activity, [self.log, *other_logs])]), strict=True
        ):
            events = {n: origin and origin.event for start, end, origin in ranges for n in range(start, end + 1)}
            found[file.path] = [(line.new, line.text, events.pop(line.new)) for line in file.added_lines()]
            assert not events
        return found

    def attest(self, portal, *words, reviewer=OWNER):
        """Runs the real command on HEAD with the transcript so far, and imports what it wrote. Returns the commit."""
        key, log, store = (self.folder.parent / name for name in ("key.pem", "session.jsonl", "store"))
        key.write_bytes(portal.producer.key.pem)
        log.write_bytes(self.log)
        options = ["--key", key, "--to", store, "--owner", OWNER, "--repository", ORDERS, *words]
        options += ["--reviewer", reviewer] if reviewer else []
        home = dict.fromkeys(("HOME", "APEPORTAL_HOME"), str(self.folder.parent))
        with contextlib.chdir(self.folder), mock.patch.dict(os.environ, home):
            assert cli.execute(["attest", str(log), *map(str, options)]) == 0
        Import(portal.operator, Folder(store)).run()
        return self.head
