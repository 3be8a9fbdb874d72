"""One page of a timeline's rows, ready for its template."""

import bisect
import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from django.urls import reverse

from apeportal.core.text import printable, storable
from apeportal.workspaces.models import Workspace
from evidence.explorer.block_text import BlockText
from evidence.explorer.blocks import LONGEST_NAME, LONGEST_SUMMARY, blocks_of, summary_of
from evidence.explorer.commit_marks import CommitMark, commit_marks
from evidence.explorer.timeline import Timeline, TimelineFilter
from evidence.findings.scanner import hide_secrets
from evidence.formats.logs.events import Event, EventKind
from evidence.records.models import Log
from evidence.records.sessions import Outline, outlines

ROWS_PER_PAGE = 40
ROWS_BEFORE_LINKED = 3
DEEPEST_SHOWN = 3
TITLES = {
    EventKind.REPLY: "Agent",
    EventKind.NOTICE: "",
    EventKind.UNKNOWN: "Unknown record",
    EventKind.UNREADABLE: "Unreadable",
}
UNLABELLED = (EventKind.PROMPT, EventKind.REPLY, EventKind.THOUGHT, EventKind.CALL, EventKind.RESULT, EventKind.CONTEXT)


def duration(span: timedelta) -> str:
    seconds = span.total_seconds()
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def shortened(text: str, most: int = LONGEST_NAME) -> str:
    """Log text for a title or a menu: printable, with its secrets masked, and cut to this length."""
    masked = printable(hide_secrets(text))
    return masked if len(masked) <= most else masked[: most - 1] + "…"


def _time_taken(call: Event, result: Event) -> str:
    if result.seconds is not None:
        return duration(timedelta(seconds=result.seconds))
    return duration(result.at - call.at) if call.at and result.at and result.at >= call.at else ""


@dataclass
class RowPart:
    """An event's share of a row."""

    position: int
    event: Event
    excerpts: list[tuple[str, BlockText]]


@dataclass
class TimelineRow:
    """An event or, for a tool call, the call and its result."""

    position: int
    event: Event
    parts: list[RowPart]
    title: str
    summary: str
    label: str
    failed: bool
    # The word for it, if it failed.
    failure: str
    redacted: bool
    unanswered: bool
    took: str
    depth: int
    # Set only where the agent changes.
    agent: str
    # The logs of the subagents that it started.
    children: list[Log]
    marks: list[CommitMark]


class TimelinePage:
    """The chosen rows from `start` to `stop`, or else those around the linked event."""

    def __init__(
        self,
        log: Log,
        timeline: Timeline,
        choice: TimelineFilter,
        start: int | None,
        stop: int | None,
        *,
        whole_page: bool,
    ) -> None:
        self.log = log
        self.timeline = timeline
        self.choice = choice
        self.whole_page = whole_page
        self.workspace = Workspace(pk=log.workspace_id)  # enough to scope a query
        self.chosen = timeline.chosen(choice)
        self.linked = None if choice.event is None else timeline.row_of(choice.event)
        self.is_first = start is None and stop is None
        if stop is not None:
            start = max(stop - ROWS_PER_PAGE, 0)
        elif start is None:
            place = self.chosen.index(self.linked) if self.linked in self.chosen else 0
            start = place - ROWS_BEFORE_LINKED if place > ROWS_PER_PAGE // 2 else 0
        self.start = start
        self.stop = min(start + ROWS_PER_PAGE if stop is None else stop, len(self.chosen))
        # How many more rows can be loaded above and below these.
        self.earlier = start if self.is_first or stop is not None else 0
        self.later = len(self.chosen) - self.stop if stop is None else 0
        self.address = reverse("timeline-text", args=[log.digest])
        self.tool = shortened(choice.tool)
        self.left_out = len(timeline.rows) - len(self.chosen)

    @property
    def values(self) -> str:
        """What further requests from this page repeat. They are posted, so that a search term is in no URL."""
        choice = self.choice
        return json.dumps(
            {
                "kind": choice.kind,
                "tool": self.tool,
                "q": choice.term,
                "linked": choice.event,
                "whole_page": "1" if self.whole_page else "",
            }
        )

    def _part(self, position: int) -> RowPart:
        event = self.timeline.events[position]
        brief = event.kind in (EventKind.CONTEXT, EventKind.NOTICE, EventKind.THOUGHT) or event.inherited
        excerpts = [
            (
                shortened(block.title, 2 * LONGEST_SUMMARY),
                BlockText(block, f"{self.address}?event={position}&block={number}", self.choice.term, brief),
            )
            for number, block in enumerate(blocks_of(event))
        ]
        return RowPart(position, event, excerpts)

    @cached_property
    def outline(self) -> Outline:
        return outlines(self.workspace, [self.log])[self.log.pk]

    @cached_property
    def marks(self) -> list[CommitMark]:
        return commit_marks(self.workspace, self.outline, self.log, self.timeline.times)

    def _marks_by_row(self) -> dict[int, list[CommitMark]]:
        """Each mark follows the last chosen row that came before its commit."""
        rows = sorted(self.chosen)
        found = defaultdict(list)
        for mark in self.marks:
            if mark.event is not None and (before := bisect.bisect(rows, mark.event)):
                found[rows[before - 1]].append(mark)
        return found

    def _subagents_by_call(self) -> dict[int, list[Log]]:
        """The subagents that this log's calls started, and that have logs of their own."""
        session = self.timeline.session
        root = self.log.parent_id if session.agent_id else self.log.claimed_id
        calls = {}
        for agent, call in session.spawns.items():
            calls[storable(agent)] = calls[storable(f"{root}/{agent}")] = call
        found = defaultdict(list)
        for recording in self.outline.recordings:
            child = recording.longest
            if child.parent_id == root and child.claimed_id in calls:
                found[calls[child.claimed_id]].append(child)
        return found

    def _row(self, number: int, children: dict[int, list[Log]], marks: dict[int, list[CommitMark]]) -> TimelineRow:
        timeline = self.timeline
        row = self.chosen[number]
        event = timeline.events[row]
        parts = [self._part(position) for position in timeline.positions(row)]
        is_call = event.kind == EventKind.CALL
        agent_before = timeline.events[self.chosen[max(number - 1, self.start)]].agent
        return TimelineRow(
            position=row,
            event=event,
            parts=parts,
            title=shortened(event.tool) or TITLES.get(event.kind, "Tool call" if is_call else event.kind.title()),
            summary=hide_secrets(summary_of(event)) if is_call else "",
            label=shortened(event.label) if event.kind not in UNLABELLED or event.label == "rewritten" else "",
            failed=row in timeline.failures,
            failure="denied" if event.reported and event.label == "governanceDecision" else "error",
            redacted=any(part.event.redacted for part in parts),
            unanswered=is_call and event.pair is None and not event.reported,
            took=_time_taken(event, parts[-1].event) if len(parts) > 1 else "",
            depth=min(timeline.depths[event.agent], DEEPEST_SHOWN),
            agent=shortened(event.agent) if number == self.start or event.agent != agent_before else "",
            children=children.get(row, []),
            marks=marks.get(row, []),
        )

    def rows(self) -> list[TimelineRow]:
        children = self._subagents_by_call()
        marks = self._marks_by_row()
        return [self._row(number, children, marks) for number in range(self.start, self.stop)]
