"""Tracing a change's added lines to the events that wrote them. In doubt, a line stays untraced.

Each written line accounts for one added line at most. The steps go from the surest match to the least:

1. The same line, written to the same file. Repeats go by their neighbours.
2. An edit inside a line that the change removes, or that an agent wrote.
3. The same text with other line breaks, as a formatter leaves it.
4. A run of lines that was written to another file, and has left it.
5. Blank lines and lone brackets, with their neighbours.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evidence.attribution.activity import Activity
from evidence.attribution.replay import (
    DISTINCT_LENGTH,
    MOST_CANDIDATES,
    Origin,
    Passage,
    Remains,
    Substitution,
    Written,
    agreement,
    replay,
)
from evidence.findings.paths import SCRATCH, is_absolute, is_within
from evidence.formats.changes import Change, File, Hunk, key_of, says_something

# The least agreement of a line whose nearest neighbours both fit.
BOTH_SIDES = 4
MOST_SUBSTITUTIONS = 300
LONGEST_SUBSTITUTED = 2000
# A formatter that breaks a line may put brackets around its parts, or continue it.
UNWRAPPED = str.maketrans("", "", "()\\")
OPENING = 4
REDACTION = re.compile(r"\[secret\]|\[?REDACTED\]?|\[redacted\]")
LONGEST_REFLOW = 200
# The fewest characters, and lines, by which a run is recognised in another file.
MOVED_LENGTH = 20
COPIED_LENGTH = 60
COPIED_LINES = 3
# Nobody types a run this long by chance, so it is the agent's wherever that wrote it.
LONG_RUN_LENGTH = 120
LONG_RUN_LINES = 5


class Range(NamedTuple):
    """Added lines with one origin, or with none that is known. `end` is included."""

    start: int
    end: int
    origin: Origin | None


class Stretch:
    """A hunk as it stands in the new file."""

    def __init__(self, hunk: Hunk) -> None:
        lines = [line for line in hunk.lines() if line.new]
        self.passage = Passage([line.text for line in lines])
        self.numbers = [line.new for line in lines]
        self.is_added = [line.mark == "+" for line in lines]
        # Both by place.
        self.matches: dict[int, Written] = {}
        self.origins: dict[int, Origin] = {}

    def take(self, place: int, written: Written) -> None:
        written.is_taken = True
        self.matches[place] = written
        self.origins[place] = written.origin

    def is_open(self, place: int) -> bool:
        return self.is_added[place] and place not in self.origins

    def open_places(self) -> Iterator[int]:
        return filter(self.is_open, self.passage.places)


@dataclass(eq=False)
class Target:
    """A changed file, with what the agents wrote to it."""

    file: File
    stretches: list[Stretch]
    removed: set[str]
    written: list[Remains] = field(default_factory=list)

    def candidates(self, key: str) -> list[Written]:
        found = [line for remains in self.written for line in remains.lines.get(key, ())[-MOST_CANDIDATES:]]
        return [line for line in found if not line.is_restyled or key in self.removed]

    def spare_lines(self) -> Iterator[Written]:
        return (line for remains in self.written for line in remains if not line.is_taken and not line.is_restyled)


def _is_same_place(path: str, file_path: str, workspaces: set[str]) -> bool:
    """Whether a path that ends like one of the repository's is that file. A log does not say where the root is."""
    root = path.removesuffix(file_path).rstrip("/")
    if not root or any(is_within(workspace, root) for workspace in workspaces):
        return True
    if not is_absolute(root) or any(is_within(root, workspace) for workspace in workspaces):
        return "/" in file_path or "worktree" in root  # else it is a file of the same name, further down
    return "/" in file_path or not workspaces or not SCRATCH.match(path)


