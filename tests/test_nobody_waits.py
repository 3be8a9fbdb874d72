"""Real workers, with servers that hang and more long jobs than there are threads."""

import contextlib
import socket
from datetime import timedelta

import pytest
from django.utils import timezone

from apeportal.jobs.models import Job
from apeportal.jobs.queues import LONG
from apeportal.jobs.routines import silent_queues
from apeportal.notices.actions import add_channel, notify
from apeportal.notices.models import Topic
from evidence.records.models import Log
from evidence.sync.models import Connection
from reviews.gate.forges import connect_forge
from tests.job_samples import finish_at_once, last_while_present
from tests.portal import a_run
from tests.programs import eventually
from tests.reviews.desk_support import Listener


@pytest.fixture
def silence():
    """`host:port` of a server that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=128) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


def test_long_jobs_and_hanging_servers_delay_no_sync_status_notice_or_other_job(portal, silence, tmp_path):
    workspace, commit, run = portal.workspace, portal.commit(), a_run()
    (unfinished := tmp_path / "unfinished").touch()
    with contextlib.ExitStack() as stack:
        chat, forge = stack.enter_context(Listener()), stack.enter_context(Listener())
        Connection.objects.create(workspace=workspace, name="hanging", url=f"oci+http://{silence}/evidence")
        portal.command("registry", "add", "main", folder := portal.registry({}))
        for name, address in (("hanging", f"json://{silence}/?rto=600"), ("chat", chat.url.replace("http", "json"))):
            add_channel(portal.operator, name, address, [Topic.INCIDENTS])
        for owner, url in (("hanging", f"http://{silence}"), ("acme", forge.url)):
            connect_forge(portal.operator, "github", f"github.com/{owner}", "token", url)
            portal.gate(commit, f"github.com/{owner}/orders")
        notify(workspace, Topic.INCIDENTS, "An incident is open", "", "/")
        for function in [last_while_present] * (LONG.threads + 2) + [finish_at_once]:
            job = Job.objects.create(
                workspace=workspace, function=function.__name__, arguments={"path": str(unfinished)}
            )
        Job.objects.update(created_at=timezone.now() - timedelta(minutes=1))
        assert len(silent_queues()) == 2

        installation = portal.installation(APEPORTAL_SYNC_SECONDS="1", APEPORTAL_WEB_WORKERS="1")
        installation.environment["DJANGO_SETTINGS_MODULE"] = "tests.worker_settings"
        stack.enter_context(installation.up())
        stack.callback(unfinished.unlink)
        eventually(lambda: Job.objects.get(pk=job.pk).state == "done" and chat.requests and forge.requests)
        (folder / "log.json").write_bytes(run.data)
        eventually(Log.objects.filter(digest=run.digest).exists)
        assert (forge.sent("state"), chat.sent("title")) == (["success"], ["An incident is open"])
        assert Job.objects.filter(state="running", function="last_while_present").count() == LONG.threads_for_one_kind
        assert Connection.objects.get(name="hanging").tried_at is None
        assert silent_queues() == []
        portal.command("registry", "remove", "hanging")
