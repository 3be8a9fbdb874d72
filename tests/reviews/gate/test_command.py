import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from evidence.collector.gate_client import RemoteGate
from evidence.runtime.findings import MESSAGES
from reviews.gate import cli
from reviews.gate.findings import PENDING
from reviews.policies.builtin_rules import READY
from reviews.policies.fixed_checks import FIXED_RULES, RESERVED_NAMES
from reviews.policies.policy import read_policy
from tests.portal import a_run
from tests.programs import MANAGE, Installation, program
from tests.reviews.desk_support import REPOSITORY, Listener, Reviewer

ROOT = Path(MANAGE).parent


@pytest.fixture
def git(tmp_path, monkeypatch):
    """Runs git in a new repository, which is also the working folder, and returns its HEAD."""
    (folder := tmp_path / "repository").mkdir()
    monkeypatch.chdir(folder)

    def run(*words):
        subprocess.run(
            ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *words], check=True, capture_output=True
        )
        return subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()

    run("init")
    return run


def commits(git, count):
    return [git("commit", "--allow-empty", "-m", str(number)) for number in range(count)]


def test_a_range_takes_the_worst_verdict_of_its_commits(portal, git, tmp_path, monkeypatch):
    base, first, second = commits(git, 3)
    portal.commit(commit=second)
    answer = portal.command("gate", "--range", f"{base}..HEAD", status=1)
    assert [(each["subject"], each["verdict"]) for each in answer["commits"]] == [(first, "block"), (second, "pass")]
    portal.commit(commit=first, reviewers=None)
    portal.command("gate", "--range", f"{base}..HEAD", status=3)
    portal.command("gate", "--range", f"{first}..HEAD")
    for span, cause in ((f"HEAD..{base}", "no commits"), ("HEAD", "BASE..HEAD"), ("--all..x", "git:")):
        assert cause in portal.command("gate", f"--range={span}", status=2)["error"]
    git("clone", "--depth=2", f"file://{Path.cwd()}", tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    assert "shallow" in portal.command("gate", "--range", "HEAD~1..HEAD", status=2)["error"]


def test_a_remote_gate_needs_no_django_and_no_data_folder(portal, server, tmp_path):
    commit, home = portal.commit(reviewers=None), tmp_path / "elsewhere"
    remote = Installation(home, APEPORTAL_TOKEN=portal.token("collector"), PYTHONPROFILEIMPORTTIME="1")
    done = remote.run("gate", commit.upper(), "--url", f"{server}/w/default/", status=3)
    assert "names no reviewer" in done.stdout and f"{server}/w/default/reviews/" in done.stdout
    assert "httpx" in done.stderr and "django" not in done.stderr and not home.exists()


def test_waiting_ends_with_the_decision_and_never_with_a_pass_by_default(portal, server, monkeypatch):
    commit, reviewer = portal.commit(reviewers=None), Reviewer(portal)
    remote = ("--url", server, "--token", portal.token("collector"))
    assert portal.command("gate", commit, *remote, "--wait", 0.05, status=3)["verdict"] == "escalate"
    assert portal.command("gate", "refs/heads/main", *remote, status=1)["reasons"][0]["rule"] == "full-digest"
    assert "403" in portal.command("gate", commit, *remote, "--input", status=2)["error"]
    assert "401" in portal.command("gate", commit, *remote[:3], "wrong", "--wait", 600, status=2)["error"]
    asks, ask = [], RemoteGate.ask

    def ask_and_then_decide(client, subject):
        asks.append(answer := ask(client, subject))
        if len(asks) == 2:
            reviewer.decide(commit)
        return answer

    monkeypatch.setattr(RemoteGate, "ask", ask_and_then_decide)
    monkeypatch.setattr(cli, "POLL_SECONDS", 0)
    assert portal.command("gate", commit, *remote, "--wait", 600)["approvers"] == ["reviewer"]
    assert len(asks) == 3


def test_only_a_verdict_from_the_portal_is_a_pass(portal, monkeypatch):
    monkeypatch.setattr(cli, "POLL_SECONDS", 0)
    with Listener() as other:
        words = ("gate", "c" * 40, "--url", other.url, "--token", "token")
        for answer in ((200, {}, "Welcome"), (200, {}, {"ok": True}), (302, {"Location": "/"}, {}), (503, {}, {})):
            other.answers = [answer]
            portal.command(*words, status=2)
        other.answers = [(503, {}, {}), (200, {}, {"verdict": "block", "reasons": []})]
        portal.command(*words, "--wait", 600, status=1)
    assert "could not be reached" in portal.command(*words, status=2)["error"]
    portal.command("gate", "c" * 40, "--url", "", "--token", "token", status=2)


@pytest.mark.parametrize("forge", ["github", "gitlab"])
def test_the_documented_job_asks_about_each_commit(portal, server, git, forge):
    job = yaml.safe_load((ROOT / f"examples/gate/{forge}.yml").read_text())
    step = job["jobs"]["gate"]["steps"][-1]["run"] if forge == "github" else job["apeportal"]["script"][-1]
    base, *branch = commits(git, 3)
    for commit in branch:
        portal.commit(commit=commit)
    git("remote", "add", "origin", ".")
    git("update-ref", "refs/pull/1/head", "HEAD")
    variables = {
        "github": {
            "BASE": base,
            "HEAD": branch[-1],
            "NUMBER": "1",
            "QUEUE": "",
            "REPOSITORY": f"https://{REPOSITORY}",
        },
        "gitlab": {
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
            "CI_COMMIT_SHA": branch[-1],
            "CI_MERGE_REQUEST_PROJECT_URL": f"https://{REPOSITORY}",
        },
    }[forge] | {"PORTAL": server, "APEPORTAL_TOKEN": portal.token("collector")}
    script = f'apeportal() {{ "{sys.executable}" "{MANAGE}" "$@" --json; }}; {step}'
    done = subprocess.run(["sh", "-uc", script], env=os.environ | variables, capture_output=True, check=True)
    asked = [(answer["subject"], answer["repository"]) for answer in json.loads(done.stdout)["commits"]]
    assert asked == [(commit, REPOSITORY) for commit in branch]


def test_the_rego_example_runs_in_the_real_opa(portal):
    def allowed(commit):
        words = ["eval", "--fail", "--stdin-input", "--data", ROOT / "examples/gate/gate.rego", "data.apeportal.allow"]
        seen = json.dumps(portal.command("gate", commit, "--input"))
        return {0: True, 1: False}[subprocess.run([program("opa"), *words], input=seen, text=True).returncode]

    assert allowed(portal.commit(a_run(tool="mcp__GitHub__issues")))
    assert not allowed(portal.commit(a_run(tool="mcp__postmark__send")))
    assert not allowed("f" * 40)


def test_the_docs_name_every_rule_and_their_policy_is_valid():
    policies = (ROOT / "docs/policies.md").read_text()
    assert len(read_policy(re.search("```yaml\n(.*?)```", policies, re.DOTALL)[1].encode()).rules) == 2
    assert [name for name in READY if f"`{name}`" not in policies] == []
    assert [name for name in FIXED_RULES if f"`{name}`" not in policies] == []


def test_no_rule_of_a_policy_can_be_named_like_a_reason_of_the_gate():
    code = "".join(path.read_text() for app in ("gate", "policies") for path in (ROOT / "reviews" / app).glob("*.py"))
    names = set(re.findall(r'\b(?:Reason|_block|_escalate)\(\s*"([\w-]+)"', code))
    assert "incident" in names
    assert {*names, PENDING, *MESSAGES} <= RESERVED_NAMES
