"""A request's page, in a browser."""

import pytest
from playwright.sync_api import expect

from apeportal.db.locks import writing
from apeportal.web import lists
from tests.reviews.retention.officers import NAME, mentioning


def choice_for(page, run):
    return page.get_by_label(f"Choice for log {run.digest[:10]}")


def until_shown_anew(page):
    """For a choice: once it is saved, the page fetches and replaces all that it shows."""
    return page.expect_request(lambda sent: sent.headers.get("hx-trigger") == "request")


def saved(officers, number, run):
    return next(log["choice"] for log in officers.read(number)["logs"] if log["digest"] == run.digest)


def test_a_choice_is_saved_when_it_is_made(portal, officers, server, visit, monkeypatch):
    monkeypatch.setattr(lists, "PAGE_SIZE", 2)
    for run in (runs := [mentioning() for _ in range(3)]):
        portal.take(run.data)
    number = officers.propose(mentions=[NAME])
    ada = visit(server, "ada")
    page = ada.open(f"/erasures/{number}/")
    with writing(portal.workspace):  # so that none is saved before the click
        for choice in ("keep", "erase", "keep"):
            choice_for(page, runs[0]).select_option(choice)
        page.get_by_role("link", name="Next").click()
    choice_for(page, runs[2]).select_option("keep")
    expect(page.locator(".tiles")).to_contain_text("2 kept by choice")
    page.get_by_text("Record a ground").click()
    page.get_by_label("Ground for keeping them").fill("Art. 17(3)(e)")
    with until_shown_anew(page):
        page.get_by_label("E-mail").check()
    page.get_by_label("Review on").fill("2099-01-01")
    assert ada.accessibility_problems() == []
    page.get_by_role("button", name="Record", exact=True).click()
    expect(page.locator("main")).to_contain_text("To be reviewed on 1 January 2099")
    assert [saved(officers, number, run) for run in runs] == ["keep", "erase", "keep"]
    expect(page.get_by_label("E-mail")).to_be_checked()


def test_a_choice_that_is_refused_says_so_and_goes_back(portal, officers, server, visit):
    portal.take((run := mentioning()).data)
    page = visit(server, "ada").open(f"/erasures/{officers.propose(mentions=['timeline'])}/")
    choice_for(page, run).select_option("redact")
    expect(page.locator("#unsaved")).to_contain_text("cannot be redacted")
    expect(choice_for(page, run)).to_have_value("erase")


def test_an_export_pressed_right_after_a_choice_follows_it(portal, officers, server, visit):
    own, theirs = mentioning(), mentioning(text=f"Another {NAME}, of Bonn.")
    portal.take(own.data, theirs.data)
    number = officers.propose(mentions=[NAME], kind="access")
    page = visit(server, "ada").open(f"/erasures/{number}/")
    with writing(portal.workspace):  # so that it is not saved before the click
        choice_for(page, theirs).select_option("keep")
        page.get_by_role("button", name="Export the passages").click()
    expect(page.get_by_role("link", name="Download the passages")).to_be_visible()
    export = officers.first.get(f"erasures/{number}/export/").content
    assert (b"Refund" in export, b"Bonn" in export) == (True, False)


@pytest.mark.parametrize(("button", "ends_as"), [("Withdraw", "withdrawn"), ("Close as answered", "done")])
def test_ending_a_request_asks_first(officers, server, visit, button, ends_as):
    number = officers.propose(mentions=[NAME], kind="access")
    page = visit(server, "ada").open(f"/erasures/{number}/")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name=button).click()
    assert officers.read(number)["state"] == "proposed"
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name=button).click()
    expect(page.locator("h1")).to_contain_text(ends_as)


def test_choices_passages_and_a_refused_approval_are_in_view(portal, officers, server, visit):
    for _ in range(8):
        portal.commit(run := mentioning(1))
    path = f"/erasures/{officers.propose(mentions=[NAME])}/"
    page = visit(server, "ada").open(path)
    page.set_viewport_size({"width": 1280, "height": 720})
    page.get_by_text("Read 2 matches").first.click()
    assert page.locator(".passages").bounding_box()["width"] > 500
    choice_for(page, run).scroll_into_view_if_needed()
    assert page.locator(".table").evaluate("table => table.scrollWidth <= table.clientWidth")

    page = visit(server, "bo").open(path)
    page.get_by_label("Your password").fill("wrong")
    page.get_by_role("button", name="Approve and erase").click()
    expect(page.get_by_role("alert").filter(has_text="Not approved")).to_be_visible()
    expect(page.locator("[data-problem]").filter(has_text="not your password")).to_be_in_viewport()
