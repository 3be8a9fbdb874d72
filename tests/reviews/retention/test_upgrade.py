"""What the first release left behind, once the migrations have run."""

from importlib import import_module

from django.apps import apps
from django.db import connection
from django.utils import timezone

from apeportal.jobs import runner
from apeportal.jobs.models import Job, JobFile
from evidence.records.models import Log, Session
from reviews.retention.erasure import preview
from reviews.retention.models import Erasure, Item, Redaction
from tests.reviews.retention.officers import NAME, mentioning, state


def migration(name):
    return import_module(f"reviews.retention.migrations.{name}")


def upgrade_requests():
    """The first release noted neither files nor approved logs, and its totals had no basis."""
    for erasure in Erasure.objects.all():
        tally = {
            name: value for name, value in erasure.tally_json.items() if name not in ("basis", "held", "held_events")
        }
        Erasure.objects.filter(pk=erasure.pk).update(trace_blobs=[], tally_json=tally)
    Item.objects.update(approved=False)
    steps = migration("0002_approve_what_was_seen")
    steps.mark_approved_logs(apps, None)
    steps.mark_stored_files(apps, None)


def store_exports(portal):
    job = Job.objects.create(workspace=portal.workspace, title="Export", state="done", finished_at=timezone.now())
    JobFile.keep(job, "named", NAME.encode())
    JobFile.keep(job, "other", b"Somebody else")
    return JobFile.objects.filter(job=job).values_list("name", flat=True)


def test_a_proposed_request_is_counted_and_erases_its_logs_and_files(portal, officers, monkeypatch):
    monkeypatch.setattr(preview, "COUNTED_AT_ONCE", 1)
    portal.commit(*(runs := [mentioning(), mentioning()]))
    exports = store_exports(portal)
    number = officers.propose(mentions=[NAME])
    upgrade_requests()
    pages, path = portal.pages("bo"), f"/erasures/{number}/"
    assert "Count again" in pages.get(path).text
    pages.post(path, {"act": "count"})
    done = officers.approve(number, basis=pages.get(path).context["basis"])
    assert (done["state"], [state(run) for run in runs], list(exports)) == ("done", ["erased"] * 2, ["other"])


def test_a_running_request_finishes(portal, officers, monkeypatch):
    portal.commit(run := mentioning())
    exports = store_exports(portal)
    number = officers.propose(mentions=[NAME])
    with monkeypatch.context() as stopped:
        stopped.setattr(runner, "_send", lambda job: None)
        officers.approve(number)
    upgrade_requests()
    runner.run_job(Erasure.objects.get().job_id, wait=True)
    assert (officers.read(number)["state"], state(run), list(exports)) == ("done", "erased", ["other"])


def test_a_redacted_copy_joins_its_originals_session(portal, officers):
    portal.commit(run := mentioning())
    number = officers.propose(mentions=[NAME])
    officers.choose(number, everything="redact")
    officers.approve(number)
    joined = list(Session.objects.values())
    apart = Session.objects.get()
    apart.pk = None
    apart.save()
    Log.objects.filter(digest=Redaction.objects.get().copy).update(session=apart)
    Session.objects.update(log_count=1)
    with connection.schema_editor() as editor:
        migration("0004_redacted_copies_join_originals").join_copies(None, editor)
    assert list(Session.objects.values()) == joined
    assert Log.objects.get(digest=run.digest).session.logs.count() == 2
