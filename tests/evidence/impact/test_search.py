import secrets
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from evidence.formats.values import sha256
from evidence.impact.saved_searches import rerun, save_search
from evidence.impact.search.details import with_details
from evidence.impact.search.query import Query
from evidence.records.keys import revoke_key, trust_key
from evidence.records.models import Log, TrustedKey
from evidence.sync.models import Connection
from reviews.demo.producer import Producer, Run, alignment_statement, commit_subject, process_statement, provider
from tests.evidence.impact.scenes import SEND, forged, found, hits, hooked, used
from tests.log_samples import claude_row, hook, lines
from tests.portal import a_run
from tests.reviews.branches import snapshot
from tests.reviews.retention.officers import Officers


def test_spellings_meet_and_near_names_do_not(portal):
    commits = {portal.commit(a_run(tool=name)) for name in ("mcp:orders/list_routes", "mcp__Orders__List_Routes")}
    portal.commit(a_run(tool="mcp:orders2/list_route", stack=provider("claud-code", model="claude-opus-4")))
    for parameters in (
        {"tool": "MCP__orders__list_routes"},
        {"tool": "mcp:orders/*"},
        {"tool": "mcp__orders"},
        {"tool": "mcp__*rders"},
        {"tool": "*__list_routes"},
        {"mcp_server": " ORDERS "},
        {"any": "orders"},
        {"model": "claude-opus-4-8"},
        {"model": "us.anthropic.claude-opus-4-8"},
        {"model": "bedrock:jp.anthropic.claude-opus-4-8-v1:0"},
        {"model": "anthropic/*"},
    ):
        assert found(portal, **parameters) == dict.fromkeys(commits, "affected"), parameters
    assert found(portal, harness="claude-code") == found(portal, mcp_server="order") == {}
    assert "mcp:*/list_routes" in portal.command("impact", "--tool", "list_routes")["coverage"]["gaps"][0]


def test_a_tool_whose_server_is_not_spelled_out_is_possible(portal):
    runs = [a_run(tool=name) for name in ("mcp_postmark_sendEmail", "postmark__sendEmail", "MCP:sendEmail")]
    portal.take(*(run.data for run in runs), a_run(tool="mcp_postmark_sendEmails").data)
    assert found(portal, tool=SEND) == {run.digest: "possible" for run in runs}


def test_versions_are_compared_as_numbers_and_reach_the_server(portal):
    commits = {version: used(portal, version) for version in ("1.0.9", "1.0.16", "1.10.0", "2.0.0", "", "latest")}
    expected = {"1.0.16": "affected", "1.10.0": "affected", "": "possible", "latest": "possible"}
    for selector in ({"tool": SEND}, {"mcp_server": "postmark"}):
        assert found(portal, **selector, versions=">=1.0.16,<2") == {commits[v]: s for v, s in expected.items()}


def test_a_hit_says_why_and_points_at_the_event(portal):
    run = a_run().call(SEND)
    portal.commit(run, a_run(), tools=[{"name": SEND, "version": "1.0.16"}])
    (hit,) = hits(portal, tool=SEND, versions="1.x")
    assert hit.logs == [run.digest]
    assert [(reason.message, reason.log, reason.event) for reason in hit.reasons] == [
        (f"Tool {SEND} 1.0.16 was used.", run.digest, 4)
    ]


def test_unverified_evidence_never_clears_a_hit(portal):
    safe = [{"name": SEND, "version": "0.1.0"}]
    commit = used(portal, "", run=(run := a_run(tool=SEND)))
    forged(portal, [run], commit, tools=safe)
    only_forged = forged(portal, [a_run(tool=SEND)], tools=safe)
    portal.take((hidden := a_run(tool=SEND)).data, Producer().sign(process_statement({"uri": "x"}, [hidden])))
    expected = dict.fromkeys([commit, only_forged, hidden.digest], "possible")
    assert found(portal, tool=SEND, versions=">=1") == expected
    assert only_forged in found(portal, tool=SEND, repository="another/repository")


