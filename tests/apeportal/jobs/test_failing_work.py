"""Work that kills its worker. Here a worker's death is an exception that nothing in the portal catches."""

import contextlib
from datetime import timedelta

import psycopg
import pytest
from django.db import connection
from django.utils import timezone

from apeportal.jobs import runner
from apeportal.jobs.models import MOST_ATTEMPTS, Job, Routine
from apeportal.jobs.names import dotted_path
from apeportal.jobs.queues import LONG, PROMPT
from apeportal.jobs.routines import run_routine
from apeportal.jobs.runner import ATTEMPTS_IN_COMPANY, run_job, start_job
from reviews.retention.erasure import tasks
from tests.job_samples import finish_at_once, give_names
from tests.reviews.retention.officers import Officers, mentioning, state

calls = []


class Killed(BaseException):
    pass


def die(*arguments):
    calls.append(arguments)
    raise Killed


def crash_or_work(workspace):
    if not calls:
        raise KeyError("text from a log")


@pytest.fixture(autouse=True)
def lost_messages(monkeypatch):
    calls.clear()
    give_names(monkeypatch, die, finish_at_once)
    monkeypatch.setattr(runner, "_send", lambda *arguments, **options: None)


def run_until_finished(job):
    for _ in range(20):
        with contextlib.suppress(Killed):
            run_job(job.pk)
    job.refresh_from_db()


def today(portal):
    return {failure.title: failure.cause for failure in portal.pages("admin").get("/").context["failures"]}


def test_a_job_that_keeps_killing_its_worker_stops_and_says_so(portal):
    run_until_finished(job := start_job(portal.actor("auditor"), "Huge report", die))
    assert (job.state, len(calls)) == ("failed", MOST_ATTEMPTS)
    assert "interrupted 5 times" in today(portal)["Job failed: Huge report"]


def test_jobs_that_were_interrupted_together_are_tried_one_at_a_time(portal):
    fresh, interrupted = (start_job(portal.actor("auditor"), "Report", finish_at_once) for _ in range(2))
    Job.objects.filter(pk=interrupted.pk).update(attempts=ATTEMPTS_IN_COMPANY)
    database = connection.settings_dict
    with psycopg.connect(host=database["HOST"], user="postgres", dbname=database["NAME"]) as other_worker:
        other_worker.execute("SELECT pg_advisory_xact_lock(hashtextextended('interrupted jobs', 0))")
        run_until_finished(fresh)
        run_until_finished(interrupted)
    assert (fresh.state, interrupted.state, interrupted.attempts) == ("done", "waiting", ATTEMPTS_IN_COMPANY)
    run_until_finished(interrupted)
    assert interrupted.state == "done"


def test_an_erasure_that_stops_is_incomplete_and_can_be_retried(portal, monkeypatch):
    portal.commit(run := mentioning())
    officers = Officers(portal)
    number = officers.propose(run)
    for job in Job.objects.all():
        run_job(job.pk)
    officers.approve(number)
    with monkeypatch.context() as patch:
        patch.setattr(tasks, "_erase_in_portal", die)
        run_until_finished(Job.objects.latest("pk"))
        tasks.follow_up(portal.workspace)
    assert (officers.read(number)["state"], state(run)) == ("incomplete", "present")
    assert "interrupted 5 times" in portal.pages("bo").get("/").text
    assert officers.first.post(f"erasures/{number}/retry/").status_code == 202
    run_until_finished(Job.objects.latest("pk"))
    assert (officers.read(number)["state"], state(run)) == ("done", "erased")
    assert "interrupted 5 times" not in portal.pages("bo").get("/").text


def test_scheduled_work_that_crashes_shows_until_it_works(portal):
    function = dotted_path(crash_or_work)
    run_routine(PROMPT, function, portal.workspace)
    cause = today(portal)[f"Scheduled work is failing: {function}"]
    assert "KeyError" in cause and "text from a log" not in cause
    calls.append("mended")
    run_routine(PROMPT, function, portal.workspace)
    assert f"Scheduled work is failing: {function}" not in today(portal)


def test_scheduled_work_that_keeps_killing_its_worker_is_paused(portal):
    def run_often():
        for _ in range(6):
            with contextlib.suppress(Killed):
                run_routine(LONG, dotted_path(die), portal.workspace)

    run_often()
    assert len(calls) == 3
    assert "stopped during each of its last 3 runs" in today(portal)[f"Scheduled work is failing: {dotted_path(die)}"]
    Routine.objects.update(started_at=timezone.now() - timedelta(hours=1))
    run_often()
    assert len(calls) == 4


def test_today_says_when_no_worker_runs(portal):
    assert "No worker is running" in today(portal)
    run_routine(PROMPT, "apeportal.jobs.runner.resume_abandoned", portal.workspace)
    assert list(today(portal)) == ["No worker takes long jobs"]
    run_routine(LONG, "apeportal.jobs.parts.drop_abandoned", portal.workspace)
    assert today(portal) == {}
    Routine.objects.update(started_at=timezone.now() - timedelta(minutes=5))
    assert "No worker is running" in today(portal)
