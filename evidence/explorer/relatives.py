"""How logs belong together: snapshots of one growing session, parents and subagents."""

from collections import defaultdict
from collections.abc import Collection

from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from apeportal.text import storable
from apeportal.workspaces.models import Workspace
from evidence.formats.logs.session import Session
from evidence.records.models import Log

MOST_RELATIVES = 500
# Without times, only these formats' session ids are known to be unique: ATIF files can share a placeholder.
UNTIMED = Q(started_at__isnull=True, format__endswith="-hooks")
SAME_SESSION = ("claimed_id", "format", "started_at")


def _with_claimed_id(workspace: Workspace | int) -> QuerySet[Log]:
    return Log.objects.filter(workspace=workspace).exclude(claimed_id="")


def latest_snapshots(workspace: Workspace, logs: QuerySet[Log]) -> QuerySet[Log]:
    """Leaves out each log that a longer, present snapshot of its session stands for."""
    later = _with_claimed_id(workspace).filter(
        Q(started_at=OuterRef("started_at")) | UNTIMED,
        Q(size__gt=OuterRef("size")) | Q(size=OuterRef("size"), pk__gt=OuterRef("pk")),
        claimed_id=OuterRef("claimed_id"),
        format=OuterRef("format"),
        state=Log.State.PRESENT,
    )
    return logs.filter(~Exists(later))


def _groupable(workspace: Workspace | int) -> QuerySet[Log]:
    return _with_claimed_id(workspace).filter(Q(started_at__isnull=False) | UNTIMED)


def snapshot_counts(workspace: Workspace, logs: Collection[Log]) -> dict[int, int]:
    """By log id, how many logs its session has."""
    groups = _groupable(workspace).filter(claimed_id__in={log.claimed_id for log in logs})
    counts = {row[:-1]: row[-1] for row in groups.values_list(*SAME_SESSION).annotate(Count("pk"))}
    return {log.pk: counts.get(tuple(getattr(log, name) for name in SAME_SESSION), 1) for log in logs}


def snapshots_of(log: Log) -> list[Log]:
    """Longest first, this one included."""
    same = _groupable(log.workspace_id).filter(**{name: getattr(log, name) for name in SAME_SESSION})
    return list(same.order_by("-size", "-pk")[:MOST_RELATIVES])


def _longest_of_each(logs: QuerySet[Log]) -> list[Log]:
    return list(logs.order_by("claimed_id", "-size").distinct("claimed_id")[:MOST_RELATIVES])


def parent_of(log: Log) -> Log | None:
    parents = _with_claimed_id(log.workspace_id).filter(claimed_id=log.parent_id).exclude(pk=log.pk)
    return next(iter(_longest_of_each(parents)), None) if log.parent_id else None


def children_of(workspace: Workspace | int, claimed_ids: Collection[str]) -> list[Log]:
    children = _with_claimed_id(workspace).exclude(parent_id="").filter(parent_id__in=claimed_ids)
    return sorted(_longest_of_each(children), key=lambda child: child.started_at or child.dated_at)


def subagent_logs(log: Log, session: Session, calls: Collection[int]) -> dict[int, list[Log]]:
    """By position, the subagents that those calls started and that have logs of their own."""
    root = log.parent_id if session.agent_id else log.claimed_id
    started_by = {
        storable(name): call
        for agent, call in session.spawns.items()
        if call in calls
        for name in (agent, f"{root}/{agent}")
    }
    found = defaultdict(list)
    for child in _longest_of_each(_with_claimed_id(log.workspace_id).filter(claimed_id__in=started_by, parent_id=root)):
        found[started_by[child.claimed_id]].append(child)
    return found
