"""From an agent's events to a sign-off in the registry, with the shipped CI jobs' own scripts."""

import json
import secrets
import subprocess

import pytest

from evidence.collector.authors import is_program
from evidence.formats.dsse import parse_envelope
from evidence.formats.statements import SIGN_OFF
from evidence.records.models import Statement
from tests.programs import program
from tests.runners import REPOSITORY, Runner, merge_request, pull_request

PULL = "pull_request_target"


def runner_for(laptop, portal, server, to):
    laptop.git("init", "-q", "--bare", "-b", "main", remote := laptop.folder / "remote")
    laptop.git("config", f"url.{remote}.insteadOf", laptop.git("config", "remote.origin.url"))
    return Runner(laptop.folder, remote, portal.producer.key.pem.decode(), to, server, portal.token("collector"))


def approve(portal, name, commit):
    api = portal.api(name, "reviewer")
    review = f"reviews/{portal.command('gate', commit, '--repository', REPOSITORY, status=3)['review']}/"
    decision = {"decision": "approve", "reason": "Read it.", "basis": api.get(review).json()["basis"]}
    return api.post(f"{review}sign-off/", decision | {"password": portal.PASSWORD})


def test_a_real_hook_log_ends_as_a_sign_off_that_oras_finds(portal, server, laptop, oci_host, corpus):
    name = f"{oci_host}/{secrets.token_hex(4)}"
    forge = runner_for(laptop, portal, server, url := f"oci+http://{name}")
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

    event = pull_request(base, commit, login="helper[bot]")
    forge.github("attest", PULL, event)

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
    forge.github("attest", PULL, event)
    portal.command("registry", "sync")
    assert forge.github("gate", PULL, event).startswith("pass")


def test_gitlab_attests_a_squash_straight_to_the_portal(portal, server, laptop, monkeypatch):
    forge = runner_for(laptop, portal, server, server)
    with monkeypatch.context() as shell:
        shell.setenv("APEPORTAL_TOKEN", forge.secrets["APEPORTAL_TOKEN"])
        laptop.run("hook", "install", "claude", "--to", server)
    assert laptop.run("doctor")["broken"] is None
    base = laptop.commit({"README.md": "Orders"})
    laptop.edit("vat.py")
    laptop.commit({"vat.py": "x = 1"})
    squash = laptop.git("commit-tree", "HEAD^{tree}", "-p", base, "-m", "VAT", "-m", "See merge request shop/orders!7")
    laptop.git("push", "origin", "HEAD:refs/merge-requests/7/head", f"{squash}:refs/heads/main")
    assert laptop.run("doctor", status=1)["broken"] == "gate"
    event = {"CI_COMMIT_SHA": squash, "CI_COMMIT_BEFORE_SHA": base}
    forge.gitlab("apeportal-merged", **event)
    assert portal.gate(squash, REPOSITORY) == ("pass", [])
    assert forge.gitlab("apeportal-gate", **event).startswith("pass")


def test_the_jobs_name_an_author_who_then_cannot_sign_off(portal, server, laptop):
    """With no log to name them, no alias, and a colleague's newer commit merged into their branch."""
    forge, root = runner_for(laptop, portal, server, server), laptop.commit({"README.md": "Orders"})
    ours = laptop.commit({"vat.py": "1"}, GIT_COMMITTER_DATE="2020-01-01T00:00:00Z")
    colleague = {"GIT_AUTHOR_EMAIL": "reviewer@example.com"}
    base = laptop.git("commit-tree", "HEAD^{tree}", "-p", root, "-m", "Theirs", **colleague)
    hub, lab = (laptop.git("commit-tree", "HEAD^{tree}", "-p", ours, "-p", base, "-m", name) for name in "12")
    laptop.git("push", "origin", f"{base}:refs/heads/main", f"{hub}:refs/pull/1/head", f"{lab}:refs/heads/vat")
    forge.github("attest", PULL, pull_request(base, hub))
    forge.gitlab("apeportal-attest", **merge_request(base, lab))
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
