"""What stands above a diff: what was asked, and which tests ran and how they ended."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from evidence.attribution.activity import Activity
from evidence.attribution.remains import Origin
from evidence.attribution.selectors import Authorship
from evidence.explorer.rows import shortened
from evidence.formats.logs.captions import LONGEST_CAPTION
from evidence.formats.values import EARLIEST
from evidence.records.models import Log

LONGEST_COMMAND = 120
MOST_LISTED = 50
OUTCOMES = {True: ("passed", "good"), False: ("failed", "bad"), None: ("no outcome", "quiet")}


class Asked(NamedTuple):
    log: Log
    event: int
    words: str


@dataclass
class TestRuns:
    """The runs of one command, of which the last counts."""

    command: str
    log: Log
    event: int
    at: datetime
    passed: bool | None
    failures_before: int = 0
    # Some of the change's lines were written after it.
    is_outdated: bool = False

    @property
    def outcome(self) -> tuple[str, str]:
        return OUTCOMES[self.passed]


class Summary:
    def __init__(self, found: Authorship) -> None:
        self.found = found
        self.origins = {origin for _, ranges in found.files for *_, origin in ranges if origin}

    def _logs(self) -> Iterator[tuple[int, Log, Activity]]:
        for number, (log, activity) in enumerate(zip(self.found.logs, self.found.activities, strict=True)):
            yield number, log, activity

    @cached_property
    def behind(self) -> list[tuple[Asked, list[int]]]:
        """Each prompt that led to lines of the change, with the events that wrote them."""
        found = []
        for number, log, activity in self._logs():
            events: dict[int, list[int]] = {}
            for event, position in activity.prompted_by.items():
                if Origin(number, event) in self.origins:
                    events.setdefault(position, []).append(event)
            for prompt in activity.prompts:
                if prompt.event in events:
                    found.append(
                        (Asked(log, prompt.event, shortened(prompt.words, LONGEST_CAPTION + 1)), events[prompt.event])
                    )
        return found

    @cached_property
    def asked(self) -> list[Asked]:
        """Each session's first prompt, and those behind the lines. A subagent's come from its parent, not a person."""
        behind = {(asked.log, asked.event) for asked, _ in self.behind}
        people = [(log, activity) for _, log, activity in self._logs() if "/" not in log.claimed_id]
        found: dict[str, Asked] = {}
        for log, activity in people or [(log, activity) for _, log, activity in self._logs()]:
            for index, prompt in enumerate(activity.prompts):
                if (not index or (log, prompt.event) in behind) and len(found) < MOST_LISTED:
                    words = shortened(prompt.words, LONGEST_CAPTION + 1)
                    found.setdefault(words, Asked(log, prompt.event, words))
        return list(found.values())

    def _is_outdated(self, runs: TestRuns) -> bool:
        for number, log, activity in self._logs():
            for piece in activity.pieces:
                if Origin(number, piece.event) in self.origins:
                    is_later = (
                        piece.event > runs.event if log == runs.log else EARLIEST < runs.at < (piece.at or EARLIEST)
                    )
                    if is_later:
                        return True
        return False

    @cached_property
    def tests(self) -> list[TestRuns]:
        """The latest first. Where two logs record one agent, only the first that shows any run is read."""
        every = []
        agents = set()
        for _, log, activity in self._logs():
            if activity.runs and (log.claimed_id or log.digest) not in agents:
                agents.add(log.claimed_id or log.digest)
                every += [(at or EARLIEST, log, run) for at, run in activity.runs]
        found: dict[str, TestRuns] = {}
        for at, log, run in sorted(every, key=lambda entry: entry[0]):
            before = found.pop(run.command, None)
            failures = before.failures_before + (before.passed is False) if before else 0
            found[run.command] = TestRuns(run.command, log, run.event, at, run.passed, failures)
        latest = list(reversed(found.values()))[:MOST_LISTED]
        for runs in latest:
            runs.command = shortened(" ".join(runs.command.split()), LONGEST_COMMAND)
            runs.is_outdated = self._is_outdated(runs)
        return latest
