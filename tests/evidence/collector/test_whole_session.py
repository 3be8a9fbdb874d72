"""What is uploaded of a session, and what is signed and judged where some of it is not known."""

import json

import pytest

from evidence.collector import tasks
from evidence.collector.recorder import record
from evidence.collector.state import State
from evidence.formats import json_records
from evidence.formats.logs import hooks
from evidence.formats.logs.readers import read_log
from evidence.formats.values import sha256
from reviews.policies.reasons import Reason
from reviews.policies.signed_decisions import SignedDecision
from tests.evidence.collector.conftest import AUTHOR
from tests.harnesses.machine import write
from tests.log_samples import claude_row, lines, tool_use

REPOSITORY = "git.example.com/shop/orders"
BY_CLOUD_AGENT = "Fix\n\nAgent-Logs-Url: https://example.com/sessions/1"


@pytest.fixture
def dev(laptop, monkeypatch):
    """Everything runs in this process."""
    monkeypatch.setattr(State, "start", lambda *_, **__: None)
    laptop.install()
    laptop.git("config", "core.hooksPath", "")
    laptop.commit({"README.md": "Orders"})
    laptop.transcript = laptop.home / "s1.jsonl"
    return laptop


def say(dev, words, folder=None, **more):
    with dev.transcript.open("ab") as file:
        file.write(lines(claude_row("user", words, sha256(words.encode()), cwd=str(folder or dev.tree), **more)))


def call(dev, folder, file="a.py"):
    arguments = {"tool_name": "Write", "tool_input": {"file_path": file, "content": "1"}}
    dev.event("PreToolUse", cwd=str(folder), transcript_path=str(dev.transcript), **arguments)


def commit(dev, file="a.py", message="Change"):
    dev.commit({file: "1"}, message)
    dev.run("hook", "bind")
    dev.run("hook", "send")


def verdict(portal, dev, *options):
    dev.key.write_bytes(portal.producer.key.pem)
    answer = dev.attest("--reviewer", AUTHOR, *options)
    portal.command("import", dev.store)
    return portal.gate(answer["commit"], REPOSITORY)


def everything(dev):
    return b"".join(dev.uploaded().values())


def test_a_log_without_its_beginning_says_so_and_escalates_unless_the_transcript_has_it(portal, dev):
    call(dev, dev.tree)
    commit(dev)
    (log,) = dev.uploaded().values()
    assert read_log(log).remarks == [hooks.LACKS_BEGINNING]
    assert verdict(portal, dev) == ("escalate", ["log-partial"])
    say(dev, "In the folder above", dev.folder)
    call(dev, dev.tree, "b.py")
    commit(dev, "b.py")
    assert (verdict(portal, dev), b"In the folder above" in everything(dev)) == (("pass", []), True)


@pytest.mark.parametrize("first", [("assistant", tool_use("Read")), ("user", "And now the tests")])
def test_a_transcript_that_has_lost_its_first_rows_escalates(portal, dev, first):
    dev.transcript.write_bytes(lines(claude_row(*first, "2", parentUuid="1")))
    assert verdict(portal, dev, dev.transcript) == ("escalate", ["log-partial"])


def test_a_session_whose_transcript_is_too_large_to_upload_escalates(portal, dev, monkeypatch):
    monkeypatch.setattr(json_records, "LARGEST_FILE", 10_000)
    dev.event("SessionStart", source="startup")
    say(dev, "Go on. " * 2000)
    call(dev, dev.tree)
    commit(dev)
    assert verdict(portal, dev) == ("escalate", ["log-partial"])


@pytest.mark.parametrize("by", ["hook", "hand"])
def test_a_secret_is_masked_in_its_sessions_other_files_where_nothing_marks_it(dev, by):
    say(dev, "DB_PASSWORD=tr0ub4dor3x")
    write(dev.home / "s1/tool-results/a.txt", "Signed in with tr0ub4dor3x")
    call(dev, dev.tree)
    commit(dev) if by == "hook" else dev.attest(dev.transcript)
    assert (b"Signed in with SECRET~" in everything(dev), b"tr0ub4dor3x" in everything(dev)) == (True, False)


def test_a_row_stays_as_it_was_sent_when_another_file_later_marks_a_secret_in_it(dev):
    say(dev, "Try tr0ub4dor3x")
    call(dev, dev.tree)
    commit(dev)
    first = dev.transcript.read_bytes()
    dev.event("UserPromptSubmit", prompt="password=tr0ub4dor3x")
    say(dev, "Again tr0ub4dor3x")
    dev.run("hook", "send", "--all")
    (longer,) = (log for log in dev.uploaded().values() if b"Again" in log)
    assert longer.startswith(first)
    assert b"tr0ub4dor3x" not in longer.removeprefix(first)


