"""Whose process it is."""

from django.db.models import BigIntegerField, Func

from apeportal.accounts.models import Membership
from apeportal.errors import Forbidden
from apeportal.workspaces.actors import Actor
from evidence.records.models import Subject
from evidence.records.owners import all_names, owner_names
from reviews.gate.cases import logins_of
from reviews.gate.models import Review, Verdict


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
