"""Searching the events that are in no log: those of running executions, and those that came after the sealing.

A runtime's request takes no write lock, so its components are catalogued afterwards, by a search or the schedule.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.db.models import Q, QuerySet

from apeportal.core import budget
from apeportal.core.batching import in_batches
from apeportal.core.text import storable
from apeportal.db.locks import READER_PATIENCE, writing_if_free
from apeportal.db.prepared import execute
from apeportal.db.sight import whole
from apeportal.errors import Refusal
from apeportal.storage import store
from apeportal.storage.cipher import Damaged
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.impact.models import Activity
from evidence.impact.search.query import Scope
from evidence.records.facts import LogFacts, read_facts
from evidence.records.index import catalogue
from evidence.records.models import Citation, Component
from evidence.records.pieces import Piece
from evidence.records.revisions import revise
from evidence.records.text_scan import Batch, scan_stored
from evidence.runtime.documents import log_of, subject_of
from evidence.runtime.events import Event
from evidence.runtime.executions import decoded_events
from evidence.runtime.models import Delivery, Execution

# How many requests' events are read at one time, and so at most while a person waits.
BATCH = 200
ANY_WAITING = "SELECT EXISTS (SELECT FROM runtime_delivery WHERE workspace_id = %s AND unindexed AND key IS NOT NULL)"


def _waiting(workspace: Workspace) -> QuerySet[Delivery]:
    return Delivery.objects.of(workspace).filter(unindexed=True, key__isnull=False).select_related("execution__log")


def _any_waiting(workspace: Workspace) -> bool:
    return execute(ANY_WAITING, [workspace.pk]).fetchall()[0][0]


def _read(deliveries: list[Delivery]) -> Iterator[tuple[list[Delivery], LogFacts]]:
    """Each execution's events, read as its log will be. Late ones are read apart."""
    groups = defaultdict(list)
    events: dict[tuple[UUID, bool], list[Event]] = defaultdict(list)
    for delivery in deliveries:
        try:
            events[delivery.execution_id, delivery.late] += decoded_events(delivery.read())
        except Damaged:  # sealed meanwhile, or lost: then it stays a gap
            continue
        groups[delivery.execution_id, delivery.late].append(delivery)
    logs = [log_of(group[0].execution, events[key]) for key, group in groups.items()]
    outcomes = budget.run_each(read_facts, [budget.Call((log,), len(log)) for log in logs])
    for group, facts in zip(groups.values(), outcomes, strict=True):
        if not isinstance(facts, Refusal):
            yield group, facts


def _store(workspace: Workspace, read: list[tuple[list[Delivery], LogFacts]]) -> None:
    ids = [delivery.pk for group, _ in read for delivery in group]
    kept = set(_waiting(workspace).filter(pk__in=ids).values_list("pk", flat=True))
    read = [(group, facts) for group, facts in read if kept.issuperset(delivery.pk for delivery in group)]
    numbers = catalogue(workspace, ((facts.components, group[-1].received_at) for group, facts in read))
    executions = [group[0].execution_id for group, _ in read]
    known = {(row.execution_id, row.late): row for row in Activity.objects.filter(execution__in=executions)}
    changed = []
    for (first, *_), facts in read:
        new = Activity(workspace=workspace, execution_id=first.execution_id, late=first.late)
        activity = known.get((first.execution_id, first.late), new)
        sealed = first.execution.log.components if first.execution.log else ()
        if more := {numbers[component] for component in facts.components}.difference(activity.components, sealed):
            activity.components = sorted([*activity.components, *more])
            activity.save()
            changed.append(activity.execution_id)
    Delivery.objects.filter(pk__in=[delivery.pk for group, _ in read for delivery in group]).update(unindexed=False)
    if changed:
        logs = Execution.objects.filter(pk__in=changed).exclude(log=None).values_list("log", flat=True)
        revise(workspace, logs=list(logs))


def _index(workspace: Workspace, deliveries: list[Delivery]) -> None:
    read = list(_read(deliveries))
    with writing_if_free(workspace, READER_PATIENCE) as is_free:
        if is_free:
            _store(workspace, read)


@whole()
def catch_up(workspace: Workspace) -> bool:
    """Indexes the newest events while a person waits. Returns whether none is left. Call it outside the write lock."""
    if not _any_waiting(workspace):
        return True
    _index(workspace, list(_waiting(workspace).order_by("-pk")[:BATCH]))
    return not _any_waiting(workspace)