@pytest.mark.parametrize("when", ["before", "between"])
def test_work_in_a_repository_that_is_not_recorded_stays_here_and_leaves_a_gap(portal, dev, when):
    dev.git("init", "-q", private := dev.folder / "private")
    if when == "between":
        dev.event("SessionStart", source="startup")
    say(dev, "My diary", private)
    call(dev, private, "diary.md")
    call(dev, dev.tree)
    commit(dev)
    assert (verdict(portal, dev), b"diary" in everything(dev)) == (("escalate", ["log-partial"]), False)


def test_a_session_in_the_folder_above_is_uploaded_only_once_it_has_made_a_commit(dev):
    say(dev, "From above", dev.folder)
    call(dev, dev.folder, "other-orders/a.py")
    assert dev.rows() == []
    call(dev, dev.folder, "orders/a.py")
    dev.run("hook", "send", "--all")
    assert dev.uploaded() == {}
    commit(dev)
    assert b"From above" in everything(dev)


def test_half_a_row_waits_and_the_rest_goes_when_the_turn_and_the_session_end(dev):
    say(dev, "First")
    whole = dev.transcript.read_bytes()
    dev.transcript.write_bytes(whole + b'{"type": "us')
    call(dev, dev.tree)
    commit(dev)
    assert sha256(whole) in dev.uploaded()
    dev.transcript.write_bytes(whole)
    (log,) = dev.state.folder.glob("sessions/*/*.jsonl")
    sent = []
    for action in ("turn-end", "turn-end", "session-end"):
        say(dev, f"Row {len(sent)}")
        tasks.run(dev.state, action, str(log))
        sent.append(sha256(dev.transcript.read_bytes()) in dev.uploaded())
    assert sent == [True, False, True]


def test_with_gits_hooks_off_notes_still_go_where_the_agent_pushed_and_nowhere_else(dev):
    for name in ("fork", "upstream"):
        dev.git("init", "-q", "--bare", dev.folder / name)
        dev.git("remote", "add", name, dev.folder / name)
    dev.edit("a.py")
    pushed = dev.commit({"a.py": "1"})
    dev.git("push", "fork", "main")
    dev.git("update-ref", "-m", "fetch: fast-forward", "refs/remotes/upstream/main", pushed)
    (log,) = dev.state.folder.glob("sessions/*/*.jsonl")
    tasks.run(dev.state, "catch-up", str(log))
    assert pushed in dev.git("-C", dev.folder / "fork", "ls-tree", "-r", dev.git("config", "apeportal.notesRef"))
    assert dev.git("ls-remote", "upstream") == ""


@pytest.mark.parametrize(
    ("command", "hooks", "waits"),
    [
        ("git commit", ["post-commit"], False),
        ("git commit", [], True),
        ("git commit && git push", ["post-commit"], True),
        ("git commit && git push", ["post-commit", "pre-push"], False),
        ("git push && git commit", ["pre-push"], True),
    ],
)
def test_the_agent_waits_after_a_commit_or_push_unless_gits_hooks_have_run(dev, monkeypatch, command, hooks, waits):
    started, ended = [], {"session_id": "s1", "cwd": str(dev.tree), "hook_event_name": "PostToolUse"}
    monkeypatch.setattr(State, "start", lambda _, action, *__, wait=0, **___: started.append((action, wait > 0)))
    dev.edit("a.py")
    dev.commit({"a.py": "1"})
    dev.git("init", "-q", "--bare", remote := dev.folder / "remote")
    for hook in hooks:
        tasks.run(dev.state, hook, str(remote))
    for expected in (waits, True):  # those hooks say nothing of the next call
        record(dev.state, "claude-code", json.dumps(ended | {"tool_input": {"command": command}}).encode())
        assert started[-1] == ("catch-up", expected)


def test_the_owner_is_no_reviewer_of_a_headless_session(portal, dev):
    say(dev, "Do it", entrypoint="sdk-cli")
    assert verdict(portal, dev, dev.transcript, "--owner", f"@dev <{AUTHOR}>") == ("escalate", ["no-reviewer"])
    assert "nobody attending" in portal.command("gate", dev.git("rev-parse", "HEAD"), status=3)["reasons"][0]["message"]
    dev.commit({"a": "1"})
    assert verdict(portal, dev, dev.transcript, "--reviewer", "approver@example.com") == ("pass", [])


def test_a_session_that_a_program_drives_is_attended_only_if_its_hook_says_so(dev):
    say(dev, "Do it", entrypoint="sdk-py")
    assert dev.claims(dev.attest(dev.transcript, "--reviewer", AUTHOR)).reviewers == []
    facts = {"harness": "claude-code", "attended": True}
    write(hook_log := dev.home / "hooks.jsonl", {"session_id": "s1", "hook_event_name": "Stop", "apeportal": facts})
    assert dev.claims(dev.attest(dev.transcript, hook_log, "--reviewer", AUTHOR)).reviewers == [AUTHOR]


