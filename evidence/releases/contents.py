"""What a release has in it. Make and use `Contents` within `histories.consistently`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from apeportal.db.prepared import execute
from apeportal.workspaces.models import Workspace
from evidence.releases.graph import Ancestry, Graph
from evidence.releases.models import Build, Commit, History, Tag

# A release that adds more commits than this is neither listed nor judged.
MOST_COMMITS = 100_000
BROKEN = "A part of the history of {} has not arrived, or no longer counts."
TAGS_BY_SIZE = """
SELECT t.name, t.commit, c.number FROM releases_tag t
  JOIN releases_reach r ON r.commit = t.commit AND r.history_id = t.history_id
  JOIN releases_commit c ON c.value = t.commit AND c.history_id = t.history_id
 WHERE t.history_id = %s AND r.size < %s ORDER BY r.size DESC, t.name DESC
"""


@dataclass
class Source:
    """A commit that was shipped, in one history."""

    graph: Graph
    commit: str

    @property
    def history(self) -> History:
        return self.graph.history

    @cached_property
    def ancestry(self) -> Ancestry:
        return self.graph.ancestry(self.commit)

    @cached_property
    def previous(self) -> Tag | None:
        """The last tag before it: of those that it descends from, the one with the most commits."""
        numbers = self.ancestry.numbers
        for name, commit, number in execute(TAGS_BY_SIZE, [self.history.pk, len(numbers)]):
            if number in numbers:
                return Tag(name=name, commit=commit)
        return None

    def added(self) -> list[str]:
        """The commits since that tag, the latest first. One more than `MOST_COMMITS` means that there are too many."""
        numbers = self.ancestry.numbers
        if self.previous:
            numbers -= self.graph.ancestry(self.previous.commit).numbers
        return self.graph.values(numbers, MOST_COMMITS + 1)


class Contents:
    """A commit, an annotated tag or an artifact, traced to its commits.

    What only a limited key vouches for counts only if `repository` is the one that it is about.
    """

    def __init__(self, workspace: Workspace, digest: str, repository: str = "") -> None:
        self.workspace = workspace
        self.digest = digest
        self.repository = repository
        builds = Build.objects.of(workspace).filter(digest=digest).order_by("pk")
        self.builds = [build for build in builds if not build.is_limited or build.repository == repository]
        histories = {history.pk: history for history in History.objects.of(workspace) if self._counts(history)}
        peeled = Tag.objects.filter(history__in=histories, object=digest).values_list("commit", flat=True)
        self.commits = sorted({build.commit for build in self.builds} or set(peeled) or {digest})
        rows = Commit.objects.filter(history__in=histories, value__in=self.commits).order_by("history", "value")
        sources = [Source(Graph(histories[pk]), value) for pk, value in rows.values_list("history", "value")]
        # A commit has the same ancestors everywhere, so a shallow copy under another name adds no doubt.
        whole = {source.commit for source in sources if not source.ancestry.has_gap}
        self.sources = [source for source in sources if not (source.ancestry.has_gap and source.commit in whole)]

    def _counts(self, history: History) -> bool:
        if self.repository and history.name:
            return history.name == self.repository
        return not history.is_limited

    @cached_property
    def tags(self) -> list[str]:
        """The names under which it was released."""
        tags = Tag.objects.filter(history__in=[source.history for source in self.sources], commit__in=self.commits)
        attested = Build.objects.of(self.workspace).filter(commit__in=self.commits).exclude(tag="")
        return sorted({*tags.values_list("name", flat=True), *attested.values_list("tag", flat=True)})

    @property
    def since(self) -> str | None:
        """The last tag before it."""
        return next((source.previous.name for source in self.sources if source.previous), None)

    @cached_property
    def added(self) -> list[str]:
        """The commits since the last tag before it, the latest first."""
        since = (commit for source in self.sources for commit in source.added())
        return list(dict.fromkeys([*self.commits, *since]))

    def gaps(self) -> Iterator[str]:
        """Why it may hold commits that are not known."""
        traced = {source.commit for source in self.sources}
        place = f" of {self.repository}" if self.repository else ""
        for commit in self.commits:
            if commit not in traced and self.builds:
                yield f"It was built from {commit[:10]}, which no trusted history{place} has."
            elif commit not in traced:
                yield f"No trusted history{place} has {commit[:10]}, and no trusted provenance names it."
        for source in self.sources:
            if source.ancestry.has_gap:
                yield f"The history of {source.history.repository} lacks some ancestors of {source.commit[:10]}."
            if source.history.is_broken:
                yield BROKEN.format(source.history.repository)
