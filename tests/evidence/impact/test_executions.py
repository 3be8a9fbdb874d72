"""Events that are in no log: those of a running execution, and late ones."""

from evidence.impact.activity import index_activity
from evidence.impact.models import Activity
from evidence.impact.saved_searches import rerun
from evidence.runtime.models import Execution
from reviews.retention.erasure.executions import unheld
from tests.evidence.impact.scenes import SEND, Running, gaps, incident_on, used

COMMIT = "c" * 40


def results(portal, query):
    answer = portal.api("auditor").get(f"impact/?{query}").json()["results"]
    return [(hit["subject"] or hit["execution"], hit["status"]) for hit in answer]


def test_a_running_execution_is_a_hit_until_its_log_takes_its_place(portal):
    run = Running(portal, COMMIT).call(SEND, tool_version="1.0.16", note="tangerine")
    assert results(portal, "mcp_server=postmark&versions=^1") == [(run.id, "affected")]
    assert results(portal, "mcp_server=postmark&versions=^2") == results(portal, f"tool={SEND}&repository=a/b") == []
    assert portal.command("impact", "--tool", SEND)["results"][0]["execution"] == run.id
    assert portal.command("grep", "TANGERINE")["executions"] == [run.id]
    pages = portal.pages("auditor")
    assert f"/{run.id}/" in pages.post("/impact/text/", {"text": "tangerine"}, follow=True).text
    incident = incident_on(portal, tool=SEND)
    for url in (f"/impact/?tool={SEND}", incident.get_absolute_url()):
        assert f"/{run.id}/" in pages.get(url).text
    assert run.id in pages.post(f"{incident.get_absolute_url()}export/", {"format": "csv"}).text
    assert run.id in pages.post(f"/impact/frozen/?tool={SEND}", follow=True).text
    assert unheld(portal.workspace, list(Execution.objects.all())) == []
    run.complete()
    assert results(portal, f"tool={SEND}") == [(COMMIT, "affected")]
    assert [match.subject.value for match in rerun(incident.search).matches.all()] == [COMMIT]
    index_activity(portal.workspace)
    assert not Activity.objects.exists()


def test_pages_of_hits_lead_from_executions_to_commits(portal):
    expected = [used(portal, "1.0.16"), *(Running(portal).call(SEND).id for _ in range(3))][::-1]
    api, seen, url = portal.api("auditor"), [], f"impact/?tool={SEND}&limit=1"
    while url:
        answer = api.get(url.rpartition("/api/v1/")[2]).json()
        seen += [hit["subject"] or hit["execution"] for hit in answer["results"]]
        url = answer["next"]
    assert seen == expected


def test_a_late_event_hits_the_commit_and_stops_it(portal):
    run = Running(portal, COMMIT).call("Read")
    portal.command("reporter", "allow", "runtime", "--repository", "*")
    run.complete()
    incident_on(portal, tool=SEND)
    assert "incident" not in portal.gate(COMMIT)[1]
    run.call(SEND)
    assert results(portal, f"tool={SEND}") == [(COMMIT, "affected")]
    verdict, rules = portal.gate(COMMIT)
    assert (verdict, "incident" in rules) == ("block", True)
    Activity.objects.update(components=[])
    assert "late events" in str(portal.command("audit", status=1)["problems"])
    portal.command("reindex")
    assert results(portal, f"tool={SEND}") == [(COMMIT, "affected")]
    assert portal.command("audit")["problems"] == []


def test_events_that_a_search_has_no_time_for_are_a_gap(portal, monkeypatch):
    monkeypatch.setattr("evidence.impact.activity.BATCH", 1)
    Running(portal).call(SEND).call("Read")
    assert "executions have just reported" in gaps(portal, tool=SEND)
    index_activity(portal.workspace)
    assert "executions have just reported" not in gaps(portal, tool=SEND)


def test_an_execution_that_counts_at_no_gate_is_not_counted_as_blocked(portal):
    Running(portal, COMMIT).call(SEND).complete()
    Running(portal).call(SEND)
    used(portal, "1.0.16")
    page = portal.pages("auditor").get(f"/impact/summary/?tool={SEND}&incident").text
    assert ">1</span>commit will be blocked" in page
