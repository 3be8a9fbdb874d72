"""The logs of a request's sessions that are not in the request."""

from collections.abc import Collection, Sequence

from django.db.models import QuerySet

from apeportal.workspaces.models import Workspace
from evidence.records.copies import side_files_elsewhere
from evidence.records.models import Log
from evidence.records.sessions import whole_sessions
from reviews.retention.models import Erasure, Item, Redaction

# A request's page offers to add this many.
MOST_OFFERED = 100


def logs_to_erase(erasure: Erasure) -> QuerySet[Log]:
    return Log.objects.filter(pk__in=erasure.items.filter(choice=Item.Choice.ERASE).values("log"))


def all_that_sessions_left(workspace: Workspace, logs: QuerySet[Log] | Sequence[Log]) -> QuerySet[Log]:
    """The logs of these logs' sessions, and their side files that another session has."""
    members = whole_sessions(workspace, logs)
    if shared := side_files_elsewhere(workspace, members):
        side_files = Log.objects.filter(pk__in=[log.pk for log in shared])
        return Log.objects.of(workspace).filter(pk__in=members.values("pk").union(side_files.values("pk")))
    return members


def unlisted_session_logs(erasure: Erasure, logs: QuerySet[Log] | Sequence[Log]) -> QuerySet[Log]:
    """The stored logs of these logs' sessions that the request lacks, apart from the copies that it made itself."""
    stored = all_that_sessions_left(erasure.workspace, logs).filter(state=Log.State.PRESENT)
    if erasure.pk is None:
        return stored
    own_copies = Redaction.objects.of(erasure.workspace).filter(original__in=erasure.items.values("log__digest"))
    return stored.filter(erasure.lacks()).exclude(digest__in=own_copies.values("copy"))


def other_snapshots(erasure: Erasure, sessions: Collection[int] | None = None) -> QuerySet[Log]:
    """Logs outside the request that belong to a session which it erases, as those do that arrive after its search.

    With `sessions`, it looks only at those.
    """
    if erasure.kind != Erasure.Kind.ERASURE:
        return Log.objects.none()
    logs = logs_to_erase(erasure)
    return unlisted_session_logs(erasure, logs if sessions is None else logs.filter(session__in=sessions))
