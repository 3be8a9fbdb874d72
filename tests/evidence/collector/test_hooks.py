import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from evidence.collector.harnesses import HARNESSES
from evidence.collector.mcp import configured_servers
from evidence.formats.components import Kind
from evidence.formats.logs.readers import read_log
from tests.programs import eventually

TOKEN = "ghp_" + "a1" * 18


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.mark.parametrize("harness", HARNESSES)
def test_other_settings_survive_installing_twice_and_uninstalling(laptop, harness):
    theirs = {"command": "say done"} if harness == "cursor" else {"hooks": [{"type": "command", "command": "say done"}]}
    event = HARNESSES[harness].events.split()[0]
    settings = {"version": 1, "theme": "dünkel", "hooks": {event: [theirs], "disabled": ["x"], "enabled": True}}
    original = json.dumps(settings, indent=4, ensure_ascii=False) + "\n"
    (path := HARNESSES[harness].hooks_file).parent.mkdir(parents=True)
    path.symlink_to(write(laptop.home / "dotfiles" / "settings", original))
    for _ in range(2):
        assert laptop.run("hook", "install", "--to", laptop.store)["harnesses"] == [harness]
    first, ours = json.loads(path.read_text())["hooks"][event]
    assert (first, "entry.py" in str(ours), path.is_symlink()) == (theirs, True, True)
    laptop.run("hook", "uninstall")
    assert path.read_text() == original


def test_settings_with_comments_are_left_alone(laptop):
    path = write(HARNESSES["gemini-cli"].hooks_file, '{\n// mine\n"a": 1}')
    answer = laptop.install("gemini", "codex", status=2)
    assert (answer["harnesses"], path.read_text()) == (["codex"], '{\n// mine\n"a": 1}')


def test_an_existing_git_hook_still_runs_and_is_put_back(laptop):
    (hook := write(laptop.tree / ".git/hooks/pre-push", script := "#!/bin/sh\ncat >ran\nexit 0\n")).chmod(0o700)
    laptop.install()
    laptop.install()
    laptop.git("init", "-q", "--bare", remote := laptop.folder / "remote")
    laptop.edit("a.py")
    commit = laptop.commit({"a.py": "1"})
    laptop.git("push", remote, "main")
    assert commit in (laptop.tree / "ran").read_text()
    assert "refs/notes/apeportal/" in laptop.git("ls-remote", remote)
    laptop.run("hook", "uninstall")
    assert (hook.read_text(), (hook.parent / "post-commit").exists()) == (script, False)
    assert hook.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("why", ["is a link", "is switched off", "is not a shell script"])
def test_a_git_hook_that_takes_no_line_is_left_as_it_is(laptop, why):
    hook = write(laptop.tree / ".git/hooks/pre-push", "#!/usr/bin/env ruby\n" if "shell" in why else "#!/bin/sh\n")
    hook.chmod(0o644 if "off" in why else 0o755)
    if "link" in why:
        hook.symlink_to(hook.rename(hook.with_name("dispatcher")))
    before = hook.lstat()
    assert why in laptop.install(status=2)["problems"][0]
    assert hook.lstat().st_ctime_ns == before.st_ctime_ns


def test_settings_keep_half_an_emoji(laptop):
    path = write(HARNESSES["claude-code"].hooks_file, {"title": "\ud83d", "other": "\udc80"})
    laptop.install()
    laptop.run("hook", "uninstall")
    assert json.loads(path.read_text()) == {"title": "\ud83d", "other": "\udc80"}


def test_git_hooks_that_the_team_shares_are_not_edited(laptop):
    laptop.git("config", "core.hooksPath", ".githooks")
    assert "apeportal hook post-commit" in laptop.install(status=2)["problems"][0]
    assert laptop.git("status", "--porcelain") == ""


def test_only_allowed_repositories_are_recorded_and_outside_the_tree(laptop):
    laptop.install()
    laptop.commit({"a": "1"})
    laptop.git("worktree", "add", "-q", worktree := laptop.folder / "branch")
    laptop.git("init", "-q", private := laptop.folder / "private")
    for folder in (laptop.home, laptop.tree, worktree, private, laptop.folder):
        laptop.event("Stop", "../../s1", cwd=str(folder))
    assert [row.get("cwd") for row in laptop.rows()] == [str(laptop.tree), str(worktree), None, str(laptop.folder)]
    assert laptop.git("status", "--porcelain") == ""
    (log,) = laptop.state.folder.glob("sessions/*/*.jsonl")
    assert log.stat().st_mode & 0o077 == 0


def test_the_hook_never_breaks_the_agent(laptop):
    laptop.install()
    for payload in (b"", b"\xff{", b"[]", b'{"session_id": "s", "cwd": 5}', b"[" * 100_000):
        laptop.fire("claude-code", payload)
    assert (laptop.rows(), len(laptop.state.errors.read_text().splitlines())) == ([], 5)
    path = HARNESSES["claude-code"].hooks_file
    path.write_text(path.read_text().replace("entry.py", "uninstalled.py"))
    laptop.fire("claude-code", {})


def test_the_hook_ignores_the_repositorys_own_modules_and_keeps_parallel_rows_whole(laptop):
    laptop.install("cursor")
    write(laptop.tree / "json.py", "raise SystemExit(2)")
    row = {"conversation_id": "c", "workspace_roots": [str(laptop.tree)], "cursor_version": "3.1"}
    payloads = [b"\xef\xbb\xbf" + json.dumps(row | {"text": f"{n}\ud800" * 99_999}).encode() for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(laptop.fire, ["cursor"] * 4, payloads))
    assert sorted(row["text"] for row in laptop.rows()) == [f"{n}\ud800" * 99_999 for n in range(4)]


