"""An execution's events beside those of its variant."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from evidence.runtime.events import Event, EventType

# Aligning two executions takes quadratic time at worst.
MOST_COMPARED = 2000
# These differ on every run, so they are shown but make no event count as changed.
TIMINGS = ("_ms", "_seconds", "_at")


@dataclass
class Pair:
    """An event of the source beside the same step of the variant. Either may lack it."""

    source: Event | None
    variant: Event | None

    @property
    def sides(self) -> tuple[Event | None, Event | None]:
        return self.source, self.variant

    @property
    def differing(self) -> set[str]:
        if not (self.source and self.variant):
            return set()
        before = self.source.details
        after = self.variant.details
        return {name for name in before | after if before.get(name) != after.get(name) and not name.endswith(TIMINGS)}

    @property
    def change(self) -> str:
        if self.source and self.variant:
            return "changed" if self.differing else "same"
        return "removed" if self.source else "added"


def _step(event: Event) -> tuple[str, str]:
    """Two events are the same step if they agree in this."""
    return event.type, event.attribute("name" if event.type == EventType.EVALUATION else "tool")


def compare(source: Sequence[Event], variant: Sequence[Event]) -> Iterator[Pair]:
    """Aligns the events of an execution with those of its variant."""
    source = source[:MOST_COMPARED]
    variant = variant[:MOST_COMPARED]
    matcher = SequenceMatcher(None, list(map(_step, source)), list(map(_step, variant)), autojunk=False)
    for how, start, end, variant_start, variant_end in matcher.get_opcodes():
        before = source[start:end]
        after = variant[variant_start:variant_end]
        if how == "equal":
            yield from itertools.starmap(Pair, zip(before, after, strict=True))
        else:
            yield from (Pair(event, None) for event in before)
            yield from (Pair(None, event) for event in after)
