import json
import shutil
import uuid

import pytest

from evidence.collector.authors import agent_named
from evidence.collector.git import Commit
from evidence.formats.components import Kind
from evidence.formats.logs.readers import read_log
from evidence.formats.values import sha256
from evidence.registries import http
from tests.fakes import FakeArtifactory, serving
from tests.log_samples import claude_row, lines, tool_use
from tests.portal import a_run


@pytest.fixture
def log(laptop):
    laptop.commit({"CLAUDE.md": "Be careful.", "GEMINI.md": "Unused."})
    laptop.commit({"vat.py": "1", "CLAUDE.md": "Be quick."})
    (path := laptop.folder / "session.json").write_bytes(a_run().data)
    return path


def test_evidence_conforms_and_passes_the_gate(portal, laptop, log):
    key = laptop.run("keygen", laptop.folder / "ci")
    assert (laptop.folder / "ci.pem").stat().st_mode & 0o077 == 0
    assert "never overwritten" in laptop.run("keygen", laptop.folder / "ci", status=2)["error"]
    commit = laptop.git("rev-parse", "HEAD")
    words = (log, "--commit", commit.upper(), "--owner", "o@example.com", "--reviewer", "r", "--key", key["private"])
    first, second = (laptop.claims(laptop.attest(*words)) for _ in range(2))
    assert (first.notes, first.owner, first.reviewers, first) == ([], "o@example.com", ["r"], second)
    assert first.subjects[0].uri == f"https://git.example.com/shop/orders/commit/{commit}"
    assert (laptop.store / first.logs[0].uri).read_bytes() == log.read_bytes()
    portal.command("trust", "add", key["public"], "--name", "ci")
    portal.command("import", laptop.store)
    assert portal.gate(commit) == ("pass", [])


@pytest.mark.parametrize("form", ["{}/not/there/yet", "file://{}/not/there", "../new.d/evidence"])
def test_a_folder_that_is_named_is_made(laptop, log, form):
    answer = laptop.attest(log, "--to", form.format(laptop.folder))
    assert len(list(laptop.folder.rglob(f"{answer['evidence']}.json"))) == 1


def test_a_model_is_resolved_where_the_log_has_its_providers_answer(laptop, log):
    answered = claude_row("assistant", [{"type": "text", "text": "Done."}])
    answered["message"]["model"] = "claude-opus-4-6"
    log.write_bytes(lines([answered]))
    assert '"resolved": "claude-opus-4-6"' in json.dumps(laptop.claims(laptop.attest(log)).predicate)


def test_text_in_the_place_of_a_name_stays_out_of_the_statement(laptop, log):
    names = ["search (github MCP Server)", 'Bash(command="mail Ada Lovelace")', "ghp_" + "a1" * 18, "a b c d e f g"]
    run = a_run()
    for name in names:
        run.call(name, {}, "")
    log.write_bytes(run.data)
    assert [tool["name"] for tool in laptop.claims(laptop.attest(log)).predicate["tools"]] == ["Read", names[0]]


def test_the_environments_credentials_do_not_go_to_a_stored_url(laptop, log, monkeypatch):
    fake, seen = FakeArtifactory(), set()
    with serving(lambda request: seen.add(request.headers.get("Authorization")) or fake(request)) as host:
        monkeypatch.setenv("APEPORTAL_REGISTRY_SECRET", fake.TOKEN)
        laptop.run("hook", "install", "claude", "--to", f"artifactory+http://{host}/agents")
        monkeypatch.setenv("APEPORTAL_REGISTRY_SECRET", "for-another-registry")
        laptop.run("hook", "install")
        laptop.run("attest", log, "--key", laptop.key)
    assert seen == {f"Bearer {fake.TOKEN}"}


def test_a_real_transcript_brings_its_subagents_and_none_of_its_text(laptop, log, corpus):
    source = corpus / "transcripts/claude-code"
    parent = shutil.copy(source / "ccl-2.1.114-parent.jsonl", laptop.folder / "parent.jsonl")
    session = read_log(parent.read_bytes())
    row = {"type": "user", "parentUuid": None, "isSidechain": True, "agentId": "a1", "sessionId": session.session_id}
    row["message"] = {"content": "Look around."}
    (laptop.folder / "parent/subagents").mkdir(parents=True)
    (child := laptop.folder / "parent/subagents/agent-a1.jsonl").write_text(json.dumps(row))
    shutil.copy(source / "ccl-2.0.55-agent-c8d9b115.jsonl", laptop.folder / "agent-stranger.jsonl")
    claims = laptop.claims(laptop.attest(parent))
    assert [cited.sha256 for cited in claims.logs] == [sha256(parent.read_bytes()), sha256(child.read_bytes())]
    for kind in (Kind.TOOL, Kind.MODEL, Kind.HARNESS):
        assert {part.name for part in claims.components if part.kind == kind} == set(session.names(kind))
    assert [(file.uri, file.sha256) for file in claims.context] == [("CLAUDE.md", sha256(b"Be careful."))]
    assert (claims.notes, claims.base_commit.value) == ([], laptop.git("rev-parse", "HEAD~"))
    assert not [event for event in session.events if len(event.text) > 20 and event.text[:20] in str(claims.predicate)]