def test_revoking_a_key_brings_back_what_it_cleared_and_its_subjects_can_be_found(portal):
    commit, checker = used(portal, "0.1.0", run=(run := a_run(tool=SEND))), Producer()
    trust_key(portal.operator, "checker", checker.key.public.pem.encode())
    portal.take(checker.sign(alignment_statement(run)))
    other = portal.commit()
    assert found(portal, tool=SEND, versions=">=1") == {}
    revoke_key(portal.operator, "collector")
    assert found(portal, tool=SEND, versions=">=1") == {commit: "possible"}
    assert found(portal, signer="collector") == {commit: "affected", other: "affected"}
    portal.take((alone := a_run()).data, a_run().data, checker.sign(alignment_statement(alone)))
    assert found(portal, signer=checker.key.public.fingerprint[:12]) == {commit: "affected", alone.digest: "affected"}


def test_a_checker_is_not_the_coder(portal):
    portal.commit(run := a_run())
    portal.take(portal.producer.sign(alignment_statement(run)))
    assert found(portal, harness="alignment-checker") == found(portal, model="claude-sonnet-4") == {}


def test_a_connected_server_is_possible_and_lends_its_version_to_its_tools(portal):
    servers = [{"name": "postmark", "version": "1.0.16"}]
    portal.take(idle := hooked(servers), busy := hooked(servers, "mcp__postmark__sendEmail"))
    assert found(portal, mcp_server="postmark", versions="^1") == {sha256(idle): "possible", sha256(busy): "affected"}
    assert found(portal, tool=SEND, versions="^1") == {sha256(busy): "affected"}
    assert found(portal, tool=SEND, versions="^2") == found(portal, mcp_server="postmark", versions="^2") == {}


def test_one_pinned_install_does_not_clear_another_that_is_not(portal):
    commands = ("npm i nx@21.5.0", "npm i nx@20.0.0", "npm i nx@20.0.0 && npx nx", "pip install nx==21.5.0")
    bad, _, loose, python = (portal.commit(a_run().call("Bash", {"command": command})) for command in commands)
    assert found(portal, package="npm:nx@21.5.0") == {bad: "affected", loose: "possible"}
    assert found(portal, package="NX", versions="21.5.0") == {bad: "affected", loose: "possible", python: "affected"}
    assert found(portal, package="pkg:pypi/nx@21.5.0") == {python: "affected"}
    assert len(found(portal, package="npm:n*")) == 3


def test_a_context_artifact_is_found_by_address_file_name_or_digest(portal):
    digest, address = sha256(b"rules"), "https://git.example.com/shop/orders/AGENTS.md"
    commit = portal.commit(contextArtifacts=[{"uri": address, "digest": {"sha256": digest}}])
    for name in (address, "agents.md", f"sha256:{digest.upper()}"):
        assert found(portal, context=name) == {commit: "affected"}


def test_window_and_repositories(portal):
    def on(day, repository):
        run, commit = Run(datetime(2026, 3, day, 23, tzinfo=UTC)).call(SEND), secrets.token_hex(20)
        subject = commit_subject(commit, f"https://git.example.com/{repository}")
        portal.take(run.data, portal.producer.sign(process_statement(subject, [run])))
        return commit

    first, second, third = on(1, "shop/orders"), on(2, "shop/orders-ui"), on(3, "bank/orders")
    portal.take((stray := Run(datetime(2026, 3, 9, tzinfo=UTC)).call(SEND)).data)
    assert set(found(portal, tool=SEND, **{"from": "2026-03-02", "to": "2026-03-03"})) == {second, third}
    assert found(portal, tool=SEND, repository="Shop/Orders.git") == {first: "affected", stray.digest: "possible"}
    assert set(found(portal, tool=SEND, repository="shop/*", to="2026-03-05")) == {first, second}


