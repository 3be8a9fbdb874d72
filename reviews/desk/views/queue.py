"""The queue, and the way from it to the next review."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone

from apeportal.web.lists import listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.records.models import Subject
from reviews.desk.queue import decidable, item_counts, items
from reviews.desk.selectors import PAST_VIEWS, VIEWS, filtered_reviews, find_review, owns
from reviews.gate.models import Review

SORTS = {"urgency": "urgency", "opened": "opened_at", "due": "first_due"}


def address_of(request: HttpRequest, pk: int | None) -> str:
    """The URL of a review, or of the queue. It keeps the queue's filters, so that Next stays within them."""
    path = reverse("review", args=[pk]) if pk else reverse("queue")
    return f"{path}?{request.GET.urlencode()}".rstrip("?")


@page(*READERS)
def queue(request: HttpRequest, actor: Actor) -> HttpResponse:
    view = request.GET.get("view") or "open"
    rows = filtered_reviews(actor, request.GET).select_related("subject", "assignee").defer("subject__components")
    is_past = view in PAST_VIEWS
    if is_past:
        found = listing(request, rows, {"opened": "opened_at"}, "-opened")
    else:
        found = listing(request, items(actor, rows), SORTS, "urgency")
        for row in found.rows:
            row.severity = row.gravest
            row.others = sorted(
                (pair for pair in zip(row.members, row.commits, strict=True) if pair[0] != row.pk), reverse=True
            )
    Subject.share_titles(row.subject for row in found.rows)
    waiting = Review.objects.of(actor.workspace).filter(state=Review.State.OPEN)
    all_open = request.GET.copy()
    all_open["view"] = "open"
    # A search decrypts every title, so the rows are reused where they can be.
    counts = item_counts(actor, rows if view == "open" else filtered_reviews(actor, all_open))
    rules = {rule for rules in waiting.values_list("rules", flat=True).distinct() for rule in rules}
    context = {
        "page": found,
        "view": view,
        "tabs": [(name, label, counts.get(name)) for name, label in VIEWS.items()],
        "rules": sorted((rules | {request.GET.get("rule", "")}) - {""}),
        "severities": [name.lower() for name in Review.Severity.names],
        "may_sign": actor.may(Role.REVIEWER) and not is_past,
        "is_past": is_past,
        "now": timezone.now(),
    }
    return render(request, "desk/queue.html", context)


@page(*READERS)
def start(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Leads to the first review in the queue that the person could decide."""
    for pk in decidable(actor, request.GET):
        if not owns(actor, find_review(actor, pk)):
            return redirect(address_of(request, pk))
    messages.info(request, "Nothing here waits for you: the rest is your own, claimed by others, or approved by you.")
    return redirect(address_of(request, None))
