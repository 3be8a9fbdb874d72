"""What an incident keeps whatever changes around it: people's decisions, its record, and frozen results."""

import csv
import io
from datetime import timedelta

import pytest
from django.utils import timezone

from apeportal.errors import Forbidden
from apeportal.notices.models import Channel, Notice
from apeportal.trail.models import Entry
from evidence.impact.advisories import add_advisories, decide_label
from evidence.impact.incidents import close_incident, held_logs
from evidence.impact.models import Advisory, Snapshot
from evidence.impact.saved_searches import rerun, rerun_all
from evidence.impact.triage import triage
from evidence.records.models import Log
from tests.evidence.impact.scenes import SEND, found, gaps, incident_on, osv, used
from tests.reviews.retention.officers import Officers

LATER = {"modified": "2025-10-01T00:00:00Z"}
NAMED = "mcp:postmark-mcp/send"


def mark(portal, incident, commit, state, who="auditor", note="Looked."):
    matches = rerun(incident.search).matches.filter(subject__value=commit)
    return triage(portal.actor(who, "auditor"), incident, matches, state, note)


def exported(pages, url):
    rows = csv.DictReader(io.StringIO(pages.post(url, {"format": "csv"}).content.decode("utf-8-sig")))
    return {row["Subject"]: row for row in rows}


@pytest.mark.parametrize(
    "narrow",
    [
        lambda portal: decide_label(portal.operator, "npm:postmark-mcp", "postmark", False),
        lambda portal: add_advisories(portal.operator, osv(events=[{"introduced": "2.0.0"}], **LATER)),
        lambda portal: portal.pages("auditor").post(Advisory.objects.get().get_absolute_url(), {"delete": ""}),
    ],
)
def test_a_compromised_commit_stays_blocked_and_held_until_someone_else_clears_it(portal, narrow):
    marked, other = used(portal, "1.0.16", owner="olga"), used(portal, "1.0.16")
    add_advisories(portal.operator, osv())
    incident = incident_on(portal, advisory="MAL-2025-1")
    mark(portal, incident, marked, "compromised")
    narrow(portal)
    assert [portal.gate(commit)[0] for commit in (marked, other)] == ["block", "pass"]
    assert [match.subject.value for match in rerun(incident.search).matches.all()] == [marked]
    assert len(held_logs(portal.workspace, list(Log.objects.all()))) == 1
    assert "no longer matches" in portal.pages("auditor").get(incident.get_absolute_url()).text
    for state in ("investigating", "cleared"):
        with pytest.raises(Forbidden, match="someone else"):
            mark(portal, incident, marked, state, who="olga")
    mark(portal, incident, marked, "remediated")
    assert portal.gate(marked)[0] == "pass"
    close_incident(portal.actor("auditor"), incident, "Done.")
    assert (incident.matches.count(), rerun(incident.search).matches.count()) == (1, 0)


def test_a_closed_incident_is_frozen_and_a_later_hit_is_announced(portal):
    Channel.objects.create(workspace=portal.workspace, address=b"")
    first, pages = used(portal, "1.0.16", NAMED), portal.pages("auditor")
    add_advisories(portal.operator, osv())
    incident = incident_on(portal, advisory="MAL-2025-1")
    mark(portal, incident, first, "cleared")
    close_incident(portal.actor("auditor"), incident, "Done.")
    url = incident.get_absolute_url()

    def record():
        counts = portal.api("auditor").get(f"incidents/{incident.pk}/").json()
        return exported(pages, f"{url}export/"), counts["triage"], counts["affected"]

    closed = record()
    assert (closed[0][first]["Why"], *closed[1:]) == ("MCP server postmark-mcp 1.0.16 was used.", {"cleared": 1}, 1)
    late = used(portal, "1.0.17", NAMED)
    rerun_all(portal.workspace)
    notice = Notice.objects.latest("pk")
    assert (f"since incident {incident.pk} was closed" in notice.title, late in notice.body) == (True, True)
    page = pages.get(url).text
    assert ("1 new or graver hit" in page, late in page, record()) == (True, False, closed)
    add_advisories(portal.operator, osv(withdrawn="2025-10-01T00:00:00Z", **LATER))
    assert (first in pages.get(url).text, record()) == (True, closed)


