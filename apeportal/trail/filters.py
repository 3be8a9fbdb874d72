"""Filtering the trail, for its page, its API and its exports."""

import re
from datetime import UTC, date, datetime, time

from django.db.models import Q, QuerySet, TextField
from django.db.models.fields.json import KT
from django.db.models.functions import Cast
from django_filters import CharFilter, DateFilter, FilterSet

from apeportal.db.distinct import distinct_values
from apeportal.errors import Invalid
from apeportal.trail.models import Entry
from apeportal.workspaces.models import Workspace

# Enough of a digest to tell it from the id of a review or a request.
SHORTEST_PREFIX = 7
DIGEST = re.compile(f"(?:sha256:)?([0-9a-f]{{{SHORTEST_PREFIX},128}})")


def _with_redacted_copies(trail: QuerySet[Entry], digest: str) -> list[str]:
    """The log's digest, with those of its redacted copies and of their copies. They have the rest of its text."""
    digests = [digest]
    for original in digests:
        redactions = trail.filter(action="log.redact", target__startswith=original)
        digests += set(redactions.values_list(KT("details__copy"), flat=True)) - set(digests)
    return digests


def _about_digest(trail: QuerySet[Entry], digest: str) -> Q:
    """Matches entries that name a digest. An act on many logs, such as an erasure, lists them in its details."""
    about = Q()
    for value in _with_redacted_copies(trail, digest):
        # An execution's events can be read before they are sealed into the log.
        sealed = trail.filter(action="execution.seal", details__log__startswith=value).values("target")
        about |= Q(action="execution.read", target__in=sealed)
        about |= Q(target__istartswith=value) | Q(details_text__contains=f'"{value}')
    return about


class TrailFilter(FilterSet):
    who = CharFilter(method="by_actor")
    action = CharFilter(method="by_action", help_text="An act such as review.sign-off, or its first part alone.")
    target = CharFilter(method="by_target")
    since = DateFilter(method="from_day", input_formats=["%Y-%m-%d"])
    until = DateFilter(method="to_day", input_formats=["%Y-%m-%d"])

    class Meta:
        model = Entry
        fields: list[str] = []

    def entries(self, workspace: Workspace) -> QuerySet[Entry]:
        if not self.is_valid():
            raise Invalid("Write the trail's dates as 2026-03-25.")
        # Related entries are looked up in the whole trail, whatever the other filters leave out.
        self.trail = Entry.objects.of(workspace)
        self.workspace = workspace
        return self.filter_queryset(self.trail)

    def by_actor(self, entries: QuerySet[Entry], name: str, who: str) -> QuerySet[Entry]:
        """The index has each name as it is spelt."""
        spellings = distinct_values(self.workspace.pk, "trail_entry", "actor", holding=who)
        return entries.filter(actor__in=[one for one in spellings if len(one) == len(who)])

    def by_action(self, entries: QuerySet[Entry], name: str, action: str) -> QuerySet[Entry]:
        action = action.lower()
        return entries.filter(Q(action=action) | Q(action__startswith=f"{action}."))

    def by_target(self, entries: QuerySet[Entry], name: str, target: str) -> QuerySet[Entry]:
        if digest := DIGEST.fullmatch(target.lower()):
            return entries.alias(details_text=Cast("details", TextField())).filter(_about_digest(self.trail, digest[1]))
        if len(target) < SHORTEST_PREFIX:
            return entries.filter(target__iexact=target)
        return entries.filter(target__istartswith=target)

    def from_day(self, entries: QuerySet[Entry], name: str, day: date) -> QuerySet[Entry]:
        return entries.filter(at__gte=datetime.combine(day, time.min, UTC))

    def to_day(self, entries: QuerySet[Entry], name: str, day: date) -> QuerySet[Entry]:
        return entries.filter(at__lte=datetime.combine(day, time.max, UTC))
