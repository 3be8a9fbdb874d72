"""The filters of the list of sessions. They read no log."""

from functools import cached_property
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django_filters import CharFilter, ChoiceFilter, IsoDateTimeFilter

from apeportal.web.lists import ListFilter
from apeportal.workspaces.models import Workspace
from evidence.explorer.search import ListSearch, cited_for, claiming_repositories, harnesses_and_models
from evidence.formats.changes import CHANGE_FORMAT
from evidence.records.models import Log, Session
from evidence.records.repositories import filter_patterns, subjects_in

STANDINGS = ["attested", "unattested", "partly unreadable"]


def logs_in_repositories(workspace: Workspace, patterns: list[str]) -> Q:
    """Those that claim one of these repositories, or that are cited for a subject in one."""
    return claiming_repositories(workspace, patterns) | cited_for(workspace, subjects_in(workspace, patterns))


def _has_log(*conditions: Q, **lookups: object) -> Q:
    return Q(Exists(Log.objects.filter(*conditions, session=OuterRef("pk"), **lookups)))


def listed_sessions(workspace: Workspace) -> QuerySet[Session]:
    # Evidence about a file that may be a log leaves a row for it, which is no session until the file arrives.
    awaited = _has_log(workspace=workspace, state=Log.State.MISSING, cited=False)
    return Session.objects.of(workspace).filter(~awaited, ~_has_log(workspace=workspace, format=CHANGE_FORMAT))


class SearchedFilter(ListFilter):
    """The base of filters whose search box, `q`, can go on with `older`."""

    older = IsoDateTimeFilter(method="leave_to_search")

    def leave_to_search(self, rows: QuerySet[Any], name: str, value: object) -> QuerySet[Any]:
        return rows

    @cached_property
    def search(self) -> ListSearch:
        given = self.form.cleaned_data
        return ListSearch(self.workspace, given["q"], given["older"] if given["q"] else None)


class SessionFilter(SearchedFilter):
    """A session fits a filter if any of its logs does."""

    standing = ChoiceFilter(choices=[(standing, standing) for standing in STANDINGS], method="filter_standing")
    state = CharFilter(method="filter_column")
    format = CharFilter(method="filter_column")
    harness = CharFilter(method="filter_component")
    model = CharFilter(method="filter_component")
    repository = CharFilter(method="filter_repository")
    q = CharFilter(method="filter_text")

    def _with_log(self, sessions: QuerySet[Session], condition: Q) -> QuerySet[Session]:
        return sessions.filter(_has_log(condition, workspace=self.workspace))

    def filter_standing(self, sessions: QuerySet[Session], name: str, standing: str) -> QuerySet[Session]:
        if standing == "attested":
            return self._with_log(sessions, Q(attested=True))
        if standing == "unattested":
            return self._with_log(sessions, Q(attested=False)).filter(~_has_log(attested=True))
        return self._with_log(sessions, Q(unreadable_records__gt=0))

    def filter_column(self, sessions: QuerySet[Session], column: str, value: str) -> QuerySet[Session]:
        return self._with_log(sessions, Q(**{column: value}))

    def filter_component(self, sessions: QuerySet[Session], kind: str, name: str) -> QuerySet[Session]:
        components = harnesses_and_models(self.workspace).filter(kind=kind, name__iexact=name)
        return self._with_log(sessions, Q(components__overlap=list(components.values_list("pk", flat=True))))

    def filter_repository(self, sessions: QuerySet[Session], name: str, typed: str) -> QuerySet[Session]:
        patterns = filter_patterns(typed)
        return self._with_log(sessions, logs_in_repositories(self.workspace, patterns)) if patterns else sessions

    def filter_text(self, sessions: QuerySet[Session], name: str, text: str) -> QuerySet[Session]:
        return self._with_log(sessions, self.search.matching_logs())