def test_a_frozen_result_is_read_and_exported_as_it_was_and_its_names_can_be_erased(portal):
    first, pages = used(portal, "1.0.16", "mcp:ingrid-voss/send"), portal.pages("auditor")
    assert "Freeze the result" in pages.get("/impact/?tool=mcp:*/send").text
    url = pages.post("/impact/frozen/?tool=mcp:*/send")["Location"]
    later = used(portal, "1.0.17", NAMED)
    page = pages.get(url).text
    assert (first in page, later in page, "ingrid-voss/send 1.0.16 was used" in page) == (True, False, True)
    assert "1 process statement." in page
    export = url.replace("hits/", "export/")
    assert list(exported(pages, export)) == [first]
    assert pages.post(export, {"format": "xlsx"}).content.startswith(b"PK")
    assert pages.post(export, {"format": "json"}).json()["coverage"]["statements"] == 1
    officers = Officers(portal)
    officers.approve(officers.propose(mentions=["ingrid-voss"]))
    assert exported(pages, export)[first]["Why"] == "Why it was a hit is no longer kept."
    Snapshot.objects.update(reasons=None, messages=None)  # as an earlier release froze it
    assert first in pages.get(url).text


def test_an_alias_that_is_dropped_or_withdrawn_takes_its_hits_along(portal):
    own, other = used(portal, "1.0.16", NAMED), used(portal, "1.0.16", "mcp:wiki-mcp/read")
    add_advisories(portal.operator, osv(aliases=["GHSA-1", "CVE-1"]))
    add_advisories(portal.operator, osv("wiki-mcp", id="GHSA-1"))
    assert set(found(portal, advisory="MAL-2025-1")) == set(found(portal, advisory="CVE-1")) == {own, other}
    add_advisories(portal.operator, osv(**LATER))
    assert [set(found(portal, advisory=name)) for name in ("MAL-2025-1", "GHSA-1", "CVE-1")] == [{own}, {other}, set()]
    assert "any more" in gaps(portal, advisory="CVE-1")
    add_advisories(portal.operator, osv(aliases=["GHSA-1"], withdrawn=LATER["modified"], **LATER))
    assert [set(found(portal, advisory=name)) for name in ("MAL-2025-1", "GHSA-1")] == [set(), {other}]
    assert "GHSA-1 was an alias of it and still stands" in gaps(portal, advisory="MAL-2025-1")
    assert portal.pages("reviewer").post(Advisory.objects.first().get_absolute_url(), {"delete": ""}).status_code == 403


def test_applying_to_all_leaves_decided_rows_unless_told_and_the_export_follows_the_filter(portal):
    bad, other, unknown = used(portal, "1.0.16"), used(portal, "1.0.17"), used(portal, "")
    incident, pages = incident_on(portal, tool=SEND, versions=">=1"), portal.pages("auditor")
    mark(portal, incident, bad, "compromised", note="It sent mail.")
    url = incident.get_absolute_url()
    match = incident.matches.get(subject__value=other).pk
    refused = pages.post(url, {"match": match, "state": "wrong", "note": "My reason"}).text
    assert (f'value="{match}" checked' in refused, 'value="My reason"' in refused) == (True, True)
    everything = {"all": 10**9, "state": "cleared", "note": "Fine."}
    assert "Left as they were decided: 1." in pages.post(url, everything, follow=True).text
    assert "export/?triage=compromised" in pages.get(f"{url}?triage=compromised").text
    rows = exported(pages, f"{url}export/?triage=compromised")
    assert {commit: row["Triage note"] for commit, row in rows.items()} == {bad: "It sent mail."}
    assert list(exported(pages, f"{url}export/?triage=cleared&status=possible&q=SHOP")) == [unknown]
    assert exported(pages, f"{url}export/?q=bank") == exported(pages, f"{url}export/?triage=untriaged") == {}
    pages.post(url, everything | {"decided_too": "on"})
    assert portal.gate(bad)[0] == "pass"


def test_the_final_report_on_a_vulnerability_is_due_14_days_after_the_fix(portal):
    incident = incident_on(portal, tool=SEND)

    def clock():
        clocks = portal.api("auditor").get(f"incidents/{incident.pk}/").json()["clocks"]
        return next((each["state"], each["due_at"]) for each in clocks if each["duty"] == "cra-vulnerability")

    assert clock() == ("not started", None)
    fixed = timezone.now() - timedelta(days=15)
    portal.pages("auditor").post(incident.get_absolute_url(), {"fix_available_at": f"{fixed:%Y-%m-%dT%H:%M}"})
    assert clock() == ("overdue", f"{fixed + timedelta(days=14):%Y-%m-%dT%H:%M}:00Z")
    assert "exploited vulnerability" in portal.pages("auditor").get("/").text
    assert Entry.objects.filter(action="incident.fix-available").count() == 1
