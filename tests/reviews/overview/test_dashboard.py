from datetime import timedelta

from django.utils import timezone
from playwright.sync_api import expect

from evidence.impact.incidents import open_incident
from evidence.impact.saved_searches import save_search
from evidence.impact.search.query import Query
from evidence.sync.models import Connection
from reviews.gate.tasks import judge_changed
from reviews.retention.erasure.actions import propose
from tests.portal import a_run


def a_busy_day(portal):
    portal.commit(reviewers=None, intents=["Round the VAT"])
    portal.commit(reviewers=None, intents=["My own work"], owner="Reviewer@example.com")
    portal.commit(a_run(days_ago=60))
    portal.commit(run := a_run(days_ago=40, tool="mcp:mail/send"))
    portal.commit(a_run(days_ago=3))
    auditor, aware = portal.actor("auditor"), timezone.now() - timedelta(hours=30)
    open_incident(auditor, save_search(auditor, Query.read({"mcp_server": "mail"})), "Bad mail server", aware)
    propose(portal.actor("second", "compliance"), [run.digest], "They asked.")
    portal.command("registry", "add", "main", portal.registry({}))
    Connection.objects.update(error="The folder is gone.")
    judge_changed(portal.workspace)


def test_each_role_sees_what_it_needs(portal):
    assert "No evidence yet" in portal.pages("admin").get("/").text
    a_busy_day(portal)
    reviewer, auditor, officer = (portal.pages(role).get("/") for role in ("reviewer", "auditor", "compliance"))
    assert [review.title for review in reviewer.context["reviews"]["next"]] == ["Round the VAT"]
    assert "Deadlines" not in reviewer.text and "Round the VAT" not in auditor.text
    assert (auditor.context["overdue"], auditor.context["deadlines"][0].title) == (1, "Bad mail server")
    about = [[deadline.about for deadline in page.context["deadlines"]] for page in (auditor, officer)]
    assert ["Waits for your approval" in lines for lines in about] == [False, True]
    assert "The folder is gone." in officer.text
    assert portal.pages("collector").get("/").url.endswith("/upload/")
    chart = portal.pages("auditor").get("/verdict-chart/").context
    assert chart["totals"] == {"block": 0, "escalate": 2, "pass": 1, "unjudged": 0}
    assert sum(portal.pages("auditor").get("/verdict-chart/?days=365").context["totals"].values()) == 5


def test_a_limited_reader_is_told_nothing_of_registries(portal):
    portal.limited("lee", "auditor")
    assert "#registries" not in portal.pages("lee").get("/").text


def test_the_chart_starts_on_the_shortest_span_that_has_commits(portal):
    portal.commit(a_run(days_ago=100))
    chart = portal.pages("auditor").get("/verdict-chart/").context
    assert (chart["days"], sum(chart["totals"].values())) == ("180", 1)


def test_an_officer_registers_a_system_reports_on_it_and_audits(portal, server, visit, tmp_path):
    a_busy_day(portal)
    portal.member("officer", "compliance", "reviewer")
    officer = visit(server, "officer")
    page = officer.page

    def is_accessible_with(text):
        expect(page.locator("main")).to_contain_text(text)
        assert officer.accessibility_problems() == []

    is_accessible_with("2 escalate")
    officer.open("/systems/").get_by_role("link", name="Register a system").click()
    page.get_by_label("Name", exact=True).fill("Orders")
    page.get_by_label("Purpose").fill("Writes the shop's code.")
    page.get_by_label("organisation's role").select_option("deployer")
    page.get_by_label("Repositories").fill("git.example.com/shop/*\n")
    page.get_by_role("button", name="Save").click()
    is_accessible_with("It matches 5 of")

    page.get_by_role("link", name="Report on it").click()
    (tmp_path / "list.csv").write_text(f"commit\n{'f' * 40}\n")
    page.get_by_label("Independent list").set_input_files(tmp_path / "list.csv")
    page.get_by_label("Recipient").fill("The authority")
    is_accessible_with("New report")
    page.get_by_role("button", name="Make the report").click()
    is_accessible_with("1 listed commit has no verified evidence.")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the zip").click()
    (tmp_path / "key.pub").write_text(portal.command("trust", "export")["pem"])
    assert (
        portal.command("verify", download.value.path(), "--key", tmp_path / "key.pub")["manifest"]["system"]["name"]
        == "Orders"
    )

    officer.open("/reports/").get_by_text("Schedule an AI Act report").click()
    page.get_by_role("button", name="Schedule").click()
    is_accessible_with("The schedule is set.")
    officer.open("/trail/").get_by_role("button", name="Sign one now").click()
    page.get_by_role("button", name="Run an audit").click()
    is_accessible_with("intact")