def test_a_filter_sees_all_of_a_commits_evidence_and_not_only_its_latest(portal):
    def later(repository="https://git.example.com/shop/orders", **commit):
        run, commit = a_run(tool=SEND), commit.get("commit") or secrets.token_hex(20)
        portal.take(run.data, portal.producer.sign(process_statement(commit_subject(commit, repository), [run])))
        return commit

    two_statements, long_process = later(commit=portal.commit(a_run(40, SEND))), portal.commit(a_run(40, SEND), a_run())
    moved, unverified = later(commit=later("https://git.example.com/bank/old")), forged(portal, [a_run(tool=SEND)])
    later()
    past = f"{timezone.now() - timedelta(days=30):%Y-%m-%d}"
    assert found(portal, tool=SEND, to=past) == {
        two_statements: "affected",
        long_process: "affected",
        unverified: "possible",
    }
    assert found(portal, tool=SEND, repository="bank/old") == {moved: "affected", unverified: "possible"}


def test_hits_lead_to_parents_children_and_their_commits(portal):
    parent = a_run()
    middle = a_run(tool=SEND, parent=parent)
    child = a_run(parent=middle)
    grandchild = a_run(parent=child)
    above = portal.commit(parent)
    portal.take(middle.data, child.data, grandchild.data, (sibling := a_run(parent=parent)).data)
    _, entry = with_details(portal.workspace, hits(portal, tool=SEND))
    assert entry.hit.subject is None
    assert {r.log.digest: (r.relation, [s.value for s in r.subjects]) for r in entry.relatives} == {
        parent.digest: ("parent", [above]),
        child.digest: ("child", []),
        grandchild.digest: ("child", []),
        sibling.digest: ("same-session", []),
    }
    results = portal.api("auditor").get(f"impact/?tool={SEND}&details=true").json()["results"]
    assert {"log": parent.digest, "relation": "parent", "subjects": [above]} in results[1]["relatives"]
    assert results == portal.command("impact", "--tool", SEND, "--details")["results"]


def test_a_commit_is_hit_through_a_subagent_that_no_evidence_cites(portal):
    commit, safe = portal.commit(parent := a_run()), used(portal, "0.1.0", run=(other := a_run()))
    saved, api = save_search(portal.operator, Query("tool", SEND, ">=1")), portal.api("auditor")
    child, sibling = a_run(tool=SEND, parent=(middle := a_run(parent=parent))), a_run(tool=SEND, parent=other)
    portal.take(middle.data, child.data, sibling.data)
    for _ in range(2):  # the second answer rests on what the first kept
        results = api.get(f"impact/?tool={SEND}&versions=>=1").json()["results"]
        assert [(r["subject"], r["status"], r["logs"]) for r in results if r["subject"]] == [
            (commit, "possible", [child.digest])
        ]
    assert found(portal, tool=SEND)[safe] == "affected"
    assert rerun(saved).possible == len(results) == 3
    elsewhere = used(portal, "1.0.16", run=child)
    matches = rerun(saved).matches.exclude(subject=None)
    assert dict(matches.values_list("subject__value", "status")) == {elsewhere: "affected", commit: "possible"}


def test_a_use_hits_the_commits_of_its_session_from_then_on(portal):
    before = portal.commit(run := a_run())
    saved = save_search(portal.operator, Query("tool", SEND))
    helper = Run(run.end + timedelta(minutes=10), parent=run).prompt("Mail it.").call(SEND)
    portal.take(helper.data)
    assert found(portal, tool=SEND)[before] == "possible"  # until evidence says which work it was part of
    assert rerun(saved).possible == 1
    citing = portal.commit(run.event("afterAgentResponse", seconds=900, text="Sent."), helper)
    after = portal.commit(run.prompt("One more thing."))
    assert found(portal, tool=SEND) == {citing: "affected", after: "possible"}
    assert {match.subject.value for match in rerun(saved).matches.all()} == {citing, after}
    last = portal.commit(run.call("Deploy"))
    portal.take(run.reply("Done.").data)
    assert [hit.subject for hit in hits(portal, tool="Deploy")] == [last]  # the later snapshot adds no use


def test_a_commit_that_cites_the_hook_log_is_hit_by_what_only_the_transcript_shows(portal):
    hook_log, commit = lines(hook("UserPromptSubmit", prompt="Go.")), "c" * 40
    cited = [{"uri": "log", "digest": {"sha256": sha256(hook_log)}}]
    portal.take(hook_log, portal.producer.sign(portal.statement([a_run()], commit, sessionsLogs=cited)))
    rows = [claude_row("assistant", "On it.", str(n), message={"model": "recalled-1"}) for n in range(3)]
    for count in (1, 2, 3):
        portal.take(lines(*rows[:count]))
        (hit,) = (hit for hit in hits(portal, model="recalled-1") if hit.subject)
        assert (hit.subject, hit.status, hit.logs) == (commit, "possible", [sha256(lines(rows[0]))])