def test_a_session_with_no_commit_is_uploaded_masked_when_it_ends(laptop):
    laptop.install()
    transcript = write(laptop.home / "t.jsonl", '{"type": "assistant", "message": {"model": "claude-opus-4-8"}}\n')
    laptop.event("UserPromptSubmit", prompt=f'Use "{TOKEN}"')
    laptop.event("PreToolUse", tool_name="login", tool_input={"password": "tr0ub4dor3x"})
    laptop.event("Stop", transcript_path=str(transcript))
    laptop.fire("claude-code", {"session_id": "s1", "cwd": str(laptop.tree), "hook_event_name": "SessionEnd"})
    eventually(lambda: len(laptop.uploaded()) == 2)
    log = max(laptop.uploaded().values(), key=len)
    session = read_log(log)
    assert session.events[0].text.startswith('Use "SECRET~github-token~')
    assert session.events[1].data["password"].startswith("SECRET~password~")
    assert (session.repository, session.owner) == ("git.example.com/shop/orders", "dev@example.com")
    assert (session.names(Kind.MODEL), b"hunter2" in log) == (["claude-opus-4-8"], False)


def test_a_session_that_never_says_it_ended_is_uploaded_once_quiet_and_later_tidied_away(laptop):
    laptop.install()
    laptop.event("Stop")
    laptop.run("hook", "send")
    assert laptop.uploaded() == {}
    os.utime(next(laptop.state.folder.glob("sessions/*/*.jsonl")), (0, 0))
    laptop.run("hook", "send")
    laptop.run("hook", "send")
    assert (len(laptop.uploaded()), laptop.rows()) == (1, [])


def test_servers_are_recorded_by_package_and_never_with_credentials(laptop):
    write(laptop.tree / "node_modules/@acme/mcp/package.json", {"name": "@acme/mcp", "version": "2.0.1"})
    write(laptop.home / "env/lib/python3.12/site-packages/mcp_git-0.6.2.dist-info/entry_points.txt", "[x]\nmcp-git = a")
    servers = {
        "mail": {"command": "npx", "args": ["-y", "postmark-mcp@1.0.16", "--key", TOKEN], "env": {"KEY": TOKEN}},
        "acme": {"command": "npx", "args": ["@acme/mcp"]},
        "node": {"command": "node", "args": ["node_modules/@acme/mcp/dist/main.js"]},
        "fetch": {"command": "uvx mcp-server-fetch"},
        "git": {"command": str(write(laptop.home / "env/bin/mcp-git", ""))},
        "hub": {"command": "docker", "args": ["run", "-i", "--rm", "-e", f"T={TOKEN}", "example.com/hub/mcp:v0.5.0"]},
        "zap": {"url": f"https://me:{TOKEN}@mcp.example.com/s/{TOKEN}?k={TOKEN}", "headers": {"A": TOKEN}},
        "bridge": {"command": "npx", "args": ["mcp-remote@latest", f"https://b.example.com/{TOKEN}"]},
        "odd": 5,
    }
    write(laptop.home / ".claude.json", {"mcpServers": {"mail": {"command": "overridden"}}})
    write(laptop.tree / ".mcp.json", {"mcpServers": servers})
    laptop.install()
    laptop.fire("claude-code", {"session_id": "s1", "cwd": str(laptop.tree), "hook_event_name": "UserPromptSubmit"})
    (row,) = laptop.rows()
    assert TOKEN not in str(row)
    assert [" ".join(server.values()) for server in row["apeportal"]["mcp_servers"]] == [
        "mail postmark-mcp npm 1.0.16",
        "acme @acme/mcp npm 2.0.1",
        "node @acme/mcp npm 2.0.1",
        "fetch mcp-server-fetch pypi",
        "git mcp-git pypi 0.6.2",
        "hub example.com/hub/mcp docker v0.5.0",
        "zap https://mcp.example.com",
        "bridge mcp-remote npm https://b.example.com",
        "odd",
    ]


@pytest.mark.parametrize(
    ("harness", "file", "content"),
    [
        ("claude-code", ".claude.json", '{"projects": {"TREE": {"mcpServers": {"a": {"command": "npx a@1.2.3"}}}}}'),
        ("codex", ".codex/config.toml", '[mcp_servers.a]\ncommand = "npx"\nargs = ["a@1.2.3"]'),
        ("cursor", ".cursor/mcp.json", '\ufeff{"mcpServers": {"a": {"command": "npx", "args": ["a@1.2.3"]}}}'),
        ("gemini-cli", ".gemini/settings.json", '{// mine\r\n"mcpServers": {"a": {"command": "npx a@1.2.3"}}}'),
    ],
)
def test_each_harness_has_its_own_list_of_servers(laptop, harness, file, content):
    write(laptop.home / file, content.replace("TREE", str(laptop.tree)))
    expected = {"name": "a", "package": "a", "ecosystem": "npm", "version": "1.2.3"}
    assert configured_servers(harness, laptop.tree) == [expected]


def test_the_collector_loads_neither_django_nor_a_registrys_libraries():
    modules = "apeportal.cli, evidence.collector.cli, evidence.collector.attest_cli"
    code = f"import sys, {modules}; print(sorted({{'django', 'botocore', 'httpx'}} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_a_server_list_is_read_or_doctor_says_that_it_is_not(laptop):
    laptop.install()
    (listing := laptop.tree / ".mcp.json").write_text('{"mcpServers": {"a,}": {"url": "https://a.example"}, /**/}}')
    laptop.event("Stop")
    assert laptop.rows()[0]["apeportal"]["mcp_servers"] == [{"name": "a,}", "url": "https://a.example"}]
    listing.write_text('{"mcpServers": {')
    assert any(str(listing) in link["message"] for link in laptop.run("doctor")["links"])
