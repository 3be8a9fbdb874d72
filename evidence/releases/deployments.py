"""What runs where.

A deployment replaces the last one of the same repository and service in its environment, and nothing else there.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from apeportal.db.prepared import execute
from apeportal.workspaces.models import Workspace
from evidence.formats.releases import UNNAMED
from evidence.releases.models import Build, Reach, Tag

# With no history, a commit's own evidence says which repository it is of.
DEPLOYMENTS = """
SELECT {which} * FROM (
    SELECT environment, service, CASE WHEN repository <> '' THEN repository ELSE coalesce((
               SELECT s.repository FROM records_subject s
                WHERE s.workspace_id = d.workspace_id AND s.value = d.subject AND s.verified), '') END AS repository,
           subject, at, stated_at, statement_id, is_doubtful
      FROM releases_deployment d WHERE workspace_id = %s) placed
 ORDER BY environment, service, repository, is_doubtful, at DESC, stated_at DESC, statement_id DESC
"""
LATEST = DEPLOYMENTS.format(which="DISTINCT ON (environment, service, repository, is_doubtful)")
EVERY = DEPLOYMENTS.format(which="")


@dataclass
class Deployed:
    environment: str
    service: str
    # Empty if nothing says which repository the subject is of.
    repository: str
    subject: str
    at: datetime
    stated_at: datetime
    statement: int
    is_doubtful: bool
    # What it was built from, or an annotated tag's commit, or else the subject itself.
    commits: list[str] = field(default_factory=list)
    # The artifact's name, if it has provenance.
    name: str = ""
    # Whether all the ancestors of those commits are known, and all their rewrites.
    is_traced: bool = False

    @property
    def order(self) -> tuple[datetime, datetime, int]:
        return self.at, self.stated_at, self.statement

    @property
    def place(self) -> tuple[str, str, str]:
        return self.environment, self.service, self.repository

    @property
    def shipped(self) -> tuple[str, ...]:
        """What it is known to run."""
        return () if self.is_doubtful else (self.subject, *self.commits)

    def may_be_of(self, repositories: Collection[str]) -> bool:
        """A repository that is unknown or has no name may be any."""
        named = {name for name in repositories if not name.startswith(UNNAMED)}
        return not named or not self.repository or self.repository.startswith(UNNAMED) or self.repository in named

    def could_hold(self, repositories: Collection[str]) -> bool:
        """Whether a commit of these repositories, or of an unknown one, may be in it without the portal knowing."""
        return not self.is_traced and self.may_be_of(repositories)


def _trace(workspace: Workspace, found: list[Deployed]) -> list[Deployed]:
    if not found:
        return found
    subjects = {one.subject for one in found}
    builds = defaultdict(list)
    rows = Build.objects.of(workspace).filter(digest__among=subjects).order_by("pk")
    for build in rows.values_list("digest", "commit", "name", named=True):
        builds[build.digest].append(build)
    tags = Tag.objects.of(workspace).filter(object__in=subjects - builds.keys())
    peeled = dict(tags.values_list("object", "commit"))
    for one in found:
        one.commits = sorted({build.commit for build in builds[one.subject]}) or [peeled.get(one.subject, one.subject)]
        one.name = next((build.name for build in builds[one.subject]), "")
    reaches = Reach.objects.of(workspace).filter(commit__among={commit for one in found for commit in one.commits})
    whole = set(reaches.filter(has_gap=False, history__is_broken=False).values_list("commit", flat=True))
    for one in found:
        one.is_traced = whole.issuperset(one.commits)
    return found


def _still_running(latest: list[Deployed]) -> list[Deployed]:
    """Something of an unknown repository is taken to be replaced where only one repository has ever run."""
    placed = defaultdict(list)
    for one in latest:
        if one.repository:
            placed[one.environment, one.service].append(one)

    def is_replaced(one: Deployed) -> bool:
        beside = placed[one.environment, one.service]
        return not one.repository and len(beside) == 1 and beside[0].order > one.order

    return [one for one in latest if not is_replaced(one)]


def _timelines(workspace: Workspace, query: str) -> list[list[Deployed]]:
    """Where the latest word does not count, what runs is in doubt. With no other word, that one stands for it."""
    counted = defaultdict(list)
    doubtful: dict[tuple[str, str, str], Deployed] = {}
    rows = [Deployed(*row) for row in execute(query, [workspace.pk])]
    for one in _trace(workspace, [one for one in rows if not one.is_doubtful]):
        counted[one.place].append(one)
    for one in rows:
        if one.is_doubtful:
            doubtful.setdefault(one.place, one)
    found = [counted[one.place] for one in _still_running([timeline[0] for timeline in counted.values()])]
    for one in doubtful.values():
        rivals = [now for now, *_ in found if now.place[:2] == one.place[:2] and one.repository in ("", now.repository)]
        for now in rivals:
            now.is_traced &= now.order > one.order
        if not rivals:
            found.append([one])
    return found


def last_reported(workspace: Workspace) -> list[Deployed]:
    """As `running`, with the places of which only keys that do not count have told."""
    return [timeline[0] for timeline in _timelines(workspace, LATEST)]


def running(workspace: Workspace) -> list[Deployed]:
    """What runs now, by environment."""
    return [one for one in last_reported(workspace) if not one.is_doubtful]


def timelines(workspace: Workspace) -> list[list[Deployed]]:
    """For each of `last_reported`, that deployment and then those that it replaced, the latest first."""
    return _timelines(workspace, EVERY)
