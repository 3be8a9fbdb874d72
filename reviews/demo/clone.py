"""A scratch git repository, in which scripted agents and people work, and whose commits the collector attests."""

import json
import os
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from apeportal import __version__
from apeportal.cli import collector_root, execute
from evidence.collector.git import git
from evidence.collector.outbox import deliver
from evidence.collector.signing import open_signer
from evidence.formats.values import Json, timestamp
from evidence.registries.folder import Folder
from evidence.registries.protocol import EVIDENCE
from reviews.demo.script import FORGE

# By harness: its version and its model.
HARNESSES = {"claude-code": ("2.1.114", "claude-sonnet-4-5"), "codex": ("0.142.2", "gpt-5.2")}
TRACKER = {"name": "tracker", "package": "@example/tracker-mcp", "ecosystem": "npm", "version": "2.4.0"}


def collect(*words: object) -> None:
    """Runs one of the collector's commands. The key and the registry are in the environment."""
    if execute([str(word) for word in words], collector_root):
        raise SystemExit(1)  # the command has said why


def publish(statement: Json) -> None:
    """Signs and uploads a statement that some other tool than the collector would make."""
    deliver(Folder(Path(os.environ["APEPORTAL_TO"])), EVIDENCE, open_signer(None, "").sign(statement))


def address(person: str) -> str:
    return f"{person}@example.com"


class Clone:
    """It becomes the current folder, which is where the collector looks. `now` is the story's clock."""

    def __init__(self, scratch: Path, name: str) -> None:
        self.name = name
        self.url = f"{FORGE}/{name}"
        self.scratch = scratch
        self.today = self.now = datetime.now(UTC)
        self.person = ""
        (scratch / name).mkdir()
        os.chdir(scratch / name)
        git("init", "--quiet", "--template=", "--initial-branch=main")

    def begin(self, person: str, days_ago: float, branch: str = "main") -> None:
        """Someone sits down to work, on main or on a new branch of it."""
        self.person = person
        self.now = self.today - timedelta(days=days_ago)
        git("checkout", "--quiet", "-B", branch, "main")

    def git(self, *words: str) -> str:
        """Runs git as the person, at the story's time."""
        self.now += timedelta(seconds=20)
        who = {"NAME": f"{self.person.title()} Example", "EMAIL": address(self.person), "DATE": self.now.isoformat()}
        os.environ.update({f"GIT_{role}_{key}": who[key] for role in ("AUTHOR", "COMMITTER") for key in who})
        return git(*words)

    def save(self, path: str, text: str) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)

    def replace(self, path: str, old: str, new: str) -> None:
        self.save(path, Path(path).read_text().replace(old, new, 1))

    def commit(self, message: str) -> None:
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", message)

    def attest(self, log: bytes | None, *options: object, reviewer: str = "", intent: str = "") -> None:
        """Signs for HEAD. With no log, no agent worked on it."""
        words = ["--repository", self.url, "--owner", address(self.person), *options]
        words += ["--reviewer", address(reviewer)] if reviewer else []
        words += ["--intent", intent] if intent else []
        if log is None:
            collect("attest", "--no-agent", *words)
        else:
            (path := self.scratch / f"{self.name}.log").write_bytes(log)
            collect("attest", path, *words)


class Session:
    """An agent's session, as the collector's hooks would log it. Its edits are made; its commands are not run."""

    def __init__(self, clone: Clone, harness: str = "claude-code", postmark: str = "") -> None:
        self.clone = clone
        self.harness = harness
        self.id = str(uuid.uuid4())
        self.folder = f"/home/{clone.person}/{clone.name}"
        self.rows: list[Json] = []
        version, model = HARNESSES[harness]
        servers = [TRACKER]
        if postmark:
            servers.append({"name": "postmark", "package": "postmark-mcp", "ecosystem": "npm", "version": postmark})
        self._event("SessionStart", source="startup", model=model)
        self.rows[0]["apeportal"] |= {
            "harness_version": version,
            "collector_version": __version__,
            "owner": address(clone.person),
            "repository": clone.url,
            "mcp_servers": servers,
        }

    def _event(self, name: str, seconds: float = 9, **fields: Any) -> None:
        self.clone.now += timedelta(seconds=seconds)
        collector = {"harness": self.harness, "ts": timestamp(self.clone.now)}
        self.rows.append(
            {"session_id": self.id, "cwd": self.folder, "hook_event_name": name, **fields, "apeportal": collector}
        )

    def prompt(self, text: str) -> None:
        self._event("UserPromptSubmit", 40, prompt=text)

    def reply(self, text: str) -> None:
        self._event("Stop", last_assistant_message=text)

    def call(self, tool: str, arguments: Json, result: str) -> None:
        call: Json = {"tool_name": tool, "tool_use_id": f"call_{len(self.rows)}", "tool_input": arguments}
        self._event("PreToolUse", **call)
        self._event("PostToolUse", 0.2 + len(result) / 100, **call, tool_response=result)

    def run(self, command: str, output: str) -> None:
        self.call("Bash", {"command": command}, output)

    def read(self, path: str) -> None:
        if self.harness == "codex":
            self.run(f"cat {path}", Path(path).read_text())
        else:
            self.call("Read", {"file_path": f"{self.folder}/{path}"}, Path(path).read_text())

    def _patch(self, heading: str, old: str, new: str) -> None:
        lines = [*(f"-{line}" for line in old.splitlines()), *(f"+{line}" for line in new.splitlines())]
        patch = "\n".join(["*** Begin Patch", heading, *lines, "*** End Patch"])
        self.call("apply_patch", {"command": patch}, "Success.")

    def write(self, path: str, text: str) -> None:
        self.clone.save(path, text)
        if self.harness == "codex":
            self._patch(f"*** Add File: {path}", "", text)
        else:
            self.call("Write", {"file_path": f"{self.folder}/{path}", "content": text}, f"Created {path}")

    def edit(self, path: str, old: str, new: str) -> None:
        """`old` and `new` are whole lines."""
        self.clone.replace(path, old, new)
        if self.harness == "codex":
            self._patch(f"*** Update File: {path}\n@@", old, new)
        else:
            arguments = {"file_path": f"{self.folder}/{path}", "old_string": old, "new_string": new}
            self.call("Edit", arguments, f"Edited {path}")

    @property
    def log(self) -> bytes:
        return "".join(json.dumps(row) + "\n" for row in self.rows).encode()
