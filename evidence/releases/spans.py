"""Sets of whole numbers that lie mostly in runs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence


class Spans:
    """`bounds` ascends, and gives each run's first number and then the number after its last."""

    __slots__ = ("bounds",)

    def __init__(self, bounds: Sequence[int] = ()) -> None:
        self.bounds = bounds

    @classmethod
    def joining(cls, runs: Iterable[tuple[int, int]]) -> "Spans":
        bounds: list[int] = []
        for start, end in sorted(runs):
            if bounds and start <= bounds[-1]:
                bounds[-1] = max(bounds[-1], end)
            else:
                bounds += (start, end)
        return cls(bounds)

    def runs(self) -> Iterator[tuple[int, int]]:
        return zip(self.bounds[::2], self.bounds[1::2], strict=True)

    def __contains__(self, number: int) -> bool:
        return bisect_right(self.bounds, number) % 2 == 1

    def __len__(self) -> int:
        return sum(self.bounds[1::2]) - sum(self.bounds[::2])

    def __or__(self, other: "Spans") -> "Spans":
        return Spans.joining([*self.runs(), *other.runs()])

    def __sub__(self, other: "Spans") -> "Spans":
        bounds: list[int] = []
        for edge in sorted({*self.bounds, *other.bounds}):
            if (edge in self and edge not in other) != (len(bounds) % 2 == 1):
                bounds.append(edge)
        return Spans(bounds)

    def among(self, numbers: Sequence[int]) -> int:
        """Which of these sorted numbers it has, as a bit for each place in the list."""
        bits = 0
        for bound in self.bounds:  # each flips all that lie below it
            bits ^= (1 << bisect_left(numbers, bound)) - 1
        return bits