def _share_out(files: dict[str, Remains], targets: Sequence[Target], workspaces: set[str]) -> list[Remains]:
    """Gives each changed file what was written to it. Returns what was written to any other."""
    by_path = {path: target for target in targets for path in (target.file.old_path, target.file.path) if path}
    others = []
    for path, remains in files.items():
        steps = path.split("/")
        endings = ("/".join(steps[start:]) for start in range(max(len(steps) - 40, 0), len(steps)))
        ending = next((ending for ending in endings if ending in by_path), "")
        if ending and _is_same_place(path, ending, workspaces):
            by_path[ending].written.append(remains)
        else:
            others.append(remains)
    return others


class Offer(NamedTuple):
    stretch: Stretch
    place: int
    written: Written

    @property
    def is_free(self) -> bool:
        return self.place not in self.stretch.matches and not self.written.is_taken


# By the neighbours' agreement and the line's key.
Offers = dict[tuple[int, str], list[Offer]]


def _offers(target: Target) -> tuple[Offers, Offers]:
    """Each written line with each added one that it fits: those that are new to the file, and those that it had."""
    repeats = set(target.file.repeats)
    novel: Offers = defaultdict(list)
    repeated: Offers = defaultdict(list)
    for stretch in target.stretches:
        for place in stretch.open_places():
            key = stretch.passage.keys[place]
            is_repeat = stretch.numbers[place] in repeats
            for written in reversed(target.candidates(key)):
                score = agreement(written.around, stretch.passage.around[place])
                if score or not (is_repeat or (len(key) < DISTINCT_LENGTH and any(written.around))):
                    (repeated if is_repeat else novel)[score, key].append(Offer(stretch, place, written))
    return novel, repeated


def _take_best(offers: Offers, is_wanted: Callable[[Origin], bool]) -> list[Offer]:
    taken = []
    for rank in sorted(offers, reverse=True):
        free = [offer for offer in offers[rank] if offer.is_free and is_wanted(offer.written.origin)]
        if rank[0] < BOTH_SIDES and len({offer[:2] for offer in free}) > len({offer.written for offer in free}):
            continue  # some of these were not written by an agent, and nothing says which
        for offer in free:
            if offer.is_free:
                offer.stretch.take(offer.place, offer.written)
                taken.append(offer)
    return taken


def _match_lines(target: Target) -> None:
    """A line that the file had already may be one that the agent wrote for an earlier commit.

    So it counts only if its event also wrote something new, or if the change adds all that the event wrote.
    """
    novel, repeated = _offers(target)
    current = {offer.written.origin for offer in _take_best(novel, lambda origin: True)}
    _take_best(repeated, current.__contains__)
    doubtful = _take_best(repeated, lambda origin: origin not in current)
    older = {line.origin for line in target.spare_lines()}
    for stretch, place, written in doubtful:
        if written.origin in older:
            written.is_taken = False
            del stretch.matches[place], stretch.origins[place]


def _match_redacted(stretch: Stretch, spare: dict[tuple[Passage, int], Written]) -> None:
    """A line that the log holds only in part counts if that part fits, and the line above it is the same write's."""
    for above, place in itertools.pairwise(stretch.passage.places):
        if stretch.is_open(place) and (before := stretch.matches.get(above)):
            line = spare.get((before.passage, before.passage.following.get(before.place, -1)))
            if line and not line.is_taken:
                start, *rest = REDACTION.split(line.key)
                key = stretch.passage.keys[place]
                if rest and key.startswith(start) and key.endswith(rest[-1]):
                    stretch.take(place, line)


def _substituted(key: str, edit: Substitution) -> Iterator[str]:
    old, new = edit.old, edit.new
    if len(old) == 1:
        if old[0] in key:
            for count in (-1, 1):
                yield from key.replace(old[0], "\n".join(new), count).split("\n")
        return
    if old[0] and key.endswith(old[0]):
        yield key.removesuffix(old[0]) + new[0]
    if old[-1] and key.startswith(old[-1]):
        yield new[-1] + key.removeprefix(old[-1])


