"""A developer's page of their own commits and sessions."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import Q, Value
from django.db.models.functions import Upper
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from apeportal.db.sight import seeing, whole
from apeportal.web.lists import listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor
from evidence.explorer.task_names import tasks_of
from evidence.formats.changes import CHANGE_FORMAT
from evidence.formats.values import EARLIEST
from evidence.records.models import Citation, Log, Subject
from evidence.records.ownership import names_here, owned_sessions
from evidence.records.selectors import owned_by_any
from evidence.records.sessions import outlines
from reviews.desk.selectors import questions_for
from reviews.gate.models import Review
from reviews.gate.reviews import review_for, reviews_of
from reviews.gate.verdicts import pipeline_verdicts

OWN_PERIOD = timedelta(days=30)
MOST_SESSIONS = 25
MOST_LOGS = 500


def _own_sessions(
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


def _readable(actor: Actor, subjects: list[Subject]) -> set[int]:
    """The ids of those whose pages they can open."""
    ids = {subject.pk for subject in subjects} if actor.may(*READERS) else set()
    if sight := actor.sight(*READERS):
        with seeing(sight):
            return set(Subject.objects.filter(pk__in=ids).values_list("pk", flat=True))
    return ids


@page()
@whole()
def my_processes(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Their own work, in whatever repository."""
    workspace = actor.workspace
    names = names_here(actor)
    # Cheaper to test, and true of every subject that they own.
    mentioned = Q()
    for name in names:
        mentioned |= Q(search_text__contains=Upper(Value(name)))
    shows_all = request.GET.get("view") == "all"
    since = EARLIEST if shows_all else timezone.now() - OWN_PERIOD
    recent = Subject.objects.of(workspace).filter(mentioned, listed=True, ended_at__gt=since)
    found = listing(request, owned_by_any(recent, names).defer("components"), {"ended": "ended_at"}, "-ended")
    Subject.share_titles(found.rows)
    judged = pipeline_verdicts(workspace, found.rows)
    reviews = defaultdict(list)
    for review in reviews_of(workspace, judged):
        if review.state != Review.State.CLOSED:
            reviews[review.subject_id].append(review)
    by_subject = {pk: review_for(verdict, reviews[pk]) for pk, verdict in judged.items()}
    context = {
        "page": found,
        "rows": [(row, judged.get(row.pk), by_subject.get(row.pk)) for row in found.rows],
        "questions": questions_for(actor, names),
        "names": sorted(names),
        "readable": _readable(actor, found.rows),
        "sessions": _own_sessions(actor, names, found.rows, since),
        "shows_all": shows_all,
    }
    return render(request, "desk/mine.html", context)