def test_each_subject_of_a_statement_and_each_commit_of_a_log_hits_once(portal):
    first, second, third = (secrets.token_hex(20) for _ in range(3))
    run, lost = a_run(tool=SEND), a_run()
    both = portal.statement([run], first, tools=[{"name": SEND, "version": "1.0.16"}])
    both["subject"].append({"name": "b", "digest": {"sha256": sha256(b"tree"), "gitCommit": second.upper()}})
    never_came = portal.statement([lost], third, tools=[{"name": SEND, "version": "1.0.17-rc.1"}])
    portal.take(run.data, portal.producer.sign(both), portal.producer.sign(never_came))
    sharing = portal.commit(run)
    assert sorted((hit.subject, hit.status, hit.logs) for hit in hits(portal, tool=SEND, versions=">=1")) == sorted(
        [
            (first, "affected", [run.digest]),
            (second, "affected", [run.digest]),
            (third, "affected", [lost.digest]),
            (sharing, "possible", [run.digest]),
        ]
    )


def test_a_later_snapshot_is_a_hit_of_its_own_only_for_what_the_cited_one_lacks(portal):
    def subjects(*words):
        return [hit["subject"] for hit in portal.command("impact", *words)["results"]]

    run = Run(datetime(2026, 3, 1, 10, tzinfo=UTC)).call(SEND)
    portal.take(snapshot(run).call("Later").event("afterAgentResponse", 3 * 24 * 3600, text="Done.").data)
    saved = save_search(portal.operator, Query("tool", SEND))
    commit = portal.commit(run)
    assert (subjects("--tool", SEND), subjects("--tool", "Later")) == ([commit], [None])
    assert subjects("--tool", SEND, "--from", "2026-03-03") == [None]
    assert [match.subject.value for match in rerun(saved).matches.all()] == [commit]


def test_the_api_pages_through_subjects_and_then_uncited_logs(portal):
    start = timezone.now()  # equal times must not lose or repeat a hit
    commits = [portal.commit(Run(start).call(SEND)) for _ in range(5)]
    portal.take(*(Run(start).call(SEND).data for _ in range(3)))
    used(portal.another_workspace(), "1.0.0")
    api, address, results = portal.api("auditor"), f"impact/?tool={SEND}&limit=2", []
    while address:
        answer = api.get(address).json()
        results, address = results + answer["results"], answer["next"]
    assert [result["subject"] for result in results] == [*reversed(commits), None, None, None]
    assert results == portal.command("impact", "--tool", SEND)["results"]
    assert portal.api("collector").get(f"impact/?tool={SEND}").status_code == 403


def test_a_question_that_cannot_be_understood_is_refused(portal):
    api = portal.api("auditor")
    for query, words in {
        "tool=a&versions=newer than 1": ">=1.0.16,<2",
        "tool=a&versions=>2,<1": "No version can be",
        "tool=a&version=1": "no parameter 'version'",
        "tool=a&model=b": "exactly one",
        "tool=a&tool=b": "exactly one",
        "": "exactly one",
        "tool=": "Give a name",
        "tool=a&limit=1001": "1,000",
        "tool=a&limit=0": "1,000",
        "tool=a&cursor=s999999999999999999.1": "cursor",
        "tool=a&from=03/04/2026": "2026-09-17",
        "tool=a&status=bad": "affected or possible",
        "signer=nobody": "No key",
        "advisory=CVE-2026-1": "No advisory",
    }.items():
        answer = api.get(f"impact/?{query}")
        assert (answer.status_code, words in answer.json()["detail"]) == (400, True), query
    assert ">=1.0.16,<2" in portal.command("impact", "--tool", "a", "--versions", "one", status=2)["error"]
    page = portal.pages("auditor").get("/impact/", {"q": "postmark >=abc"})
    assert (page.status_code, "Nothing was searched" in page.text, "No hits" in page.text) == (400, True, False)


