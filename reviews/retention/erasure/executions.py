"""Execution events that are in no log. A request lists them as it does logs, and holds and the floor keep them too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from uuid import UUID

import msgspec
from django.db.models import Max, QuerySet
from django.utils import timezone

from apeportal.storage.cipher import Damaged
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.patterns import EVERYTHING, matches
from evidence.impact.incidents import held_executions
from evidence.records.models import Log
from evidence.runtime.documents import subject_of
from evidence.runtime.executions import forget
from evidence.runtime.models import Delivery, Execution, Replay
from reviews.retention.erasure.mentions import Closeness, Found, MentionFinder
from reviews.retention.holds import active_holds, held, months_after
from reviews.retention.models import Erasure, EventsItem, Hold

# Until it is sealed, no evidence repeats these, so erasure can take them too.
UNSEALED_BLANKS = {"external_id": "", "agent_name": "(erased)", "agent_version": "", "harness": None, "subject": None}


def unlogged_texts(executions: QuerySet[Execution]) -> Iterator[tuple[UUID, int, bytes]]:
    """Yields all that erasure can take from executions: the execution's id, the delivery's id or 0, and JSON text."""
    unsealed = executions.filter(log=None, erased_at=None).values_list("pk", *UNSEALED_BLANKS)
    for pk, *texts in unsealed.iterator():
        yield pk, 0, msgspec.json.encode(texts)
    for delivery in Delivery.objects.filter(execution__in=executions).exclude(blob="").exclude(key=None).iterator():
        try:
            text = delivery.read()
        except Damaged:  # sealed or erased since the search began, or lost: nobody can read it here
            text = b""
        yield delivery.execution_id, delivery.pk, text


def _erase(workspace: Workspace, executions: QuerySet[Execution]) -> int:
    """Destroys the executions' stored events, and returns how many there were."""
    locked = list(executions.select_for_update().order_by("pk").values_list("pk", flat=True))
    deliveries = Delivery.objects.filter(execution__in=locked).exclude(key=None)
    erased = sum(deliveries.values_list("count", flat=True))
    forget(workspace, deliveries)
    return erased


def _close(executions: QuerySet[Execution]) -> None:
    executions.filter(erased_at=None).update(external_id="", is_open=None, erased_at=timezone.now())


def erase_events(actor: Actor, executions: Sequence[Execution]) -> int:
    """Erases events that are in no log, and returns their number.

    An unsealed execution ends there. A sealed one keeps its log and loses its late events.
    """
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


def erase_with_logs(actor: Actor, logs: Sequence[Log]) -> None:
    """For logs that are being deleted, erases their executions' late events, external ids and replay notes."""
    if ids := [log.pk for log in logs if log.claimed_id.startswith("execution-")]:
        executions = Execution.objects.of(actor.workspace).filter(log__in=ids)
        _erase(actor.workspace, executions)
        _close(executions)
        Replay.objects.filter(source__in=executions).update(reason="", replacement="")


def _will_be_held(execution: Execution, hold: Hold) -> bool:
    """Whether the hold will cover the log that an unsealed execution becomes."""
    if execution.stream:  # which session and repository it is of shows only when it is sealed
        return True
    subject = subject_of(execution, "")
    if subject.value in hold.subjects:
        return True
    in_repository = matches(subject.repository, hold.repositories or [EVERYTHING])
    ends_after_start = execution.heard_at.date() >= (hold.first_day or date.min)
    starts_before_end = execution.started_at.date() <= (hold.last_day or date.max)
    return hold.is_broad and in_repository and ends_after_start and starts_before_end


def unheld(workspace: Workspace, executions: Sequence[Execution]) -> list[Execution]:
    """Those of the executions that no hold covers."""
    held_logs = held(workspace, [execution.log for execution in executions if execution.log])
    holds = active_holds(workspace)
    in_incidents = held_executions(workspace)

    def is_held(execution: Execution) -> bool:
        if execution.log:
            return execution.log in held_logs
        return str(execution.pk) in in_incidents or any(_will_be_held(execution, hold) for hold in holds)

    return [execution for execution in executions if not is_held(execution)]


