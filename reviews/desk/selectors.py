"""The queue's order and filters, what a reviewer has not seen before, and whose process it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import BigIntegerField, Case, F, FloatField, Func, Min, Q, QuerySet, TextField, When, Window
from django.db.models.functions import Cast, Extract
from django.utils import timezone

from apeportal.accounts.models import Membership
from apeportal.errors import Forbidden
from apeportal.workspaces.actors import Actor
from evidence.formats.addresses import read_digest, spellings
from evidence.formats.values import Json
from evidence.records.models import Citation, Subject
from evidence.records.repositories import filter_patterns, within
from evidence.records.selectors import all_names, owner_names
from reviews.gate.cases import logins_of
from reviews.gate.models import Review, SignOff, Verdict


def owners(review: Review) -> set[str]:
    """Every name for an owner of its subject, or of a twin."""
    verdicts = Verdict.objects.filter(subject=review.subject_id, current=True)
    twins = verdicts.values_list(Func("twins", function="unnest", output_field=BigIntegerField()))
    subjects = Subject.objects.filter(pk=review.subject_id).values_list("pk", flat=True).union(twins)
    return set(owner_names(subjects))


def names_here(actor: Actor) -> set[str]:
    """What an admin of this workspace says the person is called. These names give access."""
    member = Membership.objects.of(actor.workspace).select_related("user").get(user=actor.person)
    return set(logins_of([member]))


def owns(actor: Actor, review: Review) -> bool:
    return actor.user is not None and not owners(review).isdisjoint(all_names(actor.user))


def refuse_owner(actor: Actor, review: Review) -> None:
    if owns(actor, review):
        raise Forbidden(f"You own the process in review {review.pk}, so someone else must review it.")


def owners_addresses(review: Review) -> list[str]:
    """Of members only: evidence never chooses where mail goes."""
    names, members = owners(review), Membership.objects.filter(workspace=review.workspace_id, user__is_active=True)
    return [member.user.email for member in members.select_related("user") if names & logins_of([member]).keys()]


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


MOST_APPROVALS = 20


@dataclass
class Novelty:
    approvals: list[SignOff]
    # What is in the basis now and was in none of theirs.
    logs: list[str]
    statements: list[str]
    reasons: list[Json]
    # What they saw and is no longer there.
    dropped_logs: list[str]
    dropped_statements: list[str]
    other_repository: bool


def _earlier_approvals(review: Review, basis: Json) -> list[SignOff]:
    """Its own or else, after a rebase or squash, those of commits with the same sessions or pull request."""
    approvals = SignOff.objects.filter(workspace=review.workspace_id, decision=SignOff.Decision.APPROVE)
    approvals = approvals.select_related("envelope__statement", "review__subject", "reviewer").order_by("-pk")
    if own := approvals.filter(review=review).first():
        return [own]
    citing = Citation.objects.filter(log__workspace=review.workspace_id, log__digest__in=basis["logs"])
    related = Q(review__subject__in=list(citing.values_list("statement__about__subject", flat=True)))
    if review.pull_request:
        related |= Q(review__pull_request=review.pull_request)
    latest = approvals.filter(related).exclude(review__state=Review.State.REJECTED)[:MOST_APPROVALS]
    return list({approval.review_id: approval for approval in reversed(latest)}.values())


def novelty(review: Review, basis: Json) -> Novelty | None:
    approvals = _earlier_approvals(review, basis)
    seen = [approval.envelope.statement.claims.predicate["basis"] for approval in approvals]
    if not seen or (seen == [basis] and approvals[0].review == review):
        return None

    def added(part: str) -> list:
        return [entry for entry in basis[part] if not any(entry in old[part] for old in seen)]

    def dropped(part: str) -> list[str]:
        own = [old for old, approval in zip(seen, approvals, strict=True) if approval.review == review]
        return [entry for old in own for entry in old[part] if entry not in basis[part]]

    return Novelty(
        approvals,
        added("logs"),
        added("statements"),
        added("reasons"),
        dropped("logs"),
        dropped("statements"),
        other_repository=all(old["repository"] != basis["repository"] for old in seen),
    )
