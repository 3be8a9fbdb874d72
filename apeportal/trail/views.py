from django.db import connection
from django.db.models import F
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render

from apeportal.trail.chain import TRAIL_READERS
from apeportal.trail.exports import FORMATS, export_trail
from apeportal.trail.filters import TrailFilter
from apeportal.web.lists import long_listing
from apeportal.web.pages import page, streamed_download
from apeportal.workspaces.actors import Actor

# DISTINCT would read every entry. This hops along the index from one action to the next.
ACTIONS = """
WITH RECURSIVE found(action) AS (
    SELECT min(action) FROM trail_entry WHERE workspace_id = %(workspace)s
    UNION ALL
    SELECT (SELECT min(e.action) FROM trail_entry e WHERE e.workspace_id = %(workspace)s AND e.action > found.action)
      FROM found WHERE found.action IS NOT NULL)
SELECT action FROM found WHERE action IS NOT NULL
"""


@page(*TRAIL_READERS)
def trail(request: HttpRequest, actor: Actor) -> HttpResponseBase:
    filters = TrailFilter(request.GET)
    if request.method == "POST":
        format_ = request.POST.get("format", "")
        return streamed_download(
            export_trail(actor, filters, format_), f"trail-{actor.workspace}.{format_}", FORMATS[format_]
        )
    found = long_listing(request, actor.workspace, filters.entries(actor.workspace), {"entry": F("sequence")}, "-entry")
    with connection.cursor() as cursor:
        cursor.execute(ACTIONS, {"workspace": actor.workspace.pk})
        acts = {action for (action,) in cursor.fetchall()}
    actions = sorted(acts | {action.partition(".")[0] for action in acts})
    return render(request, "trail/trail.html", {"page": found, "actions": actions, "formats": list(FORMATS)})
