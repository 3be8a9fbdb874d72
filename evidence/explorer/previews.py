"""Naming sessions by their task. A name is log text, so it is read from the log each time and stored nowhere."""

import contextlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from django.core.cache import caches

from apeportal.trail.chain import record
from apeportal.vault import store
from apeportal.vault.cipher import Damaged
from apeportal.workspaces.actors import READERS, Actor
from evidence.explorer.rows import shortened
from evidence.explorer.timeline_views import SITTING_SECONDS
from evidence.formats.logs.reading import read_log
from evidence.formats.logs.session import Event, EventKind
from evidence.records.logs import body
from evidence.records.models import Log

# How many bytes are searched for a prompt, at the first try and at the second.
OPENINGS = (16_000, 500_000)
LONGEST_NAME = 90
DOWNLOADS_AT_ONCE = 8


def task_of(events: Iterable[Event]) -> str:
    """The beginning of the first prompt, with its secrets masked."""
    for event in events:
        if event.kind == EventKind.PROMPT and event.text.strip():
            return shortened(" ".join(event.text[: OPENINGS[0]].split()), LONGEST_NAME)
    return ""


def _read_task(log: Log) -> str:
    with contextlib.suppress(Damaged):  # the session's own page says so
        data = body(log)
        for length in OPENINGS:
            if (task := task_of(read_log(data[:length]).events)) or len(data) <= length:
                return task
    return ""


def tasks_of(actor: Actor, logs: Sequence[Log]) -> dict[Log, str]:
    """For those of the logs that may be read and have a prompt. The trail records who saw them, once a sitting."""
    actor.require(*READERS)
    readable = [log for log in logs if log.shown_state == Log.State.PRESENT]
    with ThreadPoolExecutor(1 if store.is_local() else DOWNLOADS_AT_ONCE) as pool:
        tasks = {log: task for log, task in zip(readable, pool.map(_read_task, readable), strict=True) if task}
    sittings = {f"preview-{actor.name}-{log.pk}": log.digest for log in tasks}
    if unrecorded := sorted(sittings.keys() - caches["process"].get_many(sittings).keys()):
        record(actor, "log.preview", logs=[sittings[sitting] for sitting in unrecorded])
        caches["process"].set_many(dict.fromkeys(unrecorded, True), SITTING_SECONDS)
    return tasks
