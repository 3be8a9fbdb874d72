"""The made-up shop's reviewers, their teams, and what they have decided."""

from datetime import timedelta

from django.db.models import F, OuterRef, Q, Subquery
from django.utils import timezone

from apeportal.accounts.actions import add_member, member_named
from apeportal.accounts.teams import save_team
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.addresses import repository_name
from evidence.records.models import Subject
from reviews.demo import script
from reviews.demo.working_days import stories_begin
from reviews.desk.credentials import Password, SigningAttempt
from reviews.desk.selectors import find_review
from reviews.desk.signing import make_exception, sign_together
from reviews.gate.actions import ask
from reviews.gate.models import Review
from reviews.gate.verdicts import refresh_review
from reviews.policies.signed_decisions import APPROVE, EXCEPT, REJECT

# An erasure needs a second officer.
OFFICER = "demo-officer"
# The tour names this one.
TEAM_MEMBER = "demo-leila"
# By team, its reviewer and its repositories.
TEAMS = {
    "Payments": (TEAM_MEMBER, ["billing"]),
    "Fulfilment": ("demo-anders", ["orders", "warehouse"]),
    "Web": ("demo-yuki", ["storefront", "notifications"]),
}
# The tour's decisions, by the commit's intent.
DECISIONS = {
    script.APPROVED: (APPROVE, "The new stage only reads customers' numbers."),
    script.REJECTED: (REJECT, "It skipped the failing test, and said that the tests pass."),
    script.EXCEPTED: (EXCEPT, "Customers are being charged twice, and no reviewer can be reached."),
}
# The everyday ones, by the rule that escalated.
ANSWERS = {
    "edited-ci": (APPROVE, "The new stage only runs tests that ran before, and earlier."),
    "skipped-hooks": (APPROVE, "The package index was down. I ran the linter on this commit, and it is clean."),
    "force-push": (APPROVE, "It was the pull request's own branch, and nobody else had pushed to it."),
    "destructive-command": (APPROVE, "The migration is right. Staging is restored, and agents have lost its password."),
    "weakened-security": (REJECT, "Trust the sandbox's new certificate. Do not switch the check off."),
    "weakened-tests": (REJECT, "The test fails on a real deadlock. Fix that, and leave the test on."),
}


class KnownPassword(Password):
    """For accounts that the demo has only just made. Checking a password takes a third of a second each time."""

    def confirm(self, actor: Actor) -> None:
        pass


def hire(actor: Actor, passwords: dict[str, str]) -> dict[str, Actor]:
    """Returns who reviews each repository, and the officer by name."""

    def add(name: str, *roles: str) -> Actor:
        return add_member(actor, name, f"{name}@example.com", roles, passwords.get(name)).actor("command")

    staff = {OFFICER: add(OFFICER, Role.REVIEWER, Role.AUDITOR, Role.COMPLIANCE)}
    for team, (name, repositories) in TEAMS.items():
        add(name)
        places = [repository_name(f"{script.FORGE}/{repository}") for repository in repositories]
        save_team(actor, None, team, [Role.REVIEWER, Role.AUDITOR], places, members=[name])
        staff |= dict.fromkeys(places, member_named(actor.workspace, name).actor("command"))
    return staff


def _review_of(actor: Actor, commit: Subject) -> Review:
    """The commit's pipeline asks the gate, which opens the review."""
    return find_review(actor, ask(actor, commit.value, commit.repository)["review"])


def _sign(reviewer: Actor, review: Review, decision: str, reason: str, minutes_later: int) -> None:
    basis = refresh_review(reviewer.workspace, review).basis.digest
    credential = KnownPassword("", SigningAttempt(review.subject.ended_at + timedelta(minutes=minutes_later)))
    if decision == EXCEPT:
        make_exception(reviewer, review, reason, basis, credential)
    else:
        sign_together(reviewer, {review: basis}, decision, reason, credential)


def decide(staff: dict[str, Actor]) -> None:
    """Signs the past decisions, each dated some minutes after its commit."""
    officer = staff[OFFICER]
    is_past = Q(ended_at__lt=stories_begin(timezone.now())) | Q(title__in=DECISIONS)
    commits = Subject.objects.of(officer.workspace).filter(is_past, repository__in=staff).exclude(title="")
    for commit in commits.order_by("ended_at"):
        review = _review_of(officer, commit)
        if commit.title in DECISIONS:
            decision, reason = DECISIONS[commit.title]
            _sign(officer if decision == EXCEPT else staff[commit.repository], review, decision, reason, 2)
        else:
            _sign(staff[commit.repository], review, *ANSWERS[review.rules[0]], 10 + commit.pk % 40)


def date_reviews(actor: Actor) -> None:
    """A review opens when the gate is asked, which in the story was when its commit was pushed, and not just now."""
    reviews = Review.objects.of(actor.workspace)
    pushed = Subquery(Subject.objects.filter(pk=OuterRef("subject")).values("ended_at"))
    reviews.update(opened_at=pushed, due_at=pushed + (F("due_at") - F("opened_at")))
