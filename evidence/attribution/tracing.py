"""Tracing a change's added lines to the events that wrote them. In doubt, a line stays untraced.

Each written line accounts for one added line at most. The steps go from the surest match to the least:

1. The same line, written to the same file. Repeats go by their neighbours.
2. An edit inside a line that the change removes, or that an agent wrote.
3. The same text with other line breaks, as a formatter leaves it.
4. A run of lines that was written to another file, and has left it.
5. Blank lines and lone brackets, with their neighbours.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from evidence.attribution.activity import Activity
from evidence.attribution.other_files import Leftovers, match_moved
from evidence.attribution.remains import (
    Origin,
    remains_of,
)
from evidence.attribution.same_file import match_lines, match_reflowed, match_substitutions
from evidence.attribution.targets import Stretch, Target, share_out
from evidence.formats.changes import Change, key_of


class Range(NamedTuple):
    """Added lines with one origin, or with none that is known. `end` is included."""

    start: int
    end: int
    origin: Origin | None


def _follow(stretch: Stretch, neighbour: int, places: Sequence[int]) -> None:
    """Gives a matched line's origin to the blank lines and brackets that were written beside it."""
    if written := stretch.matches.get(neighbour):
        keys = written.passage.keys
        for place in places:
            theirs = written.place + place - neighbour
            if theirs not in written.passage.changed or keys[theirs] != stretch.passage.keys[place]:
                return
            stretch.origins.setdefault(place, written.origin)


def _match_fillers(stretch: Stretch) -> None:
    edges = [-1, *stretch.passage.places, len(stretch.numbers)]
    for above, below in itertools.pairwise(edges):
        between = range(above + 1, below)
        _follow(stretch, above, between)
        _follow(stretch, below, between[::-1])
        for is_added, group in itertools.groupby(between, stretch.is_added.__getitem__):
            places = list(group)
            sides = [side for side in (places[0] - 1, places[-1] + 1) if side in (above, below)]
            origins = [stretch.origins.get(side) for side in sides if 0 <= side < edges[-1] and stretch.is_added[side]]
            if is_added and origins and all(origins) and origins[0]:
                for place in places:
                    stretch.origins.setdefault(place, origins[0])


def _ranges(target: Target) -> list[Range]:
    ranges: list[Range] = []
    for stretch in target.stretches:
        for place in itertools.compress(itertools.count(), stretch.is_added):
            number, origin = stretch.numbers[place], stretch.origins.get(place)
            if ranges and (ranges[-1].end + 1, ranges[-1].origin) == (number, origin):
                ranges[-1] = ranges[-1]._replace(end=number)
            else:
                ranges.append(Range(number, number, origin))
    return ranges + [Range(start, end, None) for start, end in target.file.added_beyond]


def trace(change: Change, activities: Sequence[Activity]) -> list[list[Range]]:
    """For each of the change's files, the ranges of its added lines."""
    targets = [
        Target(file, list(map(Stretch, file.hunks)), {key_of(line.text) for line in file.removed_lines()})
        for file in change.files
    ]
    workspaces = {activity.workspace for activity in activities if activity.workspace}
    files, undone = remains_of(activities)
    others = share_out(files, targets, workspaces)
    for target in targets:
        if target.written:
            match_lines(target)
            match_substitutions(target)
            match_reflowed(target)
    leftovers = Leftovers(targets, others, undone)
    for target in targets:
        match_moved(target, leftovers)
        for stretch in target.stretches:
            _match_fillers(stretch)
    return [_ranges(target) for target in targets]


def untraced(change: Change) -> list[list[Range]]:
    return [_ranges(Target(file, list(map(Stretch, file.hunks)), set())) for file in change.files]
