"""Scheduled work. Each run leaves a note of how it went, from which Today tells what is failing."""

from collections.abc import Callable
from datetime import timedelta

from django.db.models import Max, Q, QuerySet
from django.utils import timezone
from django.utils.module_loading import import_string

from apeportal.core.retry import backoff
from apeportal.core.text import storable
from apeportal.errors import Refusal
from apeportal.jobs.models import Routine
from apeportal.jobs.names import dotted_path
from apeportal.jobs.queues import PROMPT, QUEUES, Queue
from apeportal.jobs.runner import describe_crash
from apeportal.workspaces.models import Workspace, WorkspaceModel

INTERRUPTIONS_BEFORE_A_PAUSE = 3
FIRST_PAUSE_SECONDS = 10
LONGEST_PAUSE_SECONDS = 3600
# All scheduled work runs more often than this. An older note is about work that no longer exists.
FORGOTTEN_AFTER = timedelta(hours=3)
SILENT_AFTER = timedelta(seconds=90)
HAND_OFF_SECONDS = 60


def hand_off(function: Callable[[Workspace, int], None], row: WorkspaceModel) -> None:
    """Has a worker call `function(workspace, row.pk)` on a thread of its own, unless such a call is running.

    Scheduled work uses it for each outside server, so that one that hangs keeps no other waiting.
    """
    from apeportal.jobs.tasks import routine_task  # commands never send, and need not pay for loading Celery

    arguments = [PROMPT.name, dotted_path(function), row.workspace_id, row.pk]
    routine_task.apply_async(arguments, queue=PROMPT.address, expires=HAND_OFF_SECONDS)


def _is_paused(routine: Routine) -> bool:
    """Whether to skip this run. Work that keeps taking its worker down is tried ever more rarely."""
    excess = routine.unfinished_runs - INTERRUPTIONS_BEFORE_A_PAUSE
    if excess < 0:
        return False
    seconds = backoff(excess + 1, first=FIRST_PAUSE_SECONDS, longest=LONGEST_PAUSE_SECONDS)
    return timezone.now() < routine.started_at + timedelta(seconds=seconds)


def run_routine(queue: Queue, function: str, workspace: Workspace, row_id: int = 0) -> None:
    """Runs scheduled work, and notes how it went. The caller holds the lock that keeps other runs of it out."""
    routine, _ = Routine.objects.get_or_create(workspace=workspace, function=function, row_id=row_id)
    note = Routine.objects.filter(pk=routine.pk)
    if _is_paused(routine):
        note.update(error=f"Its worker stopped during each of its last {routine.unfinished_runs} runs.")
        return
    note.update(queue=queue.name, started_at=timezone.now(), unfinished_runs=routine.unfinished_runs + 1)
    arguments = [workspace, row_id] if row_id else [workspace]
    error = ""
    try:
        import_string(function)(*arguments)
    except Refusal as refusal:
        describe_crash(function, refusal)
        error = storable(str(refusal))
    except Exception as crash:
        error = describe_crash(function, crash)
    note.update(unfinished_runs=0, error=error)


def failing_routines(workspace: Workspace) -> QuerySet[Routine]:
    recent = Routine.objects.of(workspace).filter(started_at__gt=timezone.now() - FORGOTTEN_AFTER)
    return recent.exclude(error="").order_by("function").distinct("function")


def has_run_for(workspace: Workspace, function: Callable[[Workspace], None], duration: timedelta) -> bool:
    """Whether a run of it began at least that long ago, and has not ended."""
    running = Routine.objects.of(workspace).filter(function=dotted_path(function), unfinished_runs__gt=0)
    return running.filter(started_at__lt=timezone.now() - duration).exists()


def silent_queues() -> list[Queue]:
    """The queues on which no scheduled work has begun of late: their workers, the scheduler or the broker are down."""
    latest = Routine.objects.aggregate(**{name: Max("started_at", filter=Q(queue=name)) for name in QUEUES})
    since = timezone.now() - SILENT_AFTER
    return [queue for queue in QUEUES.values() if not latest[queue.name] or latest[queue.name] < since]
