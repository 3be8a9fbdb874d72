"""Managed settings, in a scratch folder that stands for the machine's root, and what `doctor` says of hooks."""

import json
import os
import stat
import subprocess
import tomllib

import pytest

from evidence.collector.harnesses import HARNESSES
from evidence.collector.managed import managed_file
from tests.harnesses.switches import SWITCHES, throw


@pytest.fixture
def root(laptop, monkeypatch):
    monkeypatch.setenv("APEPORTAL_SYSTEM_ROOT", str(root := laptop.folder / "root"))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    laptop.git("init", "-q", "--bare", remote := laptop.folder / "remote")
    laptop.git("config", f"url.{remote}.insteadOf", laptop.git("config", "remote.origin.url"))
    return root


def join(laptop, *words, pattern="git.example.com/shop", **options):
    return laptop.run("fleet", "install", "--to", laptop.store, "--repository", pattern, *words, **options)


def fire(folder, event="SessionStart", session="s1", **fields):
    """Runs the managed hook's command, as Claude Code would."""
    [group] = json.loads(managed_file("claude-code").read_text())["hooks"][event]
    payload = json.dumps({"session_id": session, "cwd": str(folder), "hook_event_name": event} | fields)
    done = subprocess.run(group["hooks"][0]["command"], shell=True, input=payload, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def about_harnesses(laptop, status):
    return [link for link in laptop.run("doctor", status=status)["links"] if link["link"] == "harnesses"]


def trust_in_codex(monkeypatch):
    monkeypatch.setattr("evidence.collector.obstacles._is_trusted_by_codex", lambda *_: True)


def test_only_the_organisations_clones_are_recorded(laptop, root):
    join(laptop)
    clones = {
        "private": ["https://git.example.com/shopping/diary"],
        "fork": ["git@git.example.com:dev/orders.git", "git@git.example.com:Shop/orders.git"],
    }
    for name, remotes in clones.items():
        laptop.git("init", "-q", laptop.folder / name)
        for label, url in zip(("origin", "upstream"), remotes, strict=False):
            laptop.git("remote", "add", label, url, cwd=laptop.folder / name)
        fire(laptop.folder / name, session=name)
    assert [(row["session_id"], row["apeportal"]["repository"]) for row in laptop.rows()] == [
        ("fork", "git.example.com/shop/orders")
    ]
    assert not (laptop.folder / "private/.git/hooks/post-commit").exists()

    fire(laptop.tree)
    fire(laptop.tree, "PreToolUse", tool_name="Write", tool_input={"file_path": "vat.py", "content": "x = 1"})
    laptop.commit({"vat.py": "x = 1"})
    laptop.run("hook", "send")
    assert "Logs bound to HEAD: 1." in [link["message"] for link in laptop.run("doctor")["links"]]


def test_the_fleet_file_outranks_a_users_settings_and_its_changes_reach_each_clone(laptop, root):
    laptop.run("hook", "install", "claude", "--to", laptop.folder / "mine", "--no-mask-secrets")
    join(laptop)
    for undo in (["hook", "uninstall"], ["hook", "install", "claude", "--to", laptop.folder / "mine"]):
        fire(laptop.tree)
        recorded = laptop.state.repository_at(laptop.tree)
        assert (recorded.to, recorded.masks) == (laptop.store.as_uri(), True)
        laptop.run(*undo)
    fire(laptop.tree)
    join(laptop, pattern="git.example.com/other")
    fire(laptop.tree, session="later")
    assert laptop.state.repository_at(laptop.tree) is None
    assert "later" not in {row["session_id"] for row in laptop.rows()}


def test_a_fleets_token_reaches_each_user(laptop, root, portal, server, monkeypatch):
    with monkeypatch.context() as shell:
        shell.setenv("APEPORTAL_TOKEN", portal.token("collector"))
        laptop.run("fleet", "install", "--to", server, "--repository", "git.example.com")
    fire(laptop.tree)
    laptop.run("hook", "send", "--all")
    assert "dev@example.com" in portal.pages("admin").get("/fleet/").text


@pytest.mark.parametrize(
    "requirements",
    [
        "",
        '# Ours\nallowed_sandbox_modes = ["read-only"]\n',
        "[features]\napps = false  # why\n\n[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ntype = 'command'\ncommand = 'true'\n",
        "features.hooks = true\n",
    ],
)
def test_an_administrators_own_settings_survive_and_everyone_can_read_ours(laptop, root, requirements):
    theirs = {"codex": requirements, "cursor": '{\n  "version": 1,\n  "hooks": {\n    "stop": []\n  }\n}\n'}
    for name, content in theirs.items():
        managed_file(name).parent.mkdir(parents=True)
        managed_file(name).write_text(content)
    before = os.umask(0o077)
    try:
        join(laptop)
        written = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
        join(laptop)
    finally:
        os.umask(before)
    assert written == {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
    assert len(written) == len(HARNESSES) + 1
    assert [path for path in root.rglob("*") if not path.stat().st_mode & stat.S_IROTH] == []
    codex = tomllib.loads(managed_file("codex").read_text())
    assert (codex["features"]["hooks"], set(codex["hooks"])) == (True, set(HARNESSES["codex"].events.split()))

    laptop.run("fleet", "uninstall")
    assert managed_file("codex").read_text() == requirements
    assert [path for path in root.rglob("*") if path.is_file() and b"entry.py" in path.read_bytes()] == []


@pytest.mark.parametrize("requirements", ["[features]\nhooks = false\n", "features = {apps = true}\n", "[torn"])
def test_requirements_that_cannot_take_the_hooks_are_left_alone(laptop, root, requirements):
    managed_file("codex").parent.mkdir(parents=True)
    managed_file("codex").write_text(requirements)
    answer = join(laptop, status=2)
    assert ("left alone" in answer["problems"][0], len(answer["files"])) == (True, len(HARNESSES) - 1)
    assert managed_file("codex").read_text() == requirements


def test_a_bad_pattern_writes_nothing(laptop, root):
    assert "needs its host" in join(laptop, pattern="shop/orders", status=2)["error"]
    assert not root.exists()


@pytest.mark.parametrize("case", SWITCHES)
def test_doctor_names_what_keeps_a_hook_from_running(laptop, root, case, monkeypatch):
    switch = SWITCHES[case]
    trust_in_codex(monkeypatch)
    HARNESSES[switch.harness].folder.mkdir()
    if switch.harness == "gemini-cli":
        (laptop.home / ".gemini/trustedFolders.json").write_text(json.dumps({str(laptop.folder): "TRUST_FOLDER"}))
    join(laptop) if switch.is_managed else laptop.install(switch.harness)
    throw(switch, home=laptop.home, tree=laptop.tree, root=root)
    for name, value in switch.environment.items():
        monkeypatch.setenv(name, value)
    [link] = about_harnesses(laptop, status=1 if switch.remedy else 0)
    assert link["state"] == ("broken" if switch.remedy else "ok")
    assert switch.remedy in link["message"]


def test_codex_must_have_trusted_the_hook_as_it_now_is(laptop, root):
    laptop.install("codex")
    assert "/hooks" in about_harnesses(laptop, status=1)[0]["message"]


def test_a_folder_that_has_moved_or_a_program_that_is_gone_is_broken(laptop, root, monkeypatch):
    laptop.install("claude", "gemini")
    with monkeypatch.context() as shell:
        shell.setenv("GEMINI_CLI_HOME", str(laptop.folder / "elsewhere"))
        claude, gemini = about_harnesses(laptop, status=1)
        assert (claude["state"], gemini["state"], "GEMINI_CLI_HOME" in gemini["message"]) == ("ok", "broken", True)
    settings = HARNESSES["claude-code"].hooks_file
    settings.write_text(settings.read_text().replace("/evidence/collector/", "/uninstalled/evidence/collector/"))
    assert "is gone" in about_harnesses(laptop, status=1)[0]["message"]