def _match_substitutions(target: Target) -> None:
    """Applies edits to the lines that they may have met, and looks for the results."""
    edits = [edit for remains in target.written for edit in remains.substitutions][-MOST_SUBSTITUTIONS:]
    if not edits or not any(True for stretch in target.stretches for _ in stretch.open_places()):
        return
    known = {*target.removed, *(line.key for line in target.spare_lines())}
    made: dict[str, Origin] = {}
    for edit in edits:
        ends = [end for end in (edit.old[0], edit.old[-1]) if end]
        met = [key for key in known if ends and (ends[0] in key or ends[-1] in key) and key not in ends]
        results = {result for key in met if len(key) < LONGEST_SUBSTITUTED for result in _substituted(key, edit)}
        for result in results - known:
            made[result] = edit.origin
            if len(made) <= 2 * len(target.removed) + 2000:  # edits can multiply their results without end
                known.add(result)
    written_whole = {key for edit in edits for key in edit.new[1:-1]}
    for stretch in target.stretches:
        for place in stretch.open_places():
            key = stretch.passage.keys[place]
            if key in made and key not in written_whole:
                stretch.origins[place] = made[key]


def _reflowed(stretch: Stretch, start: int, first: Written, spare: dict[tuple[Passage, int], Written]) -> bool:
    """Takes lines from both sides until they spell the same text and end together."""
    places: list[int] = []
    lines: list[Written] = []
    ours = theirs = ""
    place, their_place = start, first.place
    while len(places) + len(lines) < LONGEST_REFLOW:
        if len(ours) <= len(theirs):
            if place >= len(stretch.numbers) or not stretch.is_open(place):
                return False
            ours += stretch.passage.keys[place].translate(UNWRAPPED)
            places.append(place)
            place += 1
        else:
            if their_place >= len(first.passage.keys):
                return False
            key = first.passage.keys[their_place]
            if says_something(key):
                if (line := spare.get((first.passage, their_place))) is None or line.is_taken:
                    return False
                lines.append(line)
            theirs += key.translate(UNWRAPPED)
            their_place += 1
        if not (ours.startswith(theirs) or theirs.startswith(ours)):
            return False
        if ours == theirs:
            break
    if ours != theirs or len(places) == their_place - first.place == 1 or len(ours) < DISTINCT_LENGTH:
        return False
    for line in lines:
        line.is_taken = True
    stretch.origins.update(dict.fromkeys(places, first.origin))
    return True


def _match_reflowed(target: Target) -> None:
    spare = {(line.passage, line.place): line for line in target.spare_lines()}
    by_opening = defaultdict(list)
    for line in spare.values():
        by_opening[line.key.translate(UNWRAPPED)[:OPENING]].append(line)
    for stretch in target.stretches:
        _match_redacted(stretch, spare)
        for place in stretch.open_places():
            text = stretch.passage.keys[place].translate(UNWRAPPED)
            following = "".join(stretch.passage.keys[place : place + OPENING]).translate(UNWRAPPED)
            openings = {following[:length] for length in range(1, OPENING + 1)}
            firsts = [
                line for opening in sorted(openings) for line in by_opening.get(opening, ())[-8 * MOST_CANDIDATES :]
            ]
            for first in reversed(firsts) if text else ():
                if not first.is_taken and _reflowed(stretch, place, first, spare):
                    break