def _search(erasure: Erasure) -> list[EventsItem]:
    """Unsaved items for the executions that mention the person. Search logs afterwards: one may be sealed meanwhile."""
    finder = MentionFinder(erasure.mentions)
    hits: dict[UUID, list[Found]] = {}
    last_deliveries: dict[UUID, int] = {}
    for execution_id, delivery_id, text in unlogged_texts(Execution.objects.of(erasure.workspace)):
        last_deliveries[execution_id] = max(last_deliveries.get(execution_id, 0), delivery_id)
        if found := finder.search(text):
            hits.setdefault(execution_id, []).append(found)
    items = []
    for execution_id, results in hits.items():
        source = Closeness.closest(found.closest for found in results).value
        item = EventsItem(
            workspace=erasure.workspace,
            erasure=erasure,
            execution_id=execution_id,
            source=source,
            choice=EventsItem.default_for(source),
            matches=sum(found.count for found in results),
            last_delivery=last_deliveries[execution_id],
        )
        items.append(item)
    return items


def list_events(erasure: Erasure) -> None:
    """Adds the executions that mention the person to the request. Choices stay, and those sealed since leave."""
    items = _search(erasure)
    erasure.events.filter(erased=False).exclude(execution__in=[item.execution_id for item in items]).delete()
    refreshed = ["matches", "last_delivery", "erased"]
    EventsItem.objects.bulk_create(
        items, update_conflicts=True, unique_fields=["erasure", "execution"], update_fields=refreshed
    )


def list_late_events(erasure: Erasure) -> None:
    """Adds those that came after the search. They stay, and make the request come back for a decision."""
    items = [item for item in _search(erasure) if item.choice == EventsItem.Choice.ERASE]
    for item in items:
        item.kept = EventsItem.Kept.LATE
    EventsItem.objects.bulk_create(items, ignore_conflicts=True)


@dataclass
class EventsRow:
    """An execution in a request, with what keeps it now."""

    item: EventsItem
    # "hold" or "floor", as things stand.
    kept_by: str | None
    floor_ends: datetime
    # It has more events than the search saw, or has been sealed.
    has_changed: bool

    @property
    def is_gone(self) -> bool:
        return self.item.erased or self.item.execution.erased_at is not None

    @property
    def is_outstanding(self) -> bool:
        return not self.is_gone and self.item.choice != EventsItem.Choice.KEEP

    @property
    def fate(self) -> str:
        """What becomes of the execution, as one of the values of `preview.Row.fate`."""
        item = self.item
        if self.is_gone:
            return "erased" if item.erased else "gone"
        if item.choice == EventsItem.Choice.KEEP:
            return "doubtful" if item.source in EventsItem.DOUBTFUL else EventsItem.Kept.CHOICE
        if self.has_changed or item.kept == EventsItem.Kept.LATE:
            return EventsItem.Kept.LATE
        return self.kept_by or ("freed" if item.kept else item.choice)


def events_rows(erasure: Erasure, chosen: QuerySet[EventsItem] | None = None) -> list[EventsRow]:
    """The rows of a request's executions. The floor counts from when the portal last heard from each."""
    items = list((erasure.events.all() if chosen is None else chosen).select_related("execution__log").order_by("pk"))
    if not items:
        return []
    executions = [item.execution for item in items]
    free = set(unheld(erasure.workspace, executions))
    stored = Delivery.objects.filter(execution__in=executions).exclude(key=None).values_list("execution")
    newest = {pk: (last, at) for pk, last, at in stored.annotate(Max("pk"), Max("received_at"))}
    rows = []
    for item in items:
        execution = item.execution
        last_delivery, received_at = newest.get(execution.pk, (0, execution.heard_at))
        floor_ends = months_after(max(received_at, execution.heard_at))
        has_changed = last_delivery != item.last_delivery or (execution.log is not None and not last_delivery)
        row = EventsRow(item, None, floor_ends, has_changed)
        if not row.is_gone:
            if execution not in free:
                row.kept_by = "hold"
            elif floor_ends > timezone.now():
                row.kept_by = "floor"
        rows.append(row)
    return rows
