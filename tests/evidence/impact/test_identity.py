"""One component under many labels and spellings, and what a search says where it cannot tell."""

import json
import secrets

import pytest

from evidence.formats.changes import Change, File, Hunk, write_change
from evidence.formats.values import sha256
from evidence.impact.advisories import add_advisories, decide_label
from evidence.impact.frozen import freeze
from evidence.impact.saved_searches import rerun, save_search
from evidence.impact.search.query import Query
from reviews.demo.producer import provider
from tests.evidence.impact.scenes import cite, found, gaps, hits, hooked, incident_on, osv, server, used
from tests.log_samples import lines
from tests.portal import a_run
from tests.reviews.retention.officers import Officers

BAD = ">=1.0.16"


def called(portal, label, package="postmark-mcp", version="1.0.16", tool=""):
    return cite(portal, hooked([server(label, package, version)], tool or f"mcp__{label}__send"))


def test_a_search_follows_the_package_under_every_label_and_names_its_rivals(portal):
    ours = dict.fromkeys((called(portal, label) for label in ("postmark", "postmark-mcp", "mail")), "affected")
    called(portal, "mail", version="1.0.15")
    called(portal, "mail", "smtp-mcp", "3.0.0")
    rival = called(portal, "postmark", "stamps", "2.0.0")
    called(portal, "shop", "stamps", "2.0.0")
    for selector in ("mcp_server", "any", "package"):
        assert found(portal, **{selector: "postmark-mcp"}, versions=BAD) == ours, selector
    assert found(portal, tool="mcp:postmark-mcp/send", versions=BAD) == ours
    for selector in ("mcp_server", "any"):
        assert found(portal, **{selector: "postmark"}, versions=BAD) == ours | {rival: "possible"}
        assert "npm:postmark-mcp, npm:stamps" in gaps(portal, **{selector: "postmark"})
    assert set(found(portal, mcp_server="mail", versions=BAD).values()) == {"possible"}
    decide_label(portal.operator, "npm:postmark-mcp", "mail", True)
    assert ours.items() < found(portal, mcp_server="mail", versions=BAD).items()


def test_a_log_that_nobody_vouches_for_casts_no_doubt(portal):
    commit = called(portal, "mail")
    portal.take(hooked([server("mail", "mail-mcp", "2.0.0")]))
    assert found(portal, mcp_server="mail", versions=BAD)[commit] == "affected"


def test_a_launcher_does_not_make_its_servers_one(portal):
    issues, wiki = (called(portal, label, "mcp-remote", "0.1.0") for label in ("issues", "wiki"))
    assert found(portal, mcp_server="issues") == {issues: "affected"}
    assert found(portal, package="mcp-remote") == {issues: "affected", wiki: "affected"}


@pytest.mark.parametrize(
    ("label", "tool"),
    [
        ("postmark-mcp", "mcp__postmark_mcp__send_mail"),
        ("mail.example", "mcp__mail_example__send-mail"),
        ("postmark-mcp", "mcp_postmark-mcp_send-mail"),
        ("my mail", "my_mail__send-mail"),
        ("mail", "mail-send-mail"),
        ("mail", "MCP:send-mail"),
    ],
)
def test_each_harnesss_respelling_is_undone(portal, label, tool):
    bad, _ = (called(portal, label, version=version, tool=tool) for version in ("1.0.16", "1.0.15"))
    for selector in ({"package": "postmark-mcp"}, {"mcp_server": label}, {"tool": f"mcp:{label}/send-mail"}):
        assert found(portal, **selector, versions=BAD) == {bad: "affected"}, selector


def test_a_call_that_names_no_server_is_possible_or_a_gap(portal):
    alone = portal.commit(a_run(tool="MCP:send"))
    assert (found(portal, mcp_server="mail"), "MCP:send" in gaps(portal, mcp_server="mail")) == ({}, True)
    among_two = cite(portal, hooked([server("mail"), server("wiki", "wiki-mcp")], "MCP:send"))
    (hit,) = hits(portal, mcp_server="mail")
    assert (hit.status, "which server" in hit.reasons[0].message) == ("possible", True)
    known = called(portal, "mail")
    assert found(portal, mcp_server="mail") == {alone: "possible", among_two: "affected", known: "affected"}


