"""Starting, running and cancelling jobs. The row is the truth; a message only gets the work started early."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from apeportal import wiring
from apeportal.core.text import storable
from apeportal.db.locks import exclusively
from apeportal.db.prepared import execute
from apeportal.db.sight import seeing, whole
from apeportal.errors import Conflict, Refusal
from apeportal.jobs.models import GIVEN_UP, MOST_ATTEMPTS, Cancelled, Job
from apeportal.jobs.names import function_named, name_of
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace

IS_UNFINISHED = "SELECT 1 FROM jobs_job WHERE id = %s AND state IN ('waiting', 'running')"
# After this many interrupted attempts, a job no longer runs beside other such jobs.
ATTEMPTS_IN_COMPANY = 2
RESENT_FOR_SECONDS = 20

logger = logging.getLogger(__name__)


def start_job(
    actor: Actor,
    title: str,
    function: Callable[[Job], Any],
    *,
    cancellable: bool = True,
    on_failure: Callable[[Job], None] | None = None,
    roles: tuple[str, ...] = READERS,
    **arguments: Any,
) -> Job:
    """Stores a job that calls `function(job)`. Both functions must be listed in `names.FUNCTIONS`.

    It runs once the caller's transaction commits: on a worker or, for a command, in this process.
    It sees what the actor sees with these `roles`.
    """
    job = Job.objects.create(
        workspace=actor.workspace,
        title=title,
        function=name_of(function),
        on_failure=name_of(on_failure) if on_failure else "",
        arguments=arguments,
        user=actor.user,
        repositories=actor.limit(*roles),
        cancellable=cancellable,
    )
    if actor.via == "command":
        transaction.on_commit(lambda: run_job(job.pk, wait=True))
    else:
        transaction.on_commit(lambda: _send(job.pk), robust=True)
    return job


def jobs_of(workspace: Workspace, function: Callable[[Job], Any]) -> QuerySet[Job]:
    """The workspace's jobs that call this function."""
    return Job.objects.of(workspace).filter(function=name_of(function))


def _send(job_id: int, expires: float | None = None) -> None:
    from apeportal.jobs.tasks import job_task  # commands never send, and need not pay for loading Celery

    job_task.apply_async([job_id], expires=expires)


def describe_crash(what: str, error: Exception) -> str:
    """Logs an unexpected error, and describes it for users without its message, which could quote a log."""
    logger.error("%s failed", what, exc_info=error)
    cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
    return f"Unexpected failure ({cause}). The server's log says where."


def _finish(job: Job, state: Job.State, **outcome: Any) -> None:
    unfinished = Job.objects.filter(pk=job.pk, state__in=Job.UNFINISHED)
    with transaction.atomic():
        if state == Job.State.FAILED and job.on_failure and unfinished.exists():
            function_named(job.on_failure)(job)
        unfinished.update(state=state, finished_at=timezone.now(), **outcome)


def _attempt(job: Job) -> None:
    job.state = Job.State.RUNNING
    job.attempts += 1
    if not Job.objects.filter(pk=job.pk, state__in=Job.UNFINISHED).update(state=job.state, attempts=job.attempts):
        return
    try:
        with seeing(None if job.repositories is None else wiring.sight_of(job.workspace, tuple(job.repositories))):
            result = function_named(job.function)(job)
    except Cancelled:
        return
    except (OperationalError, InterfaceError):
        raise  # the database is away: the job stays unfinished, and is resumed
    except Refusal as refusal:
        _finish(job, Job.State.FAILED, error=storable(str(refusal)))
    except Exception as error:
        _finish(job, Job.State.FAILED, error=describe_crash(f"Job {job.pk}", error))
    else:
        _finish(job, Job.State.DONE, result=result or {})


@whole()
def run_job(job_id: int, *, wait: bool = False) -> None:
    """Runs an unfinished job, unless another process is running it. With `wait`, it waits for that process."""
    with exclusively(f"job {job_id}", wait=wait) as ours:
        unfinished = Job.objects.filter(pk=job_id, state__in=Job.UNFINISHED)
        job = unfinished.select_related("workspace", "user").first() if ours else None
        if job is None:
            return
        if job.attempts >= MOST_ATTEMPTS:
            logger.error("Job %s was interrupted %s times, and is not tried again", job_id, job.attempts)
            _finish(job, Job.State.FAILED, error=GIVEN_UP)
        elif job.attempts < ATTEMPTS_IN_COMPANY:
            _attempt(job)
        else:
            # A job that kills its worker interrupts its neighbours too. One at a time, only it uses up its attempts.
            with exclusively("interrupted jobs", wait=wait) as our_turn:
                if our_turn:
                    _attempt(job)


def wait_for(job: Job, seconds: float) -> None:
    """Waits until the job has finished or the time is up, and reads it again."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and execute(IS_UNFINISHED, [job.pk]).fetchone():
        time.sleep(0.01)
    job.refresh_from_db()


def cancel_job(actor: Actor, job: Job) -> None:
    with actor.acting(*([] if job.user == actor.user else [Role.ADMIN])):
        unfinished = Job.objects.filter(pk=job.pk, state__in=Job.UNFINISHED, cancellable=True)
        if not unfinished.update(state=Job.State.CANCELLED, finished_at=timezone.now()):
            raise Conflict("This job has finished, or cannot be cancelled.")
        record(actor, "job.cancel", job.pk)


def resume_abandoned(workspace: Workspace) -> None:
    """Sends every unfinished job again. One that is still being worked on holds its lock, and is left alone."""
    settled = timezone.now() - timedelta(seconds=10)
    for job in Job.objects.of(workspace).filter(state__in=Job.UNFINISHED, created_at__lt=settled):
        _send(job.pk, expires=RESENT_FOR_SECONDS)
