"""The parts of one session: which of its logs are snapshots of one file, whose they are, and which tells it best."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from evidence.records.models import Log

Relation = Literal["parent", "child", "same-session"]


@dataclass
class Recording:
    """One file that a harness kept adding to."""

    # Shortest first.
    snapshots: list[Log]

    @property
    def longest(self) -> Log:
        """The longest snapshot that can be read or, if none can, the longest."""
        return max(reversed(self.snapshots), key=lambda log: log.shown_state == Log.State.PRESENT)

    @property
    def is_subagent(self) -> bool:
        """Claude Code's forks name a parent too, and are told apart by their id. Other formats' are not."""
        log = self.snapshots[-1]
        return bool(log.parent_id) and (log.format != "claude-code" or "/" in log.claimed_id)

    @property
    def label(self) -> str:
        log = self.longest
        if self.is_subagent:
            return "Subagent"
        if log.format.endswith("-hooks"):
            return "Hook log"
        if log.format == "otlp":
            return "Telemetry"
        return "Continuation" if log.parent_id else "Transcript"


def recording_key(log: Log) -> tuple[object, ...]:
    """Snapshots of one file have this in common. `uncited.RECORDING` says the same in SQL."""
    return log.claimed_id, log.format, log.started_at


def _tells_it_best(recording: Recording) -> tuple[bool, bool, bool, int]:
    log = recording.longest
    is_transcript = recording.label in ("Transcript", "Continuation")
    is_readable = log.shown_state == Log.State.PRESENT and log.events > 0
    return not recording.is_subagent, is_readable, is_transcript, log.size


class Outline:
    def __init__(self, logs: Iterable[Log]) -> None:
        self.logs = sorted(logs, key=lambda log: (log.size, log.pk))
        snapshots = defaultdict(list)
        for log in self.logs:
            snapshots[recording_key(log)].append(log)
        self._parents = {log.claimed_id: log.parent_id for log in self.logs if log.claimed_id and log.parent_id}
        self._recordings = {key: Recording(members) for key, members in snapshots.items()}
        self.main = max(self._recordings.values(), key=_tells_it_best)

    @property
    def recordings(self) -> list[Recording]:
        """The main one, the agent's other ones, then the subagents' in the order of their start."""

        def place(recording: Recording) -> tuple[object, ...]:
            log = recording.longest
            return recording is not self.main, recording.is_subagent, log.started_at or log.dated_at

        return sorted(self._recordings.values(), key=place)

    def recording_of(self, log: Log) -> Recording:
        return self._recordings[recording_key(log)]

    def _ancestors(self, log: Log) -> set[str]:
        found: set[str] = set()
        parent_id = self._parents.get(log.claimed_id, log.parent_id)
        while parent_id and parent_id not in found:  # logs can name each other as parents
            found.add(parent_id)
            parent_id = self._parents.get(parent_id, "")
        return found

    def relation(self, other: Log, to: Log) -> Relation:
        if other.claimed_id in self._ancestors(to):
            return "parent"
        return "child" if to.claimed_id in self._ancestors(other) else "same-session"