def test_a_label_that_telemetry_hashes_is_found(portal):
    commit = portal.commit(a_run(tool=f"mcp:{sha256(b'mail')}/{sha256(b'lookUp')}"))
    assert found(portal, mcp_server="mail") == found(portal, tool="mcp:mail/lookUp") == {commit: "affected"}


def test_a_plugins_server_is_a_question_and_any_other_unknown_one_a_named_gap(portal):
    commit = used(portal, "", "mcp__plugin_postmark_postmark__send")
    used(portal, "", "mcp__letters__send")
    called(portal, "wiki", "wiki-mcp")
    answer = portal.command("impact", "--package", "postmark-mcp")
    assert [(hit["subject"], hit["status"]) for hit in answer["results"]] == [(commit, "possible")]
    assert [link["label"] for link in answer["coverage"]["unconfirmed_labels"]] == ["plugin_postmark_postmark"]
    assert "so any of them could be it: letters." in gaps(portal, package="postmark-mcp")
    assert found(portal, mcp_server="postmark") == found(portal, plugin="postmark") == {commit: "affected"}
    snapshot = freeze(portal.actor("auditor"), save_search(portal.operator, Query("package", "postmark-mcp")))
    assert b"letters" not in bytes(snapshot.envelope.statement.payload)
    assert b"(1 in all)" in bytes(snapshot.envelope.statement.payload)


def test_a_transcript_takes_its_packages_from_the_hook_log_that_is_cited_beside_it(portal):
    def both(package, version):
        transcript = a_run(tool="mcp__mail__send")
        return cite(
            portal, transcript.data, hooked([server("mail", package, version)], session=transcript.log["sessionId"])
        )

    bad, _, _ = both("postmark-mcp", "1.0.16"), both("postmark-mcp", "1.0.15"), both("smtp-mcp", "2.0.0")
    assert found(portal, package="postmark-mcp", versions=BAD) == {bad: "affected"}


def test_a_label_that_is_learnt_later_stops_earlier_commits_even_if_their_logs_are_erased(portal):
    earlier = portal.commit(run := a_run(400, "mcp__mail__send"))
    Officers(portal).erase(run)
    add_advisories(portal.operator, osv())
    incident = incident_on(portal, advisory="MAL-2025-1")
    assert portal.gate(earlier)[0] == "pass"
    called(portal, "mail")
    assert portal.gate(earlier)[0] == "escalate"
    assert (rerun(incident.search).affected, rerun(incident.search).possible) == (1, 1)


def test_clouds_respell_a_model(portal):
    names = ("us.anthropic.claude-opus-4-6-v1", "claude-opus-4-6@20260205", "anthropic/claude-opus-4.6")
    commits = [portal.commit(a_run(stack=provider(model=name))) for name in names]
    portal.commit(a_run(stack=provider(model="claude-opus-4-20250514")))
    assert found(portal, model="claude-opus-4-6") == dict.fromkeys(commits, "affected")
    assert [found(portal, model="claude-opus-4-6-20260205")[c] for c in commits] == ["possible", "affected", "possible"]


def test_skills_plugins_and_instruction_files_are_found(portal):
    start = {"type": "system", "subtype": "init", "session_id": "s1", "claude_code_version": "2.1.220", "tools": []}
    start |= {"plugins": [{"name": "pdf-tools", "version": "1.2.0"}], "model": "claude-opus-4-6", "mcp_servers": []}
    call = {"type": "tool_use", "id": "t1", "name": "Skill", "input": {"skill": "pdf-tools:fill"}}
    reply = {"type": "assistant", "session_id": "s1", "message": {"role": "assistant", "content": [call]}}
    commit = cite(portal, lines(start, reply | {"parent_tool_use_id": None}))
    for selector in ({"skill": "fill"}, {"skill": "pdf-tools:fill"}, {"plugin": "pdf-tools"}, {"any": "pdf-tools"}):
        assert found(portal, **selector) == {commit: "affected"}, selector
    assert found(portal, plugin="pdf-tools@shop") == {commit: "possible"}
    assert found(portal, plugin="pdf") == found(portal, skill="pdf-tools") == {}


