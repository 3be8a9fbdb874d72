"""The sessions that a developer's own page lists."""

from collections.abc import Collection
from datetime import datetime

from django.db.models import Q, Value
from django.db.models.functions import Upper

from apeportal.workspaces.actors import Actor
from evidence.explorer.task_names import tasks_of
from evidence.formats.changes import CHANGE_FORMAT
from evidence.records.models import Citation, Log, Subject
from evidence.records.ownership import owned_sessions
from evidence.records.sessions import outlines

MOST_SESSIONS = 25
MOST_LOGS = 500


def own_sessions(
    actor: Actor, names: set[str], subjects: Collection[Subject], since: datetime
) -> list[tuple[Log, str]]:
    """The main log and task of their latest sessions: those of these commits, and those whose logs name them."""
    workspace = actor.workspace
    logs = Log.objects.of(workspace).exclude(format=CHANGE_FORMAT).order_by("-dated_at").values_list("pk", "session")
    cited = Citation.objects.of(workspace).filter(statement__about__subject__in=subjects, as_subject=False)
    naming = Q(*(("search_text__contains", Upper(Value(name))) for name in names), _connector=Q.OR)
    found = dict(logs.filter(pk__in=cited.values("log"))[:MOST_LOGS])
    found.update(logs.filter(naming, dated_at__gt=since)[:MOST_LOGS])
    owned = owned_sessions(workspace, set(found.values()), names)
    members = [pk for pk, session in found.items() if session in owned]
    mains = {outline.main.longest for outline in outlines(workspace, members).values()} if members else set()
    latest = sorted(mains, key=lambda log: log.dated_at, reverse=True)[:MOST_SESSIONS]
    tasks = tasks_of(actor, latest)
    return [(log, tasks.get(log, "")) for log in latest]
