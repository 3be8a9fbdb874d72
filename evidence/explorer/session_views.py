"""The session list and the session page."""

from typing import Any

from django.db.models import F, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apeportal.errors import Refusal
from apeportal.web.listing import long_listing
from apeportal.web.pages import download, page
from apeportal.workspaces.actors import READERS, Actor
from evidence.explorer import relatives
from evidence.explorer.finding import logs_matching
from evidence.explorer.previews import first_prompts
from evidence.explorer.rows import duration
from evidence.explorer.timeline_views import timeline_context
from evidence.formats.components import Kind, Use
from evidence.formats.logs.reading import FORMATS
from evidence.records.components import components_by_id, grouped
from evidence.records.dossiers import subjects_citing
from evidence.records.logs import find_log, read_body
from evidence.records.models import Log

SORTS = {"ended": F("dated_at"), "events": F("events"), "calls": F("tool_calls")}
STANDINGS = {
    "attested": Q(attested=True),
    "unattested": Q(attested=False),
    "partly unreadable": Q(unreadable_records__gt=0),
}


@page(*READERS)
def sessions(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace, asked = actor.workspace, request.GET
    logs: QuerySet[Log] = Log.objects.of(workspace).exclude(state=Log.State.MISSING, cited=False)
    logs = logs.filter(**{name: asked[name] for name in ("state", "format") if asked.get(name)})
    logs = logs.filter(STANDINGS.get(asked.get("standing", ""), Q()))
    if query := asked.get("q", "").strip():
        logs = logs.filter(logs_matching(workspace, query))
    elif not asked.get("state") and not asked.get("standing"):  # a filter must find every snapshot that it fits
        logs = relatives.latest_snapshots(workspace, logs)
    found = long_listing(request, workspace, logs, SORTS, "-ended")
    citing, snapshots = subjects_citing(workspace, found.rows), relatives.snapshot_counts(workspace, found.rows)
    components = components_by_id(workspace, (pk for log in found.rows for pk in log.components))

    def names(log: Log, kind: Kind) -> list[str]:
        listed = (components[pk] for pk in log.components if pk in components)
        return list(dict.fromkeys(c.name for c in listed if c.kind == kind and c.use == Use.USED))

    prompts = first_prompts(actor, found.rows) if asked.get("prompts") else {}
    rows = [
        {
            "log": log,
            "prompt": prompts.get(log),
            "harnesses": names(log, Kind.HARNESS),
            "models": names(log, Kind.MODEL),
            "subjects": citing[log.pk],
            "snapshots": snapshots[log.pk],
            "repository": log.repository or next((subject.repository for subject in citing[log.pk]), ""),
            "owner": log.owner or next((subject.owner for subject in citing[log.pk]), ""),
        }
        for log in found.rows
    ]
    choices = {"states": Log.State.values, "formats": FORMATS, "standings": STANDINGS}
    return render(request, "explorer/sessions.html", {"page": found, "rows": rows} | choices)


@page(*READERS)
def session(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    workspace, log = actor.workspace, find_log(actor.workspace, digest)
    if "download" in request.GET:
        return download(read_body(actor, log), f"{log.digest}.log")
    snapshots = relatives.snapshots_of(log)
    citing = subjects_citing(workspace, [log, *snapshots])
    through_others = {subject: None for other in snapshots for subject in citing[other.pk]}
    context: dict[str, Any] = {
        "log": log,
        "lasted": log.started_at and log.ended_at and duration(log.ended_at - log.started_at),
        "subjects": citing[log.pk],
        "other_subjects": [subject for subject in through_others if subject not in citing[log.pk]],
        "snapshots": snapshots,
        "parent": relatives.parent_of(log),
        "children": relatives.children_of(workspace, [log.claimed_id]),
        "components": grouped(components_by_id(workspace, log.components).values()),
    }
    if log.state == Log.State.PRESENT:
        try:
            context |= timeline_context(request, actor, log, whole_page=True)
        except Refusal as refusal:
            context["refusal"] = refusal
    return render(request, "explorer/session.html", context)
