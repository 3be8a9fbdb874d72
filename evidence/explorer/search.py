"""What the search boxes of the lists of sessions and commits find. They read no log.

Ids, repositories, owners, harnesses and models are found through indexes, however old. Titles and first prompts have
no index, so each request reads them for one stretch of time, and the page offers the stretch before it.
"""

import re
from datetime import datetime

from django.db.models import OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.functions import Upper
from django.db.models.lookups import In, IsNull

from apeportal.db.bulk import with_ids
from apeportal.db.distinct import distinct_values
from apeportal.db.prepared import execute
from apeportal.db.sight import current_limit, whole
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import HEX, is_digest, read_digest
from evidence.formats.components import Kind, Use
from evidence.formats.patterns import matches
from evidence.records.captions import ChangeTitles, logs_captioned, subjects_changed_by
from evidence.records.models import BY_OWNER, BY_REPOSITORY, INDEXED_LENGTH, Component, Log, Subject
from evidence.records.repositories import within

SHORTEST_ID = 4
RANDOM_ID = re.compile("[0-9a-f-]{32,}")
# A stretch ends when it has this many logs, or this many subjects.
STRETCH = 10_000
# For a limited reader, whose rows lie among hidden ones and are each tested.
LIMITED_STRETCH = 4000
# A search that finds COMMON of the LATEST subjects soon fills a page on the way down the list. Looking its logs up
# first pays only if they are few. For any other search, such as for a retired repository, it pays for many more.
COMMON = 40
LATEST = 4000
FEW = 1000
MANY = 30_000
LOGS_OF_SUBJECTS = """
SELECT ARRAY(
    SELECT log_id FROM records_citation WHERE statement_id = ANY(ARRAY(
        SELECT statement_id FROM records_about WHERE subject_id = ANY(ARRAY(
            SELECT json_array_elements_text(%s::json)::bigint)))))
"""


def harnesses_and_models(workspace: Workspace) -> QuerySet[Component]:
    return Component.objects.of(workspace).filter(kind__in=(Kind.HARNESS, Kind.MODEL), use=Use.USED)


def _ids_unless_common(workspace: Workspace, subjects: QuerySet[Subject]) -> list[int] | None:
    latest = Subject.objects.of(workspace).filter(listed=True).order_by("-ended_at").values_list("pk", flat=True)
    # By their ids: given a subquery, PostgreSQL may run it again for each subject.
    most = FEW if subjects.filter(with_ids(list(latest[:LATEST]))).count() >= COMMON else MANY
    ids = list(subjects.values_list("pk", flat=True)[: most + 1])
    return ids if len(ids) <= most else None


def cited_for(workspace: Workspace, subjects: QuerySet[Subject]) -> Q:
    """Matches the logs that evidence about these subjects cites."""
    if (ids := _ids_unless_common(workspace, subjects)) is not None:
        ((logs,),) = execute(LOGS_OF_SUBJECTS, [str(ids)])
        return with_ids(logs)
    # Given EXISTS, the planner would look all their logs up after all.
    citing = subjects.filter(about__statement__citations__log=OuterRef("pk"))
    return Q(IsNull(Subquery(citing.values("pk")[:1]), False))


@whole()
def _labels(workspace: Workspace, holding: str = "") -> list[str]:
    """The values of logs' `search_text`. They only filter what is seen."""
    return distinct_values(workspace.pk, "records_log", "search_text", rows=r"search_text > E'\n'", holding=holding)


def _labelled(labels: list[str]) -> Q:
    return Q(search_text__in=labels, search_text__gt="\n")


def claiming_repositories(workspace: Workspace, patterns: list[str]) -> Q:
    """Matches the logs that claim one of these repositories. It goes by labels, since no index answers a pattern."""
    if matches("", patterns):
        return within("repository", patterns)
    certain, doubtful = [], []
    for label in _labels(workspace):
        name, line_end, _ = label.partition("\n")
        if not (line_end and name.isascii()):  # it was cut, or its spelling cannot be told from its capitals
            doubtful.append(label)
        elif matches(name.lower(), patterns):
            certain.append(label)
    return _labelled(certain) | (_labelled(doubtful) & within("repository", patterns))


def _could_be_id(digest: str) -> bool:
    return len(digest) >= SHORTEST_ID and bool(HEX.fullmatch(digest))


def _starting_with(field: str, text: str) -> Q:
    digest = read_digest(text)
    return Q((f"{field}__startswith", digest)) if _could_be_id(digest) else Q(pk__in=[])


def subjects_among(subjects: QuerySet[Subject], text: str) -> QuerySet[Subject]:
    """Searches a short list whole."""
    mentioning = Q(search_text__contains=Upper(Value(text)))
    titled = ChangeTitles(subjects.values_list("pk", flat=True)).holding(text)
    return subjects.filter(_starting_with("value", text) | mentioning | with_ids(titled))


