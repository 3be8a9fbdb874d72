"""A large workspace's totals are counted ahead, and their pages say so."""

import re

import pytest

from evidence.explorer import fleet
from evidence.records import totals
from evidence.records.models import Log
from reviews.gate.tasks import judge_changed
from reviews.overview.selectors import count_long_charts
from reviews.retention import hold_totals
from reviews.retention.actions import place_hold
from tests.evidence.explorer.test_fleet import hook_log
from tests.shipping import Pipeline

AHEAD = "is counted every five minutes"
REPOSITORY = "git.example.com/shop/orders"


def count_ahead(workspace):
    judge_changed(workspace)
    for count in (fleet.count_ahead, hold_totals.count_ahead, count_long_charts):
        count(workspace)


@pytest.fixture
def hold(portal):
    portal.commit()
    portal.take(hook_log("ada@example.com", 1))
    return place_hold(portal.actor("compliance"), "A dispute.", repositories=[REPOSITORY])


def said(client, hold):
    chart, held, people = (
        client.get(path).text for path in ("/verdict-chart/?days=365", f"/holds/{hold.pk}/logs/", "/fleet/")
    )
    figures = re.search(r"(\d+) pass", chart)[1], re.search(r"covers (\d+) session", held)[1], "bo@example" in people
    return figures, [AHEAD in text for text in (chart, held, people)]


def test_only_a_large_workspace_shows_earlier_counts_and_says_so(portal, hold, monkeypatch):
    reader = portal.pages("auditor")
    count_ahead(portal.workspace)
    assert said(reader, hold) == (("1", "1", False), [False] * 3)
    monkeypatch.setattr(totals, "MANY_LOGS", 1)
    count_ahead(portal.workspace)
    portal.commit()
    portal.take(hook_log("bo@example.com", 1))
    assert said(reader, hold) == (("1", "1", False), [True] * 3)
    count_ahead(portal.workspace)
    assert said(reader, hold) == (("2", "2", True), [True] * 3)
    Log.objects.filter(owner="ada@example.com").update(owner="")  # as an erasure does
    assert "ada@example" not in reader.get("/fleet/").text


def test_whoever_releases_a_hold_can_see_what_it_covers_now(portal, hold, monkeypatch):
    monkeypatch.setattr(totals, "MANY_LOGS", 1)
    empty = place_hold(portal.actor("compliance"), "Another.", repositories=["git.example.com/shop/other"])
    count_ahead(portal.workspace)
    portal.commit()
    Pipeline(portal, repository="git.example.com/shop/other").attest("a" * 40)
    reader = portal.pages("auditor")
    assert "covers 1 session" in reader.get(f"/holds/{empty.pk}/logs/").text
    earlier, now = (reader.get(f"/holds/{hold.pk}/logs/{query}").text for query in ("", "?now=1"))
    assert ("covers 1 session" in earlier, f'/holds/{hold.pk}/?now=1">Count them now' in earlier) == (True, True)
    assert ("covers 2 sessions" in now, "Count them now" in now) == (True, False)


def test_a_limited_reader_never_gets_the_whole_workspace_s_totals(portal, hold, monkeypatch):
    monkeypatch.setattr(totals, "MANY_LOGS", 1)
    count_ahead(portal.workspace)
    member = portal.member("auditor")
    member.repositories = ["git.example.com/shop/other"]
    member.save()
    assert "No commits in this period" in portal.pages("auditor").get("/verdict-chart/?days=365").text
