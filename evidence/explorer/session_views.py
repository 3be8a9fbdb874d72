"""A session's page. Its address names one of its logs, whose timeline it shows."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apeportal.errors import Refusal
from apeportal.web.pages import download, page
from apeportal.workspaces.actors import READERS, Actor
from evidence.explorer.commit_marks import commit_marks
from evidence.explorer.previews import task_of
from evidence.explorer.rows import duration
from evidence.explorer.timeline_views import timeline_context
from evidence.records.components import components_by_id, grouped
from evidence.records.logs import find_log, read_body
from evidence.records.models import Log
from evidence.records.sessions import outlines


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