def test_an_install_that_names_no_package_is_a_gap_that_lists_its_commits(portal):
    commit = portal.commit(a_run().call("Bash", {"command": 'ssh build "npm i $WANTED" && uv sync'}))
    assert "npm packages whose names could not be read" in gaps(portal, package="npm:nx")
    assert "project's files" not in gaps(portal, package="npm:nx")
    assert "pypi packages from a project's files" in gaps(portal, package="pypi:six")
    pages = portal.pages("auditor")
    assert "?package=npm%3A%5Bnot+readable%5D" in pages.get("/impact/?package=npm:nx").text
    assert found(portal, package="npm:[not readable]") == {commit: "possible"}
    assert found(portal, package="npm:*") == {}


@pytest.mark.parametrize("change_first", [True, False])
def test_what_a_change_adds_to_a_lock_file_is_found_even_once_it_is_erased(portal, change_first):
    def locking(version):
        commit, run = secrets.token_hex(20), a_run(400)
        entry = json.dumps({"node_modules/nx": {"version": version}}, indent=2).splitlines()
        hunk = Hunk(0, 1, "\n".join(f"+{line}" for line in entry))
        change = write_change(
            Change(commit, [], "t" * 40, "Add nx", files=[File("package-lock.json", mode="100644", hunks=[hunk])])
        )
        cited = {"change": {"uri": "change.json", "digest": {"sha256": sha256(change)}}}
        files = [change, portal.producer.sign(portal.statement([run], commit, custom=cited)), run.data]
        for file in files if change_first else reversed(files):
            portal.take(file)
        return commit, run

    (bad, run), (safe, _) = locking("21.5.0"), locking("21.6.0")
    (hit,) = hits(portal, package="npm:nx@21.5.0")
    assert (hit.subject, hit.reasons[0].message) == (bad, "Package nx 21.5.0 was added to a lock file.")
    Officers(portal).erase(run)
    portal.command("reindex")
    assert portal.command("audit")["problems"] == []
    incident_on(portal, package="npm:nx@21.5.0")
    assert [portal.gate(commit)[0] for commit in (bad, safe)] == ["block", "pass"]


def test_the_box_understands_a_range_in_words_or_refuses_it(portal):
    pages = portal.pages("auditor")

    def searched(text, **fields):
        answer = pages.get("/impact/", {"q": text, "kind": "any"} | fields)
        return answer.get("Location", "").partition("?")[2] or answer.status_code

    for words in ("from 1.0.16", "1.0.16 and later", "versions 1.0.16+", "v1.0.16 or newer", "since v1.0.16"):
        assert searched(f"postmark-mcp {words}") == "any=postmark-mcp&versions=%3E%3D1.0.16", words
    assert searched("nx between 21.5.0 and 21.8.0") == "any=nx&versions=21.5.0+-+21.8.0"
    assert searched("nx from 20.9.0 and before 21") == "any=nx&versions=%3E%3D20.9.0%2C+%3C21"
    for text in ("postmark-mcp except 1.0.15", "nx, cline", "nx 21.5.0 cline 2.3.0", "nx from yesterday"):
        assert searched(text) == 400, text
    last = {"kind": "package", "versions": "21.5.0", "last": "package=nx&versions=21.5.0"}
    assert searched("postmark", **last) == "any=postmark"
    assert searched("nx", **last) == "package=nx&versions=21.5.0"
    assert searched("postmark", **last | {"kind": "tool", "versions": "2"}) == "tool=postmark&versions=2"
