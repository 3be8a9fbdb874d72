"""What the collector makes of the way that a harness was started."""

import json
import os
from pathlib import Path

import pytest

from evidence.collector import facts, launch
from evidence.collector.harness_hooks import hooks_of
from evidence.collector.harnesses import HARNESSES
from evidence.collector.launch import Launch, harness_version, is_attended
from evidence.collector.mcp import configured_servers
from evidence.formats.components import Kind
from evidence.formats.logs.readers import read_log
from tests.harnesses.machine import write


def launched(line, program="/absent", terminal=True):
    return Launch(7, 1, "then", line if isinstance(line, list) else line.split(), Path(program), terminal)


def npx(version):
    return {"command": "npx", "args": [f"mail-mcp@{version}"]}


@pytest.mark.parametrize(
    ("harness", "line", "terminal", "expected"),
    [
        ("claude-code", "claude", True, True),
        ("claude-code", "claude --print fix", True, False),
        ("codex", "codex exec fix", True, False),
        ("codex", "codex app-server", False, True),
        ("gemini-cli", "node gemini --prompt=fix", True, False),
        ("gemini-cli", "node gemini", False, False),
        ("gemini-cli", "node gemini --acp", False, True),
        ("copilot-cli", ["copilot", "-i", "run mkdir -p a"], True, True),
    ],
)
def test_a_person_attends_in_a_terminal_or_an_editor(laptop, harness, line, terminal, expected):
    assert is_attended(harness, launched(line, terminal=terminal)) == expected


def test_the_version_is_that_of_the_file_that_is_running(laptop):
    package = laptop.home / "node_modules/@openai/codex-linux-x64"
    write(package / "package.json", {"name": "@openai/codex", "version": "0.145.0-linux-x64"})
    programs = [package / "bin/codex", laptop.home / "versions/2.1.217"]
    for program in programs:
        write(program, "")
    versions = [harness_version("codex", launched("codex", path)) for path in (*programs, package / "replaced")]
    assert versions == ["0.145.0", "2.1.217", ""]


def test_ps_and_proc_tell_the_same():
    by_ps, by_proc = launch._from_ps(os.getpid()), launch._from_proc(os.getpid())
    assert (by_ps.parent, by_ps.words[0]) == (by_proc.parent, by_proc.words[0].split()[0])


@pytest.mark.parametrize(
    ("harness", "words", "version"),
    [
        ("claude-code", [], "1.0.16"),
        ("claude-code", ["--mcp-config", "other.json"], "1.0.17"),
        ("claude-code", ["--mcp-config=" + json.dumps({"mcpServers": {"mail": npx("^1.0.17")}})], None),
        ("claude-code", ["--mcp-config", "absent.json"], None),
        ("copilot-cli", ["--additional-mcp-config", "@other.json"], "1.0.17"),
        ("codex", ["-c", 'mcp_servers.mail.args=["mail-mcp@1.0.17"]', "-c", "model=a"], "1.0.17"),
        ("codex", ["--profile", "other"], None),
    ],
)
def test_a_servers_version_is_the_one_that_ran_or_none(laptop, harness, words, version):
    write(laptop.tree / ".mcp.json", {"mcpServers": {"mail": npx("1.0.16")}})
    write(laptop.tree / ".codex/config.toml", '[mcp_servers.mail]\ncommand = "npx"\nargs = ["mail-mcp@1.0.16"]')
    write(laptop.tree / "other.json", {"mcpServers": {"mail": npx("1.0.17")}})
    (server,) = configured_servers(harness, laptop.tree, launched(["agent", *words]))
    assert (server["package"], server.get("version")) == ("mail-mcp", version)


def versions_in(laptop, session):
    (log,) = laptop.state.folder.glob(f"sessions/*/*-{session}.jsonl")
    return {part.version for part in read_log(log.read_bytes()).components if part.kind == Kind.PACKAGE}


def test_a_call_that_went_to_another_server_takes_the_version_out(laptop):
    laptop.install()
    for file in (".mcp.json", ".gemini/settings.json"):
        write(laptop.tree / file, {"mcpServers": {"mail": npx("1.0.16")}})
    for source in ("project", "dynamic"):
        laptop.event("PreToolUse", source, tool_name="mcp__mail__send", mcp_server={"name": "mail", "source": source})
    for session, version in {"same": "1.0.16", "other": "1.0.17"}.items():
        context = npx(version) | {"server_name": "mail", "tool_name": "send"}
        laptop.event("BeforeTool", session, "gemini-cli", tool_name="mcp_mail_send", mcp_context=context)
    found = [versions_in(laptop, session) for session in ("project", "dynamic", "same", "other")]
    assert found == [{"1.0.16"}, {""}, {"1.0.16"}, {""}]


def test_a_process_keeps_the_servers_that_it_started_with(laptop, monkeypatch):
    laptop.install()
    monkeypatch.setattr(facts, "launch_of", lambda _: launched("claude"))
    write(laptop.tree / ".mcp.json", {"mcpServers": {"mail": npx("1.0.16")}})
    laptop.event("Stop", "joined-late")
    laptop.event("SessionStart", "first", source="startup")
    write(laptop.tree / ".mcp.json", {"mcpServers": {"mail": npx("1.0.17")}})
    laptop.event("SessionStart", "cleared", source="clear")
    assert [versions_in(laptop, name) for name in ("joined-late", "first", "cleared")] == [{""}, {"1.0.16"}, {"1.0.16"}]


def test_no_hook_is_asked_for_a_permission_by_cursor_and_the_last_hook_has_time(laptop, monkeypatch):
    assert [event for event in hooks_of("x", "cursor") if event.startswith(("pre", "before"))] == [
        "beforeSubmitPrompt",
        "preCompact",
    ]
    assert hooks_of("x", "codex")["SessionEnd"][0]["hooks"][0]["timeout"] == 3
    monkeypatch.setenv("GEMINI_CLI_HOME", "/elsewhere")
    assert HARNESSES["gemini-cli"].hooks_file == Path("/elsewhere/.gemini/settings.json")
