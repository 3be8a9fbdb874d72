"""A search reads titles and first prompts a stretch at a time, says so, and goes on to the end."""

import html
import re
import secrets
from datetime import timedelta

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from evidence.explorer import search
from evidence.formats.changes import Change, write_change
from evidence.formats.values import sha256
from evidence.records.models import Log
from reviews.demo.producer import Run

STOPPED = "were searched only back to"


def add_commit(portal, days_ago, prompt="Tidy up.", title="Tidy up", **predicate):
    run, commit = Run(timezone.now() - timedelta(days=days_ago)).prompt(prompt), secrets.token_hex(20)
    portal.take(change := write_change(Change(commit, [], "t" * 40, title)))
    portal.commit(run, commit=commit, custom={"change": {"digest": {"sha256": sha256(change)}}}, **predicate)
    Log.objects.filter(digest=sha256(change)).update(dated_at=run.end)  # as if it had arrived then
    return commit, run.digest


def pages_of(client, path, query):
    """The first page, and each that its offer to go on leads to."""
    pages = [client.get(path + query).text]
    while onward := re.search(r'<a href="([^"]*)">Search(?:ing)? further back', pages[-1]):
        pages.append(client.get(path + html.unescape(onward[1])).text)
    return pages


def found_in(pages, path):
    return [value for page in pages for value in re.findall(rf'class="strong" href="[^"]*{path}([0-9a-f]+)/"', page)]


@pytest.fixture
def history(portal, monkeypatch):
    monkeypatch.setattr(search, "STRETCH", 3)
    return {
        "new": add_commit(portal, 1, prompt="Feed the quince."),
        **{number: add_commit(portal, number) for number in range(2, 6)},
        "titled": add_commit(portal, 6, title="Prune the QUINCE"),
        "intended": add_commit(portal, 7, intents=["Graft the quince"]),
        "owned": add_commit(portal, 8, owner="quince@example.com"),
        "old": add_commit(portal, 9, prompt="Plant a quince."),
    }


def test_going_on_finds_every_match_and_names_need_no_going_on(portal, history):
    reader = portal.pages("auditor")
    pages = pages_of(reader, "/sessions/", "?q=quince")
    assert STOPPED in pages[0] and "has reached the end" in pages[-1]
    assert found_in(pages[:1], "/sessions/") == [history["new"][1], history["owned"][1]]
    assert found_in(pages[1:], "/sessions/") == [history[name][1] for name in ("titled", "intended", "old")]
    assert ['hx-trigger="load"' in page for page in pages[:2]] == [False, True]
    pages = pages_of(reader, "/subjects/", "?q=quince")
    assert found_in(pages, "/subjects/") == [history[name][0] for name in ("owned", "titled", "intended")]


def test_a_whole_id_and_a_short_list_are_searched_in_full(portal, history, monkeypatch):
    reader, (commit, log) = portal.pages("auditor"), history["old"]
    for path, words in (("/sessions/", log), ("/sessions/", commit), ("/subjects/", commit)):
        (page,) = pages_of(reader, path, f"?q={words}")
        assert len(found_in([page], path)) == 1
    assert reader.get("/sessions/?q=quince&older=then").status_code == 400
    monkeypatch.setattr(search, "STRETCH", 18)
    assert len(found_in(pages := pages_of(reader, "/sessions/", "?q=quince"), "/sessions/")) == 5
    assert len(pages) == 1


def test_the_repository_filter_finds_what_logs_claim_however_it_is_spelled(portal):
    names = [
        "example.com/shop/pay",
        "example.com/shop/payroll",
        "example.com/shop/straße",
        "example.com/a/" + "b" * 700,
    ]
    logs = [add_commit(portal, day)[1] for day in range(1, 5)]
    for log, name in zip(logs, names, strict=True):
        Log.objects.filter(digest=log).update(repository=name)
    expected = {"shop/pay": logs[:1], "shop/pay*": logs[:2], "shop/straße": logs[2:3], "example.com/a": logs[3:]}
    for pattern, wanted in (expected | {"shop/none": [], "*": logs}).items():
        assert (
            found_in([portal.pages("auditor").get("/sessions/", {"repository": pattern}).text], "/sessions/") == wanted
        )


def test_logs_of_one_moment_do_not_stall_it(portal, history):
    Log.objects.update(dated_at=timezone.now())
    assert history["old"][1] in found_in(pages_of(portal.pages("auditor"), "/sessions/", "?q=plant"), "/sessions/")


def test_in_a_browser_it_goes_on_by_itself_until_it_finds_something(portal, history, server, visit):
    portal.member("auditor")
    page = visit(server, "auditor").open("/sessions/?q=plant")
    expect(page.locator(".notice")).to_contain_text(STOPPED)
    page.get_by_role("link", name="Search further back").click()
    expect(page.get_by_role("link", name="Plant a quince.")).to_be_visible()
    expect(page.locator("h1")).to_have_count(1)
