"""Where commits went: whether each was merged, and which releases, artifacts and environments hold it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from itertools import compress

import msgspec
from django.db.models import Min, QuerySet

from apeportal.db.prepared import execute
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import EARLIEST, LATEST
from evidence.records.models import Statement, StatementSubject
from evidence.releases.contents import BROKEN
from evidence.releases.deployments import Deployed, last_reported
from evidence.releases.histories import consistently
from evidence.releases.holdings import Holdings
from evidence.releases.models import History, Reach

# By `Whereabouts.merged`.
MERGING = {True: "merged", False: "not merged", None: "merge unknown"}
NO_HISTORY = "No trusted history of {} has arrived."
OFF_BRANCHES = "Some commits are on no branch of {}. They may be newer than its history, or were squashed or rebased."
# Goes down from the tips to what the default branch holds, and stops once it has met all that are wanted.
# IS TRUE keeps the last test a look-up in a hash table: as a join, it might walk to the end first.
ON_BRANCHES = """
WITH RECURSIVE reached (value) AS (
    SELECT unnest(tips) FROM releases_history WHERE id = %s
     UNION
    SELECT unnest(c.parents) FROM reached, LATERAL (
           SELECT parents, number FROM releases_commit
            WHERE history_id = %s AND value = reached.value COLLATE "C" LIMIT 1) c
     WHERE c.number IS NULL OR mod(width_bucket(c.number, %s::int[]), 2) = 0)
SELECT value FROM reached WHERE (value IN (SELECT unnest(%s::text[]))) IS TRUE LIMIT %s
"""
ANY_RELEASES = """
SELECT EXISTS (SELECT FROM releases_history WHERE workspace_id = %s)
    OR EXISTS (SELECT FROM releases_build WHERE workspace_id = %s)
    OR EXISTS (SELECT FROM releases_deployment WHERE workspace_id = %s)
