"""Claude Code transcripts with the shape of real ones, for the benchmarks that need a large one."""

import json
import random
from datetime import timedelta
from typing import Any, Self

from benchmarks import workload
from evidence.formats.values import Json, timestamp


class Transcript:
    def __init__(self, seed: int, cwd: str) -> None:
        self.chance = random.Random(seed)
        self.cwd = cwd
        self.session_id = self.chance.randbytes(16).hex()
        self.rows: list[bytes] = []
        self.size = 0

    def _add(self, kind: str, content: Any, **more: Any) -> None:
        number = len(self.rows)
        row = {
            "parentUuid": f"{self.session_id}-{number - 1}" if number else None,
            "uuid": f"{self.session_id}-{number}",
            "isSidechain": False,
            "sessionId": self.session_id,
            "version": "2.1.0",
            "cwd": self.cwd,
            "timestamp": timestamp(workload.START + timedelta(seconds=number)),
            "type": kind,
            "message": {"content": content} | ({"model": "model-1"} if kind == "assistant" else {}),
        }
        self.rows.append(json.dumps(row | more).encode() + b"\n")
        self.size += len(self.rows[-1])

    def prompt(self, words: str) -> Self:
        self._add("user", words)
        return self

    def call(self, tool: str, arguments: Json, output: str) -> Self:
        call_id = f"toolu_{self.chance.randbytes(12).hex()}"
        self._add("assistant", [{"type": "tool_use", "id": call_id, "name": tool, "input": arguments}])
        result = [{"type": "tool_result", "tool_use_id": call_id, "content": output}]
        self._add("user", result, toolUseResult={"stdout": output})
        return self

    def source(self, lines: int) -> str:
        code = workload.source_code()
        start = self.chance.randrange(len(code) - 200 * lines)
        return "\n".join(code[start : start + 200 * lines].split("\n")[1 : lines + 1]) + "\n"

    def work_on(self, path: str, content: str) -> Self:
        """One turn: it reads two other files, writes this one, and runs the tests."""
        self.prompt(f"Now write {path}.")
        for number in range(2):
            self.call("Read", {"file_path": f"{self.cwd}/lib/part{number}.py"}, self.source(100))
        self.call("Write", {"file_path": f"{self.cwd}/{path}", "content": content}, "File created.")
        self.call("Bash", {"command": "pytest -q"}, "12 passed in 0.4s")
        self._add("assistant", [{"type": "text", "text": f"I wrote {path}, and the tests pass."}])
        return self

    def grow_to(self, size: int) -> Self:
        while self.size < size:
            self.work_on(f"src/module{len(self.rows)}.py", self.source(40))
        return self

    @property
    def data(self) -> bytes:
        return b"".join(self.rows)
