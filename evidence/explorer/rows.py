"""One piece of a timeline, ready for its template."""

import bisect
import hashlib
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TypeVar

from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from apeportal.core.text import printable, storable
from apeportal.web.templatetags.portal import visible
from apeportal.workspaces.models import Workspace
from evidence.explorer.blocks import ADDED, LONGEST_NAME, LONGEST_SUMMARY, REMOVED, Block, blocks_of, summary_of
from evidence.explorer.timeline import Choice, Timeline
from evidence.findings.detection import Detection, detect_secrets, mask_secrets
from evidence.formats.logs.events import Event, EventKind
from evidence.formats.matching import spans
from evidence.records.logs import body
from evidence.records.models import Log, Subject
from evidence.records.selectors import subjects_citing
from evidence.records.sessions import Outline, outlines

NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass
class CommitMark:
    subject: Subject
    # The log of this session that its evidence cites.
    log: Log
    # The last event before it. None if it lies outside this log, or if nothing says where it lies.
    event: int | None = None
    # The cited log is, byte for byte, the beginning of the log that is shown.
    cites_these_bytes: bool = False


def _beginnings(log: Log, snapshots: Sequence[Log]) -> set[Log]:
    """Those snapshots, given shortest first, with which the log begins. Sharing its session id proves nothing."""
    found = {log}
    if shorter := [snapshot for snapshot in snapshots if snapshot.size < log.size]:
        data, hashed, end = memoryview(body(log)), hashlib.sha256(), 0
        for snapshot in shorter:
            hashed.update(data[end : snapshot.size])
            end = snapshot.size
            if hashed.hexdigest() == snapshot.digest:
                found.add(snapshot)
    return found


def _last_event_by(moment: datetime | None, times: Sequence[datetime]) -> int | None:
    if not moment or not times or times[-1] == NEVER or moment < times[0]:
        return None
    return bisect.bisect(times, moment) - 1


def commit_marks(workspace: Workspace, outline: Outline, log: Log, events: Sequence[Event] = ()) -> list[CommitMark]:
    """One for each commit of the session, oldest first. Without `events`, none has a place."""
    citing = subjects_citing(workspace, outline.logs)
    own = outline.recording_of(log)
    beginnings = _beginnings(log, [snapshot for snapshot in own.snapshots if citing[snapshot.pk]]) if events else set()
    # Events without a time take that of the one before, and a clock that jumps back is ignored.
    times = list(itertools.accumulate((event.at or NEVER for event in events), max))
    marks: dict[Subject, CommitMark] = {}
    # Where a commit cites several logs, the last one here places it: a snapshot of this log, or else the latest log.
    others = sorted(set(outline.logs).difference(own.snapshots), key=lambda other: other.ended_at or NEVER)
    for cited in [*others, *own.snapshots]:
        is_own = outline.recording_of(cited) is own
        if not events or (is_own and cited.events > log.events):  # it was made after this snapshot
            event = None
        elif cited in beginnings or (is_own and not cited.ended_at):
            event = min(cited.events, len(events)) - 1
        elif log != own.longest and cited.ended_at and cited.ended_at > times[-1]:
            event = None
        else:
            event = _last_event_by(cited.ended_at, times)
        for subject in citing[cited.pk]:
            marks[subject] = CommitMark(subject, cited, event, cited in beginnings)
    return sorted(marks.values(), key=lambda mark: (mark.subject.ended_at, mark.log.size, mark.subject.pk))


# The characters and lines that are shown at first.
OPENING = {"prose": (4000, 30), "command": (3000, 24), "changes": (4000, 30), "output": (900, 7)}
OTHER_OPENING, BRIEF_OPENING = (2000, 40), (400, 3)
PIECE = (100_000, 2000)
BEFORE_MATCH = 200
LINE = re.compile(r"[^\n]*\n|[^\n]+")
LINE_CLASSES = {ADDED: "added", REMOVED: "removed"}
REDACTION = re.compile(r"\[redacted(?::\w+)?\]", re.IGNORECASE)


Stretch = TypeVar("Stretch", tuple[int, int], Detection)


def _between(stretches: list[Stretch], start: int, end: int) -> list[Stretch]:
    """Those that overlap this part of the text. Each ends with its own start and end."""
    first = bisect.bisect_right(stretches, start, key=lambda stretch: stretch[-1])
    return stretches[first : bisect.bisect_left(stretches, end, key=lambda stretch: stretch[-2])] if start < end else []


