"""From a hit to the environments that run it."""

import csv
import json

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from apeportal.errors import Forbidden, Invalid
from apeportal.web import lists
from evidence.exposure.actions import name_fix
from evidence.impact.incidents import open_incident
from evidence.impact.saved_searches import rerun, save_search
from evidence.impact.search.query import Query
from evidence.impact.triage import triage_by_digest, triage_list
from evidence.records.keys import revoke_key
from tests.evidence.impact.scenes import osv
from tests.portal import a_run
from tests.shipping import ORDERS, Pipeline, Shop

FIELDS = ("merged", "releases", "artifacts", "environments")


@pytest.fixture
def shop(portal):
    return Shop(portal)


def test_every_way_of_asking_says_where_each_hit_went(portal, shop, tmp_path):
    portal.take(a_run(tool=shop.TOOL).data)
    expected = {
        shop.bad: [True, ["v2", "v3"], [shop.image], ["production"]],
        shop.unmerged: [False, [], [], []],
        None: [None, [], [], []],
    }
    for ending in ("json", "csv"):
        portal.command("impact", "--tool", shop.TOOL, "--out", tmp_path / f"hits.{ending}")
    api = portal.api("auditor")
    for answer in (
        api.get("impact/", {"tool": shop.TOOL}).json(),
        api.get("impact/", {"tool": shop.TOOL, "details": "true"}).json(),
        portal.command("impact", "--tool", shop.TOOL),
        json.loads((tmp_path / "hits.json").read_text()),
    ):
        assert {hit["subject"]: [hit[field] for field in FIELDS] for hit in answer["results"]} == expected
    rows = {row["Subject"]: row for row in csv.DictReader((tmp_path / "hits.csv").read_text("utf-8-sig").splitlines())}
    assert [rows[shop.bad][field.title()] for field in FIELDS] == ["yes", "v2 v3", shop.image, "production"]
    pages = portal.pages("auditor")
    page = pages.get("/impact/", {"tool": shop.TOOL}).text
    assert all(words in page for words in ("not merged", "runs in production", "v2 and 1 more release"))
    holding = api.get("releases/", {"holding": shop.bad}).json()["results"]
    assert [release["name"] for release in holding] == ["v3", "v2"]


def test_an_environment_is_exposed_until_it_runs_something_clear(portal, shop):
    incident, ci, api, auditor = shop.open_incident(), shop.ci, portal.api("auditor"), portal.actor("auditor")

    def production():
        found = api.get(f"incidents/{incident.pk}/exposure/").json()["environments"]
        (one,) = (one for one in found if one["name"] == "production")
        return one["state"], *(one[name] and one[name][5:10] for name in ("exposed_since", "exposed_until"))

    def releases():
        (line,) = api.get(f"incidents/{incident.pk}/exposure/").json()["releases"]
        return [release["name"] for release in line["at_risk"]], line["first_clear"] and line["first_clear"]["name"]

    assert (production(), releases()) == (("exposed", "03-02", None), (["v2", "v3"], None))
    ci.deploy("production", shop.first, "--at", "2026-03-03T00:00Z")
    assert production() == ("clear", "03-02", "03-03")
    ci.deploy("production", shop.bad, "--at", "2026-03-04T00:00Z")
    ci.deploy("production", shop.third, "--at", "2026-03-05T00:00Z")
    shop.triage(incident, "remediated")
    assert production() == ("exposed", "03-04", None)

    for name, cause in (("v1", "comes after none"), ("v9", "No history has"), ("f" * 40, "comes after none")):
        with pytest.raises(Invalid, match=cause):
            name_fix(auditor, incident, name)
    with pytest.raises(Forbidden):
        name_fix(portal.member("auditor").actor("token"), incident, "v3")
    name_fix(auditor, incident, "v3")
    assert (production(), releases()) == (("clear", "03-04", "03-05"), (["v2"], "v3"))
    listed = portal.pages("auditor").get("/releases/", {"incident": incident.pk}).context["rows"]
    assert [tag.name for tag, *_ in listed] == ["v2"]

    later = shop.clone.commit(tag="v4")
    ci.attest(later, run=a_run(tool=shop.TOOL))
    ci.deploy("production", later, "--at", "2026-03-06T00:00Z")
    assert production() == ("possibly exposed", "03-06", None)
    ci.deploy("production", "f" * 64, "--repository", ORDERS)
    assert production() == ("unknown", "03-06", None)


