"""The lines that the logs' writes left in each file, and which event wrote each."""

import itertools
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evidence.attribution.activity import Activity, Piece
from evidence.findings.writes import WriteKind
from evidence.formats.changes import key_of, says_something
from evidence.formats.values import EARLIEST

# A shorter line says too little to be recognised away from its neighbours.
DISTINCT_LENGTH = 12
# How many writes of the same line are compared with a place. It keeps the work linear.
MOST_CANDIDATES = 64


class Origin(NamedTuple):
    """An event, with its log as a position among those that were given."""

    log: int
    event: int


class Passage:
    """Consecutive lines. Each one that says something knows the two such lines on either side."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = lines
        self.keys = [key_of(line) for line in lines]
        self.places = [place for place, key in enumerate(self.keys) if says_something(key)]
        # The places that a write changed. What follows the last line feed is no line.
        self.changed = range(len(lines) if lines and lines[-1] else len(lines) - 1)
        padded = ["", "", *(self.keys[place] for place in self.places), "", ""]
        self.around = {place: (*padded[n : n + 2], *padded[n + 3 : n + 5]) for n, place in enumerate(self.places)}
        # For each of those lines, the place of the next.
        self.following = dict(itertools.pairwise(self.places))


def agreement(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    """How alike two lines' surroundings are, from 0 to 6."""
    score = 0
    for near, far in ((1, 0), (2, 3)):
        if one[near] and one[near] == other[near]:
            score += 3 if one[far] == other[far] else 2
        elif (one[near] and one[near] == other[far]) or (one[far] and one[far] in (other[near], other[far])):
            score += 1
    return score


@dataclass(slots=True, eq=False)
class Written:
    """A line that an event wrote."""

    origin: Origin
    passage: Passage
    place: int
    # The line was there before, and only its spacing or punctuation is the event's.
    is_restyled: bool = False
    # A line of the change has been traced to it.
    is_taken: bool = False

    @property
    def key(self) -> str:
        return self.passage.keys[self.place]

    @property
    def around(self) -> tuple[str, ...]:
        return self.passage.around[self.place]


class Substitution(NamedTuple):
    """An edit that may begin or end inside a line, as the keys of its lines."""

    origin: Origin
    old: list[str]
    new: list[str]


@dataclass
class Remains:
    """What the agents left in one file."""

    # By key, oldest first.
    lines: dict[str, list[Written]] = field(default_factory=lambda: defaultdict(list))
    substitutions: list[Substitution] = field(default_factory=list)

    def __iter__(self) -> Iterator[Written]:
        for same in self.lines.values():
            yield from same

    def add_copies(self, other: "Remains") -> None:
        for line in list(other):
            self.lines[line.key].append(Written(line.origin, line.passage, line.place, line.is_restyled))
        self.substitutions += other.substitutions

    def remove(self, key: str, around: tuple[str, ...], undone: "Remains") -> None:
        """Moves the line to `undone`, unless the agents' lines of that text stand elsewhere."""
        if same := self.lines.get(key):
            best = max(reversed(same[-MOST_CANDIDATES:]), key=lambda line: agreement(line.around, around))
            if agreement(best.around, around) or not any(around) or len(key) >= 2 * DISTINCT_LENGTH:
                del same[same.index(best, max(len(same) - MOST_CANDIDATES, 0))]
                undone.lines[key].append(best)


def _pair_up(old: Passage, new: Passage) -> dict[int, int]:
    """For each line of `new` that `old` has too, its place there. Repeated lines go by their neighbours."""
    pairs: dict[int, int] = {}
    paired: set[int] = set()
    for sides in ((1, 2), (1,), (2,), ()):
        spare = defaultdict(list)
        for place in reversed(old.places):
            if place not in paired:
                spare[old.keys[place], *(old.around[place][side] for side in sides)].append(place)
        for place in new.places:
            if place not in pairs and (same := spare.get((new.keys[place], *(new.around[place][s] for s in sides)))):
                pairs[place] = same.pop()
                paired.add(pairs[place])
    return pairs