def test_a_gemini_chat_brings_its_subagents(laptop):
    parent, child, stranger = (str(uuid.uuid4()) for _ in range(3))
    files = {"session.jsonl": parent, f"{parent}/{child}.jsonl": child, f"{stranger}/{child}.jsonl": stranger}
    for name, session in files.items():
        (path := laptop.folder / name).parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"sessionId": session, "projectHash": "a"}) + "\n")
    laptop.commit({"vat.py": "x = 1"})
    cited = laptop.attest(laptop.folder / "session.jsonl")["logs"]
    assert cited[:2] == [sha256((laptop.folder / name).read_bytes()) for name in list(files)[:2]]
    (link,) = (read_log(laptop.uploaded()[digest]) for digest in cited[2:])
    assert (link.session_id, link.parent_id, link.remarks) == (child, parent, [])


def test_review_and_support_processes_conform(laptop, log, monkeypatch):
    assert "--result" in laptop.attest(log, "--type", "review", status=2)["error"]
    review = laptop.claims(laptop.attest(log, "--type", "review", "--result", "approved", "--change-class", "minor"))
    assert (review.profile, review.result, review.change_class, review.notes) == ("review", "APPROVED", "MINOR", [])
    monkeypatch.chdir(laptop.home)
    (tasks := laptop.home / "tasks.json").write_bytes(b'\xef\xbb\xbf[\r\n{"task": "t1"}\r\n]')
    words = ("--type", "support", "--ticket", "SUP-1", "--owner", "desk", "--delegations", tasks)
    assert laptop.claims(laptop.attest(log, *words)).notes == ["custom.orderId is missing or unreadable."]
    support = laptop.claims(laptop.attest(log, *words, "--order-id", "7", "--intent", "Refund", "--summary", "Done"))
    assert (support.custom["orderId"], support.intents, support.summary) == ("7", ["Refund"], "Done")
    assert (support.profile, support.notes, support.custom["delegations"]) == ("support", [], [{"task": "t1"}])
    assert [subject.sha256 for subject in support.log_subjects] == [sha256(log.read_bytes())]


def test_masking_happens_before_hashing_and_leaves_a_clean_log_as_it_is(laptop, log):
    assert laptop.attest(log)["logs"] == [sha256(log.read_bytes())]
    log.write_bytes(a_run().prompt("Use ghp_" + "a1" * 18).data)
    (digest,) = laptop.attest(log)["logs"]
    masked = laptop.uploaded()[digest]
    assert (sha256(masked), read_log(masked).events[-1].text[:-12]) == (digest, "Use SECRET~github-token~")
    assert laptop.attest(log)["logs"] == [digest]
    assert laptop.attest(log, "--no-mask-secrets")["logs"] == [sha256(log.read_bytes())]


def test_no_agent_is_signed_only_on_request_and_never_against_the_record(laptop, log):
    assert "No session is bound" in laptop.attest(status=2)["error"]
    claims = laptop.claims(laptop.attest("--no-agent"))
    assert (claims.process_type, claims.result, claims.logs) == ("no-agent-session", "COMPLETED", [])
    laptop.attest(log)
    assert "A session was recorded" in laptop.attest("--no-agent", status=2)["error"]
    laptop.commit({"b": "1"}, "Fix\n\nCo-Authored-By: Claude Opus 4.8 <noreply@anthropic.com>")
    assert "names an agent" in laptop.attest("--no-agent", status=2)["error"]


@pytest.mark.parametrize(
    ("line", "is_agent"),
    [
        ("Co-authored-by: Copilot <175728472+Copilot@users.noreply.github.com>", True),
        ("co-authored-by: aider (gpt-5) <noreply@aider.chat>", True),
        ("Co-authored-by: copilot-swe-agent[bot] <1@users.noreply.github.com>", True),
        ("🤖 Generated with [Claude Code](https://claude.com/claude-code)", True),
        ("    Assisted-by: some model", True),
        ("Made-with: Cursor", True),
        ("Entire-Checkpoint: a3b2c4d5e6f7", True),
        ("Co-authored-by: Claude Martin <claude@example.com>", False),
        ("Co-authored-by: Devin Lee <devin@example.com>", False),
        ("Move the cursor when Gemini answers", False),
    ],
)
def test_trailers_that_name_an_agent(line, is_agent):
    assert bool(agent_named(Commit("", [], "Dev", "dev@example.com", None, None, f"Fix\n\n{line}\n"))) == is_agent


def test_offline_it_queues_and_later_sends_logs_before_evidence(laptop, log, monkeypatch):
    monkeypatch.setattr(http, "FIRST_BACKOFF", 0)
    monkeypatch.setenv("APEPORTAL_REGISTRY_SECRET", FakeArtifactory.TOKEN)
    fake, down = FakeArtifactory(), [True]
    with serving(lambda request: (503, b"") if down else fake(request)) as host:
        answer = laptop.attest(log, "--to", f"artifactory+http://{host}/agents", status=2)
        assert answer["queued"]
        laptop.run("hook", "send", status=2)
        down.clear()
        assert "401" in laptop.run("hook", "send", status=2)["error"]  # the secret goes only where it is asked to
        laptop.run("hook", "send", "--to", f"artifactory+http://{host}/agents")
    *logs_and_change, last = [sha256(data) for data in fake.files.values()]
    assert (len(logs_and_change), last) == (2, answer["evidence"])
    assert set(answer["logs"]) < set(logs_and_change)


