"""Matching a file's added lines to what was written to that file: as they are, edited within, or reflowed."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from evidence.attribution.remains import (
    DISTINCT_LENGTH,
    MOST_CANDIDATES,
    Origin,
    Passage,
    Substitution,
    Written,
    agreement,
)
from evidence.attribution.targets import Offer, Stretch, Target
from evidence.formats.changes import says_something

# The least agreement of a line whose nearest neighbours both fit.
BOTH_SIDES = 4
MOST_SUBSTITUTIONS = 300
LONGEST_SUBSTITUTED = 2000
# A formatter that breaks a line may put brackets around its parts, or continue it.
UNWRAPPED = str.maketrans("", "", "()\\")
OPENING = 4
REDACTION = re.compile(r"\[secret\]|\[?REDACTED\]?|\[redacted\]")
LONGEST_REFLOW = 200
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


def match_lines(target: Target) -> None:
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


def match_substitutions(target: Target) -> None:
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


def match_reflowed(target: Target) -> None:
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
