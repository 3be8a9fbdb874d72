"""The queue's order and filters, what a reviewer has not seen before, and whose process it is."""

from dataclasses import dataclass

import django_filters
import msgspec
from django.db.models import BigIntegerField, Case, F, FloatField, Func, Min, Q, QuerySet, TextField, When, Window
from django.db.models.functions import Cast, Extract
from django.http import QueryDict
from django.utils import timezone

from apeportal.accounts.models import Membership
from apeportal.errors import Forbidden
from apeportal.web.lists import filtered
from apeportal.workspaces.actors import Actor
from evidence.formats.addresses import read_digest, spellings
from evidence.records.captions import subjects_titled
from evidence.records.models import Citation, Subject
from evidence.records.repositories import filter_patterns, within
from evidence.records.selectors import all_names, owner_names
from reviews.gate.cases import logins_of
from reviews.gate.models import Review, SignOff, Verdict
from reviews.policies.case import Basis, BasisReason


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
    """The e-mail addresses of the owners who are members. Evidence never chooses where mail goes."""
    names = owners(review)
    members = Membership.objects.filter(workspace=review.workspace_id, user__is_active=True)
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
# These show reviews that have ended, which have no urgency.
PAST_VIEWS = ("decided", "all")
LOOKED_AHEAD = 2000
MOST_APPROVALS = 20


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


class ReviewFilter(django_filters.FilterSet):
    """The queue's filters."""

    view = django_filters.ChoiceFilter(choices=list(VIEWS.items()), method="in_view", help_text="By default, open.")
    severity = django_filters.ChoiceFilter(
        choices=[(severity.name.lower(), severity.label) for severity in Review.Severity], method="of_severity"
    )
    rule = django_filters.CharFilter(method="with_rule", help_text="This rule escalated it.")
    cause = django_filters.CharFilter(method="with_cause", help_text="Exactly these rules did: sorted, with commas.")
    repository = django_filters.CharFilter(method="in_repositories", help_text="Patterns of repositories.")
    q = django_filters.CharFilter(method="search", help_text="A title, commit, repository, pull request or owner.")

    def __init__(self, actor: Actor, query: QueryDict) -> None:
        super().__init__(query.dict() | {"view": query.get("view") or "open"}, Review.objects.of(actor.workspace))
        self.actor = actor

    def in_view(self, rows: QuerySet[Review], name: str, value: str) -> QuerySet[Review]:
        return rows.filter(view_filters(self.actor)[value])

    def of_severity(self, rows: QuerySet[Review], name: str, value: str) -> QuerySet[Review]:
        return rows.filter(severity=Review.Severity[value.upper()])

    def with_rule(self, rows: QuerySet[Review], name: str, value: str) -> QuerySet[Review]:
        return rows.filter(rules__contains=[value])

    def with_cause(self, rows: QuerySet[Review], name: str, value: str) -> QuerySet[Review]:
        return rows.filter(rules=value.split(","))

    def in_repositories(self, rows: QuerySet[Review], name: str, value: str) -> QuerySet[Review]:
        patterns = filter_patterns(value)
        if not patterns:
            return rows
        return rows.filter(within("repository", patterns) | Q(repository="") & within("claimed_repository", patterns))

    def search(self, rows: QuerySet[Review], name: str, value: str) -> QuerySet[Review]:
        matching = Q(subject__value__startswith=read_digest(value))
        matching |= Q(subject__in=subjects_titled(self.actor.workspace.pk, value))
        for field in ("title", "owner", "claimed_repository", "repository", "pull_request"):
            matching |= Q(**{f"{field}__icontains": value})
        return rows.filter(matching)


def filtered_reviews(actor: Actor, query: QueryDict) -> QuerySet[Review]:
    return filtered(ReviewFilter(actor, query))