def test_entire_history_is_brought_in(laptop):
    runs, ulid = [a_run().data + b"\n" for _ in range(3)], "01J9ZQ4V7K8M2N3P4R5S6T7V8W"
    whole = b'{"a": 1}\n{"b": 2}'
    pieces = {"full.jsonl": '{"a": 1}', "full.jsonl.001": '{"b": 2}', "content_hash.txt": f"sha256:{sha256(whole)}"}
    files = {f"a3/b2c4d5e6f7/2/{name}": content for name, content in pieces.items()}
    files |= {"a3/b2c4d5e6f7/0/full.jsonl": runs[0].decode(), "ff/0000000000/0/full.jsonl": runs[1].decode()}
    for ref, content in {
        "refs/remotes/origin/entire/checkpoints/v1": files,
        f"refs/entire/checkpoints/8W/{ulid}": {"0/full.jsonl": runs[2].decode(), "0/prompt.txt": "Fix it"},
    }.items():
        laptop.git("update-ref", ref, laptop.commit(content))
        laptop.git("switch", "-q", "--orphan", f"after-{len(content)}")
    first = laptop.commit({"a": "1"}, "One\n\nEntire-Checkpoint: a3b2c4d5e6f7")
    laptop.commit({"a": "2"}, "By hand")
    lost = laptop.commit({"a": "3"}, "Two\n\nEntire-Checkpoint: 000000000000")
    last = laptop.commit({"a": "4"}, f"Three\n\nEntire-Checkpoint: {ulid}")
    answer = laptop.attest("--entire", "--each", "HEAD", status=2)
    cited = {row["commit"]: [laptop.uploaded()[digest] for digest in row["logs"]] for row in answer["attested"]}
    assert cited == {first: [runs[0], whole], last: [runs[2]]}
    assert [row["commit"] for row in answer["skipped"]] == [lost]
    assert laptop.attest("--entire")["logs"] == [sha256(runs[2])]


def test_entires_parts_of_a_transcript_are_cited_back_to_its_beginning(laptop):
    def part(uuid, parent):
        return json.dumps(claude_row("user", "Go on", uuid, parentUuid=parent), separators=(",", ":"))

    parts = [part("1", None), part("2", "1"), part("3", "2"), part("5", "4")]
    kept = laptop.commit({f"aa/{number:010}/0/full.jsonl": one for number, one in enumerate(parts)})
    laptop.git("update-ref", "refs/heads/entire/checkpoints/v1", kept)
    cited = []
    for number in range(len(parts)):
        laptop.commit({"a": str(number)}, f"Step {number}\n\nEntire-Checkpoint: aa{number:010}")
        claims = laptop.claims(laptop.attest("--entire"))
        cited.append((len(claims.logs), len(claims.partial_logs)))
    assert cited == [(1, 0), (2, 0), (3, 0), (1, 1)]


@pytest.mark.parametrize(("prompt", "partial"), [({"planContent": "Add VAT."}, 0), ({}, 1)])
def test_a_plan_that_is_accepted_in_a_cleared_context_begins_a_session(laptop, log, prompt, partial):
    declined = [{"type": "tool_result", "tool_use_id": "c1", "is_error": True, "content": "Declined."}]
    rows = [claude_row("user", declined, "2", parentUuid="1"), claude_row("user", "Add VAT.", "3", **prompt)]
    log.write_bytes(lines(*rows, claude_row("assistant", tool_use("Read", "c2"), "4", parentUuid="3")))
    assert len(laptop.claims(laptop.attest(log)).partial_logs) == partial


def test_entires_transcripts_are_masked(laptop):
    kept = laptop.commit({"a3/b2c4d5e6f7/0/full.jsonl": '{"password": "tr0ub4dor3x"}'})
    laptop.git("update-ref", "refs/heads/entire/checkpoints/v1", kept)
    laptop.commit({"a": "1"}, "One\n\nEntire-Checkpoint: a3b2c4d5e6f7")
    (digest,) = laptop.attest("--entire")["logs"]
    assert laptop.uploaded()[digest].startswith(b'{"password":"SECRET~password~')


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--commit", "f" * 40], "no commit"),
        (["--from-range", "HEAD..HEAD"], "holds no commits"),
        (["--no-agent"], "takes no logs"),
        (["--to", "registry.example.com/team/evidence"], "looks like a host"),
        (["--to", "portal.example.com"], "looks like a host"),
        (["--to", "localhost:8250"], "looks like a host"),
        (["--to", "vat.py"], "cannot be made"),
        (["absent.json"], "No such file"),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_uploaded(laptop, log, words, complaint):
    assert complaint in laptop.attest(log, *words, status=2)["error"]
    assert laptop.uploaded() == {}
