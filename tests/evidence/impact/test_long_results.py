"""Results that are too long for one request. The limits are lowered, so that five hits are many."""

import csv
import html
import io
import json
import re
from datetime import timedelta

import pytest
from django.utils import timezone
from python_calamine import CalamineWorkbook

from apeportal.jobs.models import Job, JobFile
from evidence.impact import exports, saved_searches
from evidence.impact.exports import destroy_old_exports
from evidence.impact.models import Incident, SavedSearch
from evidence.impact.search import coverage
from evidence.impact.search import hits as search
from evidence.impact.views import search as searching
from tests.evidence.impact.scenes import SEND, used
from tests.portal import a_run
from tests.reviews.retention.officers import Officers, predicate

FORMULA = '=HYPERLINK("x")'


@pytest.fixture
def commits(portal, monkeypatch):
    """Newest first. Only the oldest has no version."""
    for module, name in [
        (search, "AT_ONCE"),
        (searching, "AT_ONCE"),
        (exports, "BATCH"),
        (saved_searches, "STORED_AT_ONCE"),
    ]:
        monkeypatch.setattr(module, name, 2)
    monkeypatch.setattr(search.Search.batches, "__defaults__", (search.EVERYWHERE, search.START, 2, 2))
    monkeypatch.setattr(exports, "HITS_PER_WORKBOOK", 3)
    versions = ["1.0.16"] * 4 + [""]
    return [used(portal, v, run=a_run(400 + n, SEND), intents=[FORMULA]) for n, v in enumerate(versions)]


def sheet(data, name):
    return CalamineWorkbook.from_filelike(io.BytesIO(data)).get_sheet_by_name(name, load_merged_cells=False).to_python()


def test_an_export_has_every_hit_in_each_format_and_its_cells_stay_text(portal, commits, tmp_path):
    api = portal.api("auditor")

    def files(kind, **query):
        job = api.post("impact/exports/", {"query": {"tool": SEND} | query, "format": kind}).json()["id"]
        assert portal.api("reviewer").get(f"impact/exports/{job}/").status_code == 404
        return [api.get(address).getvalue() for address in api.get(f"impact/exports/{job}/").json()["files"]]

    rows = csv.DictReader(io.StringIO(files("csv")[0].decode("utf-8-sig")))
    assert [(row["Subject"], row["Title"]) for row in rows] == [(commit, f"'{FORMULA}") for commit in commits]
    assert [hit["subject"] for hit in json.loads(files("json")[0])["results"]] == commits
    assert json.loads(files("json", status="possible")[0])["results"] == []
    portal.command("impact", "--tool", SEND, "--out", tmp_path / "hits.xlsx")
    for books in (files("xlsx"), [(tmp_path / name).read_bytes() for name in ("hits.xlsx", "hits-2.xlsx")]):
        assert [row[1:3] for book in books for row in sheet(book, "Hits")[1:]] == [[c, FORMULA] for c in commits]
        assert [f"Tool {SEND}"] in sheet(books[1], "Coverage")
    assert api.post("impact/exports/", {"query": {"tool": SEND}, "format": "pdf"}).status_code == 400


def test_a_stored_export_goes_after_a_day_and_with_a_person_whom_it_names(portal, commits):
    used(portal, "1.0.16", run=a_run(400, SEND).reply("Ask Ingrid Voss."), intents=["For Ingrid Voss"])
    pages = portal.pages("auditor")

    def exported(kind):
        page = pages.post(f"/impact/exports/?tool={SEND}", {"format": kind}, follow=True)
        return re.search(r'href="([^"]+)">Download', page.text)[1]

    named = [exported(kind) for kind in exports.TYPES]
    assert [pages.get(address).status_code for address in named] == [200] * 3
    Officers(portal).erase(mentions=["Ingrid Voss"])
    assert [pages.get(address).status_code for address in named] == [410] * 3
    Job.objects.update(finished_at=timezone.now() - timedelta(days=2))
    destroy_old_exports(portal.workspace)
    assert not JobFile.objects.filter(name__startswith="impact").exists()


def test_a_cancelled_export_stops_and_leaves_nothing(portal, commits, monkeypatch):
    api, with_details = portal.api("auditor"), exports.with_details

    def cancel_and_add_details(*arguments, **options):
        assert api.delete(f"impact/exports/{Job.objects.latest('pk').pk}/").status_code == 204
        return with_details(*arguments, **options)

    monkeypatch.setattr(exports, "with_details", cancel_and_add_details)
    job = api.post("impact/exports/", {"query": {"tool": SEND}, "format": "csv"}).json()["id"]
    answer = api.get(f"impact/exports/{job}/").json()
    assert (answer["state"], answer["files"], JobFile.objects.count()) == ("cancelled", [], 0)