def test_an_empty_answer_states_its_coverage(portal):
    api = portal.api("auditor")
    assert "This workspace holds no evidence yet." in api.get("impact/?tool=x").json()["coverage"]["gaps"]
    portal.commit()
    portal.take(portal.producer.sign(portal.statement([a_run()], secrets.token_hex(20))), a_run().data + b"\n{cut")
    trust_key(portal.operator, "laptop", Producer().key.public.pem.encode())
    TrustedKey.objects.update(added_at=timezone.now() - timedelta(days=30))
    Connection.objects.create(workspace=portal.workspace, name="ci", url="/nowhere")
    coverage = api.get("impact/?tool=x").json()["coverage"]
    assert (coverage["logs"]["present"], coverage["logs"]["missing"], coverage["unreadable"]) == (2, 1, 1)
    assert coverage["gaps"] == [
        "No log or statement has ever listed a component of that name.",
        "1 cited log is missing or altered, and could not be searched.",
        "1 log is partly or wholly unreadable.",
        "1 log has no verified evidence, so its commits are uncertain.",
        "Registry ci was never synced.",
        "Collector laptop has never sent evidence.",
    ]
    pages, link = portal.pages("auditor"), "/sessions/?standing=partly+unreadable"
    assert link in pages.get("/impact/?tool=x").text
    assert len(pages.get(link).context["page"].rows) == 1
    commit = portal.commit(a_run(tool="x"))
    assert [result["subject"] for result in api.get("impact/?tool=x").json()["results"]] == [commit]


def test_a_deleted_log_still_hits(portal):
    commit = portal.commit(run := a_run(400, SEND))
    Officers(portal).erase(run)
    assert Log.objects.get().state == Log.State.ERASED
    assert found(portal, tool=SEND) == {commit: "affected"}


def test_the_inventory_lists_versions_with_first_and_last_use(portal):
    for day, version in ((1, "1.9.0"), (2, "1.10.0"), (5, "1.9.0")):
        used(portal, version, run=Run(datetime(2026, 3, day, tzinfo=UTC)).call("mcp__postmark__sendEmail"))
    (entry,) = portal.api("auditor").get("components/?kind=tool&q=postmark").json()["results"]
    assert [(use["version"], use["first_seen"][:10], use["last_seen"][:10]) for use in entry["versions"]] == [
        ("1.10.0", "2026-03-02", "2026-03-02"),
        ("1.9.0", "2026-03-01", "2026-03-05"),
        ("", "2026-03-01", "2026-03-05"),
    ]
    assert "1.10.0" in portal.pages("auditor").get("/impact/components/?sort=name").text


@pytest.mark.parametrize(
    ("typed", "asked"),
    [
        ("postmark >=1.0.16, <2", "any=postmark&versions=%3E%3D1.0.16%2C+%3C2"),
        ("@scope/name@1.2.3", "any=%40scope%2Fname&versions=1.2.3"),
        ("Gemini 2.5 Pro", "any=Gemini+2.5+Pro"),
        ("collector", "signer=collector"),
        ("GHSA-cxm3-wv7p-598c", "advisory=GHSA-cxm3-wv7p-598c"),
    ],
)
def test_one_box_takes_anything(portal, typed, asked):
    portal.commit(a_run(stack=provider(model="Gemini 2.5 Pro")))
    assert portal.pages("auditor").get("/impact/", {"q": typed}).url.endswith(f"/impact/?{asked}")


def test_the_page_offers_names_and_its_queries_do_not_grow_with_the_hits(portal):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            assert pages.get("/impact/", {"tool": SEND}).status_code == 200
        return len(captured)

    pages = portal.pages("auditor")
    used(portal, "1.0.0")
    few = queries()
    for _ in range(5):
        used(portal, "1.0.0")
    assert queries() == few
    assert f'value="{SEND}"' in pages.get("/impact/suggestions/", {"q": "sendem"}).text
    assert "?mcp_server=postmark" in pages.get("/impact/", {"mcp_server": "postmrak"}).text
