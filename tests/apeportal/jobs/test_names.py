import ast
import inspect
import uuid
from importlib import import_module
from pathlib import Path

import pytest
from django.apps import apps
from django.utils.module_loading import import_string

from apeportal.celery import app
from apeportal.jobs import tasks
from apeportal.jobs.exports import Overtaken, require_no_running_erasure
from apeportal.jobs.models import Job, Part, Routine
from apeportal.jobs.names import FUNCTIONS, function_named, name_of
from apeportal.jobs.queues import LONG
from apeportal.jobs.runner import start_job
from reviews.operations.audit import latest_audit_job
from tests.job_samples import finish_at_once

ROOT = Path(__file__).parents[3]
# Where each call takes the functions that it stores: by position, and by keyword.
STORING_CALLS = {
    "start_job": ([2], ["function", "on_failure"]),
    "spread": ([1], ["function"]),
    "StoredTerms": ([0, 2], ["read", "finder"]),
}
migration = import_module("apeportal.jobs.migrations.0003_stable_names")


def stored_functions(path):
    """The source text of each function that the module's calls store."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Call) and (called := ast.unparse(node.func).rpartition(".")[2]) in STORING_CALLS:
            positions, keywords = STORING_CALLS[called]
            yield from (ast.unparse(value) for position, value in enumerate(node.args) if position in positions)
            yield from (ast.unparse(keyword.value) for keyword in node.keywords if keyword.arg in keywords)


def test_each_name_leads_to_a_function_and_back():
    assert [name_of(function_named(name)) for name in FUNCTIONS] == list(FUNCTIONS)


def test_all_work_that_the_source_starts_has_a_name():
    started = {"text.finder"}  # the default of StoredTerms
    for package in ("apeportal", "evidence", "reviews"):
        for path in (ROOT / package).rglob("*.py"):
            if any(f"{call}(" in path.read_text() for call in STORING_CALLS):
                module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
                functions = [eval(source, vars(module)) for source in stored_functions(path)]
                started |= {name_of(function) for function in functions if function}
    assert started == set(FUNCTIONS)


def test_work_without_a_name_is_not_started(portal):
    with pytest.raises(LookupError, match="finish_at_once has no name"):
        start_job(portal.operator, "Report", finish_at_once)
    assert not Job.objects.exists()


def test_all_scheduled_work_is_a_function_of_one_workspace():
    assert len(tasks.schedule()) > 20
    for path in tasks.schedule():
        inspect.signature(import_string(path)).bind("workspace")


def test_jobs_and_parts_go_to_the_queue_for_long_work():
    for task in (tasks.job_task, tasks.part_task):
        assert app.amqp.router.route({}, task.name)["queue"].name == LONG.address


def test_jobs_and_messages_of_the_first_release_survive_the_upgrade(portal):
    assert set(migration.NAMES.values()) <= set(FUNCTIONS)
    workspace = portal.workspace
    job = Job.objects.create(workspace=workspace, function="reviews.overview.auditing.audit_job")
    part = Part.objects.create(
        workspace=workspace, whole=uuid.uuid4(), function="evidence.sync.pulling.pull_part", share=""
    )
    migration.store_names(apps, None)

    tasks.scheduled_task("evidence.retention.carrying_out.follow_up")
    tasks.part_task(part.pk)
    tasks.job_task(job.pk)
    assert not Routine.objects.exists() and not Part.objects.exists()
    audit = latest_audit_job(workspace)
    assert (audit.pk, audit.state, audit.result["problems"]) == (job.pk, "done", [])


def test_an_erasure_that_was_queued_before_the_upgrade_stops_exports(portal):
    job = Job.objects.create(
        workspace=portal.workspace, function="evidence.retention.carrying_out.carry_out", arguments={"erasure": 7}
    )
    migration.store_names(apps, None)

    with pytest.raises(Overtaken):
        require_no_running_erasure(portal.workspace)
    job.refresh_from_db()
    assert (job.function, job.on_failure, job.arguments["erasure"]) == ("erasure.run", "erasure.failed", 7)
