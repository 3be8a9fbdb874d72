"""The filters of the list of sessions, and what its search box and that of the commits find. They read no log."""

from typing import Any

from django.db import connection
from django.db.models import Exists, F, Lookup, OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.functions import Upper
from django.db.models.lookups import IsNull
from django_filters import CharFilter, ChoiceFilter

from apeportal.db.prepared import execute
from apeportal.web.lists import ListFilter
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import HEX, is_digest, read_digest
from evidence.formats.changes import CHANGE_FORMAT
from evidence.formats.components import Kind, Use
from evidence.records.captions import logs_captioned, subjects_titled
from evidence.records.models import Component, Log, Session, Subject
from evidence.records.repositories import filter_patterns, subjects_in, within

SHORTEST_ID = 4
STANDINGS = ["attested", "unattested", "partly unreadable"]
# A search that finds COMMON of the LATEST subjects soon fills a page on the way down the list. Looking its logs up
# first pays only if they are few. For any other search, such as for a retired repository, it pays for many more.
COMMON = 20
LATEST = 4000
FEW = 3000
MANY = 30_000
# Each step jumps along the index to the next value. DISTINCT would read an entry for every log.
MATCHING_LABELS = """
WITH RECURSIVE labels(text) AS (
    SELECT E'\\n'
    UNION ALL
    SELECT (SELECT min(search_text) FROM records_log
             WHERE workspace_id = %(workspace)s AND search_text > E'\\n' AND search_text > labels.text)
      FROM labels WHERE text IS NOT NULL)
SELECT text FROM labels WHERE strpos(text, upper(%(query)s)) > 0
"""
LOGS_OF_SUBJECTS = """
SELECT ARRAY(
    SELECT log_id FROM records_citation WHERE statement_id = ANY(ARRAY(
        SELECT statement_id FROM records_about WHERE subject_id = ANY(ARRAY(
            SELECT json_array_elements_text(%s::json)::bigint)))))::text
"""


class InArray(Lookup):
    """As `__in`, for an array's text. Compiling thousands of ids takes longer than the database takes to find them."""

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        column, parameters = self.process_lhs(compiler, connection)
        return f"{column} = ANY(%s::bigint[])", [*parameters, self.rhs]


def _among(ids: list[int]) -> Q:
    return Q(InArray(F("pk"), f"{{{str(ids)[1:-1]}}}"))


def _mentioning(workspace: Workspace, query: str) -> QuerySet[Subject]:
    mentions = Q(search_text__contains=Upper(Value(query)))
    if titled := subjects_titled(workspace.pk, query):
        mentions |= _among(titled)
    return Subject.objects.of(workspace).filter(mentions, listed=True)


def _could_be_id(digest: str) -> bool:
    return len(digest) >= SHORTEST_ID and bool(HEX.fullmatch(digest))


def subjects_matching(workspace: Workspace, query: str) -> QuerySet[Subject]:
    """Those whose id starts with the query, and those with it in their title, repository or owner."""
    found = _mentioning(workspace, query)
    digest = read_digest(query)
    if _could_be_id(digest):
        by_id = Subject.objects.of(workspace).filter(value__startswith=digest)
        return by_id if is_digest(digest) and by_id.exists() else found | by_id
    return found


def _cited_for(workspace: Workspace, subjects: QuerySet[Subject]) -> Q:
    """Matches the logs that evidence about these subjects cites."""
    latest = Subject.objects.of(workspace).filter(listed=True).order_by("-ended_at").values("pk")[:LATEST]
    most = FEW if subjects.filter(pk__in=latest).count() >= COMMON else MANY
    ids = list(subjects.values_list("pk", flat=True)[: most + 1])
    if len(ids) <= most:
        ((logs,),) = execute(LOGS_OF_SUBJECTS, [str(ids)])
        return Q(InArray(F("pk"), logs))
    # Given EXISTS, the planner would look all their logs up after all.
    citing = subjects.filter(about__statement__citations__log=OuterRef("pk"))
    return Q(IsNull(Subquery(citing.values("pk")[:1]), False))


def harnesses_and_models(workspace: Workspace) -> QuerySet[Component]:
    return Component.objects.of(workspace).filter(kind__in=(Kind.HARNESS, Kind.MODEL), use=Use.USED)


def logs_matching(workspace: Workspace, query: str) -> Q:
    """By digest, session id, first prompt, repository, owner, harness or model, and by the subjects citing them."""
    logs = Log.objects.of(workspace)
    digest = read_digest(query)
    for exactly in (Q(digest=digest), Q(claimed_id=query)):
        if logs.filter(exactly).exists():
            return exactly
    with connection.cursor() as cursor:
        cursor.execute(MATCHING_LABELS, {"workspace": workspace.pk, "query": query})
        labels = [text for (text,) in cursor.fetchall()]
    found = Q(claimed_id__startswith=query) & ~Q(claimed_id="") | Q(search_text__in=labels, search_text__gt="\n")
    if _could_be_id(digest):
        found |= Q(digest__startswith=digest)
    if named := list(harnesses_and_models(workspace).filter(name__icontains=query).values_list("pk", flat=True)):
        found |= Q(components__overlap=named)
    if prompted := logs_captioned(workspace.pk, query):
        found |= _among(prompted)
    return found | _cited_for(workspace, subjects_matching(workspace, query))


def logs_in_repositories(workspace: Workspace, patterns: list[str]) -> Q:
    """Those that claim one of these repositories, or that are cited for a subject in one."""
    return within("repository", patterns) | _cited_for(workspace, subjects_in(workspace, patterns))


def _has_log(*conditions: Q, **lookups: object) -> Q:
    return Q(Exists(Log.objects.filter(*conditions, session=OuterRef("pk"), **lookups)))


def listed_sessions(workspace: Workspace) -> QuerySet[Session]:
    # Evidence about a file that may be a log leaves a row for it, which is no session until the file arrives.
    awaited = _has_log(workspace=workspace, state=Log.State.MISSING, cited=False)
    return Session.objects.of(workspace).filter(~awaited, ~_has_log(workspace=workspace, format=CHANGE_FORMAT))


class SessionFilter(ListFilter):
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
        return self._with_log(sessions, logs_matching(self.workspace, text))
