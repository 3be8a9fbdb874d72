"""Opening a log's timeline. A large log's is kept as workings, of which a page reads only the events that it shows."""

import pickle
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from apeportal.core.budget import OverBudget
from evidence.explorer.packing import pack_events, pack_records
from evidence.explorer.timeline import Timeline
from evidence.findings.catalogue import Finding
from evidence.findings.scan import screen_log
from evidence.formats.logs.events import Event
from evidence.formats.logs.readers import read_log
from evidence.records import workings
from evidence.records.facts import FINDINGS
from evidence.records.logs import analyse
from evidence.records.models import Log

LARGEST_READ_AFRESH = 4 * 2**20
PARTS_IN_MEMORY = 16


class _Parts:
    """What `pack` gives for a log. If a part is not kept, or no longer, all are worked out and kept again."""

    def __init__(self, log: Log, pack: Callable[[bytes], dict[str, bytes]]) -> None:
        self.log = log
        self.pack = pack
        self.packed: dict[str, bytes] = {}

    def load(self, name: str) -> Any:
        if (data := self.packed.get(name) or workings.load(self.log, name)) is None:
            self.packed = analyse(self.log, self.pack)
            workings.save(self.log, self.packed)
            data = self.packed[name]
        return pickle.loads(data)


class _Kept(Sequence[Any]):
    """The events or records in those parts."""

    def __init__(self, parts: _Parts, name: str, length: int, in_part: int) -> None:
        self.name = name
        self.in_part = in_part
        self.load = lru_cache(PARTS_IN_MEMORY)(parts.load)
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, position: Any) -> Any:
        part, place = divmod(range(self.length)[position], self.in_part)
        return self.load(f"{self.name} {part}")[place]


def _kept_timeline(log: Log) -> Timeline:
    parts = _Parts(log, pack_events)
    timeline, in_part = parts.load("events")
    timeline.session.events = _Kept(parts, "events", len(timeline.kinds), in_part)
    return timeline


def records_behind(log: Log, events: Sequence[Event], positions: Sequence[int]) -> list[Any]:
    """The records from which these events of the log's timeline were read, each once."""
    if log.size <= LARGEST_READ_AFRESH:
        return list({id(events[position].source): events[position].source for position in positions}.values())
    parts = _Parts(log, pack_records)
    numbers, in_part = parts.load("records")
    records = _Kept(parts, "records", max(numbers) + 1, in_part)
    return [records[number] for number in dict.fromkeys(numbers[position] for position in positions)]


def _findings(log: Log) -> list[Finding] | None:
    if log.over_budget == FINDINGS:
        return None
    is_large = log.size > LARGEST_READ_AFRESH
    if is_large and (kept := workings.load(log, "findings")):
        return pickle.loads(kept)
    try:
        findings = analyse(log, screen_log).findings
    except OverBudget:
        return None
    if is_large:
        workings.save(log, {"findings": pickle.dumps(findings)})
    return findings


def timeline_of(log: Log) -> Timeline:
    timeline = _kept_timeline(log) if log.size > LARGEST_READ_AFRESH else Timeline(analyse(log, read_log))
    timeline.read_findings = lambda: _findings(log)
    return timeline
