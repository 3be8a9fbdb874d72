"""Finding a release, and the lists of them."""

from collections.abc import Callable
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery
from django_filters import CharFilter, NumberFilter

from apeportal.errors import Invalid, NotFound
from apeportal.web.lists import ListFilter
from apeportal.workspaces.models import Workspace
from evidence.exposure.spread import Risks
from evidence.formats.addresses import is_digest, read_digest, repository_name
from evidence.formats.statements import DEPLOYMENT, HISTORY, PROVENANCE_TYPES
from evidence.impact.models import Incident
from evidence.records.models import Envelope, Statement, Subject
from evidence.records.repositories import filter_patterns, within
from evidence.records.selectors import full_digest
from evidence.releases.histories import consistently
from evidence.releases.holdings import Holdings
from evidence.releases.models import Build, Commit, Reach, Tag


def _tagged(workspace: Workspace, name: str, repository: str) -> tuple[str, str]:
    tags = list(releases(workspace).filter(name=name))
    tags = [tag for tag in tags if not repository or tag.history.name in (repository, "")]
    if not tags:
        raise NotFound(f"No history has a tag {name[:200]!r}.")
    if len(tags) > 1:
        raise Invalid(f"Several repositories have a tag {name}. Name the repository.")
    return tags[0].commit, repository or tags[0].history.name


def find_release(workspace: Workspace, name: str, repository: str = "") -> tuple[str, str]:
    """The digest and repository of a tag, a commit or an artifact. The repository is empty if it is not known."""
    repository = repository_name(repository)
    digest = read_digest(name)
    if not is_digest(digest):
        return _tagged(workspace, name, repository)
    builds = list(Build.objects.of(workspace).filter(digest=digest).order_by("is_limited", "pk"))
    commits = Commit.objects.of(workspace).filter(value__in=[digest, *(build.commit for build in builds)])
    histories = [commit.history for commit in commits.select_related("history").order_by("history__is_limited", "pk")]
    if not histories and not Subject.objects.of(workspace).filter(value=digest).exists():
        raise NotFound("This workspace has no such commit or artifact.")
    known = [*(history.name for history in histories), *(build.repository for build in builds)]
    return digest, repository or next(iter(known), "")


def releases(workspace: Workspace) -> QuerySet[Any]:
    """Each tag, with the number of its commits as `size`."""
    reach = Reach.objects.filter(history=OuterRef("history"), commit=OuterRef("commit"))
    tags = Tag.objects.of(workspace).exclude(commit="").select_related("history")
    return tags.annotate(size=Subquery(reach.values("size")))


def artifacts(workspace: Workspace) -> QuerySet[Build]:
    """One row for each artifact and commit, however many statements say so."""
    builds = Build.objects.of(workspace).exclude(artifact="")
    firsts = builds.order_by("artifact", "commit", "statement").distinct("artifact", "commit")
    return builds.filter(pk__in=firsts.values("pk"))


def uncounted(workspace: Workspace) -> QuerySet[Envelope]:
    """Histories, provenance and deployments that no trusted key vouches for, the latest first."""
    statements = Statement.objects.of(workspace).filter(predicate_type__in=(HISTORY, DEPLOYMENT, *PROVENANCE_TYPES))
    doubtful = statements.exclude(trust=Statement.Trust.VERIFIED)
    envelopes = Envelope.objects.of(workspace).filter(statement__in=doubtful).select_related("statement")
    return envelopes.defer("body").order_by("-pk")


class ShippedFilter(ListFilter):
    """For rows that have a `name` and a `commit`."""

    repository_field = "repository"

    q = CharFilter(field_name="name", lookup_expr="icontains")
    repository = CharFilter(method="filter_repository")
    holding = CharFilter(method="filter_holding")
    incident = NumberFilter(method="filter_incident", min_value=1, max_value=2**62)

    def filter_repository(self, rows: QuerySet[Any], name: str, typed: str) -> QuerySet[Any]:
        patterns = filter_patterns(typed)
        return rows.filter(within(self.repository_field, patterns)) if patterns else rows

    def _among(self, rows: QuerySet[Any], read: Callable[[], set[str]]) -> QuerySet[Any]:
        return rows.filter(commit__among=consistently(self.workspace, read))

    def filter_holding(self, rows: QuerySet[Any], name: str, commit: str) -> QuerySet[Any]:
        return self._among(rows, lambda: Holdings(self.workspace, [full_digest(commit)]).holders)

    def filter_incident(self, rows: QuerySet[Any], name: str, pk: int) -> QuerySet[Any]:
        incident = Incident.objects.of(self.workspace).find(pk=int(pk))

        def at_risk() -> set[str]:
            risks = Risks(incident)
            shipped = {tag.commit for tag in risks.holdings.tags} | {build.commit for build in risks.holdings.builds}
            return set(filter(risks.unmended, shipped))

        return self._among(rows, at_risk)


class ReleaseFilter(ShippedFilter):
    repository_field = "history__repository"
