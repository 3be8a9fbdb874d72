"""The order of the queue, and its filters."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Case, F, FloatField, Min, Q, QuerySet, TextField, When, Window
from django.db.models.functions import Cast, Extract
from django.utils import timezone

from apeportal.workspaces.actors import Actor
from evidence.formats.addresses import read_digest
from evidence.formats.people import spellings
from evidence.records.repositories import filter_patterns, within
from reviews.desk.owners import names_here
from reviews.gate.models import Review, SignOff

VIEWS = {
    "open": "Open",
    "mine": "Claimed by me",
    "unclaimed": "Unclaimed",
    "overdue": "Overdue",
    "asked": "Waiting for the owner",
    "decided": "Decided",
    "all": "All",
}
# These hold reviews that have ended, which have no urgency.
PAST_VIEWS = ("decided", "all")
LOOKED_AHEAD = 2000


def view_filters(actor: Actor) -> dict[str, Q]:
    is_open = Q(state=Review.State.OPEN)
    return {
        "open": is_open,
        "mine": is_open & Q(assignee=actor.person),
        "unclaimed": is_open & Q(assignee=None),
        "overdue": is_open & Q(due_at__lt=timezone.now()),
        "asked": is_open & Q(awaits_answer=True),
        "decided": Q(state__in=(Review.State.APPROVED, Review.State.REJECTED)),
        "all": Q(pk__isnull=False),
    }


def filtered(actor: Actor, query: Mapping[str, Any]) -> QuerySet[Review]:
    views = view_filters(actor)
    rows = Review.objects.of(actor.workspace).filter(views.get(query.get("view", ""), views["open"]))
    if (severity := query.get("severity", "").upper()) in Review.Severity.names:
        rows = rows.filter(severity=Review.Severity[severity])
    if rule := query.get("rule"):
        rows = rows.filter(rules__contains=[rule])
    if cause := query.get("cause"):
        rows = rows.filter(rules=cause.split(","))
    if patterns := filter_patterns(query.get("repository", "")):
        rows = rows.filter(within("repository", patterns) | Q(repository="") & within("claimed_repository", patterns))
    if words := query.get("q", "").strip():
        fields = ("title", "owner", "claimed_repository", "repository", "pull_request")
        matching = Q(subject__value__startswith=read_digest(words))
        for field in fields:
            matching |= Q(**{f"{field}__icontains": words})
        rows = rows.filter(matching)
    return rows


def with_urgency(rows: QuerySet[Review]) -> QuerySet[Review]:
    """Severity, then those held at the gate, then age. The commits of a pull request share its most urgent place."""
    group = Case(When(pull_request="", then=Cast("pk", TextField())), default=F("pull_request"))
    rank = Cast("severity", FloatField()) * 2 + Case(When(asked=True, then=0.0), default=1.0)
    own = rank * 4e9 + Cast(Extract("opened_at", "epoch"), FloatField())
    return rows.annotate(urgency=Window(Min(own), partition_by=group))


def neighbours(actor: Actor, review: Review, query: Mapping[str, Any]) -> tuple[int | None, int | None]:
    """The reviews before and after this one that the person could decide. The last is followed by the first."""
    names = names_here(actor)
    signed = SignOff.objects.filter(review__state=Review.State.OPEN, reviewer=actor.person, basis=F("review__basis"))
    done = set(signed.filter(review__set_aside=[]).values_list("review", flat=True))
    rows = with_urgency(filtered(actor, query).filter(state=Review.State.OPEN)).order_by(F("urgency"), "pk")
    order = [
        pk
        for pk, assignee, owner in rows.values_list("pk", "assignee", "owner")[:LOOKED_AHEAD]
        if pk == review.pk
        or (assignee in (None, actor.person.pk) and pk not in done and names.isdisjoint(spellings(owner)))
    ]
    at = order.index(review.pk) if review.pk in order else -1
    following = order[at + 1 :] + order[: max(at, 0)]
    return order[at - 1] if at > 0 else None, next(iter(following), None)