def index_activity(workspace: Workspace) -> None:
    """Indexes all that waits, and forgets what has been sealed into logs."""
    for deliveries in in_batches(_waiting(workspace), BATCH):
        _index(workspace, deliveries)
    Activity.objects.of(workspace).filter(late=False, execution__log__isnull=False).delete()


def _repository(execution: Execution) -> str:
    return subject_of(execution, "").repository if execution.subject else ""


@dataclass
class Running:
    """An execution that is not sealed, with the components that it has shown so far."""

    # The id of its first `Activity`.
    pk: int
    execution: str
    at: datetime
    heard_at: datetime
    repository: str
    reporter: str
    components: list[int]


@dataclass
class Late:
    """What came for a sealed execution, and that its log lacks."""

    log: str
    components: list[int]


@dataclass
class Activities:
    # Newest first.
    running: list[Running]
    # By the id of the subject that the execution's evidence is about.
    late: dict[int, list[Late]]


def activities_listing(workspace: Workspace, ids: Collection[int]) -> Activities:
    """Those that list any of these components."""
    rows = Activity.objects.of(workspace).filter(Q(late=True) | Q(execution__log=None), components__overlap=list(ids))
    running: dict[Execution, Running] = {}
    by_log = {}
    for activity in rows.select_related("execution__log", "execution__reporter").order_by("pk"):
        execution = activity.execution
        if execution.log:
            by_log[execution.log.pk] = Late(execution.log.digest, activity.components)
        else:
            about = (execution.started_at, execution.heard_at, _repository(execution), execution.reporter.username)
            run = running.setdefault(execution, Running(activity.pk, str(execution.pk), *about, []))
            run.components += activity.components
    late = defaultdict(list)
    citations = Citation.objects.filter(log__in=list(by_log), statement__kind=EvidenceKind.PROCESS)
    for log, subject in citations.values_list("log", "statement__about__subject").distinct():
        late[subject].append(by_log[log])
    return Activities(sorted(running.values(), key=lambda each: (each.at, each.pk), reverse=True), dict(late))


def executions_containing(workspace: Workspace, term: str, scope: Scope) -> list[str]:
    """The ids of the executions whose events hold the text, and are in no log.

    Call it before logs are searched, since one may be sealed meanwhile.
    """
    stored = Delivery.objects.of(workspace).exclude(blob="").exclude(key=None).exclude(execution__log__restricted=True)
    found: dict[str, None] = {}
    for batch in in_batches(stored.select_related("execution"), BATCH):
        wanted = {
            row.pk: row
            for row in batch
            if scope.holds(row.execution.started_at, row.execution.heard_at, _repository(row.execution)) is not False
        }
        blobs = [Piece(row.pk, row.blob, row.key) for row in wanted.values()]
        _, hits = scan_stored(store.reader(), [term], Batch(blobs))
        found |= dict.fromkeys(str(wanted[pk].execution_id) for pk, counts in hits if counts)
    return list(found)


def _events_in_no_log(workspace: Workspace) -> QuerySet[Delivery]:
    return Delivery.objects.of(workspace).filter(execution__stream="").exclude(blob="").exclude(key=None)


def rebuild_activity(workspace: Workspace) -> None:
    """Reads the stored events again. What erased events showed stays, as it does for a log."""
    _events_in_no_log(workspace).update(unindexed=True)
    index_activity(workspace)


def activity_differences(workspace: Workspace) -> Iterator[str]:
    """The executions whose stored events show a component by which a search would not find them."""
    stored = _events_in_no_log(workspace).filter(unindexed=False).select_related("execution__log")
    for deliveries in in_batches(stored, BATCH):
        for (first, *_), facts in _read(deliveries):
            execution = Execution.objects.select_related("log").get(pk=first.execution_id)
            ids = set(execution.log.components if execution.log else ())
            ids.update(*Activity.objects.filter(execution=execution).values_list("components", flat=True))
            listed = set(Component.objects.filter(pk__in=ids).values_list("kind", "name", "version"))
            if not listed.issuperset((c.kind, storable(c.name), storable(c.version)) for c in facts.components):
                yield f"The {'late ' if first.late else ''}events of execution {execution.pk} are listed wrongly."