"""


class Whereabouts(msgspec.Struct):
    """With `gaps`, more may hold the commit than the lists say."""

    # None if it is not known.
    merged: bool | None = None
    releases: list[str] = []
    first_release: str | None = None
    artifacts: list[str] = []
    environments: list[str] = []
    # It cannot be told whether what these run holds it.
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


def _no_history(repository: str) -> str:
    return NO_HISTORY.format(repository or "its repository")


def _is_commit(subject: str, has_repository: bool) -> bool:
    """False for a support case, say."""
    return has_repository or len(subject) == 40


def _process_evidence(workspace: Workspace, commits: Collection[str]) -> QuerySet[StatementSubject]:
    return StatementSubject.objects.of(workspace).filter(
        subject__workspace=workspace, subject__value__among=commits, statement__kind=EvidenceKind.PROCESS
    )


def _begun_at(workspace: Workspace, commits: Collection[str]) -> dict[str, datetime | None]:
    """When the work on each commit began, by its process evidence."""
    links = _process_evidence(workspace, commits)
    return dict(links.values_list("subject__value").annotate(Min("statement__started_at")))


class Holders:
    """Releases, artifacts or environments, each by its name with the bits that it holds."""

    def __init__(self, held: Iterable[tuple[str, int]]) -> None:
        merged: dict[str, int] = defaultdict(int)
        for name, bits in held:
            merged[name] |= bits
        self.names = sorted(filter(None, merged))
        # Thousands of releases hold the same, so each different holding is tested once.
        self.holdings = list(set(merged.values()))
        places = {bits: place for place, bits in enumerate(self.holdings)}
        self.places = [places[merged[name]] for name in self.names]

    def of(self, bits: int) -> list[str]:
        """The sorted names of those that hold any of these."""
        holds = [bool(held & bits) for held in self.holdings]
        return list(compress(self.names, map(holds.__getitem__, self.places))) if any(holds) else []


class Tracer:
    """Answers for a batch of commits, each given with the repository that its evidence names.

    Make and use it within `histories.consistently`.
    """

    def __init__(self, workspace: Workspace, commits: Mapping[str, str], holdings: Holdings) -> None:
        self.repositories = commits
        self.holdings = holdings
        self.named = {history.repository: history for history in holdings.histories.values()}
        heads = Reach.objects.of(workspace).filter(commit__among=[h.head for h in self.named.values()], has_gap=False)
        heads = heads.filter(history__in=holdings.histories)
        # By history, the numbers that its head holds, if all those are known.
        self.whole_heads = {
            history: bounds
            for history, commit, bounds in heads.values_list("history", "commit", "bounds")
            if holdings.histories[history].head == commit
        }
        self.known_merged = self._known_merged()
        # Neither merged nor on a branch or in a tag, so a squash or a rebase of them would have gone unseen.
        self.lost = self._lost([c for c in commits if c not in self.known_merged and self.is_commit(c)])

    @cached_property
    def running(self) -> list[Deployed]:
        return last_reported(self.holdings.workspace)

    @cached_property
    def releases(self) -> Holders:
        return Holders((tag.name, tag.holds) for tag in self.holdings.tags)

    @cached_property
    def first_releases(self) -> dict[int, str]:
        """For each different holding, the oldest release that has it, oldest first."""
        found: dict[int, str] = {}
        for tag in self.holdings.tags:
            found.setdefault(tag.holds, tag.name)
        return found

    @cached_property
    def artifacts(self) -> Holders:
        return Holders((build.artifact, self.holdings.inside(build.commit)) for build in self.holdings.builds)

    @cached_property
    def environments(self) -> Holders:
        return Holders((one.environment, self.holdings.inside(*one.shipped)) for one in self.running)

    @cached_property
    def begun_at(self) -> dict[str, datetime | None]:
        """For the lost commits that something running may hold."""
        in_doubt = [
            commit
            for group in self.alike(self.lost)
            if any(one.may_be_of(self.repositories_of(group[0])) for one in self.running)
            for commit in group
        ]
        return _begun_at(self.holdings.workspace, in_doubt) if in_doubt else {}

    def _known_merged(self) -> set[str]:
        merged = set()
        found_in = self.holdings.found_in
        for history in self.holdings.histories.values():
            if bits := self.holdings.inside(history.head):
                held = self.holdings.among(bits) & self.repositories.keys()
                merged |= {
                    commit
                    for commit in held
                    if self.repositories[commit] == history.repository or history.pk in found_in.get(commit, ())
                }
        return merged

    def _lost(self, unmerged: list[str]) -> set[str]:
        carriers = self.holdings.carriers
        tagged = self.holdings.among(self.holdings.inside(*(tag.commit for tag in self.holdings.tags)))
        untagged = [commit for commit in unmerged if commit not in tagged]
        wanted: dict[int, set[str]] = defaultdict(set)
        for commit in untagged:
            for pk in self.holdings.found_in.get(commit, ()):
                wanted[pk].update(carriers[commit])
        seen: set[str] = set()
        for pk, values in wanted.items():
            asked = [pk, pk, self.whole_heads.get(pk, []), list(values), len(values)]
            seen.update(value for (value,) in execute(ON_BRANCHES, asked))
        return {commit for commit in untagged if seen.isdisjoint(carriers[commit])}

    def histories(self, commit: str) -> list[History]:
        found_in = self.holdings.histories_of(commit)
        named = self.named.get(self.repositories[commit])
        return list(dict.fromkeys([named, *found_in])) if named else found_in

    def alike(self, commits: Iterable[str]) -> list[list[str]]:
        """In groups that have the same repositories, histories and gaps, in the order given."""
        groups = defaultdict(list)
        for commit in commits:
            groups[self.repositories[commit], self.holdings.found_in.get(commit), commit in self.lost].append(commit)
        return list(groups.values())

    def repositories_of(self, commit: str) -> set[str]:
        return {self.repositories[commit], *(history.repository for history in self.histories(commit))} - {""}

    def is_commit(self, subject: str) -> bool:
        return _is_commit(subject, bool(self.repositories[subject] or self.repositories_of(subject)))

    def may_hold_lost(self, deployed: Deployed, commit: str) -> bool:
        """Whether a lost commit may be in a deployment, even one that is traced."""
        if commit not in self.lost or not deployed.may_be_of(self.repositories_of(commit)):
            return False
        begun_at = self.begun_at.get(commit)
        return begun_at is None or begun_at <= deployed.at

    def earliest_lost(self, commits: Iterable[str]) -> list[str]:
        """A few of the commits. If a deployment `may_hold_lost` any of them all, it may hold one of these."""
        groups = self.alike(self.lost.intersection(commits))
        return [min(group, key=lambda commit: self.begun_at.get(commit) or EARLIEST) for group in groups]

    def _own_histories(self, commit: str) -> list[History]:
        """A key for another repository can add to where a commit went, but cannot say that it went nowhere."""
        return [h for h in self.histories(commit) if h.repository == self.repositories[commit] or not h.is_limited]

    def gaps(self, commit: str) -> Iterator[str]:
        own = self._own_histories(commit)
        if not own:
            yield _no_history(self.repositories[commit])
        for history in self.histories(commit):
            yield from gaps_of(history)
        if own and commit in self.lost:
            yield OFF_BRANCHES.format(own[0].repository)

    def merged(self, commit: str) -> bool | None:
        if commit in self.known_merged:
            return True
        own = self._own_histories(commit)
        is_whole = all(history.pk in self.whole_heads and not history.is_broken for history in own)
        return False if own and is_whole and commit not in self.lost else None

    def whereabouts(self, commit: str) -> Whereabouts:
        bits = self.holdings.of([commit])
        found = Whereabouts(
            merged=self.merged(commit),
            releases=self.releases.of(bits),
            first_release=next((name for held, name in self.first_releases.items() if held & bits), None),
            artifacts=self.artifacts.of(bits),
            environments=self.environments.of(bits),
        )
        if self.is_commit(commit):
            repositories = self.repositories_of(commit)
            doubtful = {
                one.environment
                for one in self.running
                if one.could_hold(repositories) or self.may_hold_lost(one, commit)
            }
            found.unknown_environments = sorted(doubtful.difference(found.environments))
            found.gaps = list(self.gaps(commit))
        return found


def lost_before(workspace: Workspace, commits: Mapping[str, str], shipped: Collection[str]) -> list[str]:
    """Those of the commits that are on no branch, unless their work began after the shipped commits were signed for.

    Call it within `consistently`.
    """
    lost = Tracer(workspace, commits, Holdings(workspace, commits)).lost
    if not lost:
        return []
    # By arrival, since the work on a commit can end long before it is rebased onto others.
    signed = _process_evidence(workspace, shipped).filter(statement__trust=Statement.Trust.VERIFIED)
    known_at = dict(signed.values_list("subject__value").annotate(Min("statement__envelopes__received_at")))
    latest = max(known_at.get(commit, LATEST) for commit in shipped)
    begun_at = _begun_at(workspace, lost)
    return sorted(commit for commit in lost if (begun_at.get(commit) or EARLIEST) <= latest)


def _untraceable(commits: Mapping[str, str]) -> dict[str, Whereabouts]:
    """What a `Tracer` would find in a workspace that has no history, build or deployment."""
    by_repository = {name: Whereabouts(gaps=[_no_history(name)]) for name in set(commits.values())}
    return {
        commit: by_repository[name] if _is_commit(commit, bool(name)) else Whereabouts()
        for commit, name in commits.items()
    }


def whereabouts(workspace: Workspace, commits: Mapping[str, str]) -> dict[str, Whereabouts]:
    """Takes each commit with the repository that its evidence names, which may be empty. Answers may be shared."""
    if not commits or execute(ANY_RELEASES, [workspace.pk] * 3).fetchone() == (False,):
        return _untraceable(commits)

    def read() -> dict[str, Whereabouts]:
        tracer = Tracer(workspace, commits, Holdings(workspace, commits))
        return {commit: tracer.whereabouts(commit) for commit in commits}

    return consistently(workspace, read)
