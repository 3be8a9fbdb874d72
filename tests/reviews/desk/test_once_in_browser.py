"""Deciding once, in Chromium."""

import re

from playwright.sync_api import expect

from reviews.gate.models import EmergencyException, Review, SignOff
from reviews.gate.tasks import judge_changed
from tests.portal import a_run
from tests.reviews.branches import force_push
from tests.reviews.desk.test_browser import add_passkey
from tests.reviews.desk_support import REPOSITORY, Reviewer

PULL = ("--pull-request", f"https://{REPOSITORY}/pull/7")


def test_a_pull_request_with_one_ci_edit_reaches_main_on_one_sign_off(portal, server, visit, project):
    for number in range(5):
        files = project.edit_ci() if number == 1 else project.write(f"step{number}.py", f"STEP = {number}\n")
        project.commit(files, f"Deploy orders, part {number + 1}")
        head = project.attest("--from-range", "main..work", *PULL)
        verdict = project.gate(head)
    assert verdict == ("escalate", ["edited-ci"])

    portal.member("ada", "reviewer")
    ada = visit(server, "ada")
    page = ada.open("/reviews/")
    expect(page.locator("[data-row]")).to_have_count(1)
    expect(page.locator("[data-row]")).to_contain_text("3 more commits of this pull request")
    assert ada.accessibility_problems() == []
    page.get_by_role("link", name="Start at the top").click()
    expect(page.locator("h1")).to_contain_text("Deploy orders, part 5")
    expect(page.get_by_label("Verdict").get_by_text("edited-ci")).to_have_count(1)
    expect(page.get_by_text("./deploy.sh production").first).to_be_visible()
    page.get_by_label("Approve").check()
    page.get_by_label("Reason").fill("The ticket asks for this stage.")
    page.get_by_label("Your password").fill(portal.PASSWORD)
    page.get_by_role("button", name="Sign", exact=True).click()
    expect(page.locator("main")).to_contain_text("Nothing waits for review")
    assert project.gate(head)[0] == "pass"

    project.commit(project.write("step0.py", "STEP = 'first'\n"), "Fix the first step")
    assert project.gate(project.attest("--from-range", "main..work", *PULL)) == ("pass", [])
    project.move_main({"README": "Orders and refunds\n"})
    project.git("rebase", "-q", "main")
    assert project.gate(project.attest("--from-range", "main..work", *PULL)) == ("pass", [])
    project.git("checkout", "-q", "main")
    project.git("merge", "-q", "--squash", "work")
    project.git("commit", "-qm", "Deploy orders")
    squash = project.attest("--from-range", "main~1..work", *PULL)
    assert project.gate(squash) == ("pass", [])

    judge_changed(portal.workspace)
    assert (SignOff.objects.count(), Review.objects.filter(state="open").count()) == (1, 0)
    ada.open(f"/subjects/{squash}/")
    expect(page.get_by_label("Verdict")).to_contain_text(f"ada approved the same finding in {head[:10]}")
    assert ada.accessibility_problems() == []


def test_a_typed_reason_is_never_lost(portal, server, visit):
    commit = portal.commit(reviewers=None)
    portal.gate(commit)
    portal.member("ada", "reviewer")
    add_passkey(ada := visit(server, "ada"))
    page = ada.open(f"/reviews/{Review.objects.get().pk}/")
    reason = page.get_by_label(re.compile("^Reason"))

    def sign():
        page.get_by_label("Approve").check()
        page.get_by_role("button", name="Sign with your passkey").click()

    reason.fill("I read all of it.")
    page.get_by_role("button", name="Claim").click()
    expect(page.get_by_role("button", name="Release")).to_be_visible()
    page.get_by_label("Your comment").fill("Looking now.")
    page.get_by_role("button", name="Comment", exact=True).click()
    expect(page.locator(".thread")).to_contain_text("Looking now.")
    expect(page.get_by_label("Your comment")).to_have_value("")
    address = page.url
    page.wait_for_load_state("networkidle")  # a request with no cookie would lead the page to the sign-in
    page.context.clear_cookies()
    page.context.add_cookies(
        [{"name": name, "value": cookie.value, "url": server} for name, cookie in portal.pages("ada").cookies.items()]
    )
    page.goto(address.partition("#")[0])
    expect(reason).to_have_value("I read all of it.")

    portal.commit(force_push(a_run()), commit=commit)
    sign()
    expect(page.get_by_role("heading", name="New since you opened this review")).to_be_visible()
    expect(page.locator("#session").get_by_text("git push --force").first).to_be_visible()
    expect(reason).to_have_value("I read all of it.")
    assert ada.accessibility_problems() == []
    sign()
    assert not SignOff.objects.exists()

    Reviewer(portal, "bo").decide(commit)
    page.get_by_label("I have read").check()
    sign()
    expect(page.get_by_label("Your reason, which was not signed")).to_have_value("I read all of it.")


def test_an_admin_makes_an_exception_with_a_passkey(portal, server, visit):
    commit = portal.commit(force_push(a_run()))
    portal.gate(commit, REPOSITORY)
    portal.member("admin")
    add_passkey(admin := visit(server, "admin"))
    page = admin.open(f"/reviews/{Review.objects.get().pk}/")
    page.get_by_role("link", name="Let it through now").click()
    page.get_by_label("Why can it not wait?").fill("Checkout is down.")
    assert admin.accessibility_problems() == []
    page.get_by_role("button", name="Let it through with your passkey").click()
    expect(page.get_by_label("Verdict")).to_contain_text("Let through in an emergency")
    assert (portal.gate(commit, REPOSITORY)[0], EmergencyException.objects.get().with_passkey) == ("pass", True)
