"""What a hold's page says that it covers. No deletion goes by this."""

from collections import Counter
from typing import NamedTuple

from apeportal.db.bulk import with_ids
from apeportal.workspaces.models import Workspace
from evidence.formats.changes import CHANGE_FORMAT
from evidence.records.models import Log
from evidence.records.totals import Total
from reviews.retention.holds import active_holds, covered, with_changes
from reviews.retention.models import Hold


class Covered(NamedTuple):
    # Their ids, the oldest first.
    logs: list[int]
    sessions: int
    stored: int
    changes: int = 0


def _count(workspace: Workspace, hold: Hold) -> Covered:
    # Read out, since `with_changes` would have them found twice.
    ids = list(covered(workspace, [hold]).values_list("pk", flat=True))
    logs = with_changes(workspace, Log.objects.filter(with_ids(ids))).order_by("dated_at", "pk")
    rows = list(logs.values_list("pk", "session", "state", "format"))
    sessions = {session for _, session, state, kind in rows if state not in Log.ABSENT and kind != CHANGE_FORMAT}
    stored = Counter(kind == CHANGE_FORMAT for _, _, state, kind in rows if state == Log.State.PRESENT)
    return Covered([pk for pk, *_ in rows], len(sessions), stored=stored[False], changes=stored[True])


def covered_by(workspace: Workspace, hold: Hold) -> Total[Covered]:
    return Total(workspace, f"hold:{hold.pk}", lambda: _count(workspace, hold))


def count_ahead(workspace: Workspace) -> None:
    for hold in active_holds(workspace):
        if hold.is_broad:
            covered_by(workspace, hold).keep()
