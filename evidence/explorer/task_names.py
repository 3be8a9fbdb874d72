"""Naming sessions by their task. A name is log text, so it is read from the log each time and stored nowhere."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from django.core.cache import caches

from apeportal.core import budget
from apeportal.storage import store
from apeportal.storage.cipher import Damaged
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor
from evidence.explorer.rows import shortened
from evidence.explorer.timeline import first_prompt, first_prompt_in
from evidence.explorer.views.timeline import SITTING_SECONDS
from evidence.formats.logs.events import Event
from evidence.records.logs import body
from evidence.records.models import Log
from evidence.records.parse import PARSING

# How many bytes are searched for a prompt, try by try.
OPENINGS = (16_000, 64_000, 500_000)
LONGEST_NAME = 90
# A list goes without a name sooner than wait for it.
SECONDS_FOR_A_NAME = 0.5
DOWNLOADS_AT_ONCE = 8


def task_of(events: Iterable[Event]) -> str:
    """The beginning of the first prompt, with its secrets masked."""
    return shortened(first_prompt(events), LONGEST_NAME)


def _opening(log: Log) -> bytes:
    try:
        return body(log, most=OPENINGS[-1])
    except Damaged:  # the session's own page says so
        return b""


def _read_tasks(logs: Sequence[Log]) -> dict[Log, str]:
    with ThreadPoolExecutor(1 if store.is_local() else DOWNLOADS_AT_ONCE) as pool:
        unnamed = dict(zip(logs, pool.map(_opening, logs), strict=True))
    tasks = {}
    for length in OPENINGS:
        calls = [budget.Call((data[:length],), length, SECONDS_FOR_A_NAME) for data in unnamed.values()]
        for log, prompt in zip(list(unnamed), budget.run_each(first_prompt_in, calls), strict=True):
            if isinstance(prompt, str) and prompt:
                tasks[log] = shortened(prompt, LONGEST_NAME)
            if prompt != "" or len(unnamed[log]) <= length:
                del unnamed[log]
    return tasks


def tasks_of(actor: Actor, logs: Sequence[Log]) -> dict[Log, str]:
    """For those of the logs that may be read and have a prompt. The trail records who saw them, once a sitting."""
    actor.require(*READERS)
    tasks = _read_tasks([log for log in logs if log.shown_state == Log.State.PRESENT and log.over_budget != PARSING])
    sittings = {f"preview-{actor.name}-{log.pk}": log.digest for log in tasks}
    if unrecorded := sorted(sittings.keys() - caches["process"].get_many(sittings).keys()):
        record(actor, "log.preview", logs=[sittings[sitting] for sitting in unrecorded])
        caches["process"].set_many(dict.fromkeys(unrecorded, True), SITTING_SECONDS)
    return tasks
