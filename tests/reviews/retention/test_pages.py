from datetime import timedelta
from urllib.parse import parse_qs

from django.utils import timezone
from playwright.sync_api import expect

from apeportal.accounts.models import User
from apeportal.notices.actions import add_channel
from apeportal.notices.models import Notice
from reviews.retention.erasure.actions import remind
from reviews.retention.expiry import sweep_if_due
from reviews.retention.inventory import scan_new_logs
from reviews.retention.models import Inventory
from tests.portal import a_run
from tests.reviews.desk.test_browser import add_passkey
from tests.reviews.retention.officers import ADDRESS, NAME, OLD, mentioning, state
from tests.reviews.retention.test_request_page import choice_for, until_shown_anew


def test_an_officers_week(portal, officers, server, visit):
    erased, redacted, on_hold, expiring = mentioning(), mentioning(2), mentioning(), a_run(OLD)
    commit = portal.commit(on_hold)
    portal.commit(erased, redacted)
    portal.commit(expiring)
    ada = visit(server, "ada")

    def press(name, page=ada.page):
        page.get_by_role("button", name=name, exact=True).click()

    page = ada.open(f"/holds/new/?subjects={commit}")
    page.get_by_label("Reason").fill("A regulator asked.")
    press("Place the hold")
    expect(page.locator("tbody")).to_contain_text(on_hold.digest[:10])
    assert ada.accessibility_problems() == []

    ada.open("/erasures/").get_by_role("link", name="New request").click()
    page.get_by_label("Names").fill(f"{NAME}\n{ADDRESS}\n")
    page.get_by_label("Reason").fill("A letter came.")
    press("Propose")
    page.get_by_text("Read 4 matches").first.click()
    expect(page.locator("mark").first).to_have_text(NAME)
    assert ada.accessibility_problems() == []
    stale = visit(server, "bo").page
    stale.goto(page.url)
    with until_shown_anew(page):
        choice_for(page, redacted).select_option("redact")
    press("Restrict these logs now")
    expect(page.get_by_role("status")).to_contain_text("restricted from reading: 3")

    stale.get_by_label("Legal ground").fill("GDPR Art. 17(1)(a)")
    for words in ("has changed since", "incomplete"):
        stale.get_by_label("Your password").fill(portal.PASSWORD)
        press("Approve and erase", stale)
        expect(stale.locator("main")).to_contain_text(words)
    assert [state(run) for run in (erased, redacted, on_hold)] == ["erased", "redacted", "present"]

    ada.open("/retention/restricted/")
    press("Lift")
    expect(page.locator("main")).to_contain_text("No restricted logs")
    ada.open("/retention/")
    press("Preview")
    expect(page.locator("tbody")).to_contain_text(expiring.digest[:10])
    assert ada.accessibility_problems() == []
    press("Put in force")
    expect(page.locator("h1")).to_contain_text("active")
    sweep_if_due(portal.workspace)
    expect(ada.open("/retention/deleted/?state=expired").locator("tbody")).to_contain_text("12 months")


def test_the_inventory_holds_kinds_and_positions(portal, officers):
    run = a_run(OLD).reply("Nothing.").reply(f"To {ADDRESS}")
    portal.commit(run, clean := a_run(OLD))
    scan_new_logs(portal.workspace)
    assert Inventory.objects.get(log__digest=run.digest).positions == [["email", 5, 3, 3 + len(ADDRESS)]]
    listed = portal.pages("auditor").get("/retention/personal-data/?kind=email").text
    assert (run.digest in listed, clean.digest in listed, ADDRESS in listed) == (True, False, False)
    officers.erase(run)
    assert Inventory.objects.count() == 1


def test_pages_check_roles(portal, officers):
    portal.commit(run := mentioning())
    hold, number, reviewer = officers.hold(logs=[run.digest]), officers.propose(run), portal.pages("reviewer")
    for path in ("/erasures/", f"/erasures/{number}/", f"/erasures/{number}/passages/1/", "/holds/new/", "/retention/"):
        assert reviewer.get(path).status_code == 403
    assert reviewer.post(f"/sessions/{run.digest}/standing/", {"act": "restrict"}).status_code == 403
    assert reviewer.post(f"/holds/{hold}/", {"reason": "Why not."}).status_code == 403
    assert officers.kept_by(number) == {run.digest: "hold"}


def test_an_officer_with_no_password_approves_with_a_passkey(portal, officers, server, visit):
    portal.commit(*(runs := [mentioning(), mentioning()]))
    first, second = (f"/erasures/{officers.propose(run)}/" for run in runs)
    add_passkey(bo := visit(server, "bo"))
    page = bo.open(first)
    assert bo.accessibility_problems() == []
    with page.expect_request(lambda sent: sent.method == "POST" and sent.url.endswith(first)) as approval:
        page.get_by_role("button", name="Approve and erase with your passkey").click()
    expect(page.locator("h1")).to_contain_text("done")

    User.objects.filter(username="bo").update(password="!")
    pages, answer = portal.pages("bo"), parse_qs(approval.value.post_data)["assertion"][0]
    assert 'type="password"' not in pages.get(second).text
    assert "already used" in pages.post(second, {"assertion": answer}).text
    assert pages.post("/approval-challenge/").json()["challenge"]
    assert "does not hold" in pages.post(second, {"assertion": answer}).text
    assert "not your password" in pages.post(second, {"password": ""}).text
    assert [state(run) for run in runs] == ["erased", "present"]


def test_logs_that_stay_get_a_ground_a_review_date_and_a_restriction(portal, officers, monkeypatch):
    portal.commit(kept := mentioning(), mentioning())
    add_channel(portal.operator, "officers", "json://127.0.0.1:8279/", ["retention"])
    number, pages = officers.propose(mentions=[NAME], identity_confirmed=True), portal.pages("ada")
    path, later = f"/erasures/{number}/", timezone.now() + timedelta(days=90)
    officers.choose(number, choices={kept.digest: "keep"})
    assert "no ground is recorded" in pages.get(path).text
    assert "confirmed who is asking" not in portal.pages("bo").get(path).text
    keeping = {"act": "keep", "ground": f"Art. 17(3)(e), claim by {NAME}", "review_on": later.date()}
    assert "in the future" in pages.post(path, keeping | {"review_on": "2020-01-01"}).text
    assert officers.second.post(f"erasures/{number}/keep/", keeping).status_code == 403
    assert pages.post(path, keeping).status_code == 302
    officers.approve(number)
    letter = officers.first.get(f"erasures/{number}/letter/").text
    assert f"Art. 17(3)(e), claim by [erased]\n  We will review this on {later.day} {later:%B %Y}." in letter
    pages.post(path, {"act": "restrict"})
    assert officers.first.get(f"logs/{kept.digest}/").status_code == 403
    remind(portal.workspace)
    monkeypatch.setattr(timezone, "now", lambda: later)
    remind(portal.workspace), remind(portal.workspace)
    assert Notice.objects.filter(title__contains="due for review").count() == 1


def test_a_filter_with_an_unknown_value_is_refused(portal, officers):
    portal.commit(run := mentioning())
    officers.erase(run)
    officers.release(officers.hold(subjects=["b" * 40]))
    pages = portal.pages("ada")
    for path, state_shown in (("/erasures/", "done"), ("/holds/", "released"), ("/retention/deleted/", "erased")):
        counts = [len(pages.get(path, {"state": value}).context["page"].rows) for value in ("", state_shown)]
        assert counts == [1, 1]
        assert pages.get(path, {"state": "dnoe"}).status_code == 400