def with_urgency(rows: QuerySet[Review]) -> QuerySet[Review]:
    """Adds `urgency`: by severity, then those that the gate was asked about, then age.

    The commits of a pull request share its most urgent place.
    """
    group = Case(When(pull_request="", then=Cast("pk", TextField())), default=F("pull_request"))
    rank = Cast("severity", FloatField()) * 2 + Case(When(asked=True, then=0.0), default=1.0)
    own = rank * 4e9 + Cast(Extract("opened_at", "epoch"), FloatField())
    return rows.annotate(urgency=Window(Min(own), partition_by=group))


def neighbours(actor: Actor, review: Review, query: QueryDict) -> tuple[int | None, int | None]:
    """The reviews before and after this one that the person could decide. The last is followed by the first."""
    names = names_here(actor)
    signed = SignOff.objects.filter(review__state=Review.State.OPEN, reviewer=actor.person, basis=F("review__basis"))
    done = set(signed.filter(review__set_aside=[]).values_list("review", flat=True))
    rows = with_urgency(filtered_reviews(actor, query).filter(state=Review.State.OPEN)).order_by(F("urgency"), "pk")
    order = []
    for pk, assignee, owner in rows.values_list("pk", "assignee", "owner")[:LOOKED_AHEAD]:
        is_free = assignee in (None, actor.person.pk) and pk not in done
        if pk == review.pk or (is_free and names.isdisjoint(spellings(owner))):
            order.append(pk)
    if review.pk not in order:
        return None, order[0] if order else None
    at = order.index(review.pk)
    previous = order[at - 1] if at > 0 else None
    following = order[at + 1 :] + order[:at]
    return previous, following[0] if following else None


@dataclass
class Novelty:
    """How a review's basis differs from what earlier approvals were given for."""

    approvals: list[SignOff]
    # What is in the basis now and was in none of theirs.
    logs: list[str]
    statements: list[str]
    reasons: list[BasisReason]
    # What they saw and is no longer there.
    dropped_logs: list[str]
    dropped_statements: list[str]
    other_repository: bool


def _earlier_approvals(review: Review, basis: Basis) -> list[SignOff]:
    """Its last approval or else, after a rebase or squash, those of commits with the same logs or pull request."""
    approvals = SignOff.objects.filter(workspace=review.workspace_id, decision=SignOff.Decision.APPROVE)
    approvals = approvals.select_related("envelope__statement", "review__subject", "reviewer").order_by("-pk")
    if own := approvals.filter(review=review).first():
        return [own]
    citing = Citation.objects.filter(log__workspace=review.workspace_id, log__digest__in=basis.logs)
    related = Q(review__subject__in=list(citing.values_list("statement__about__subject", flat=True)))
    if review.pull_request:
        related |= Q(review__pull_request=review.pull_request)
    latest = approvals.filter(related).exclude(review__state=Review.State.REJECTED)[:MOST_APPROVALS]
    return list({approval.review_id: approval for approval in reversed(latest)}.values())


def novelty(review: Review, basis: Basis) -> Novelty | None:
    """What is new since the last approval. None if there was none, or it was of this very basis."""
    approvals = _earlier_approvals(review, basis)
    if not approvals:
        return None
    seen = [msgspec.convert(approval.envelope.statement.claims.predicate["basis"], Basis) for approval in approvals]
    is_own = approvals[0].review == review
    if is_own and seen == [basis]:
        return None
    # Nothing is dropped from another commit's approval.
    before = seen[0] if is_own else basis
    return Novelty(
        approvals,
        logs=[log for log in basis.logs if not any(log in old.logs for old in seen)],
        statements=[digest for digest in basis.statements if not any(digest in old.statements for old in seen)],
        reasons=[reason for reason in basis.reasons if not any(reason in old.reasons for old in seen)],
        dropped_logs=[log for log in before.logs if log not in basis.logs],
        dropped_statements=[digest for digest in before.statements if digest not in basis.statements],
        other_repository=all(old.repository != basis.repository for old in seen),
    )
