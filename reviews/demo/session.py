"""An agent's session, as the collector's hooks would log it. Its edits are made; its commands are not run."""

import json
import uuid
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from apeportal import __version__
from evidence.formats.values import Json, timestamp
from reviews.demo.clone import Clone, address
from reviews.demo.script import PEOPLE

TRACKER = {"name": "tracker", "package": "@example/tracker-mcp", "ecosystem": "npm", "version": "2.4.0"}
DAYS_PER_VERSION = 45


class Harness(NamedTuple):
    # The newest first.
    versions: tuple[str, ...]
    # Its names for the tools and the events, where they are not Claude Code's.
    names: dict[str, str]
    mcp_tool: str = "mcp__{}__{}"


GEMINI_NAMES = {
    "Bash": "run_shell_command",
    "Read": "read_file",
    "Grep": "search_file_content",
    "Write": "write_file",
    "Edit": "replace",
    "UserPromptSubmit": "BeforeAgent",
    "PreToolUse": "BeforeTool",
    "PostToolUse": "AfterTool",
    "Stop": "AfterAgent",
    "last_assistant_message": "prompt_response",
}
HARNESSES = {
    "claude-code": Harness(("2.1.114", "2.1.92", "2.1.63", "2.1.30"), {}),
    "codex": Harness(("0.142.2", "0.135.0", "0.128.0"), {}),
    "copilot-cli": Harness(("1.0.40", "1.0.22"), {}, "{}-{}"),
    "gemini-cli": Harness(("0.38.1", "0.33.0", "0.29.5"), GEMINI_NAMES, "mcp_{}_{}"),
}


class Session:
    def __init__(self, clone: Clone, postmark: str = "") -> None:
        self.clone = clone
        self.harness, model = PEOPLE[clone.person]
        versions, self.names, self.mcp_tool = HARNESSES[self.harness]
        self.id = str(uuid.uuid4())
        self.folder = f"/home/{clone.person}/{clone.name}"
        self.log = b""
        self.events = 0
        servers = [TRACKER]
        if postmark:
            servers.append({"name": "postmark", "package": "postmark-mcp", "ecosystem": "npm", "version": postmark})
        facts = {
            "harness_version": versions[min((clone.today - clone.now).days // DAYS_PER_VERSION, len(versions) - 1)],
            "collector_version": __version__,
            "owner": address(clone.person),
            "repository": clone.url,
            "mcp_servers": servers,
        }
        self._event("SessionStart", 1, facts, source="startup", model=model)

    def _named(self, name: str) -> str:
        return self.names.get(name, name)

    def _event(self, name: str, seconds: float, facts: Json | None = None, **fields: Any) -> None:
        self.clone.now += timedelta(seconds=seconds)
        row = {"session_id": self.id, "cwd": self.folder, "hook_event_name": self._named(name)}
        row |= {self._named(field): value for field, value in fields.items()}
        collector = {"harness": self.harness, "ts": timestamp(self.clone.now)} | (facts or {})
        self.log += json.dumps(row | {"apeportal": collector}).encode() + b"\n"
        self.events += 1

    def prompt(self, text: str) -> None:
        self._event("UserPromptSubmit", self.clone.random.uniform(30, 200), prompt=text)

    def reply(self, text: str) -> None:
        self._event("Stop", self.clone.random.uniform(4, 12), last_assistant_message=text)

    def call(self, tool: str, arguments: Json, result: str, seconds: float = 0, **fields: Any) -> None:
        random = self.clone.random
        call = {"tool_name": self._named(tool), "tool_use_id": f"call_{self.events}", "tool_input": arguments, **fields}
        self._event("PreToolUse", random.uniform(2, 9) + len(str(arguments)) / 40, **call)
        self._event("PostToolUse", seconds + random.uniform(0.02, 0.2), **call, tool_response=result)

    def mcp(self, server: str, tool: str, arguments: Json, result: str) -> None:
        context = {"mcp_context": {"server_name": server, "tool_name": tool}} if self.harness == "gemini-cli" else {}
        self.call(self.mcp_tool.format(server, tool), arguments, result, 0.5, **context)

    def run(self, command: str, output: str, seconds: float = 0) -> None:
        self.call("Bash", {"command": command}, output, seconds)

    def read(self, path: str) -> None:
        if self.harness == "codex":
            self.run(f"cat {path}", Path(path).read_text())
        else:
            self.call("Read", {"file_path": f"{self.folder}/{path}"}, Path(path).read_text())

    def search(self, words: str, folder: str) -> None:
        found = []
        for path in sorted(Path(folder).glob("*.py")):
            lines = enumerate(path.read_text().splitlines(), 1)
            found += [f"{path}:{number}:{line}" for number, line in lines if words in line]
        if self.harness == "codex":
            self.run(f"rg -nF '{words}' {folder}", "\n".join(found))
        else:
            pattern = words.replace("(", r"\(")
            self.call("Grep", {"pattern": pattern, "path": folder}, "\n".join(found) or "No matches found")

    def _patch(self, heading: str, old: str, new: str) -> None:
        kept = old if new.startswith(old) else ""
        parts = {" ": kept, "-": old.removeprefix(kept), "+": new.removeprefix(kept)}
        lines = [sign + line for sign, part in parts.items() for line in part.splitlines()]
        patch = "\n".join(["*** Begin Patch", heading, *lines, "*** End Patch"])
        self.call("apply_patch", {"command": patch}, "Success.")

    def write(self, path: str, text: str) -> None:
        self.clone.save(path, text)
        if self.harness == "codex":
            self._patch(f"*** Add File: {path}", "", text)
        else:
            self.call("Write", {"file_path": f"{self.folder}/{path}", "content": text}, f"Created {path}")

    def _log_edit(self, path: str, old: str, new: str) -> None:
        if self.harness == "codex":
            self._patch(f"*** Update File: {path}\n@@", old, new)
        else:
            arguments = {"file_path": f"{self.folder}/{path}", "old_string": old, "new_string": new}
            self.call("Edit", arguments, f"Edited {path}")

    def edit(self, path: str, old: str, new: str) -> None:
        """`old` and `new` are whole lines."""
        self.clone.replace(path, old, new)
        self._log_edit(path, old, new)

    def append(self, path: str, definition: str) -> None:
        text = Path(path).read_text()
        last = text.splitlines(keepends=True)[-1]
        self.clone.save(path, f"{text}\n\n{definition}")
        self._log_edit(path, last, f"{last}\n\n{definition}")
