"""The list of sessions, and a session's page."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from apeportal.errors import Refusal
from apeportal.web.listing import long_listing
from apeportal.web.pages import download, page
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.explorer.rows import commit_marks, duration
from evidence.explorer.search import harnesses_and_models, logs_in_repositories, logs_matching
from evidence.explorer.task_names import task_of, tasks_of
from evidence.explorer.views.timeline import timeline_context
from evidence.formats.components import Kind, Use
from evidence.formats.logs.readers import FORMATS
from evidence.records.logs import find_log, read_body
from evidence.records.models import Component, Log, Session, Subject
from evidence.records.repositories import filter_patterns
from evidence.records.selectors import components_by_id, grouped, subjects_citing
from evidence.records.sessions import Outline, outlines

SORTS = {"ended": F("dated_at"), "events": F("events"), "calls": F("tool_calls")}
MOST_OPTIONS = 500


def _has_log(*conditions: Q, **lookups: object) -> Q:
    return Q(Exists(Log.objects.filter(*conditions, session=OuterRef("pk"), **lookups)))


def _standings(workspace: Workspace) -> dict[str, Q]:
    return {
        "attested": _has_log(workspace=workspace, attested=True),
        "unattested": _has_log(workspace=workspace, attested=False) & ~_has_log(attested=True),
        "partly unreadable": _has_log(workspace=workspace, unreadable_records__gt=0),
    }


def _chosen(workspace: Workspace, asked: QueryDict) -> QuerySet[Session]:
    """A session fits a filter if any of its logs does."""
    # Evidence about a file that may be a log leaves a row for it, which is no session until the file arrives.
    sessions = Session.objects.of(workspace).filter(
        ~_has_log(workspace=workspace, state=Log.State.MISSING, cited=False)
    )
    sessions = sessions.filter(_standings(workspace).get(asked.get("standing", ""), Q()))
    for column in ("state", "format"):
        if asked.get(column):
            sessions = sessions.filter(_has_log(Q(**{column: asked[column]}), workspace=workspace))
    for kind in (Kind.HARNESS, Kind.MODEL):
        if asked.get(kind):
            ids = (
                harnesses_and_models(workspace).filter(kind=kind, name__iexact=asked[kind]).values_list("pk", flat=True)
            )
            sessions = sessions.filter(_has_log(workspace=workspace, components__overlap=list(ids)))
    if patterns := filter_patterns(asked.get("repository", "")):
        sessions = sessions.filter(_has_log(logs_in_repositories(workspace, patterns), workspace=workspace))
    if query := asked.get("q", "").strip():
        sessions = sessions.filter(_has_log(logs_matching(workspace, query), workspace=workspace))
    return sessions


@dataclass
class Row:
    session: Session
    outline: Outline
    task: str
    # Oldest first.
    subjects: list[Subject]
    # Those of the main log first.
    components: list[Component]

    @property
    def log(self) -> Log:
        return self.outline.main.longest

    @property
    def name(self) -> str:
        """Its task or, where that cannot be read, the title of its first commit."""
        titles = [subject.title for subject in self.subjects if subject.title]
        return self.task or next(iter(titles), "") or self.log.claimed_id or "Untitled"

    def _names(self, kind: Kind) -> list[str]:
        return list(dict.fromkeys(c.name for c in self.components if c.kind == kind and c.use == Use.USED))

    @property
    def harnesses(self) -> list[str]:
        return self._names(Kind.HARNESS)

    @property
    def models(self) -> list[str]:
        return self._names(Kind.MODEL)

    @property
    def repository(self) -> str:
        return next((one.repository for one in self._labelled if one.repository), "")

    @property
    def owner(self) -> str:
        return next((one.owner for one in self._labelled if one.owner), "")

    @property
    def _labelled(self) -> list[Log | Subject]:
        """What can name its repository and owner. Signed evidence comes before a log's own word."""
        verified = [subject for subject in self.subjects if subject.verified]
        return [*verified, self.log, *self.outline.logs, *self.subjects]

    @property
    def subagents(self) -> int:
        return len({one.longest.claimed_id for one in self.outline.recordings if one.is_subagent})

    @property
    def attested(self) -> bool:
        return any(log.attested for log in self.outline.logs)

    @property
    def unreadable(self) -> int:
        return sum(recording.longest.unreadable_records for recording in self.outline.recordings)

    @property
    def other_states(self) -> list[tuple[str, int]]:
        """How many of its logs are in each state but that of the main one."""
        states = Counter(log.shown_state for log in self.outline.logs)
        return [(state, count) for state, count in states.items() if state != self.log.shown_state]


def _rows(actor: Actor, sessions: list[Session]) -> list[Row]:
    workspace, members = actor.workspace, defaultdict(list)
    logs = list(Log.objects.of(workspace).filter(session__in=sessions))
    for log in logs:
        members[log.session_id].append(log)
    # One that has no logs was merged into another a moment ago.
    outlines = {session: Outline(members[session.pk]) for session in sessions if members[session.pk]}
    tasks = tasks_of(actor, [outline.main.longest for outline in outlines.values()])
    citing = subjects_citing(workspace, logs)
    components = components_by_id(workspace, (pk for log in logs for pk in log.components))
    rows = []
    for session, outline in outlines.items():
        subjects = {subject for log in outline.logs for subject in citing[log.pk]}
        listed = [pk for recording in outline.recordings for pk in recording.longest.components]
        rows.append(
            Row(
                session,
                outline,
                tasks.get(outline.main.longest, ""),
                sorted(subjects, key=lambda subject: (subject.ended_at, subject.pk)),
                [components[pk] for pk in listed if pk in components],
            )
        )
    return rows


@page(*READERS)
def sessions(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace = actor.workspace
    found = long_listing(request, workspace, _chosen(workspace, request.GET), SORTS, "-ended")
    names = list(harnesses_and_models(workspace).values_list("kind", "name").order_by("name").distinct()[:MOST_OPTIONS])
    context = {
        "page": found,
        "rows": _rows(actor, found.rows),
        "harnesses": [name for kind, name in names if kind == Kind.HARNESS],
        "models": [name for kind, name in names if kind == Kind.MODEL],
        "formats": FORMATS,
        "states": Log.State.values,
        "standings": _standings(workspace),
    }
    return render(request, "explorer/sessions.html", context)


@page(*READERS)
def session(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    workspace = actor.workspace
    log = find_log(workspace, digest)
    if "download" in request.GET:
        return download(read_body(actor, log), f"{log.digest}.log")
    context: dict[str, Any] = {"log": log}
    if log.state == Log.State.PRESENT:
        try:
            context |= timeline_context(request, actor, log, whole_page=True)
        except Refusal as refusal:
            context["refusal"] = refusal
    if piece := context.get("piece"):
        outline = piece.outline
        context |= {"marks": piece.marks, "task": task_of(piece.timeline.events)}
    else:
        outline = outlines(workspace, [log])[log.pk]
        context["marks"] = commit_marks(workspace, outline, log)
    main = outline.main.longest
    # The session's page speaks for all its logs, and that of any other log for itself.
    described = outline.logs if log == main else [log]
    context |= {
        "outline": outline,
        "main": main,
        "recording": outline.recording_of(log),
        "lasted": log.started_at and log.ended_at and duration(log.ended_at - log.started_at),
        "components": grouped(components_by_id(workspace, (pk for one in described for pk in one.components)).values()),
    }
    return render(request, "explorer/session.html", context)