class Leftovers:
    """The written lines that their own files do not account for."""

    def __init__(self, targets: Sequence[Target], others: Sequence[Remains], undone: Remains) -> None:
        self.undone = undone
        self.by_key: dict[str, list[Written]] = defaultdict(list)
        self.by_place: dict[tuple[Passage, int], Written] = {}
        self.homes: dict[Written, Remains] = {}
        self.sizes: Counter[int] = Counter()
        # Those that the change shows to have left their file.
        self.gone: set[Written] = set()
        self._add(undone)
        for target in targets:
            current = {line.origin for remains in target.written for line in remains if line.is_taken}
            for remains in target.written:
                for line in self._add(remains):
                    if line.key in target.removed or line.origin in current or not target.file.old_mode:
                        self.gone.add(line)
        for remains in others:
            self._add(remains)

    def _add(self, remains: Remains) -> list[Written]:
        lines = [line for line in remains if not line.is_taken and not line.is_restyled]
        for line in lines:
            self.by_key[line.key].append(line)
            self.by_place[line.passage, line.place] = line
            self.homes[line] = remains
        self.sizes[id(remains)] = len(lines)
        return lines

    def longest_run(self, stretch: Stretch, number: int) -> list[Offer]:
        """The most lines that agree, from the stretch's n-th line that says something."""
        firsts = self.by_key.get(stretch.passage.keys[stretch.passage.places[number]], [])
        runs = (self._run_from(stretch, number, first) for first in reversed(firsts[-MOST_CANDIDATES:]))
        usable = (run for run in runs if run and (self.homes[run[0].written] is not self.undone or _is_long(run)))
        return max(usable, key=len, default=[])

    def _run_from(self, stretch: Stretch, number: int, first: Written) -> list[Offer]:
        run = []
        their_place = first.place
        for index in range(number, len(stretch.passage.places)):
            place = stretch.passage.places[index]
            line = self.by_place.get((first.passage, their_place))
            if not line or line.is_taken or not stretch.is_open(place) or line.key != stretch.passage.keys[place]:
                break
            run.append(Offer(stretch, place, line))
            their_place = first.passage.following.get(their_place, -1)
        return run


def _length(lines: Iterable[Written]) -> int:
    return sum(len(line.key) for line in lines)


def _match_moved(target: Target, leftovers: Leftovers) -> None:
    """A short run from a file outside the change may be an older commit's, so most of that file must fit."""
    by_home: dict[int, list[Offer]] = defaultdict(list)
    repeats = set(target.file.repeats)
    for stretch in target.stretches:
        number = 0
        while number < len(stretch.passage.places):
            run = leftovers.longest_run(stretch, number)
            number += len(run) or 1
            if all(stretch.numbers[offer.place] in repeats for offer in run):
                continue
            lines = [offer.written for offer in run]
            is_moved = leftovers.gone.issuperset(lines) and _length(lines) >= MOVED_LENGTH * (1 if lines[1:] else 2)
            is_sure = is_moved or _is_long(run)
            for offer in run:
                if is_sure:
                    stretch.take(offer.place, offer.written)
                by_home[id(leftovers.homes[offer.written])].append(offer)
    by_home.pop(id(leftovers.undone), None)
    for home, offers in by_home.items():
        found = {offer.written for offer in offers}
        is_whole = 1 < len(found) == leftovers.sizes[home] and not target.file.old_mode
        is_most = 2 * len(found) > leftovers.sizes[home] and len(found) >= COPIED_LINES
        if is_whole or (is_most and _length(found) >= COPIED_LENGTH):
            for offer in offers:
                if offer.is_free:
                    offer.stretch.take(offer.place, offer.written)


def _is_long(run: Sequence[Offer]) -> bool:
    return len(run) >= LONG_RUN_LINES and _length(offer.written for offer in run) >= LONG_RUN_LENGTH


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
    files, undone = replay(activities)
    others = _share_out(files, targets, workspaces)
    for target in targets:
        if target.written:
            _match_lines(target)
            _match_substitutions(target)
            _match_reflowed(target)
    leftovers = Leftovers(targets, others, undone)
    for target in targets:
        _match_moved(target, leftovers)
        for stretch in target.stretches:
            _match_fillers(stretch)
    return [_ranges(target) for target in targets]


def untraced(change: Change) -> list[list[Range]]:
    return [_ranges(Target(file, list(map(Stretch, file.hunks)), set())) for file in change.files]
