"""The part of the trail's page that shows its checkpoint and the last audit."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.trail.chain import TRAIL_READERS
from apeportal.web.pages import page
from apeportal.workspaces.actors import Actor
from evidence.sync.models import Connection
from reviews.operations.audit import latest_audit_job, start_audit
from reviews.reports.checkpoints import sign_checkpoint, stored_checkpoints
from reviews.reports.report import last_audit


@page(*TRAIL_READERS)
def integrity(request: HttpRequest, actor: Actor) -> HttpResponse:
    actor.require_everywhere(*TRAIL_READERS)
    if request.method == "POST":
        if "checkpoint" in request.POST:
            sign_checkpoint(actor)
            messages.success(request, "The checkpoint is signed.")
        else:
            start_audit(actor)
        return redirect("trail")
    context = {
        "checkpoint": stored_checkpoints(actor.workspace).filter(issued=True).select_related("statement").first(),
        "publishes": Connection.objects.of(actor.workspace).filter(writes=True).exists(),
        "job": latest_audit_job(actor.workspace),
        "audit": last_audit(actor.workspace),
    }
    return render(request, "operations/integrity.html", context)
