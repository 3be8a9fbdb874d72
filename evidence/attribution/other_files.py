"""Matching runs of added lines to what was written to another file, and then moved or copied."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from evidence.attribution.remains import (
    MOST_CANDIDATES,
    Passage,
    Remains,
    Written,
)
from evidence.attribution.targets import Offer, Stretch, Target

# The fewest characters, and lines, by which a run is recognised in another file.
MOVED_LENGTH = 20
COPIED_LENGTH = 60
COPIED_LINES = 3
# Nobody types a run this long by chance, so it is the agent's wherever that wrote it.
LONG_RUN_LENGTH = 120
LONG_RUN_LINES = 5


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


def match_moved(target: Target, leftovers: Leftovers) -> None:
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
            shortest = MOVED_LENGTH if len(lines) > 1 else 2 * MOVED_LENGTH
            is_moved = leftovers.gone.issuperset(lines) and _length(lines) >= shortest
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
