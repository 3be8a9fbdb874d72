from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor
from evidence.records.dossiers import dossiers, find_subject
from evidence.runtime.receipts import worth_showing


@page(*READERS)
def verdicts(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A fragment. It is empty where there is nothing to say about receipts."""
    (dossier,) = dossiers(actor.workspace, [find_subject(actor.workspace, digest)])
    return render(request, "runtime/receipts.html", {"subagents": worth_showing(actor.workspace, dossier)})