def test_a_local_session_does_not_stand_for_a_cloud_agents_log(portal, dev):
    dev.edit("a.py")
    commit(dev, message=BY_CLOUD_AGENT)
    assert verdict(portal, dev) == ("escalate", ["log-unavailable", "no-reviewer"])


def test_an_agents_commit_with_no_log_escalates_until_the_log_is_cited(portal, dev):
    dev.commit({"a.py": "1"}, BY_CLOUD_AGENT)
    assert "names an agent" in dev.attest("--no-agent", status=2)["error"]
    assert verdict(portal, dev, "--or-no-agent") == ("escalate", ["log-unavailable"])
    claims = dev.claims(dev.attest())
    assert (claims.notes, claims.predicate["providers"]) == ([], [{"harness": {"name": "copilot"}}])
    say(dev, "Fetched from the cloud")
    assert verdict(portal, dev, dev.transcript) == ("pass", [])


def test_every_commit_of_a_range_is_judged_as_it_would_be_alone(portal, dev):
    def accept(*owners):
        rule = {"name": "people", "ready": "no-agent-session", "params": {"owners": owners}}
        write(file := dev.folder / "policy.yaml", json.dumps({"rules": [rule]}))
        portal.command("policy", "import", file)

    base = dev.git("rev-parse", "HEAD")
    by_hand = dev.commit({"hand.py": "1"}, "By hand", "--author=Sam <sam@example.com>")
    assert verdict(portal, dev, "--or-no-agent") == ("escalate", ["no-session"])
    dev.edit("a.py")
    commit(dev)
    side = dev.git("commit-tree", f"{base}^{{tree}}", "-p", base, "-m", "Theirs")
    dev.git("merge", "-q", "--no-edit", side)
    head = dev.git("rev-parse", "HEAD")
    assert verdict(portal, dev, "--from-range", f"{side}..HEAD") == ("escalate", ["no-session"])
    (reason,) = portal.command("gate", head, status=3)["reasons"]
    assert reason["message"] == f"No agent session was recorded for commit {by_hand[:10]}."
    api, review = portal.api("sam", "reviewer"), portal.command("gate", head, status=3)["review"]
    decision = {"decision": "approve", "reason": "Mine.", "password": portal.PASSWORD}
    refused = api.post(
        f"reviews/{review}/sign-off/", decision | {"basis": api.get(f"reviews/{review}/").json()["basis"]}
    )
    assert refused.status_code == 403 and "You own" in refused.text
    accept(AUTHOR)
    assert portal.gate(head, REPOSITORY) == portal.gate(by_hand, REPOSITORY) == ("escalate", ["people"])
    accept("sam@*")
    assert portal.gate(head, REPOSITORY) == portal.gate(by_hand, REPOSITORY) == ("pass", [])
    dev.commit({"cloud.py": "1"}, BY_CLOUD_AGENT)
    assert verdict(portal, dev, "--from-range", f"{side}..HEAD") == ("escalate", ["log-unavailable", "no-reviewer"])


def test_an_approval_of_the_former_wording_still_counts():
    former = "The process type 'no-agent-session' is not a known one."
    signed = {"rule": "unknown-process-type", "ruleDigest": sha256(b"unknown-process-type"), "message": former}
    approval = SignedDecision("", {"basis": {"reasons": [signed]}}, True, True)
    reasons = (
        Reason("no-session", "escalate", f"No agent session was recorded for {n}.") for n in ("this commit", "a")
    )
    assert list(map(approval.saw, reasons)) == [True, False]


def test_instructions_include_stand_ins_imports_links_and_nested_files(dev):
    files = {
        "AGENTS.md": "Read @docs/a.md. Not `@docs/code.md`, me@docs/code.md or @../../outside.md",
        "docs/a.md": "@b.md",
        "docs/b.md": "@a.md",
        "docs/code.md": "",
        "api/AGENTS.md": "API",
        "web/CLAUDE.md": "Web",
        "web/AGENTS.md": "Not read, since web/CLAUDE.md is there",
        "GEMINI.md": "Another harness's",
        "shared.txt": "Shared",
    }
    (dev.tree / "app").mkdir()
    (dev.tree / "app/CLAUDE.md").symlink_to("../shared.txt")
    dev.git("add", "app")
    dev.commit(files)
    dev.commit({"a.py": "1"})
    say(dev, "Go")
    claims = dev.claims(dev.attest(dev.transcript))
    read = ("AGENTS.md", "docs/a.md", "docs/b.md", "api/AGENTS.md", "web/CLAUDE.md", "shared.txt")
    expected = {name: files[name] for name in read} | {"app/CLAUDE.md": "Shared"}
    assert {file.uri: file.sha256 for file in claims.context} == {n: sha256(t.encode()) for n, t in expected.items()}
