"""Where commits went: whether each was merged, and which releases, artifacts and environments hold it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

import msgspec

from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.records.models import Statement, StatementSubject
from evidence.releases.contents import BROKEN
from evidence.releases.deployments import last_reported
from evidence.releases.histories import consistently
from evidence.releases.holdings import Holdings
from evidence.releases.models import History, Reach

# Git gives a commit's time in whole seconds.
ROUNDING = timedelta(seconds=1)


class Whereabouts(msgspec.Struct):
    """With `gaps`, more may hold the commit than the lists say."""

    # None if it is not known.
    merged: bool | None = None
    releases: list[str] = []
    first_release: str | None = None
    artifacts: list[str] = []
    environments: list[str] = []
    # These run something that cannot be traced to all its commits.
    unknown_environments: list[str] = []
    gaps: list[str] = []


def gaps_of(history: History) -> Iterator[str]:
    name = history.repository
    if history.is_broken:
        yield BROKEN.format(name)
    if history.has_gap:
        yield f"The history of {name} lacks some commits, as after an upload from a shallow clone."
    if history.lacks_builds:
        yield f"Some artifacts were built from commits that the history of {name} does not have."


def _created_at(workspace: Workspace, commits: Iterable[str]) -> dict[str, datetime]:
    """When each commit's latest process evidence was made. The commit is no older than that."""
    links = StatementSubject.objects.of(workspace).filter(
        subject__workspace=workspace, subject__value__among=commits, statement__kind=EvidenceKind.PROCESS
    )
    about = list(links.values_list("subject__value", "statement"))
    statements = Statement.objects.in_bulk({statement for _, statement in about})
    found: dict[str, datetime] = {}
    for commit, pk in about:
        statement = statements[pk]
        at = statement.claims.created_at or statement.ended_at or statement.received_at
        found[commit] = max(at, found.get(commit, at))
    return found


def _by_name(held: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
    """Each name once, sorted, with all that its bearers hold."""
    merged: dict[str, int] = defaultdict(int)
    for name, bits in held:
        merged[name] |= bits
    merged.pop("", None)
    return sorted(merged.items())


class Tracer:
    """Answers for a batch of commits, each given with the repository that its evidence names."""

    def __init__(self, workspace: Workspace, commits: Mapping[str, str], holdings: Holdings) -> None:
        self.repositories = commits
        self.holdings = holdings
        self.named = {history.repository: history for history in holdings.histories.values()}
        self.running = last_reported(workspace)
        self.releases = _by_name((tag.name, tag.holds) for tag in holdings.tags)
        self.artifacts = _by_name((build.artifact, holdings.inside(build.commit)) for build in holdings.builds)
        self.environments = _by_name((r.environment, holdings.inside(*r.shipped)) for r in self.running)
        heads = Reach.objects.of(workspace).filter(commit__among=[h.head for h in self.named.values()], has_gap=False)
        self.whole_heads = set(heads.values_list("history", "commit"))
        absent = [c for c, repository in commits.items() if repository in self.named and not holdings.histories_of(c)]
        self.created_at = _created_at(workspace, absent) if absent else {}

    def histories(self, commit: str) -> list[History]:
        own = self.named.get(self.repositories[commit])
        return list(dict.fromkeys(filter(None, [own, *self.holdings.histories_of(commit)])))

    def repositories_of(self, commit: str) -> set[str]:
        return {self.repositories[commit], *(history.repository for history in self.histories(commit))} - {""}

    def is_commit(self, subject: str) -> bool:
        """False for a support case, say."""
        return len(subject) == 40 or bool(self.repositories_of(subject))

    def _is_too_new(self, commit: str, history: History) -> bool:
        created_at = self.created_at.get(commit)
        return bool(created_at and history.stated_at and created_at + ROUNDING > history.stated_at)

    def gaps(self, commit: str) -> Iterator[str]:
        repository = self.repositories[commit]
        histories = self.histories(commit)
        # A key for another repository can add to where a commit went, but cannot say that it went nowhere.
        if not any(history.repository == repository or not history.is_limited for history in histories):
            yield f"No history of {repository or 'its repository'} has arrived."
        for history in histories:
            yield from gaps_of(history)
            if self._is_too_new(commit, history):
                yield f"The history of {history.repository} is older than some of its commits."

    def merged(self, commit: str) -> bool | None:
        histories = self.histories(commit)
        bits = self.holdings.of([commit])
        if any(self.holdings.inside(history.head) & bits for history in histories):
            return True
        own = [h for h in histories if h.repository == self.repositories[commit] or not h.is_limited]
        is_whole = all((history.pk, history.head) in self.whole_heads and not history.is_broken for history in own)
        return False if own and is_whole and not any(self._is_too_new(commit, history) for history in own) else None

    def whereabouts(self, commit: str) -> Whereabouts:
        bits = self.holdings.of([commit])
        found = Whereabouts(
            merged=self.merged(commit),
            releases=[name for name, held in self.releases if held & bits],
            first_release=next((tag.name for tag in self.holdings.tags if tag.holds & bits), None),
            artifacts=[digest for digest, held in self.artifacts if held & bits],
            environments=[name for name, held in self.environments if held & bits],
        )
        if self.is_commit(commit):
            repositories = self.repositories_of(commit)
            doubtful = {one.environment for one in self.running if one.could_hold(repositories)}
            found.unknown_environments = sorted(doubtful.difference(found.environments))
            found.gaps = list(self.gaps(commit))
        return found


def whereabouts(workspace: Workspace, commits: Mapping[str, str]) -> dict[str, Whereabouts]:
    """Takes each commit with the repository that its evidence names, which may be empty."""

    def read() -> dict[str, Whereabouts]:
        tracer = Tracer(workspace, commits, Holdings(workspace, commits))
        return {commit: tracer.whereabouts(commit) for commit in commits}

    return consistently(workspace, read) if commits else {}