@dataclass
class Excerpt:
    block: Block
    address: str  # where more of this block is, with a query string to add to
    term: str = ""
    brief: bool = False

    @cached_property
    def secrets(self) -> list[Detection]:
        return detect_secrets(self.block.text)

    @cached_property
    def matches(self) -> list[tuple[int, int]]:
        return spans(self.block.text, self.term)

    def _end(self, start: int, stop: int, size: tuple[int, int]) -> int:
        """Ends at a line's end where it can, and never just short of `stop`."""
        text, (characters, lines) = self.block.text, size
        taken = text[start : min(start + characters, stop)].split("\n", lines)
        end = start + (len(taken[0]) if len(taken) == 1 else sum(len(line) + 1 for line in taken[:-1]))
        is_nearly_all = stop - start <= characters * 1.2 and text.count("\n", start, stop) <= lines + 2
        return stop if is_nearly_all else end

    def _plain(self, start: int, end: int) -> str:
        pieces = []
        for first, last in _between(self.matches, start, end):
            first, last = max(first, start), min(last, end)
            pieces += [
                visible(self.block.text[start:first]),
                f"<mark>{visible(self.block.text[first:last])}</mark>",
            ]
            start = last
        pieces.append(visible(self.block.text[start:end]))
        return REDACTION.sub(r'<span class="redaction">\g<0></span>', "".join(pieces))

    def _masked(self, start: int, end: int) -> str:
        pieces = []
        for kind, first, last in _between(self.secrets, start, end):
            pieces.append(self._plain(start, max(first, start)))
            if first >= start:
                button = format_html(
                    '<button type="button" class="secret" hx-post="{}&amp;secret={}" hx-target="this"'
                    ' hx-swap="outerHTML" title="Revealing it is recorded in the audit trail">{} hidden</button>',
                    self.address,
                    first,
                    kind,
                )
                pieces.append(button)
            start = min(last, end)
        return "".join([*pieces, self._plain(start, end)])

    def _html(self, start: int, end: int) -> str:
        if self.block.style != "changes":
            return self._masked(start, end)
        text = self.block.text
        return "".join(
            '<span class="line {}">{}</span>'.format(
                LINE_CLASSES.get(text[text.rfind("\n", 0, line.start()) + 1], "kept"), self._masked(*line.span())
            )
            for line in LINE.finditer(text, start, end)
        )

    def _gap(self, start: int, stop: int) -> str:
        if start >= stop:
            return ""
        lines = self.block.text.count("\n", start, stop - 1) + 1
        amount = f"{lines:,} more lines" if lines > 1 else f"{stop - start:,} more characters"
        if hidden := len(_between(self.matches, start, stop)):
            amount += f", with {hidden:,} match{'es' if hidden > 1 else ''}"
        return format_html(
            '<button type="button" class="more" hx-post="{}&amp;start={}&amp;stop={}" hx-target="this"'
            ' hx-swap="outerHTML">Show {}</button>',
            *(self.address, start, stop, amount),
        )

    def piece(self, start: int, stop: int, size: tuple[int, int] = PIECE) -> SafeString:
        stop = min(stop, len(self.block.text))
        end = self._end(start, stop, size)
        return mark_safe(self._html(start, end) + self._gap(end, stop))

    def opening(self) -> SafeString:
        """Its start or, in a search, the place of its first match."""
        text, start = self.block.text, 0
        size = BRIEF_OPENING if self.brief else OPENING.get(self.block.style, OTHER_OPENING)
        if self.matches and (match := self.matches[0])[1] > self._end(0, len(text), size):
            start = max(text.rfind("\n", 0, match[0]) + 1, match[0] - BEFORE_MATCH)
        return mark_safe(self._gap(0, start) + self.piece(start, len(text), size))


ROWS_PER_PIECE, ROWS_BEFORE_LINKED, DEEPEST_SHOWN = 40, 3, 3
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
    masked = printable(mask_secrets(text))
    return masked if len(masked) <= most else masked[: most - 1] + "…"


def _time_taken(call: Event, result: Event) -> str:
    if result.seconds is not None:
        return duration(timedelta(seconds=result.seconds))
    return duration(result.at - call.at) if call.at and result.at and result.at >= call.at else ""


