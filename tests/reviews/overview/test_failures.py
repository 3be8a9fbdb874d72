from apeportal.errors import Unavailable
from apeportal.jobs.runner import start_job
from apeportal.notices.actions import add_channel, notify
from apeportal.notices.models import Topic
from apeportal.notices.tasks import deliver
from evidence.sync.actions import sync_all
from reviews.gate.forges import connect_forge
from reviews.gate.statuses import post_statuses
from tests.job_samples import give_names
from tests.reviews.desk_support import Listener


def shown(client):
    return {failure.title: failure.cause for failure in client.get("/").context["failures"]}


def count_stock(job):
    if job.arguments["fails"]:
        raise Unavailable("The shelf is locked.")


def test_an_admin_sees_a_failing_registry_forge_and_channel_until_each_is_mended(portal):
    admin = portal.pages("admin")
    well = shown(admin)
    portal.command("registry", "add", "main", folder := portal.registry({}))
    folder.rmdir()
    with Listener() as chat, Listener() as forge:
        chat.answers, forge.answers = [(500, {}, {})], [(401, {}, {})]
        add_channel(portal.operator, "chat", chat.url.replace("http", "json"), [Topic.REPORTS])
        notify(portal.workspace, Topic.REPORTS, "A report is ready", "", "/")
        connect_forge(portal.operator, "github", "github.com/acme", "token", forge.url)
        portal.gate(portal.commit(), "github.com/acme/orders")
        for work in (sync_all, deliver, post_statuses):
            work(portal.workspace)
    failing = shown(admin)
    assert failing.keys() - well.keys() >= {
        "Registry main is failing",
        "Commit statuses are not reaching a forge",
        "Channel chat is failing",
    }
    assert "Notices waiting: 1." in failing["Channel chat is failing"]
    assert "GitHub answered 401" in admin.get("/").text
    assert "Channel chat is failing" not in shown(portal.pages("reviewer"))
    assert "Channel chat is failing" not in shown(portal.another_workspace().pages("boss", "admin"))
    folder.mkdir()
    sync_all(portal.workspace)
    assert "Registry main is failing" not in shown(admin)


def test_a_failed_job_shows_to_its_starter_and_to_admins_until_it_is_started_again(portal, monkeypatch):
    give_names(monkeypatch, count_stock)
    title = "Job failed: Stock count"
    start_job(portal.actor("auditor"), "Stock count", count_stock, fails=True)
    causes = [shown(portal.pages(role)).get(title) for role in ("auditor", "admin", "reviewer")]
    assert causes == ["The shelf is locked.", "The shelf is locked.", None]
    start_job(portal.actor("auditor"), "Stock count", count_stock, fails=False)
    assert title not in shown(portal.pages("auditor"))
