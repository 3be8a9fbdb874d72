"""The Celery tasks, and the schedule that the apps declare."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from celery import Task, beat
from celery.signals import beat_init

from apeportal.celery import app
from apeportal.db.locks import exclusively
from apeportal.jobs.models import Job, Part
from apeportal.jobs.parts import do_part
from apeportal.jobs.queues import LONG, PROMPT, QUEUES, Queue
from apeportal.jobs.routines import run_routine
from apeportal.jobs.runner import run_job
from apeportal.web.features import features
from apeportal.workspaces.models import Workspace

_free_threads: dict[str, threading.Semaphore] = {}


@contextlib.contextmanager
def _share_of_threads(task: Task, queue: Queue, kind: str) -> Iterator[None]:
    """Puts the task back for a moment if its kind of work has its whole share of this process."""
    free = _free_threads.setdefault(kind, threading.Semaphore(queue.threads_for_one_kind))
    if not free.acquire(blocking=False):
        raise task.retry(countdown=1)
    try:
        yield
    finally:
        free.release()


@app.task(bind=True, max_retries=None)
def job_task(task: Task, job_id: int) -> None:
    if job := Job.objects.filter(pk=job_id, state__in=Job.UNFINISHED).only("function").first():
        with _share_of_threads(task, LONG, job.function):
            run_job(job_id)


@app.task(bind=True, max_retries=None)
def part_task(task: Task, part_id: int) -> None:
    if part := Part.objects.filter(pk=part_id, is_done=False).only("function").first():
        # Whoever offered the part does it again if it fails, and reports the failure.
        with _share_of_threads(task, LONG, part.function), contextlib.suppress(Exception):
            do_part(part_id)


@app.task(bind=True, max_retries=None)
def routine_task(task: Task, queue: str, function: str, workspace_id: int, row_id: int = 0) -> None:
    with exclusively(f"{function} {workspace_id} {row_id}") as ours:
        if ours:
            with _share_of_threads(task, QUEUES[queue], function):
                run_routine(QUEUES[queue], function, Workspace.objects.get(pk=workspace_id), row_id)


def schedule() -> dict[str, tuple[Queue, float]]:
    """The dotted path of each scheduled function, with its queue and the seconds between its runs."""
    entries: dict[str, tuple[Queue, float]] = {}
    for feature in features():
        entries |= {function: (PROMPT, seconds) for function, seconds in feature.schedule.items()}
        entries |= {function: (LONG, seconds) for function, seconds in feature.housekeeping.items()}
    return entries


@app.task
def scheduled_task(function: str) -> None:
    """Sends a task for each workspace, so that none waits for another."""
    entry = schedule().get(function)
    if entry is None:  # the message was left in the queue by another release
        return
    queue, seconds = entry
    for workspace_id in Workspace.objects.values_list("pk", flat=True):
        routine_task.apply_async([queue.name, function, workspace_id], queue=queue.address, expires=seconds)


@beat_init.connect
def install_schedule(sender: beat.Service, **_: Any) -> None:
    for function, (queue, seconds) in schedule().items():
        options = {"queue": queue.address, "expires": seconds}
        # Each runs at start too: a portal that restarts often would never reach a long interval.
        scheduled_task.apply_async([function], **options)
        sender.scheduler.add(
            name=function, task=scheduled_task.name, args=[function], schedule=seconds, options=options
        )


def start_scheduler() -> threading.Thread:
    service = beat.Service(app, max_interval=1, scheduler_cls=beat.Scheduler)
    thread = threading.Thread(target=service.start, daemon=True)
    thread.start()
    return thread