def test_an_export_that_an_erasure_overtakes_is_not_kept(portal, commits, monkeypatch):
    api, with_details, officers = portal.api("auditor"), exports.with_details, Officers(portal)
    waiting = [officers.propose(mentions=["Ingrid Voss"])]

    def erase_and_add_details(*arguments, **options):
        while waiting:
            officers.approve(waiting.pop())
        return with_details(*arguments, **options)

    monkeypatch.setattr(exports, "with_details", erase_and_add_details)
    job = api.post("impact/exports/", {"query": {"tool": SEND}, "format": "csv"}).json()["id"]
    assert "An erasure ran" in api.get(f"impact/exports/{job}/").json()["error"]
    assert not JobFile.objects.filter(job=job).exists()


def test_a_page_that_finds_little_stops_early_and_goes_on(portal, commits):
    pages = portal.pages("auditor")
    texts = [pages.get("/impact/", {"tool": SEND, "versions": ">=1", "status": "possible"}).text]
    while onward := re.search(r'hx-get="([^"]*/impact/hits/[^"]+)" hx-trigger="load"', texts[-1]):
        texts.append(pages.get(html.unescape(onward[1])).text)
    assert [[commit for commit in commits if commit in text] for text in texts] == [[], [], commits[-1:]]


def test_an_incident_stops_commits_before_its_hits_are_counted(portal, commits, monkeypatch):
    monkeypatch.setattr("evidence.impact.views.incidents.start_secret_scan", lambda *_: None)  # no worker is free
    pages, opening = portal.pages("auditor"), {"title": "Mail", "aware_at": "2026-01-01T02:00"}
    assert "being counted" in pages.post(f"/incidents/new/?tool={SEND}", opening, follow=True).text
    assert portal.gate(commits[-1])[0] == "block"
    saved_searches.rerun_all(portal.workspace)
    page = pages.post(Incident.objects.get().get_absolute_url(), {"freeze": ""}, follow=True)
    assert "being counted" not in page.text and "Apply to all 5" in page.text
    monkeypatch.setattr("evidence.impact.views.incidents.MOST_TRIAGED", 3)
    clearing, address = {"all": 99, "state": "cleared", "note": "Looked."}, Incident.objects.get().get_absolute_url()
    assert "Marked 3 commits as cleared. That is the most" in pages.post(address, clearing, follow=True).text
    assert "Marked 2 commits as cleared." in pages.post(address, clearing, follow=True).text
    assert pages.get(address, {"triage": "cleared"}).text.count('name="match"') == 5
    counted = SavedSearch.objects.get()
    assert (counted.affected, counted.snapshots.get().hits, counted.freezing.state) == (5, 5, "done")


def test_a_large_workspace_reuses_the_schedules_count_but_never_signs_it(portal, commits, monkeypatch):
    monkeypatch.setattr("evidence.records.totals.MANY_LOGS", 4)
    coverage.count_ahead(portal.workspace)
    api = portal.api("auditor")
    assert not api.get(f"impact/?tool={SEND}").json()["coverage"]["outdated"]
    portal.commit()
    covered = api.get(f"impact/?tool={SEND}").json()["coverage"]
    assert (covered["statements"], covered["outdated"]) == (5, True)
    assert "has changed since" in covered["gaps"][0]
    assert covered["gaps"][0] in portal.pages("auditor").get("/impact/", {"tool": SEND}).text
    search = api.post("saved-searches/", {"query": {"tool": SEND}}).json()["id"]
    assert predicate(api.post(f"saved-searches/{search}/freeze/").json()["evidence"])["coverage"]["statements"] == 6


def test_cancelling_a_first_count_stops_it_and_drops_the_search(portal, commits, monkeypatch):
    pages, compare, batches = portal.pages("auditor"), saved_searches.SearchRun._compare, []
    assert ">Cancel</button>" in pages.post(f"/impact/saved/?tool={SEND}", follow=True).text
    address = SavedSearch.objects.get().get_absolute_url()
    assert ">Cancel</button>" not in portal.pages("reviewer").get(address).text

    def cancel_and_compare(run, hits):
        batches.append(pages.post(address, {"forget": ""}))
        return compare(run, hits)

    monkeypatch.setattr(saved_searches, "STORED_AT_ONCE", 100)
    monkeypatch.setattr(saved_searches.SearchRun, "_compare", cancel_and_compare)
    saved_searches.rerun_all(portal.workspace)
    assert (len(batches), SavedSearch.objects.count()) == (1, 0)
