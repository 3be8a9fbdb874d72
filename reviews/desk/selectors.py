"""The queue's filters, whose process a review is of, and who may do what with it."""

import django_filters
from django.db.models import BigIntegerField, Func, Q, QuerySet
from django.http import QueryDict
from django.utils import timezone

from apeportal.accounts.models import Membership, User
from apeportal.db.sight import whole
from apeportal.errors import Forbidden, NotFound
from apeportal.web.lists import filtered
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import HEX, read_digest, spellings
from evidence.records.captions import ChangeTitles
from evidence.records.models import Log, Statement, Subject
from evidence.records.ownership import names_here
from evidence.records.repositories import filter_patterns, within
from evidence.records.selectors import all_names, owner_names, vouched_links
from reviews.gate.cases import logins_of
from reviews.gate.models import Review, Verdict
from reviews.gate.policies import current_policy
from reviews.gate.teams import Audience
from reviews.policies.policy import Policy


@whole()
def owners(review: Review) -> set[str]:
    """Every name for an owner of its subject, or of a twin."""
    verdicts = Verdict.objects.filter(subject=review.subject_id, current=True)
    twins = verdicts.values_list(Func("twins", function="unnest", output_field=BigIntegerField()))
    subjects = Subject.objects.filter(pk=review.subject_id).values_list("pk", flat=True).union(twins)
    names = set(owner_names(subjects))
    # Only the statement itself names the authors of a range's other commits.
    for statement in Statement.objects.filter(pk__in=vouched_links(subjects).values("statement")):
        names.update(*map(spellings, statement.claims.owners))
    if not names and review.session:  # a session with no commit has only its logs' word
        labels = Log.objects.filter(workspace=review.workspace_id, digest=review.subject.value)
        names.update(*map(spellings, labels.values_list("owner", flat=True)))
    return names


def owns(actor: Actor, review: Review) -> bool:
    return actor.user is not None and not owners(review).isdisjoint(all_names(actor.user))


def refuse_owner(actor: Actor, review: Review) -> None:
    if owns(actor, review):
        raise Forbidden(f"You own the process in review {review.pk}, so someone else must review it.")


def owning_members(review: Review) -> list[User]:
    names = owners(review)
    members = Membership.objects.filter(workspace=review.workspace_id, user__is_active=True)
    return [member.user for member in members.select_related("user") if names & logins_of([member]).keys()]


def owners_addresses(review: Review) -> list[str]:
    """The e-mail addresses of the owners who are members. Evidence never chooses where mail goes."""
    return [user.email for user in owning_members(review)]


def overseers_addresses(review: Review) -> list[str]:
    """Those of the reviewers and admins who see it."""
    return [member.user.email for member in Audience(review).members(Role.REVIEWER, Role.ADMIN)]


@whole()
def signing_policy(workspace: Workspace) -> Policy:
    """The policy, for its terms on signing. Its rules can name any repository, and are not for showing."""
    return current_policy(workspace)[1]


def may_make_exceptions(actor: Actor, policy: Policy | None = None) -> bool:
    named = (policy or signing_policy(actor.workspace)).exceptions_by
    if actor.user is None or not actor.may(*READERS):
        return False
    return actor.user.username.lower() in named if named else actor.may(Role.ADMIN)


def is_decided(review: Review) -> bool:
    """A review that has closed since it was signed is decided too: its approval still settles findings."""
    if review.state == Review.State.CLOSED:
        return review.sign_offs.exclude(envelope__statement__digest__in=review.set_aside).exists()
    return review.state != Review.State.OPEN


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
MOST_QUESTIONS = 200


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
        matching = Q(subject__in=ChangeTitles(rows.values_list("subject", flat=True)).holding(value))
        if HEX.fullmatch(digest := read_digest(value)):  # only then is each review's subject read
            matching |= Q(subject__value__startswith=digest)
        for field in ("title", "owner", "claimed_repository", "repository", "pull_request"):
            matching |= Q(**{f"{field}__icontains": value})
        return rows.filter(matching)


def filtered_reviews(actor: Actor, query: QueryDict) -> QuerySet[Review]:
    return filtered(ReviewFilter(actor, query))


def questions_for(actor: Actor, names: set[str]) -> list[Review]:
    """The reviews in which an owner with one of these names has been asked something."""
    waiting = Review.objects.of(actor.workspace).filter(state=Review.State.OPEN, awaits_answer=True)
    asked = waiting.select_related("subject").order_by("-pk")[:MOST_QUESTIONS]
    return [review for review in asked if not owners(review).isdisjoint(names)]


def find_review(actor: Actor, pk: int) -> Review:
    return Review.objects.of(actor.workspace).select_related("subject", "assignee").find(pk=pk)


@whole()
def find_own_too(actor: Actor, pk: int) -> Review:
    """As `find_review`, but anyone finds those of their own processes."""
    review = Review.objects.of(actor.workspace).select_related("subject", "assignee").filter(pk=pk).first()
    if review and (actor.may_on([review], *READERS) or not owners(review).isdisjoint(names_here(actor))):
        return review
    raise NotFound("This workspace has no such review, or it is not for you to see.")
