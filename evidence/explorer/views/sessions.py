"""The list of sessions, and a session's page."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import Any

from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apeportal.errors import Refusal
from apeportal.web.lists import long_listing
from apeportal.web.pages import download, page
from apeportal.workspaces.actors import READERS, Actor
from evidence.explorer.commit_marks import commit_marks
from evidence.explorer.filters import STANDINGS, SessionFilter, listed_sessions
from evidence.explorer.rows import duration
from evidence.explorer.search import harnesses_and_models
from evidence.explorer.task_names import task_of, tasks_of
from evidence.explorer.views.timeline import timeline_context
from evidence.formats.components import Kind, Use
from evidence.formats.logs.readers import FORMATS
from evidence.records.downloads import file_name
from evidence.records.logs import find_log, read_body
from evidence.records.models import Component, Log, Session, Subject
from evidence.records.ownership import session_page
from evidence.records.selectors import components_by_id, grouped, subjects_citing
from evidence.records.sessions import Outline, outlines

SORTS = {"ended": F("dated_at"), "events": F("events"), "calls": F("tool_calls")}
MOST_OPTIONS = 500


@dataclass
class SessionRow:
    """A session as the list shows it."""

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
        titles = (subject.shown_title for subject in self.subjects)
        return self.task or next(filter(None, titles), "") or self.log.claimed_id or "Untitled"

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


def _rows(actor: Actor, sessions: list[Session]) -> list[SessionRow]:
    workspace = actor.workspace
    members = defaultdict(list)
    logs = list(Log.objects.of(workspace).filter(session__in=sessions))
    for log in logs:
        members[log.session_id].append(log)
    # One that has no logs was merged into another a moment ago.
    outlines = {session: Outline(members[session.pk]) for session in sessions if members[session.pk]}
    tasks = tasks_of(actor, [outline.main.longest for outline in outlines.values()])
    citing = subjects_citing(workspace, logs)
    components = components_by_id(workspace, chain.from_iterable(log.components for log in logs))
    rows = []
    for session, outline in outlines.items():
        subjects = set(chain.from_iterable(citing[log.pk] for log in outline.logs))
        listed = chain.from_iterable(recording.longest.components for recording in outline.recordings)
        rows.append(
            SessionRow(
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
    filters = SessionFilter(workspace, request.GET, listed_sessions(workspace))
    found = long_listing(request, workspace, filters.qs, SORTS, "-ended")
    names = list(harnesses_and_models(workspace).values_list("kind", "name").order_by("name").distinct()[:MOST_OPTIONS])
    context = {
        "page": found,
        "search": filters.search,
        "rows": _rows(actor, found.rows),
        "harnesses": [name for kind, name in names if kind == Kind.HARNESS],
        "models": [name for kind, name in names if kind == Kind.MODEL],
        "formats": FORMATS,
        "states": Log.State.values,
        "standings": STANDINGS,
    }
    return render(request, "explorer/sessions.html", context)


@session_page
def session(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    workspace = actor.workspace
    log = find_log(workspace, digest)
    if "download" in request.GET:
        data = read_body(actor, log)
        return download(data, file_name(log, data))
    context: dict[str, Any] = {"log": log, "as_owner": bool(actor.own_session)}
    if log.state == Log.State.PRESENT:
        try:
            context |= timeline_context(request, actor, log, whole_page=True)
        except Refusal as refusal:
            context["refusal"] = refusal
    if piece := context.get("piece"):
        outline = piece.outline
        context |= {"marks": piece.marks, "task": task_of(piece.timeline)}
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
        "components": grouped(
            components_by_id(workspace, chain.from_iterable(one.components for one in described)).values()
        ),
    }
    return render(request, "explorer/session.html", context)
