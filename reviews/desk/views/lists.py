"""The queue, and a developer's own processes."""

import itertools
from datetime import timedelta

from django.db.models import Count, Q, Value
from django.db.models.functions import Lower, Upper
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from apeportal.web.listing import listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.records.models import Subject
from reviews.desk.owners import names_here
from reviews.desk.queue import PAST_VIEWS, VIEWS, filtered, view_filters, with_urgency
from reviews.gate.models import Inquiry, Review, Verdict
from reviews.gate.verdicts import verdicts_at_hand

SORTS = {"urgency": "urgency", "opened": "opened_at", "due": "due_at"}
OWN_PERIOD = timedelta(days=30)


@page(*READERS)
def queue(request: HttpRequest, actor: Actor) -> HttpResponse:
    view = request.GET["view"] if request.GET.get("view") in VIEWS else "open"
    rows = filtered(actor, request.GET).select_related("subject", "assignee").defer("subject__components")
    if is_past := view in PAST_VIEWS:
        found = listing(request, rows, {"opened": "opened_at"}, "-opened")
    else:
        found = listing(request, with_urgency(rows), SORTS, "urgency")
    waiting = Review.objects.of(actor.workspace).filter(state=Review.State.OPEN)
    counts = waiting.aggregate(**{f"{name}_count": Count("pk", filter=q) for name, q in view_filters(actor).items()})
    rules = {rule for rules in waiting.values_list("rules", flat=True).distinct() for rule in rules}
    context = {
        "page": found,
        "groups": [(name, list(group)) for name, group in itertools.groupby(found.rows, lambda row: row.pull_request)],
        "view": view,
        "tabs": [(name, label, name not in PAST_VIEWS and counts[f"{name}_count"]) for name, label in VIEWS.items()],
        "rules": sorted((rules | {request.GET.get("rule", "")}) - {""}),
        "severities": [name.lower() for name in Review.Severity.names],
        "may_sign": actor.may(Role.REVIEWER) and not is_past,
        "is_past": is_past,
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
    # Cheaper to test, and true of every subject that they own.
    mentioned = Q(*(("search_text__contains", Upper(Value(name))) for name in names), _connector=Q.OR)
    subjects = Subject.objects.of(workspace).alias(folded=Lower("owner")).filter(mentioned, owned, listed=True)
    recent = subjects.filter(ended_at__gt=timezone.now() - OWN_PERIOD).defer("components")
    found = listing(request, recent, {"ended": "ended_at"}, "-ended")
    # Each is shown as the gate last answered its pipeline.
    asked = Inquiry.objects.of(workspace).filter(value__in=[row.value for row in found.rows]).order_by("asked_at")
    repositories = dict(asked.values_list("value", "repository"))
    judged: dict[int, Verdict] = {}
    for repository in {"", *repositories.values()}:
        judged |= verdicts_at_hand(
            workspace, [s for s in found.rows if repositories.get(s.value, "") == repository], repository
        )
    reviews = Review.objects.of(workspace).exclude(state=Review.State.CLOSED)
    by_subject = {review.subject_id: review for review in reviews.filter(subject__in=found.rows)}
    context = {
        "page": found,
        "rows": [(row, judged.get(row.pk), by_subject.get(row.pk)) for row in found.rows],
        "questions": reviews.filter(state=Review.State.OPEN, awaits_answer=True)
        .alias(folded=Lower("owner"))
        .filter(owned),
        "names": sorted(names),
        "is_reader": actor.may(*READERS),
    }
    return render(request, "desk/mine.html", context)
