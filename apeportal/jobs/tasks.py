"""The Celery tasks, and the schedule that the apps declare."""

import contextlib
import threading
from typing import Any

from celery import beat
from celery.signals import beat_init
from django.utils.module_loading import import_string

from apeportal.celery import app
from apeportal.jobs.parts import do_part
from apeportal.jobs.running import describe_crash, run_job
from apeportal.web.features import features
from apeportal.workspaces.locks import exclusively
from apeportal.workspaces.models import Workspace


@app.task
def job_task(job_id: int) -> None:
    run_job(job_id)


@app.task
def part_task(part_id: int) -> None:
    with contextlib.suppress(Exception):  # whoever offered the part does it again, and reports the failure
        do_part(part_id)


@app.task
def scheduled_task(function: str) -> None:
    for workspace in Workspace.objects.all():
        with exclusively(f"{function} {workspace.pk}") as ours:
            try:
                if ours:
                    import_string(function)(workspace)
            except Exception as error:
                describe_crash(function, error)


@beat_init.connect
def install_schedule(sender: beat.Service, **_: Any) -> None:
    for feature in features():
        for function, seconds in feature.schedule.items():
            # Each runs at start too: a portal that restarts often would never reach a long interval.
            scheduled_task.delay(function)
            sender.scheduler.add(
                name=function, task=scheduled_task.name, args=[function], schedule=seconds, options={"expires": seconds}
            )


def start_scheduler() -> threading.Thread:
    service = beat.Service(app, max_interval=1, scheduler_cls=beat.Scheduler)
    thread = threading.Thread(target=service.start, daemon=True)
    thread.start()
    return thread