def test_a_revoked_keys_deployment_leaves_its_environment_unknown(portal, shop):
    incident, stolen = shop.open_incident(), Pipeline(portal, "stolen")
    for environment, subject in (("staging", shop.second), ("production", shop.first), ("edge", shop.first)):
        stolen.deploy(environment, subject)

    def states():
        found = portal.api("auditor").get(f"incidents/{incident.pk}/exposure/").json()["environments"]
        return {one["name"]: one["state"] for one in found}

    assert states() == {"staging": "exposed", "production": "clear", "edge": "clear"}
    revoke_key(portal.operator, "stolen")
    assert states() == {"staging": "unknown", "production": "exposed", "edge": "unknown"}
    assert "At risk now: production." in portal.pages("auditor").get(f"/incidents/{incident.pk}/exposure/").text
    for environment in ("staging", "edge"):
        shop.ci.deploy(environment, shop.first)
    assert states() == {"staging": "clear", "production": "exposed", "edge": "clear"}


def test_a_hit_that_may_have_been_squashed_unseen_leaves_a_traced_environment_unknown(portal, shop):
    shop.ci.attest("a" * 40, run=a_run(tool=shop.TOOL))
    shop.ci.deploy("staging", shop.first)
    portal.take(a_run(tool=shop.TOOL).data)
    found = portal.api("auditor").get(f"incidents/{shop.open_incident().pk}/exposure/").json()
    assert {one["name"]: one["state"] for one in found["environments"]} == {
        "production": "exposed",
        "staging": "unknown",
    }
    assert "on no branch" in found["gaps"][0]
    assert "ties 1 of the hits" in found["gaps"][1]


def test_of_many_hits_on_no_branch_the_earliest_puts_a_deployment_in_doubt(portal, shop):
    for commit, begun in (("a", "2026-03-09"), ("b", "2026-03-03"), ("c", "2026-03-08")):
        shop.ci.attest(commit * 40, run=a_run(tool=shop.TOOL), startTimestamp=f"{begun}T00:00:00Z")
    shop.ci.deploy("edge", shop.first, "--at", "2026-03-04T00:00Z")
    found = portal.api("auditor").get(f"incidents/{shop.open_incident().pk}/exposure/").json()
    states = {one["name"]: one["state"] for one in found["environments"]}
    assert states == {"production": "exposed", "staging": "clear", "edge": "unknown"}


def test_the_oldest_hits_of_a_repository_that_ships_nothing_stand_for_the_rest(portal):
    ci, auditor = Pipeline(portal, repository="git.example.com/shop/wiki"), portal.actor("auditor")
    commits = [f"{number:040}" for number in range(1, 10)]
    for day, commit in enumerate(commits, 1):
        ci.attest(commit, run=a_run(tool=Shop.TOOL), endTimestamp=f"2026-03-0{day}T00:00:00Z")
    saved = save_search(auditor, Query.read({"tool": Shop.TOOL}))
    incident = open_incident(auditor, saved, "Copied mail", timezone.now())
    triage_by_digest(auditor, incident, set(commits[:7]), "cleared", "I looked.")

    def exposure():
        rerun(saved)
        context = portal.pages("auditor").get(f"/incidents/{incident.pk}/exposure/").context
        _, *drawn, rest = (box.node for box in context["layout"].boxes)
        return context["spread"].gaps, [node.url.split("/")[-2] for node in drawn], rest.title

    gap = "No trusted history of git.example.com/shop/wiki has arrived."
    assert exposure() == ([gap], commits[7:] + commits[:4], "3 more")
    triage_by_digest(auditor, incident, set(commits[7:]), "cleared", "I looked.")
    assert exposure() == ([], commits[:6], "3 more")


