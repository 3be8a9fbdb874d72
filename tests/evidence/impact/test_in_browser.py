import csv

from playwright.sync_api import expect

from tests.evidence.impact.scenes import osv, used


def test_from_a_pasted_advisory_to_an_exported_list_and_a_cleared_incident(portal, server, visit):
    affected, possible, _ = used(portal, "1.0.16"), used(portal, ""), used(portal, "1.0.9")
    portal.member("auditor")
    auditor = visit(server, "auditor")
    page = auditor.open("/impact/advisories/")
    main = page.locator("main")
    assert auditor.accessibility_problems() == []
    page.get_by_label("Paste an OSV record").fill(osv().decode())
    page.get_by_role("button", name="Add and search").click()
    expect(main).to_contain_text("Until an auditor answers")
    page.get_by_role("button", name="Yes, it is").click()
    expect(page.locator(".tiles .figure")).to_have_text(["1", "1", "2", "1"])
    expect(page.locator(f"svg a[href*='{affected}']")).to_be_visible()
    assert auditor.accessibility_problems() == []
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert {row["Subject"]: row["Status"] for row in rows} == {affected: "affected", possible: "possible"}

    page.get_by_role("link", name="Open an incident…").click()
    expect(main).to_contain_text("1commit will be blocked")
    assert portal.gate(affected)[0] == "pass"
    page.get_by_role("button", name="Open the incident").click()
    page.get_by_label("Choose every commit on this page").check()
    assert portal.gate(affected)[0] == "block"
    assert auditor.accessibility_problems() == []
    page.get_by_label("Mark as").select_option("cleared")
    page.get_by_label("Reason").fill("Only test mail was sent.")
    page.get_by_role("button", name="Apply to the chosen").click()
    expect(page.get_by_role("status")).to_contain_text("Marked 2 commits as cleared")
    assert portal.gate(affected)[0] == "pass"
    page.get_by_label("Conclusion").fill("No customer's mail was copied.")
    page.get_by_role("button", name="Close and release the logs").click()
    page.get_by_role("link", name="the signed record").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    assert auditor.accessibility_problems() == []

    auditor.open("/impact/text/").get_by_label("Text", exact=True).fill("ROUNDING")
    page.get_by_role("button", name="Search the logs").click()
    page.get_by_role("button", name="Show where").first.click()
    expect(page.locator("mark")).to_have_text("rounding")
    assert auditor.accessibility_problems() == []
