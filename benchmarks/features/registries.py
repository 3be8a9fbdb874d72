import json
import secrets
import subprocess
from pathlib import Path
from typing import Any

from benchmarks import workload
from benchmarks.harness import Bench, timed
from evidence.collector.state import State
from evidence.registries.lookup import open_registry
from evidence.registries.protocol import Credentials, log_path
from tests.programs import Installation
from tests.servers import S3_KEY, S3_SECRET, docker_registry, seaweedfs

FILES = 300


def _syncs(bench: Bench, name: str, url: str) -> dict[str, Any]:
    registry, first = open_registry(url, Credentials(S3_KEY, S3_SECRET)), 10**8 + secrets.randbelow(10**8)
    for number in range(first, first + FILES):
        session = workload.session(number, 40)
        registry.publish(log_path(session.digest), session.data)
    bench.apeportal.run("registry", "add", name, url, "--user", S3_KEY, "--secret-stdin", stdin=S3_SECRET)
    figures = {
        f"command, sync {FILES} new logs from {name}": bench.command("registry", "sync", name, "--full"),
        f"command, sync {name} with nothing new": bench.command("registry", "sync", name),
        f"page, registry {name}": timed(lambda: bench.pages.get(f"registries/{name}/")),
        f"API, registries with {name}": timed(lambda: bench.api.get("registries/")),
    }
    bench.apeportal.run("registry", "remove", name)
    return figures


def _collector(folder: Path) -> dict[str, Any]:
    (tree := folder / "tree").mkdir(parents=True)
    (folder / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")
    laptop = Installation(folder / "data", HOME=str(folder), CLAUDE_CONFIG_DIR=str(folder / ".claude"))

    def run(*command: str, stdin: str = "") -> None:
        subprocess.run(command, cwd=tree, env=laptop.environment, input=stdin.encode(), check=True)

    def fire(session: str) -> None:
        call = {"tool_name": "Write", "tool_input": {"file_path": "a.py", "content": "x = 1\n" * 500}}
        payload = {"session_id": session, "cwd": str(tree), "hook_event_name": "PreToolUse"} | call
        run(*State(str(folder / "data/collector")).command("record", "claude-code"), stdin=json.dumps(payload))

    run("git", "init", "-q")
    laptop.run("hook", "install", "claude-code", "--to", folder / "store", cwd=tree)
    laptop.run("keygen", folder / "key")
    (tree / ".mcp.json").write_text('{"mcpServers": {"mail": {"command": "npx", "args": ["mail-mcp@1.0.0"]}}}')
    (tree / "a.py").write_text("x = 1\n")
    run("git", "add", "a.py")
    return {
        "hook, a session's first event": timed(lambda: fire(secrets.token_hex(8))),
        "hook, a later event": timed(lambda: fire("one")),
        "git commit, binding the sessions": timed(lambda: run("git", "commit", "-qm", "A"), 1),
        "command, attest": timed(lambda: laptop.run("attest", "--key", folder / "key.pem", cwd=tree), 5),
    }


def measure(bench: Bench) -> dict[str, Any]:
    (folder := bench.folder / f"registry-{secrets.token_hex(4)}").mkdir()
    figures = _syncs(bench, "folder", str(folder))
    with seaweedfs("bench") as endpoint:
        figures |= _syncs(bench, "s3", f"s3://bench?endpoint={endpoint}")
    with docker_registry() as host:
        figures |= _syncs(bench, "oci", f"oci+http://{host}/bench")
    return figures | _collector(bench.folder / f"laptop-{secrets.token_hex(4)}")
