"""Spreading one piece of work across the workers.

Whoever spreads it offers each part as a row and a message, and does every part that nobody else has done. So a lost
message, a killed worker or a failure elsewhere costs only time, and any error is raised where the work began.
"""

import logging
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.conf import settings
from django.db import transaction

from apeportal.db.locks import exclusively
from apeportal.jobs.models import Part
from apeportal.jobs.names import function_named, name_of
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace

MOST_ON_OFFER = 16

logger = logging.getLogger(__name__)


def has_helpers(actor: Actor) -> bool:
    """Whether other workers can take parts. The embedded database serves one, and a command does its own job."""
    return not settings.EMBEDDED_DATABASE and actor.via != "command"


def do_part(pk: int, *, wait: bool = False) -> bool:
    """Does a part unless it is done. False if another process is doing it."""
    with exclusively(f"part {pk}", wait=wait) as ours:
        undone = Part.objects.filter(pk=pk, is_done=False)
        if ours and (part := undone.select_related("workspace", "user").first()):
            actor = Actor.on_behalf(part.workspace, part.user)
            undone.update(result=function_named(part.function)(actor, part.share), is_done=True)
            logger.info("Did part %s of %s", pk, part.function)
        return ours


def _offer(part: Part) -> int:
    from apeportal.jobs.tasks import part_task  # commands never send, and need not pay for loading Celery

    part.save()
    transaction.on_commit(lambda: part_task.delay(part.pk), robust=True)
    return part.pk


def _first_result(offered: deque[int]) -> Any:
    """Takes the result of the oldest part on offer, doing parts itself while it waits."""
    first = offered.popleft()
    for later in offered:
        if do_part(first):
            break
        do_part(later)  # while another process does the first
    do_part(first, wait=True)
    part = Part.objects.get(pk=first)
    part.delete()
    return part.result


def spread(actor: Actor, function: Callable[[Actor, Any], Any], shares: Iterable[Any]) -> Iterator[Any]:
    """Yields `function(actor, share)` for each share, in order. Call it outside any transaction.

    The function is listed in `names.FUNCTIONS`, and safe to repeat. Shares and results are JSON, and hold no log text.
    `shares` is read a little ahead of the results, and parts may run in any order and at the same time.
    """
    if not has_helpers(actor):
        yield from (function(actor, share) for share in shares)
        return
    whole = uuid.uuid4()
    shared = {"workspace": actor.workspace, "user": actor.user, "function": name_of(function), "whole": whole}
    offered: deque[int] = deque()
    with exclusively(f"whole {whole}"):
        try:
            for share in shares:
                offered.append(_offer(Part(share=share, **shared)))
                if len(offered) == MOST_ON_OFFER:
                    yield _first_result(offered)
            while offered:
                yield _first_result(offered)
        finally:
            Part.objects.filter(whole=whole).delete()


def drop_abandoned(workspace: Workspace) -> None:
    """Deletes the parts of work whose process was killed. The work offers them anew when it is resumed."""
    for whole in Part.objects.of(workspace).values_list("whole", flat=True).distinct():
        with exclusively(f"whole {whole}") as abandoned:
            if abandoned:
                Part.objects.filter(whole=whole).delete()
