"""The first page: what this person's roles need today."""

from datetime import UTC, datetime, time
from typing import Any, NamedTuple

from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from apeportal.trail.chain import TRAIL_READERS
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.people import spellings
from evidence.impact.clocks import clocks
from evidence.impact.incidents import open_incidents
from evidence.impact.models import Incident
from evidence.records.models import Subject
from evidence.retention.models import Erasure
from evidence.sync.models import Connection, Drift
from reviews.desk.owners import names_here
from reviews.desk.queue import view_filters
from reviews.gate.models import Review
from reviews.overview.demo.tour import tour
from reviews.overview.failures import failures
from reviews.reports.exports import EXPORTERS, with_state
from reviews.reports.gathering import last_audit
from reviews.reports.models import Export

SHOWN, LOOKED_AT = 5, 100


class Deadline(NamedTuple):
    due_at: datetime
    title: str
    about: str
    url: str

    @property
    def overdue(self) -> bool:
        return self.due_at < timezone.now()


def _reviews(actor: Actor) -> dict[str, Any]:
    views = view_filters(actor)
    waiting = Review.objects.of(actor.workspace).filter(views["open"])
    found = waiting.aggregate(**{name: Count("pk", filter=views[name]) for name in ("open", "mine", "overdue")})
    if actor.may(Role.REVIEWER):
        free = waiting.filter(Q(assignee=None) | views["mine"])
        names, first = names_here(actor), free.order_by("severity", "opened_at")[:LOOKED_AT]
        found["next"] = [review for review in first if names.isdisjoint(spellings(review.owner))][:SHOWN]
    return found


def _next_step(actor: Actor, request: Erasure) -> str:
    if request.waiting:
        return "Waits for a hold or the six-month floor to end. The person is due a letter."
    if request.state != Erasure.State.PROPOSED or request.kind != Erasure.Kind.ERASURE:
        return request.state
    step = "Waits for a second officer" if request.author_id == actor.person.pk else "Waits for your approval"
    return f"Can go on. {step}" if request.returned_at else step


def _deadlines(actor: Actor, incidents: list[Incident]) -> list[Deadline]:
    found = []
    for incident in incidents:
        if running := [clock for clock in clocks(incident) if not clock.noted_at]:
            first = min(running, key=lambda clock: clock.due_at)
            more = f", then {len(running) - 1} more that may apply" if running[1:] else ""
            about = f"{first.title} ({first.source}){more}"
            found.append(Deadline(first.due_at, incident.title, about, incident.get_absolute_url()))
    if actor.may(Role.COMPLIANCE):
        for request in Erasure.objects.of(actor.workspace).exclude(state__in=Erasure.CLOSED):
            if request.waiting and request.due_on < timezone.now().date():  # it is listed again when it can go on
                continue
            about = _next_step(actor, request)
            title, due_at = f"{request.kind} request {request.pk}", datetime.combine(request.due_on, time.max, UTC)
            found.append(Deadline(due_at, title, about, request.get_absolute_url()))
    return sorted(found)


@page()
def home(request: HttpRequest, actor: Actor) -> HttpResponse:
    if not actor.may(*READERS):
        return redirect("upload" if actor.may(Role.COLLECTOR) else "my-processes")
    workspace = actor.workspace
    incidents = open_incidents(workspace)
    drifted = Count("drifts", filter=Q(drifts__state=Drift.State.OPEN))
    registries = list(Connection.objects.of(workspace).annotate(drifted=drifted).order_by("name"))
    context: dict[str, Any] = {
        "is_empty": not Subject.objects.of(workspace).filter(listed=True).exists(),
        "tour": workspace.is_demo and tour(workspace),
        "failures": failures(actor),
        "reviews": _reviews(actor),
        "incidents": incidents,
        "registries": registries,
        "unwell": sum(registry.tone != "good" or registry.drifted > 0 for registry in registries),
        "audit": last_audit(workspace) if actor.may(*TRAIL_READERS) else None,
        "is_reviewer": actor.may(Role.REVIEWER),
        "is_admin": actor.may(Role.ADMIN),
        "is_officer": actor.may(*EXPORTERS),
    }
    if context["is_officer"]:
        deadlines = _deadlines(actor, incidents)
        context |= {"deadlines": deadlines, "overdue": sum(deadline.overdue for deadline in deadlines)}
        context["exports"] = with_state(Export.objects.of(workspace)).order_by("-pk")[:3]
    return render(request, "overview/dashboard.html", context)
