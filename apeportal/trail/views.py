from django.db.models import F
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render

from apeportal.db.distinct import distinct_values
from apeportal.trail.chain import TRAIL_READERS
from apeportal.trail.exports import FORMATS, export_trail
from apeportal.trail.filters import TrailFilter
from apeportal.web.lists import long_listing
from apeportal.web.pages import page, streamed_download
from apeportal.workspaces.actors import Actor


@page(*TRAIL_READERS)
def trail(request: HttpRequest, actor: Actor) -> HttpResponseBase:
    filters = TrailFilter(request.GET)
    if request.method == "POST":
        format_ = request.POST.get("format", "")
        return streamed_download(
            export_trail(actor, filters, format_), f"trail-{actor.workspace}.{format_}", FORMATS[format_]
        )
    found = long_listing(request, actor.workspace, filters.entries(actor.workspace), {"entry": F("sequence")}, "-entry")
    acts = set(distinct_values(actor.workspace.pk, "trail_entry", "action"))
    actions = sorted(acts | {action.partition(".")[0] for action in acts})
    context = {"page": found, "actions": actions, "formats": list(FORMATS), "limit": actor.limit(*TRAIL_READERS)}
    return render(request, "trail/trail.html", context)
