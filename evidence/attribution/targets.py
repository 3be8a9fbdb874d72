"""A change's files as tracing works on them: their lines, and what the agents wrote to each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evidence.attribution.remains import (
    MOST_CANDIDATES,
    Origin,
    Passage,
    Remains,
    Written,
)
from evidence.findings.paths import SCRATCH, is_absolute, is_within
from evidence.formats.changes import File, Hunk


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


def share_out(files: dict[str, Remains], targets: Sequence[Target], workspaces: set[str]) -> list[Remains]:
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
