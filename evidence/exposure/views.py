from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.core.text import storable
from apeportal.errors import Conflict, Invalid, NotFound
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor
from evidence.exposure.actions import name_fix, withdraw_fix
from evidence.exposure.picture import TONES, Picture
from evidence.exposure.spread import CLEAR, Spread
from evidence.impact.incidents import find_incident
from evidence.impact.models import Incident
from evidence.impact.saved_searches import RESPONDERS
from evidence.releases.histories import consistently
from evidence.releases.models import History


def _act(request: HttpRequest, actor: Actor, incident: Incident) -> str:
    if "withdraw" in request.POST:
        withdraw_fix(actor, incident, storable(request.POST["withdraw"]))
        return "The fix is withdrawn."
    name_fix(actor, incident, storable(request.POST.get("fix", "")))
    return "Releases that have this fix are now clear of the commits before it."


@page(*READERS)
def exposure(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    """A fragment of the incident's page."""
    workspace = actor.workspace
    incident = find_incident(workspace, pk)
    if request.method == "POST":
        try:
            messages.success(request, _act(request, actor, incident))
        except (Conflict, Invalid, NotFound) as refusal:
            messages.error(request, str(refusal))
        return redirect(incident)

    def read() -> dict[str, object]:
        spread = Spread(incident)
        return {
            "spread": spread,
            "layout": Picture(incident, spread).layout(),
            "environments": [(one, TONES[one.state]) for one in spread.environments],
            "at_risk": list(dict.fromkeys(one.name for one in spread.environments if one.is_exposed)),
            "is_clear": all(one.state == CLEAR for one in spread.environments),
        }

    context = consistently(workspace, read) | {
        "incident": incident,
        "fixes": incident.fixes.order_by("pk"),
        "has_history": History.objects.of(workspace).exists(),
        "may_fix": actor.may_everywhere(*RESPONDERS) and not incident.closed_at,
    }
    return render(request, "exposure/exposure.html", context)
