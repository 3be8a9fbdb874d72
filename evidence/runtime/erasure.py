"""Erasure for events that are in no log: those of an unsealed execution, and late ones."""

from collections.abc import Iterator, Sequence
from typing import Any
from uuid import UUID

import msgspec
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.trail.chain import record
from apeportal.vault import store
from apeportal.vault.cipher import Damaged
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.models import Log
from evidence.runtime.models import Delivery, Execution, Replay
from evidence.runtime.waiting import forget

# Until it is sealed, no evidence repeats these, so erasure can take them too.
UNSEALED_BLANKS = {"external_id": "", "agent_name": "(erased)", "agent_version": "", "harness": None, "subject": None}


def unlogged_texts(executions: QuerySet[Execution]) -> Iterator[tuple[UUID, int, bytes]]:
    """All that erasure can take from them, as JSON: each piece with its execution's id and its delivery's, or 0."""
    unsealed = executions.filter(log=None, erased_at=None).values_list("pk", *UNSEALED_BLANKS)
    for pk, *texts in unsealed.iterator():
        yield pk, 0, msgspec.json.encode(texts)
    for delivery in Delivery.objects.filter(execution__in=executions).exclude(blob="").exclude(key=None).iterator():
        try:
            text = store.get(delivery.blob, delivery.key or b"")
        except Damaged:  # sealed or erased since the search began, or lost: nobody can read it here
            text = b""
        yield delivery.execution_id, delivery.pk, text


def _erase(workspace: Workspace, executions: QuerySet[Execution]) -> int:
    """Returns how many events went."""
    locked = list(executions.select_for_update().order_by("pk").values_list("pk", flat=True))
    deliveries = Delivery.objects.filter(execution__in=locked).exclude(key=None)
    erased = sum(deliveries.values_list("count", flat=True))
    forget(workspace, deliveries)
    return erased


def _close(executions: QuerySet[Execution]) -> None:
    executions.filter(erased_at=None).update(external_id="", erased_at=timezone.now())


def erase_events(actor: Actor, executions: Sequence[Execution]) -> int:
    """An unsealed execution ends there. A sealed one keeps its log and loses its late events. Returns their number."""
    with actor.acting():
        chosen = Execution.objects.of(actor.workspace).filter(pk__in=[execution.pk for execution in executions])
        erased = _erase(actor.workspace, chosen)
        chosen.filter(log=None).update(status=Execution.Status.ERASED, **UNSEALED_BLANKS)
        _close(chosen.filter(log=None))
        variants = Replay.objects.filter(variant__in=chosen.filter(log=None))
        variants.update(state=Replay.State.FAILED, error="The variant was erased before it was sealed.")
        if erased:
            record(actor, "execution.erase", "", executions=[execution.pk for execution in executions], events=erased)
    return erased


def erase_with_logs(actor: Actor, logs: Sequence[Log], **_: Any) -> None:
    """Late events, the external id and what its replays say of it go with the log."""
    if ids := [log.pk for log in logs if log.claimed_id.startswith("execution-")]:
        executions = Execution.objects.of(actor.workspace).filter(log__in=ids)
        _erase(actor.workspace, executions)
        _close(executions)
        Replay.objects.filter(source__in=executions).update(reason="", replacement="")