def _shared_start(one: Iterable[str], other: Iterable[str]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _carry_over(remains: Remains, new: Passage, undone: Remains) -> set[int]:
    """A file is written out again. The lines that the agents had in it stay with their events. Returns their places."""
    places = defaultdict(list)
    for place in new.places:
        places[new.keys[place]].append(place)
    earlier, remains.lines = remains.lines, defaultdict(list)
    carried = set()
    for key, lines in earlier.items():
        homes = places[key]
        fits = [
            (agreement(line.around, new.around[place]), number, place)
            for number, line in enumerate(lines)
            for place in homes[max(number - MOST_CANDIDATES, 0) : number + MOST_CANDIDATES]
        ]
        left = dict(enumerate(lines))
        for score, number, place in sorted(fits, key=lambda fit: -fit[0]):
            if number in left and place not in carried and (score or len(homes) == 1):
                line = left.pop(number)
                remains.lines[key].append(Written(line.origin, new, place, line.is_restyled))
                carried.add(place)
        undone.lines[key] += left.values()
    return carried


def _write(remains: Remains, piece: Piece, origin: Origin, undone: Remains) -> None:
    old, new = Passage(piece.old.split("\n")), Passage(piece.new.split("\n"))
    kept = _pair_up(old, new)
    carried = _carry_over(remains, new, undone) if piece.kind == WriteKind.WRITE else set()
    if piece.kind == WriteKind.EDIT:
        start = _shared_start(old.keys, new.keys)
        end = len(new.keys) - _shared_start(reversed(old.keys[start:]), reversed(new.keys[start:]))
        new.changed = range(start, min(end, new.changed.stop))
        for place in sorted(set(old.places).difference(kept.values())):
            remains.remove(old.keys[place], old.around[place], undone)
    # A script repeats the lines by which it finds its place.
    anchors = Counter(new.keys) if piece.is_scripted else Counter()
    for place in new.places:
        key = new.keys[place]
        if place in carried or anchors[key] > 1:
            continue
        if place not in kept or old.lines[kept[place]].rstrip() != new.lines[place].rstrip():
            remains.lines[key].append(Written(origin, new, place, is_restyled=place in kept))
    if piece.is_ragged and any(old.keys):
        remains.substitutions.append(Substitution(origin, old.keys, new.keys))


def _transfer(files: dict[str, Remains], piece: Piece, undone: Remains) -> None:
    """Moves, copies or deletes a file, or a folder."""
    source = piece.path if piece.kind == WriteKind.DELETE else piece.origin
    is_file = source in files or posixpath.splitext(source)[1]
    for path in [source] if is_file else [path for path in files if path.startswith(source + "/")]:
        remains = files.get(path) if piece.kind == WriteKind.TOUCH else files.pop(path, None)
        if remains and piece.kind == WriteKind.DELETE:
            undone.add_copies(remains)
        elif remains:
            files[piece.path + path[len(source) :]] = copy = Remains()
            copy.add_copies(remains)


def _in_order(activities: Sequence[Activity]) -> Iterator[tuple[Origin, Piece]]:
    """The writes of all logs by time. One that several logs record, such as a hook log and a transcript, comes once."""
    timed = []
    known: set[tuple[bytes, int]] = set()
    for number, activity in enumerate(activities):
        at = EARLIEST
        repeats: Counter[bytes] = Counter()
        for piece in activity.pieces:
            at = max(at, piece.at or at)
            repeats[piece.identity] += 1
            if (occurrence := (piece.identity, repeats[piece.identity])) not in known:
                known.add(occurrence)
                timed.append((at, Origin(number, piece.event), piece))
    return ((origin, piece) for _, origin, piece in sorted(timed, key=lambda entry: entry[:2]))


def remains_of(activities: Sequence[Activity]) -> tuple[dict[str, Remains], Remains]:
    """What is left by path, and the lines that were written and removed again. A log can outlast its commit."""
    undone = Remains()
    files: dict[str, Remains] = defaultdict(Remains)
    for origin, piece in _in_order(activities):
        if piece.kind in (WriteKind.MOVE, WriteKind.TOUCH, WriteKind.DELETE):
            _transfer(files, piece, undone)
        else:
            _write(files[piece.path], piece, origin, undone)
    return dict(files), undone
