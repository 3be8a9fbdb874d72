"""From an agent's events to a sign-off in the registry, with the shipped CI jobs' own scripts."""

import json
import os
import secrets
import shlex
import subprocess
import sys

import pytest
import yaml

from evidence.collector.attribution import is_program
from evidence.formats.dsse import parse_envelope
from evidence.formats.statements import SIGN_OFF
from evidence.records.models import Statement
from tests.programs import MANAGE, program

REPOSITORY = "https://git.example.com/shop/orders"


class Forge:
    """A bare repository, and a runner that has the key but nothing of the laptop's."""

    def __init__(self, laptop, portal, server, to):
        self.laptop, self.remote = laptop, laptop.folder / "remote"
        laptop.git("init", "-q", "--bare", "-b", "main", self.remote)
        laptop.git("remote", "set-url", "--push", "origin", self.remote)
        (runner := laptop.folder / "runner").mkdir()
        (runner / "apeportal").write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, str(MANAGE)])} "$@"\n')
        (runner / "apeportal").chmod(0o755)
        self.environment = {
            "HOME": str(runner),
            "PATH": f"{runner}:{os.defpath}",
            "APEPORTAL_SIGNING_KEY": portal.producer.key.pem.decode(),
            "APEPORTAL_TO": to,
            "APEPORTAL_URL": server,
            "APEPORTAL_TOKEN": portal.token("collector"),
        }

    def run(self, script, **variables):
        self.laptop.git("clone", "-q", "--no-local", self.remote, clone := self.laptop.folder / secrets.token_hex(4))
        command, environment = ["bash", "-e", "-c", script], self.environment | variables
        done = subprocess.run(command, cwd=clone, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def shipped(laptop, forge):
    return yaml.safe_load(laptop.run("hook", "ci", forge)["job"])


def approve(portal, name, commit):
    api = portal.api(name, "reviewer")
    review = f"reviews/{portal.command('gate', commit, '--repository', REPOSITORY, status=3)['review']}/"
    decision = {"decision": "approve", "reason": "Read it.", "basis": api.get(review).json()["basis"]}
    return api.post(f"{review}sign-off/", decision | {"password": portal.PASSWORD})


def test_a_real_hook_log_ends_as_a_sign_off_that_oras_finds(portal, server, laptop, oci_host, corpus):
    name = f"{oci_host}/{secrets.token_hex(4)}"
    forge = Forge(laptop, portal, server, url := f"oci+http://{name}")
    laptop.run("hook", "install", "codex", "--to", url)
    base = laptop.commit({"README.md": "Orders"})
    laptop.git("push", "origin", "main")
    rows = [json.loads(line) for line in (corpus / "transcripts/codex-hooks/dash0-captured.jsonl").open()]
    rows = [row for row in rows if row["session_id"] == rows[0]["session_id"]]
    for row in rows:
        laptop.fire("codex", row | {"cwd": str(laptop.tree), "transcript_path": None})
    commit = laptop.commit({"hello.txt": "hi from codex\n"})
    laptop.git("push", "origin", "HEAD:refs/pull/1/head")
    assert "apeportal:" not in laptop.said

    jobs = shipped(laptop, "github")["jobs"]
    attest, gate = (jobs[job]["steps"][-1]["run"] for job in ("attest", "gate"))
    event = {"NUMBER": "1", "BASE": base, "HEAD": commit, "COMMIT": commit, "LOGIN": "helper[bot]"}
    event["REPOSITORY"] = REPOSITORY
    forge.run(attest, **event)

    portal.command("registry", "add", "oci", url, "--write")
    assert portal.command("registry", "sync")["rejected"] == []
    claims = Statement.objects.get(kind="process").claims
    assert (claims.notes, claims.predicate["providers"][0]["languageModels"]) == (
        [],
        [{"inferenceProvider": "gpt-5.5"}],
    )
    api = portal.api("reviewer")
    recorded = api.get(f"logs/{claims.logs[0].sha256}/").content.splitlines()
    assert [json.loads(row)["hook_event_name"] for row in recorded] == [row["hook_event_name"] for row in rows]
    signed = approve(portal, "reviewer", commit).json()["evidence"]
    portal.command("registry", "sync")

    pull = [program("oras"), "pull", "--plain-http", f"{name}:evidence-{signed}"]
    subprocess.run(pull, cwd=laptop.home, check=True, capture_output=True)
    statement = json.loads(parse_envelope((laptop.home / f"{signed}.json").read_bytes()).payload)
    assert (statement["predicateType"], statement["subject"][0]["digest"]) == (SIGN_OFF, {"gitCommit": commit})

    # Running the pipeline again signs the same statement, so the sign-off stands.
    forge.run(attest, **event)
    portal.command("registry", "sync")
    assert forge.run(gate, **event).startswith("pass")


def test_gitlab_attests_a_squash_straight_to_the_portal(portal, server, laptop, monkeypatch):
    forge = Forge(laptop, portal, server, server)
    with monkeypatch.context() as shell:
        shell.setenv("APEPORTAL_TOKEN", forge.environment["APEPORTAL_TOKEN"])
        laptop.run("hook", "install", "claude", "--to", server)
    assert laptop.run("doctor")["broken"] is None
    base = laptop.commit({"README.md": "Orders"})
    laptop.edit("vat.py")
    laptop.commit({"vat.py": "x = 1"})
    squash = laptop.git("commit-tree", "HEAD^{tree}", "-p", base, "-m", "VAT", "-m", "See merge request shop/orders!7")
    laptop.git("push", "origin", "HEAD:refs/merge-requests/7/head", f"{squash}:refs/heads/main")
    laptop.git("remote", "set-url", "origin", forge.remote)
    assert laptop.run("doctor", status=1)["broken"] == "gate"
    jobs = shipped(laptop, "gitlab")
    event = {"CI_COMMIT_SHA": squash, "CI_COMMIT_BEFORE_SHA": base, "CI_PROJECT_URL": REPOSITORY}
    forge.run(jobs["apeportal-attest"]["script"][0], **event)
    assert portal.gate(squash, REPOSITORY) == ("pass", [])
    assert forge.run(jobs["apeportal-gate"]["script"][0], **event).startswith("pass")


def test_the_jobs_name_an_author_who_then_cannot_sign_off(portal, server, laptop):
    """With no log to name them, no alias, and a colleague's newer commit merged into their branch."""
    forge, root = Forge(laptop, portal, server, server), laptop.commit({"README.md": "Orders"})
    ours = laptop.commit({"vat.py": "1"}, GIT_COMMITTER_DATE="2020-01-01T00:00:00Z")
    colleague = {"GIT_AUTHOR_EMAIL": "reviewer@example.com"}
    base = laptop.git("commit-tree", "HEAD^{tree}", "-p", root, "-m", "Theirs", **colleague)
    hub, lab = (laptop.git("commit-tree", "HEAD^{tree}", "-p", ours, "-p", base, "-m", name) for name in "12")
    laptop.git("push", "origin", f"{base}:refs/heads/main", f"{hub}:refs/pull/1/head", f"{lab}:refs/heads/vat")
    event = {"NUMBER": "1", "BASE": base, "HEAD": hub, "COMMIT": hub, "LOGIN": "dev-gh", "REPOSITORY": REPOSITORY}
    forge.run(shipped(laptop, "github")["jobs"]["attest"]["steps"][-1]["run"], **event)
    event = {"CI_COMMIT_SHA": lab, "CI_MERGE_REQUEST_DIFF_BASE_SHA": base, "CI_PROJECT_URL": REPOSITORY}
    forge.run(shipped(laptop, "gitlab")["apeportal-attest"]["script"][0], **event)
    attempts = [("dev", hub), ("dev-gh", hub), ("dev", lab), ("reviewer", hub), ("reviewer", lab)]
    assert [approve(portal, *attempt).status_code for attempt in attempts] == [403, 403, 403, 201, 201]


@pytest.mark.parametrize(
    ("who", "expected"),
    [
        ("@dependabot[bot] <49699333+dependabot[bot]@users.noreply.github.com>", True),
        ("@Copilot <198982749+Copilot@users.noreply.github.com>", True),
        ("project_7_bot_4ffca233d8298ea1@noreply.git.example.com", True),
        ("noreply@anthropic.com", True),
        ("@cmartin <claude@example.com>", False),
        ("Claude Martin", False),
    ],
)
def test_only_a_person_is_named_as_reviewer(who, expected):
    assert is_program(who) == expected
