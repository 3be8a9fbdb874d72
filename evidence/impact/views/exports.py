from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apeportal.web.pages import download, page, streamed_download
from apeportal.workspaces.actors import READERS, Actor
from evidence.impact.export_jobs import find_export, is_kept, read_export, start_export
from evidence.impact.exports import TYPES, Export
from evidence.impact.models import Incident
from evidence.impact.queries import Query
from evidence.impact.saved import RESPONDERS, search_of
from evidence.impact.search import Search


@require_POST
@page(*READERS)
def start(request: HttpRequest, actor: Actor, incident: int | None = None) -> HttpResponseBase:
    """A short result downloads at once. A long one becomes a job."""
    kind = request.POST.get("format", "")
    if incident is None:
        export = Export(Search(actor.workspace, Query.read(request.GET)), kind, request.GET.get("status", ""))
    else:
        row = Incident.objects.of(actor.workspace).find(pk=incident)
        export = Export(search_of(row.search), kind, incident=row, with_notes=actor.may(*RESPONDERS))
    if not export.search.is_quick():
        return redirect("impact-export", start_export(actor, export).pk)
    return download(b"".join(piece for _, piece in export.pieces(actor)), f"{export.name}.{kind}", TYPES[kind])


@page(*READERS)
def export(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    job = find_export(actor, pk)
    context = {"job": job, "query": Query.stored(job.arguments["query"]), "is_kept": is_kept(job)}
    return render(request, "impact/export.html", context)


@page(*READERS)
def export_file(request: HttpRequest, actor: Actor, pk: int, name: str) -> HttpResponseBase:
    job = find_export(actor, pk)
    return streamed_download(read_export(job, name), name, TYPES[job.arguments["kind"]])