class ListSearch:
    """A search from its start or, with `until`, going on through older titles and first prompts alone."""

    def __init__(self, workspace: Workspace, text: str, until: datetime | None = None) -> None:
        self.workspace = workspace
        self.text = text
        self.until = until
        # Once it has run: titles and first prompts from before this were left out.
        self.stopped_at: datetime | None = None
        self.subjects = Subject.objects.of(workspace)
        self.logs = Log.objects.of(workspace)

    def _subject_named(self) -> QuerySet[Subject] | None:
        """A whole id is not looked for anywhere else."""
        named = self.subjects.filter(_starting_with("value", self.text))
        return named if is_digest(read_digest(self.text)) and named.exists() else None

    def _start_of_stretch(self, rows: QuerySet[Log] | QuerySet[Subject], field: str) -> datetime | None:
        times = rows.filter(**{f"{field}__lt": self.until}) if self.until else rows
        length = STRETCH if current_limit() is None else LIMITED_STRETCH
        edge = list(times.order_by(f"-{field}").values_list(field, flat=True)[length - 1 : length + 1])
        return edge[0] if len(edge) == 2 else None

    def _read_stretch(self, *, only_changes: bool) -> list[int]:
        """Sets `stopped_at`, and returns the ids of the logs since then whose caption matches."""
        starts = (
            self._start_of_stretch(self.logs, "dated_at"),
            self._start_of_stretch(self.subjects.filter(listed=True), "ended_at"),
        )
        self.stopped_at = max(filter(None, starts), default=None)
        return logs_captioned(self.workspace.pk, self.text, self.stopped_at, self.until, only_changes=only_changes)

    @whole()
    def _names(self, column: str) -> list[str]:
        """They only filter what is seen. Hopping along an index needs the table itself."""
        start = f"left({column}, {INDEXED_LENGTH})"
        return distinct_values(
            self.workspace.pk, "records_subject", start, rows="listed", holding=self.text, cut_at=INDEXED_LENGTH
        )

    def _subjects(self, captioned: list[int]) -> QuerySet[Subject]:
        stretch = self.subjects.filter(listed=True)
        if self.stopped_at:
            stretch = stretch.filter(ended_at__gte=self.stopped_at)
        if self.until:
            stretch = stretch.filter(ended_at__lt=self.until)
        intended = stretch.filter(title__icontains=self.text).values_list("pk", flat=True)
        titled = [*intended, *subjects_changed_by(captioned)]
        if self.until:
            return self.subjects.filter(with_ids(titled), listed=True)
        found = with_ids(titled)
        for start, column in ((BY_REPOSITORY, "repository"), (BY_OWNER, "owner")):
            names = self._names(column)
            if entire := [name for name in names if len(name) < INDEXED_LENGTH]:
                found |= Q(In(start, entire))
            # Only where it is needed, since PostgreSQL takes such a test to pass next to nothing.
            if cut := [name for name in names if len(name) == INDEXED_LENGTH]:
                found |= Q(In(start, cut), (f"{column}__icontains", self.text))
        return self.subjects.filter(Q(found, listed=True) | _starting_with("value", self.text))

    def matching_subjects(self) -> QuerySet[Subject]:
        """By the start of their id, and by title, repository or owner."""
        if (named := self._subject_named()) is not None:
            return named
        found = self._subjects(self._read_stretch(only_changes=True))
        ids = _ids_unless_common(self.workspace, found)
        return found if ids is None else self.subjects.filter(with_ids(ids))

    def matching_logs(self) -> Q:
        """By digest, session id, first prompt, repository, owner, harness or model, and by the subjects citing them."""
        if self.logs.filter(by_digest := Q(digest=read_digest(self.text))).exists():
            return by_digest
        # An uploader can claim any id, such as an owner's address or a commit's id. That must hide nothing.
        claiming = Q(claimed_id=self.text)
        if (subject := self._subject_named()) is not None:
            return cited_for(self.workspace, subject) | claiming
        if RANDOM_ID.fullmatch(self.text) and self.logs.filter(claiming).exists():
            return claiming
        captioned = self._read_stretch(only_changes=False)
        found = with_ids(captioned) | cited_for(self.workspace, self._subjects(captioned))
        if self.until:
            return found
        found |= Q(claimed_id__startswith=self.text) & ~Q(claimed_id="") | _starting_with("digest", self.text)
        found |= _labelled(_labels(self.workspace, self.text))
        named = harnesses_and_models(self.workspace).filter(name__icontains=self.text)
        if ids := list(named.values_list("pk", flat=True)):
            found |= Q(components__overlap=ids)
        return found
