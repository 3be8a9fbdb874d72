"""What an import took and rejected, and how that is put in words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

MOST_PATHS = 3
MOST_REASONS = 10


@dataclass
class Count:
    new: int = 0
    known: int = 0

    def __add__(self, other: "Count") -> "Count":
        return Count(self.new + other.new, self.known + other.known)

    def __str__(self) -> str:
        return f"{self.new} new, {self.known} known"


@dataclass
class Rejection:
    source: str
    reason: str


def some_of(paths: Sequence[str]) -> str:
    if len(paths) <= MOST_PATHS:
        return ", ".join(paths)
    return f"{len(paths):,} files ({', '.join(paths[:MOST_PATHS])} and {len(paths) - MOST_PATHS:,} more)"


def lines_by_cause(files: Iterable[tuple[str, str, str]], most_apart: int = 1) -> list[str]:
    """Says what happened to files, each given as status, path and reason. More than `most_apart` share one line."""
    sharing = defaultdict(list)
    for status, path, reason in files:
        sharing[status, reason].append(path)
    return [
        f"{status.capitalize()} {name}: {reason}"
        for (status, reason), paths in sharing.items()
        for name in (paths if len(paths) <= most_apart else [some_of(paths)])
    ]


@dataclass
class PartlyRead:
    """A log that was stored, though its reader could not make out all of it."""

    source: str
    unreadable_records: int
    unknown_records: int


@dataclass
class Tally:
    """What an import took and rejected. Its fields are the JSON that commands print."""

    evidence: Count = field(default_factory=Count)
    logs: Count = field(default_factory=Count)
    rejected: list[Rejection] = field(default_factory=list)
    changes: Count = field(default_factory=Count)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.evidence + other.evidence,
            self.logs + other.logs,
            self.rejected + other.rejected,
            self.changes + other.changes,
        )

    def __str__(self) -> str:
        reasons = lines_by_cause(("rejected", file.source, file.reason) for file in self.rejected)
        lines = reasons[:MOST_REASONS]
        if len(reasons) > MOST_REASONS:
            lines.append(f"There are {len(reasons) - MOST_REASONS:,} more reasons. --json lists them all.")
        changes = f" Changes: {self.changes}." if self.changes != Count() else ""
        lines.append(f"Evidence: {self.evidence}. Logs: {self.logs}.{changes} Rejected: {len(self.rejected)}.")
        return "\n".join(lines)
