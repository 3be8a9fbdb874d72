"""Trusts Codex's hooks, as a person does under /hooks. Run it on a machine."""

import json
import subprocess
from pathlib import Path

MESSAGES = [
    {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "tests", "version": "1"}}},
    {"method": "initialized"},
    {"id": 2, "method": "hooks/list", "params": {}},
]

if __name__ == "__main__":
    with subprocess.Popen(["codex", "app-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        print(*map(json.dumps, MESSAGES), sep="\n", file=server.stdin, flush=True)
        answer = next(row for row in map(json.loads, server.stdout) if row.get("id") == 2)
    with (Path.home() / ".codex/config.toml").open("a") as settings:
        for hook in answer["result"]["data"][0]["hooks"]:
            settings.write(f'\n[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n')
