"""The queue's items. A pull request is one item however many commits it has, and so is a session without one."""

from collections.abc import Iterator

from django.contrib.postgres.aggregates import ArrayAgg, BoolOr
from django.db.models import (
    Case,
    Count,
    Exists,
    F,
    FloatField,
    Max,
    Min,
    OuterRef,
    Q,
    QuerySet,
    TextField,
    Value,
    When,
    Window,
)
from django.db.models.functions import Cast, Coalesce, Concat, Extract, NullIf
from django.http import QueryDict

from apeportal.workspaces.actors import Actor
from evidence.formats.addresses import spellings
from evidence.records.ownership import names_here
from reviews.desk.selectors import PAST_VIEWS, filtered_reviews, view_filters
from reviews.gate.models import Review, SignOff

LOOKED_AHEAD = 2000
MOST_FELLOWS = 49
PLACE = Coalesce(NullIf("repository", Value("")), "claimed_repository", output_field=TextField())
ITEM = Concat(
    PLACE,
    Value(" "),
    Case(
        When(~Q(pull_request=""), then="pull_request"),
        When(session__isnull=False, then=Cast("session", TextField())),
        default=Cast(F("pk") * -1, TextField()),
    ),
    output_field=TextField(),
)


def _with_urgency(rows: QuerySet[Review]) -> QuerySet[Review]:
    """Adds `urgency`: by severity, then those that the gate was asked about, then age. An item's reviews share it."""
    rank = Cast("severity", FloatField()) * 2 + Case(When(asked=True, then=0.0), default=1.0)
    own = rank * 4e9 + Cast(Extract("opened_at", "epoch"), FloatField())
    return rows.annotate(urgency=Window(Min(own), partition_by=ITEM))


def _approved_by(actor: Actor) -> Exists:
    """The person has approved the review as it is now, and it waits for somebody else."""
    signed = SignOff.objects.filter(review=OuterRef("pk"), reviewer=actor.person, basis=OuterRef("basis"))
    waiting = Q(review__workspace=actor.workspace, review__state=Review.State.OPEN, review__approvals__gt=0)
    return Exists(signed.filter(waiting, decision=SignOff.Decision.APPROVE))


def items(actor: Actor, rows: QuerySet[Review]) -> QuerySet[Review]:
    """The newest review of each item, with what holds for any of its reviews."""

    def over_item(aggregate: Min | Max | BoolOr | ArrayAgg) -> Window:
        return Window(aggregate, partition_by=ITEM)

    return (
        _with_urgency(rows)
        .annotate(
            newest=over_item(Max("pk")),
            members=over_item(ArrayAgg("pk")),
            commits=over_item(ArrayAgg("subject__value")),
            gravest=over_item(Min("severity")),
            first_due=over_item(Min("due_at")),
            any_asked=over_item(BoolOr("asked")),
            any_question=over_item(BoolOr("awaits_answer")),
            any_answer=over_item(BoolOr("is_answered")),
            any_exception=over_item(BoolOr("has_exception")),
            is_approved_by_me=_approved_by(actor),
        )
        .filter(newest=F("pk"))
    )


def item_counts(actor: Actor, open_reviews: QuerySet[Review]) -> dict[str, int]:
    """For each view of open reviews, how many items it has among these."""
    views = {name: chosen for name, chosen in view_filters(actor).items() if name not in PAST_VIEWS}
    counts = {name: Count(ITEM, distinct=True, filter=chosen) for name, chosen in views.items()}
    found = open_reviews.aggregate(**{f"{name}_count": count for name, count in counts.items()})
    return {name: found[f"{name}_count"] for name in views}


def fellows(review: Review) -> QuerySet[Review]:
    """The other open reviews of its item, newest first."""
    return review.fellows().select_related("subject").order_by("-pk")[:MOST_FELLOWS]


def decidable(actor: Actor, query: QueryDict, current: Review | None = None) -> Iterator[int]:
    """In order, the newest review of each item that the person could decide. The current one stands for its own."""
    names = names_here(actor)
    rows = _with_urgency(filtered_reviews(actor, query).filter(state=Review.State.OPEN))
    rows = rows.annotate(item=ITEM, is_done=_approved_by(actor)).order_by(F("urgency"), "item", "-pk")
    found = list(rows.values_list("pk", "item", "assignee", "owner", "is_done")[:LOOKED_AHEAD])
    seen = {item for pk, item, *_ in found if current and pk == current.pk}
    for pk, item, assignee, owner, is_done in found:
        is_free = assignee in (None, actor.person.pk) and not is_done and names.isdisjoint(spellings(owner))
        if (current and pk == current.pk) or (is_free and item not in seen):
            seen.add(item)
            yield pk


def neighbours(actor: Actor, review: Review, query: QueryDict) -> tuple[int | None, int | None]:
    """The reviews before and after this one that the person could decide. The last is followed by the first."""
    order = list(decidable(actor, query, review))
    if review.pk not in order:
        return None, order[0] if order else None
    at = order.index(review.pk)
    previous = order[at - 1] if at > 0 else None
    following = order[at + 1 :] + order[:at]
    return previous, following[0] if following else None
