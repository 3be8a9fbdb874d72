"""The queue, and a developer's own processes."""

import itertools
from datetime import timedelta

from django.db.models import Count, Q
from django.db.models.functions import Lower
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from apeportal.web.listing import listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.records.models import Subject
from reviews.desk.owners import names_here
from reviews.desk.queue import VIEWS, filtered, view_filters, with_urgency
from reviews.gate.models import Inquiry, Review, Verdict
from reviews.gate.verdicts import verdicts

SORTS = {"urgency": "urgency", "opened": "opened_at", "due": "due_at", "owner": "owner"}
OWN_PERIOD = timedelta(days=30)


@page(*READERS)
def queue(request: HttpRequest, actor: Actor) -> HttpResponse:
    view = request.GET["view"] if request.GET.get("view") in VIEWS else "open"
    rows = filtered(actor, request.GET).select_related("subject", "assignee").defer("subject__components")
    found = listing(request, with_urgency(rows), SORTS, "-opened" if view == "decided" else "urgency")
    waiting = Review.objects.of(actor.workspace).filter(state=Review.State.OPEN)
    counts = waiting.aggregate(**{f"{name}_count": Count("pk", filter=q) for name, q in view_filters(actor).items()})
    rules = {rule for rules in waiting.values_list("rules", flat=True).distinct() for rule in rules}
    context = {
        "page": found,
        "groups": [(name, list(group)) for name, group in itertools.groupby(found.rows, lambda row: row.pull_request)],
        "view": view,
        "tabs": [(name, label, counts[f"{name}_count"]) for name, label in VIEWS.items()],
        "rules": sorted((rules | {request.GET.get("rule", "")}) - {""}),
        "severities": [name.lower() for name in Review.Severity.names],
        "may_sign": actor.may(Role.REVIEWER) and view != "decided",
        "now": timezone.now(),
    }
    return render(request, "desk/queue.html", context)


@page()
def my_processes(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace, names = actor.workspace, names_here(actor)
    owned = Q(folded__in=names)
    for name in names:
        owned |= Q(folded=f"@{name}") | Q(folded=f"mailto:{name}") | Q(folded__endswith=f"<{name}>")
        owned |= Q(folded__startswith=f"@{name} <")
    subjects = Subject.objects.of(workspace).alias(folded=Lower("owner")).filter(owned, listed=True).defer("components")
    found = listing(request, subjects.filter(ended_at__gt=timezone.now() - OWN_PERIOD), {"ended": "ended_at"}, "-ended")
    # Each is shown as the gate last answered its pipeline.
    asked = Inquiry.objects.of(workspace).filter(value__in=[row.value for row in found.rows]).order_by("asked_at")
    repositories = dict(asked.values_list("value", "repository"))
    judged: dict[int, Verdict] = {}
    for repository in {"", *repositories.values()}:
        judged |= verdicts(
            workspace, [s for s in found.rows if repositories.get(s.value, "") == repository], repository
        )
    reviews = Review.objects.of(workspace).exclude(state=Review.State.CLOSED)
    by_subject = {review.subject_id: review for review in reviews.filter(subject__in=found.rows)}
    context = {
        "page": found,
        "rows": [(row, judged[row.pk], by_subject.get(row.pk)) for row in found.rows],
        "questions": reviews.filter(state=Review.State.OPEN, awaits_answer=True)
        .alias(folded=Lower("owner"))
        .filter(owned)
        .select_related("subject"),
        "names": sorted(names),
        "is_reader": actor.may(*READERS),
    }
    return render(request, "desk/mine.html", context)
