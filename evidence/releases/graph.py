"""A repository's commit graph, and the ancestors of any commit in it.

Commits are numbered parents first, when the default branch or something that was shipped first reaches them. A commit's
ancestors are then a few runs of numbers, however many they are, and "does this tag contain it?" is one comparison.
What only side branches reach is numbered apart, so that it cuts no hole into the default branch's run.
Only speed depends on the order of the numbers.
"""

import heapq
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec

from apeportal.db.bulk import copy_rows
from apeportal.db.prepared import execute
from evidence.releases.models import Commit, History, Reach
from evidence.releases.spans import Spans

FIRST_SIDE_NUMBER = 2**30
# Every so many commits have their ancestors stored, which bounds the walk from any other.
MILESTONE = 1000
# Whoever needs a commit is about to need its ancestors.
READ_AHEAD = 300

LOAD = """
SELECT c.value, c.parents, c.number, r.bounds, r.has_gap FROM releases_commit c
  LEFT JOIN releases_reach r ON r.commit = c.value AND r.history_id = c.history_id
 WHERE c.history_id = %s AND
"""
BY_VALUE = LOAD + "c.value = ANY(ARRAY(SELECT json_array_elements_text(%s::json)))"
BY_NUMBER = LOAD + "c.number BETWEEN %s AND %s"
IN_RUNS = """
SELECT c.value FROM unnest(%s::int[], %s::int[]) run (first, past)
  JOIN releases_commit c ON c.history_id = %s AND c.number >= first AND c.number < past
 ORDER BY c.number DESC LIMIT %s
"""
RENUMBER = """
UPDATE releases_commit c SET number = new.number FROM unnest(%s::text[], %s::int[]) new (value, number)
 WHERE c.history_id = %s AND c.value = new.value COLLATE "C"
"""


class Ancestry(NamedTuple):
    """A commit and its ancestors. With a gap there are more, which are not known."""

    numbers: Spans
    has_gap: bool


class Node(msgspec.Struct, gc=False):
    parents: list[str] | None
    number: int | None = None