@dataclass
class Part:
    """An event's share of a row."""

    position: int
    event: Event
    excerpts: list[tuple[str, Excerpt]]


class Piece:
    """The chosen rows from `start` to `stop`, or else those around the linked event."""

    def __init__(
        self, log: Log, timeline: Timeline, choice: Choice, start: int | None, stop: int | None, *, whole_page: bool
    ) -> None:
        self.log, self.timeline, self.choice, self.whole_page = log, timeline, choice, whole_page
        self.workspace = Workspace(pk=log.workspace_id)  # enough to scope a query
        self.chosen = timeline.chosen(choice)
        self.linked = None if choice.event is None else timeline.row_of(choice.event)
        self.is_first = start is None and stop is None
        if stop is not None:
            start = max(stop - ROWS_PER_PIECE, 0)
        elif start is None:
            place = self.chosen.index(self.linked) if self.linked in self.chosen else 0
            start = place - ROWS_BEFORE_LINKED if place > ROWS_PER_PIECE // 2 else 0
        self.start, self.stop = start, min(start + ROWS_PER_PIECE if stop is None else stop, len(self.chosen))
        self.earlier = start if self.is_first or stop is not None else 0
        self.later = len(self.chosen) - self.stop if stop is None else 0
        self.address = reverse("timeline-text", args=[log.digest])
        self.tool, self.left_out = shortened(choice.tool), len(timeline.rows) - len(self.chosen)

    @property
    def values(self) -> str:
        """What further requests from this piece repeat. They are posted, so that a search term is in no URL."""
        choice = self.choice
        return json.dumps(
            {"kind": choice.kind, "tool": self.tool, "q": choice.term, "linked": choice.event}
            | {"whole_page": "1" * self.whole_page}
        )

    def _part(self, position: int) -> Part:
        event = self.timeline.events[position]
        brief = event.kind in (EventKind.CONTEXT, EventKind.NOTICE, EventKind.THOUGHT) or event.inherited
        excerpts = [
            (
                shortened(block.title, 2 * LONGEST_SUMMARY),
                Excerpt(block, f"{self.address}?event={position}&block={number}", self.choice.term, brief),
            )
            for number, block in enumerate(blocks_of(event))
        ]
        return Part(position, event, excerpts)

    @cached_property
    def outline(self) -> Outline:
        return outlines(self.workspace, [self.log])[self.log.pk]

    @cached_property
    def marks(self) -> list[CommitMark]:
        return commit_marks(self.workspace, self.outline, self.log, self.timeline.events)

    def _marks_by_row(self) -> dict[int, list[CommitMark]]:
        """Each mark follows the last chosen row that came before its commit."""
        rows, found = sorted(self.chosen), defaultdict(list)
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

    def _row(self, number: int, children: dict[int, list[Log]], marks: dict[int, list[CommitMark]]) -> dict:
        timeline, row = self.timeline, self.chosen[number]
        event, parts = timeline.events[row], [self._part(position) for position in timeline.positions(row)]
        is_call, agent_before = event.kind == EventKind.CALL, timeline.events[self.chosen[number - 1]].agent
        return {
            "position": row,
            "event": event,
            "parts": parts,
            "title": shortened(event.tool) or TITLES.get(event.kind, "Tool call" if is_call else event.kind.title()),
            "summary": mask_secrets(summary_of(event)) if is_call else "",
            "label": shortened(event.label) if event.kind not in UNLABELLED or event.label == "rewritten" else "",
            "failed": timeline.failed(row),
            "failure": "denied" if event.reported and event.label == "governanceDecision" else "error",
            "redacted": any(part.event.redacted for part in parts),
            "unanswered": is_call and event.pair is None and not event.reported,
            "took": _time_taken(event, parts[-1].event) if len(parts) > 1 else "",
            "depth": min(timeline.depths[event.agent], DEEPEST_SHOWN),
            "agent": shortened(event.agent) if number == self.start or event.agent != agent_before else "",
            "children": children.get(row, []),
            "marks": marks.get(row, []),
        }

    def rows(self) -> list[dict]:
        children, marks = self._subagents_by_call(), self._marks_by_row()
        return [self._row(number, children, marks) for number in range(self.start, self.stop)]
