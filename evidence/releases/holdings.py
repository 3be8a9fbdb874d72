"""Which tagged, built or deployed commits hold some commits of interest, by descent or through a rewrite."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from operator import attrgetter
from typing import Any

import msgspec
from django.db.models import Exists, OuterRef, Q, QuerySet

from apeportal.db.prepared import execute
from apeportal.workspaces.models import Workspace
from evidence.releases.graph import Graph
from evidence.releases.models import Build, Commit, Deployment, History, Rewrite, Tag
from evidence.releases.spans import Spans

REACHES = "SELECT commit, bounds, size, has_gap FROM releases_reach WHERE history_id = %s AND top > %s"


def with_copies(workspace: Workspace, commits: Collection[str]) -> dict[str, tuple[str, ...]]:
    """For each commit, itself and every squash, rebase and cherry-pick that carries its change."""
    copies = defaultdict(set)
    seen = set(commits)
    waiting = set(commits)
    while waiting:
        rewrites = list(Rewrite.objects.of(workspace).filter(original__among=waiting).values_list("original", "copy"))
        for original, copy in rewrites:
            copies[original].add(copy)
        waiting = {copy for _, copy in rewrites} - seen
        seen |= waiting
    carriers: dict[str, tuple[str, ...]] = {commit: (commit,) for commit in commits}
    for commit in carriers.keys() & copies.keys():
        latest = found = {commit}
        while latest := set().union(*(copies.get(one, ()) for one in latest)) - found:
            found |= latest
        carriers[commit] = tuple(found)
    return carriers


def within_reach(workspace: Workspace, shipped: Collection[str] | None = None) -> list[Q]:
    """Conditions on a row's `commit`. These shipped commits, or else any at all, hold none that meets no condition.

    They are apart, since PostgreSQL plans each well alone.
    """

    def named_in(rows: QuerySet[Any], column: str) -> Q:
        return Q(Exists(rows.filter(Q((column, OuterRef("commit"))))))

    histories = History.objects.of(workspace)
    if shipped is None:
        builds, deployments = Build.objects.of(workspace), Deployment.objects.of(workspace)
        themselves = [named_in(builds, "commit"), named_in(deployments, "subject")]
    else:
        histories = histories.filter(commits__value__among=shipped)
        themselves = [Q(commit__among=shipped)]
    # By the histories' ids alone, which the index of commits has.
    commits = Commit.objects.filter(history__in=list(histories.values_list("pk", flat=True)))
    return [*themselves, named_in(commits, "value"), named_in(Rewrite.objects.of(workspace), "original")]


class Built(msgspec.Struct, gc=False):
    artifact: str
    commit: str
    tag: str
    repository: str


class Tagged(msgspec.Struct, gc=False):
    name: str
    commit: str
    repository: str
    # How many commits it has, which puts a release after those that it descends from.
    size: int
    # As `Holdings.inside` gives it.
    holds: int
    # All its ancestors are known.
    is_whole: bool


class Holdings:
    """A set of the commits of interest is a whole number, used as bits: `inside(shipped) & of(commits)`.

    Make and use it within `histories.consistently`.
    """

    def __init__(self, workspace: Workspace, commits: Collection[str]) -> None:
        self.workspace = workspace
        self.carriers = with_copies(workspace, commits)
        self.histories = {history.pk: history for history in History.objects.of(workspace)}
        # By commit, its bits: one for each history that has numbered it, or else one of its own.
        self._places: dict[str, tuple[int, ...]] = defaultdict(tuple)
        # By commit, the ids of the histories that have it, each with its number there.
        self._known_to: dict[str, dict[int, int | None]] = defaultdict(dict)
        # By shipped commit, the bits of its ancestors.
        self._inside: dict[str, int] = defaultdict(int)
        self._sizes: dict[str, int] = {}
        self._whole: set[str] = set()
        # By bit, its commit.
        self._values: list[str] = []
        self._copied = [commit for commit, carriers in self.carriers.items() if len(carriers) > 1]
        wanted = set().union(*self.carriers.values())
        numbered = defaultdict(list)
        rows = Commit.objects.of(workspace).filter(value__among=wanted, history__in=self.histories)
        for history, number, value in rows.values_list("history", "number", "value"):
            self._known_to[value][history] = number
            if number is not None:
                numbered[history].append((number, value))
        for history, members in numbered.items():
            self._place(history, sorted(members))
        for value in wanted - self._places.keys():
            self._give_bit(value)

    def _give_bit(self, value: str) -> None:
        self._places[value] += (len(self._values),)
        self._values.append(value)

    def _place(self, history: int, members: list[tuple[int, str]]) -> None:
        numbers = [number for number, _ in members]
        for commit, bounds, size, has_gap in execute(REACHES, [history, numbers[0]], binary=True).fetchall():
            if held := Spans(bounds).among(numbers):
                self._inside[commit] |= held << len(self._values)
                self._sizes[commit] = size
                if not has_gap:
                    self._whole.add(commit)
        for _, value in members:
            self._give_bit(value)

    def _bits_of(self, values: Iterable[str]) -> int:
        """Set in place, since each `|` would copy the whole number."""
        bits = bytearray(len(self._values) // 8 + 1)
        for value in values:
            for place in self._places.get(value, ()):
                bits[place // 8] |= 1 << place % 8
        return int.from_bytes(bits, "little")

    def of(self, commits: Iterable[str]) -> int:
        return self._bits_of(carrier for commit in commits for carrier in self.carriers[commit])

    def among(self, bits: int) -> set[str]:
        """The commits of interest for which `of([commit]) & bits` holds."""
        found = {value for value, digit in zip(self._values, reversed(f"{bits:b}"), strict=False) if digit == "1"}
        copied = {commit for commit in self._copied if not found.isdisjoint(self.carriers[commit])}
        return (found & self.carriers.keys()) | copied

    def inside(self, *shipped: str) -> int:
        """What these commits hold. One that no history has, or an artifact, holds only itself."""
        bits = 0
        for commit in shipped:
            bits |= self._inside.get(commit, 0)
            if commit in self._places:
                bits |= self.exactly(commit)
        return bits

    def exactly(self, commit: str) -> int:
        """As `of`, without the commit's copies."""
        return sum(1 << place for place in self._places.get(commit, ()))

    def trace(self, graph: Graph, commit: str) -> None:
        """Makes `inside` right for a commit of this graph that was never tagged, built or deployed."""
        history = graph.history.pk
        known = {value: numbers[history] for value, numbers in self._known_to.items() if history in numbers}
        graph.load(value for value, number in known.items() if number is None)
        ancestors = graph.ancestry(commit).numbers
        self._inside[commit] |= self._bits_of(
            value
            for value, number in known.items()
            if (graph.contains(commit, value) if number is None else number in ancestors)
        )

    @cached_property
    def found_in(self) -> dict[str, tuple[int, ...]]:
        """By commit of interest, the ids of the histories that have it or a copy of it, if any do."""
        found = {commit: tuple(sorted(ids)) for commit, ids in self._known_to.items() if commit in self.carriers}
        for commit in self._copied:
            if ids := {pk for carrier in self.carriers[commit] for pk in self._known_to.get(carrier, ())}:
                found[commit] = tuple(sorted(ids))
        return found

    def histories_of(self, commit: str) -> list[History]:
        return [self.histories[pk] for pk in self.found_in.get(commit, ())]

    @property
    def holders(self) -> set[str]:
        """The commits themselves, their copies, and all that was shipped with any of them."""
        return {*self._places, *self._inside}

    @cached_property
    def builds(self) -> list[Built]:
        """The builds that hold any of the commits."""
        rows = Build.objects.of(self.workspace).filter(commit__among=self.holders)
        return [Built(*row) for row in rows.order_by("artifact").values_list(*Built.__struct_fields__)]

    @cached_property
    def tags(self) -> list[Tagged]:
        """The releases that hold any of the commits, oldest first: tags, and those that only an attestation names."""
        names = {pk: history.repository for pk, history in self.histories.items()}
        rows = Tag.objects.of(self.workspace).filter(history__in=names, commit__among=self.holders)
        found = {(name, commit): names[pk] for name, commit, pk in rows.values_list("name", "commit", "history")}
        for build in self.builds:
            if build.tag:
                found.setdefault((build.tag, build.commit), build.repository)
        tags = [
            Tagged(name, commit, repository, self._sizes.get(commit, 0), self.inside(commit), commit in self._whole)
            for (name, commit), repository in found.items()
        ]
        return sorted(tags, key=attrgetter("size", "name"))