class Graph:
    """Loads commits as it needs them. Nothing is stored before `save`.

    A graph that is not `writing` gives negative numbers, since a writer may be handing out the next real ones.
    """

    def __init__(self, history: History, *, writing: bool = False) -> None:
        self.history = history
        self.writing = writing
        self._nodes: dict[str, Node] = {}
        self._ancestries: dict[str, Ancestry] = {}
        # Not stored yet: commits, the numbers of stored commits, and ancestries.
        self._new: dict[str, None] = {}
        self._numbered: dict[str, int] = {}
        self._new_ancestries: list[str] = []
        self._milestones: list[str] = []

    def _take(self, rows: Iterable[tuple]) -> None:
        for value, parents, number, bounds, has_gap in rows:
            self._nodes.setdefault(value, Node(parents, number))
            if bounds:
                self._ancestries[value] = Ancestry(Spans(bounds), has_gap)

    def load(self, values: Iterable[str]) -> None:
        if wanted := [value for value in values if value not in self._nodes]:
            self._take(execute(BY_VALUE, [self.history.pk, msgspec.json.encode(wanted).decode()]))

    def _node(self, value: str) -> Node:
        if value not in self._nodes:
            self.load([value])
            # It is missing only if the history is being replaced, and `histories.consistently` then starts again.
            if number := self._nodes.setdefault(value, Node(None)).number:
                self._take(execute(BY_NUMBER, [self.history.pk, number - READ_AHEAD, number]))
        return self._nodes[value]

    def add(self, lines: Collection[str], mentioned: Collection[str]) -> bool:
        """Adds commits, each given with its parents, and a gap for each parent or `mentioned` commit that is unknown.

        False if a stored commit gains parents. Stored ancestries are then wrong, and the graph must be made anew.
        """
        commits = [line.split(" ") for line in lines]
        named = dict.fromkeys([*(value for commit in commits for value in commit), *mentioned])
        self.load(named)
        for value in named:
            if value not in self._nodes:
                self._nodes[value] = Node(None)
                self._new[value] = None
        for value, *parents in commits:
            node = self._nodes[value]
            # Where statements disagree, all are believed: a further parent can only add to what a release holds.
            known = parents if node.parents is None else list(dict.fromkeys(node.parents + parents))
            if known != node.parents and value not in self._new:
                return False
            node.parents = known
        return True

    def _next_number(self, value: str, on_main: bool) -> int:
        history = self.history
        if not self.writing:
            return len(self._numbered) - FIRST_SIDE_NUMBER
        if not on_main:
            history.numbered_side += 1
            return FIRST_SIDE_NUMBER + history.numbered_side
        history.numbered_main += 1
        if history.numbered_main % MILESTONE == 0:
            self._milestones.append(value)
        return history.numbered_main

    def number(self, value: str, *, on_main: bool = False) -> int:
        """The commit's number. If it has none, it and its ancestors get theirs, first parents first."""
        start = self._node(value)
        entered = set()
        stack = [value]
        while start.number is None:
            current = stack[-1]
            node = self._node(current)
            if node.number is None and current not in entered:
                entered.add(current)  # a signed history could hold a cycle
                stack += [parent for parent in reversed(node.parents or ()) if parent not in entered]
                continue
            stack.pop()
            if node.number is None:
                node.number = self._next_number(current, on_main)
                if current not in self._new:
                    self._numbered[current] = node.number
        return start.number

    def number_new(self) -> None:
        """Numbers the new commits in the order given, for a long upload whose head is still to come."""
        for value in self._new:
            self.number(value, on_main=True)

    def _walk(self, value: str) -> Ancestry:
        """Goes down from the commit, highest number first, until it meets commits whose ancestors are known."""
        covered = Spans()
        walked = []
        has_gap = False
        seen = {value}
        waiting = [(-self.number(value), value)]
        while waiting:
            negated, current = heapq.heappop(waiting)
            if -negated in covered:
                continue
            if known := self._ancestries.get(current):
                covered |= known.numbers
                has_gap |= known.has_gap
                continue
            walked.append((-negated, 1 - negated))
            parents = self._nodes[current].parents
            has_gap |= parents is None
            for parent in parents or ():
                if parent not in seen:
                    seen.add(parent)
                    heapq.heappush(waiting, (-self.number(parent), parent))
        return Ancestry(covered | Spans.joining(walked), has_gap)

    def _remember(self, value: str) -> None:
        if value not in self._ancestries:
            self._ancestries[value] = self._walk(value)
            self._new_ancestries.append(value)

    def _pass_milestones(self) -> None:
        for milestone in self._milestones:
            self._remember(milestone)
        self._milestones.clear()

    def ancestry(self, value: str) -> Ancestry:
        self.number(value)
        self._pass_milestones()
        self._remember(value)
        return self._ancestries[value]

    def contains(self, descendant: str, ancestor: str) -> bool:
        numbers = self.ancestry(descendant).numbers
        number = self._node(ancestor).number
        return number is not None and number in numbers

    def values(self, numbers: Spans, most: int | None = None) -> list[str]:
        """The ids of the commits with these numbers, the latest first."""
        unsaved = [value for value, number in reversed(self._numbered.items()) if number in numbers]
        bounds = list(numbers.bounds)
        stored = execute(IN_RUNS, [bounds[::2], bounds[1::2], self.history.pk, most])
        return [*unsaved, *(value for (value,) in stored)][:most]

    def _commit_rows(self) -> Iterator[tuple]:
        for value in self._new:
            node = self._nodes[value]
            parents = None if node.parents is None else f"{{{','.join(node.parents)}}}"
            yield self.history.workspace_id, self.history.pk, value, parents, node.number

    def _reach_rows(self) -> Iterator[tuple]:
        for value in self._new_ancestries:
            numbers, has_gap = self._ancestries[value]
            bounds = numbers.bounds
            yield self.history.workspace_id, self.history.pk, value, bounds, bounds[-1], len(numbers), has_gap

    def save(self) -> None:
        """Stores the commits and every ancestry that was asked for. Call it once, under the write lock."""
        self._pass_milestones()
        owner = ("workspace_id", "history_id")
        copy_rows(Commit, (*owner, "value", "parents", "number"), self._commit_rows())
        copy_rows(Reach, (*owner, "commit", "bounds", "top", "size", "has_gap"), self._reach_rows())
        if self._numbered:
            execute(RENUMBER, [list(self._numbered), list(self._numbered.values()), self.history.pk])
        self.history.save()
