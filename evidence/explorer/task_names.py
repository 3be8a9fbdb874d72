"""Naming sessions by their task. A name is log text, so the trail records who saw it."""

from collections.abc import Sequence

from django.core.cache import caches

from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.explorer.rows import shortened
from evidence.explorer.sittings import SITTING_SECONDS
from evidence.explorer.timeline import Timeline
from evidence.records.captions import captions_of, unless_store_is_away
from evidence.records.models import Log

LONGEST_NAME = 90


def task_of(timeline: Timeline) -> str:
    """The beginning of the first prompt, with its secrets masked."""
    return shortened(timeline.caption, LONGEST_NAME)


def tasks_of(actor: Actor, logs: Sequence[Log]) -> dict[Log, str]:
    """For those of the logs that may be read and have a prompt. The trail records who saw them, once a sitting."""
    captions = unless_store_is_away(lambda: captions_of([log.pk for log in logs]))
    tasks = {log: shortened(captions[log.pk], LONGEST_NAME) for log in logs if log.pk in captions}
    sittings = {f"preview-{actor.name}-{log.pk}": log.digest for log in tasks}
    if unrecorded := sorted(sittings.keys() - caches["process"].get_many(sittings).keys()):
        record(actor, "log.preview", logs=[sittings[sitting] for sitting in unrecorded])
        caches["process"].set_many(dict.fromkeys(unrecorded, True), SITTING_SECONDS)
    return tasks
