"""Whose process it is. Nobody may review or clear their own."""

from collections.abc import Iterable
from typing import Any

from allauth.account.models import EmailAddress
from django.db.models import Min, QuerySet

from apeportal.accounts.models import User
from evidence.formats.people import spellings
from evidence.formats.statements import EvidenceKind
from evidence.records.models import About, Statement


def owner_names(subjects: Iterable[int] | QuerySet[Any, Any]) -> dict[str, str]:
    """Every name that trusted evidence, or a log that it cites, gives an owner, with a subject that they own.

    Revoking a key disowns nobody.
    """
    links = About.objects.filter(subject__in=subjects, statement__kind=EvidenceKind.PROCESS)
    owners = links.exclude(statement__standing=Statement.Standing.UNVERIFIED).values_list(
        "statement__owner", "statement__citations__log__owner"
    )
    return {
        name: subject
        for *named, subject in owners.annotate(Min("subject__value"))
        for owner in filter(None, named)
        for name in spellings(owner)
    }


def all_names(person: User) -> set[str]:
    """Every name that the person has anywhere in the portal. These names only take rights away."""
    names = set(EmailAddress.objects.filter(user=person).values_list("email", flat=True))
    names.update(*(member.identities for member in person.memberships.select_related("user")))
    return {spelling for name in names for spelling in spellings(name)}
