"""The filters of the lists of components, advisories, incidents and an incident's hits."""

from django.db.models import Q, QuerySet
from django_filters import CharFilter, ChoiceFilter

from apeportal.web.lists import ListFilter
from evidence.impact.advisories import resembling_inventory
from evidence.impact.models import Triage
from evidence.impact.search import inventory
from evidence.records.models import Repository

INCIDENT_STATES = ["open", "closed"]


class InventoryFilter(ListFilter):
    """Of `Component` rows, before they are grouped."""

    kind = CharFilter(method="filter_kind")
    q = CharFilter(method="filter_text")

    def filter_kind(self, components: QuerySet, name: str, kind: str) -> QuerySet:
        return inventory.of_kind(components, kind)

    def filter_text(self, components: QuerySet, name: str, text: str) -> QuerySet:
        return inventory.containing(components, text)


class AdvisoryFilter(ListFilter):
    familiar = CharFilter(method="filter_familiar")
    q = CharFilter(method="filter_text")

    def filter_familiar(self, advisories: QuerySet, name: str, ticked: str) -> QuerySet:
        return advisories & resembling_inventory(self.workspace)

    def filter_text(self, advisories: QuerySet, name: str, text: str) -> QuerySet:
        return advisories.filter(Q(names__icontains=text) | Q(packages__icontains=text) | Q(summary__icontains=text))


class IncidentFilter(ListFilter):
    state = ChoiceFilter(choices=[(state, state) for state in INCIDENT_STATES], method="filter_state")

    def filter_state(self, incidents: QuerySet, name: str, state: str) -> QuerySet:
        return incidents.filter(closed_at__isnull=state == "open")


class MatchFilter(ListFilter):
    """Of the rows of `triage_list`."""

    status = CharFilter()
    triage = CharFilter(method="filter_triage")
    q = CharFilter(method="filter_repository")

    def filter_repository(self, matches: QuerySet, name: str, text: str) -> QuerySet:
        """By their names, from which PostgreSQL can tell how many matches that is."""
        names = Repository.objects.of(self.workspace).filter(name__icontains=text).values_list("name", flat=True)
        return matches.filter(repository__in=list(names))

    def filter_triage(self, matches: QuerySet, name: str, state: str) -> QuerySet:
        if state in Triage.State.values:  # so that the query starts from the few decisions
            matches = matches.filter(subject__in=Triage.objects.filter(state=state).values("subject"))
        return matches.filter(triage=state)