def test_an_incidents_hits_are_paged_in_the_order_of_their_triage(portal, monkeypatch):
    monkeypatch.setattr(lists, "PAGE_SIZE", 2)
    auditor, commits = portal.actor("auditor"), [f"{number:040}" for number in range(1, 6)]
    Pipeline(portal).attest(*commits, run=a_run(tool=Shop.TOOL))
    incident = open_incident(auditor, save_search(auditor, Query.read({"tool": Shop.TOOL})), "Mail", timezone.now())
    triage_by_digest(auditor, incident, {commits[3]}, "cleared", "I looked.")
    triage_by_digest(auditor, incident, {commits[0], commits[4]}, "investigating")

    def listed(sort):
        pages = (
            portal.pages("auditor").get(f"/incidents/{incident.pk}/", {"sort": sort, "page": n}) for n in (1, 2, 3)
        )
        return [match for page in pages for match in page.context["page"].rows]

    assert listed("triage") == listed("-triage")[::-1] == list(triage_list(incident).order_by("triage", "pk"))


def test_a_match_follows_its_commits_time_and_repository_and_stays_the_same_match(portal):
    run, commit = a_run(tool=Shop.TOOL), "a" * 40
    Pipeline(portal).attest(commit, run=run, endTimestamp="2026-03-01T00:00:00Z")
    saved = save_search(portal.actor("auditor"), Query.read({"tool": Shop.TOOL}))
    first = saved.matches.get()
    assert (first.commit, first.repository, first.ended_at.day) == (commit, ORDERS, 1)
    Pipeline(portal, "moved", "git.example.com/shop/wiki").attest(commit, run=run, endTimestamp="2026-03-02T00:00:00Z")
    later = rerun(saved).matches.get()
    assert (later.pk, later.repository, later.ended_at.day) == (first.pk, "git.example.com/shop/wiki", 2)
    assert not saved.differences.exists()


def test_from_a_pasted_advisory_to_the_environment_at_risk_and_on_to_its_clearing(portal, shop, server, visit):
    portal.member("auditor")
    auditor = visit(server, "auditor")
    page = auditor.open("/impact/advisories/")
    page.get_by_label("Paste an OSV record").fill(osv().decode())
    page.get_by_role("button", name="Add and search").click()
    page.get_by_role("button", name="Yes, it is").click()
    expect(page.locator("main")).to_contain_text("runs in production")
    page.get_by_role("link", name="Open an incident…").click()
    page.get_by_role("button", name="Open the incident").click()
    exposure = page.get_by_role("region", name="Exposure")
    production = exposure.get_by_role("row").filter(has_text="production")
    expect(exposure).to_contain_text("At risk now: production.")
    expect(production).to_contain_text("Since 2026-03-02 10:00")
    expect(exposure.locator("svg a.environment.urgency-0")).to_contain_text("production")
    expect(exposure).to_contain_text("No later release is clear yet.")
    assert auditor.accessibility_problems() == []
    incident = page.url

    exposure.locator("svg a.artifact").click()
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("This cannot be shipped")
    assert auditor.accessibility_problems() == []

    fix = shop.clone.commit(tag="v4")
    shop.ci.attest(fix)
    shop.ci.history(shop.clone)
    image = shop.ci.build(fix)
    page.goto(incident)
    page.get_by_label("Fixed in").fill("v4")
    page.get_by_role("button", name="Name the fix").click()
    expect(exposure).to_contain_text("The first that is clear is v4.")
    page.get_by_label("Choose every commit on this page").check()
    page.get_by_label("Mark as").select_option("remediated")
    page.get_by_label("Reason").fill("The mail code was written again.")
    page.get_by_role("button", name="Apply to the chosen").click()
    expect(page.get_by_role("status")).to_contain_text("Marked 2 commits")
    expect(exposure).to_contain_text("At risk now: production.")
    portal.command("gate", shop.image, "--release", status=1)
    portal.command("gate", image, "--release")

    shop.ci.deploy("production", image, "--at", "2026-03-09T12:00Z")
    page.reload()
    expect(exposure).to_contain_text("No reported environment is exposed now.")
    expect(production).to_contain_text("From 2026-03-02 10:00 to 2026-03-09 12:00")
