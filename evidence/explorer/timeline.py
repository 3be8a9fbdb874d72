"""A session as rows: each call with its result, and each subagent's turns under the call that started it."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from evidence.explorer.blocks import blocks_of, summary_of
from evidence.findings.catalogue import Finding
from evidence.formats.logs.captions import caption_of
from evidence.formats.logs.events import Event, EventKind, ParsedLog
from evidence.formats.matching import fold

NEVER = datetime.min.replace(tzinfo=UTC).timestamp()
KINDS = {
    "conversation": ("Prompts and replies", (EventKind.PROMPT, EventKind.REPLY)),
    "prompt": ("Prompts", (EventKind.PROMPT,)),
    "reply": ("Replies", (EventKind.REPLY,)),
    "thought": ("Thoughts", (EventKind.THOUGHT,)),
    "call": ("Tool calls", (EventKind.CALL, EventKind.RESULT)),
    "context": ("Context", (EventKind.CONTEXT,)),
    "notice": ("Bookkeeping", (EventKind.NOTICE,)),
    "unknown": ("Unknown records", (EventKind.UNKNOWN,)),
    "unreadable": ("Unreadable parts", (EventKind.UNREADABLE,)),
}


@dataclass
class TimelineFilter:
    """What the reader asked to see. `kind` may also be error, finding or all."""

    kind: str = ""
    tool: str = ""
    term: str = ""
    event: int | None = None

    @property
    def narrows(self) -> bool:
        return bool(self.kind not in ("", "all") or self.tool or self.term)


def is_quiet(event: Event) -> bool:
    """Bookkeeping with nothing to say, an empty reply, or a thought whose text the harness withheld."""
    if event.kind not in (EventKind.NOTICE, EventKind.THOUGHT, EventKind.REPLY):
        return False
    return (not event.text or event.text.isspace()) and not (event.images or event.is_error or event.redacted)


class Timeline:
    """A row is named by the position of its first event.

    What a page needs of every event is noted at the start. After that, only a search reads events that are not shown.
    """

    def __init__(self, session: ParsedLog) -> None:
        # Called only if they are needed. It returns None if they are not to be had.
        self.read_findings: Callable[[], list[Finding] | None] = list
        self.session = session
        events = session.events
        self.caption = caption_of(session)
        self.is_reported = any(event.reported for event in events)
        # These three have an entry for each event.
        self.kinds = [event.kind for event in events]
        self.tools = [event.tool for event in events]
        # In seconds. Events without a time take that of the one before, and a clock that jumps back is ignored.
        self.times = list(itertools.accumulate((event.at.timestamp() if event.at else NEVER for event in events), max))
        self.depths: dict[str, int] = {"": 0}
        self.rows = list(self._nested())
        # The rows that are shown unless all are asked for.
        self.spoken = [row for row in self.rows if not is_quiet(events[row])] or self.rows
        self.failures = {row for row in self.rows if any(events[at].is_error for at in self.positions(row))}

    @property
    def events(self) -> list[Event]:
        return self.session.events

    def _nested(self) -> Iterator[int]:
        """The rows in the order in which they are shown. It fills in `depths` as it goes."""
        by_agent: dict[str, list[int]] = defaultdict(list)
        for position, event in enumerate(self.events):
            if event.kind != EventKind.RESULT or event.pair is None:
                by_agent[event.agent].append(position)
        started_at = defaultdict(list)
        own = by_agent.pop("", [])
        for agent, positions in by_agent.items():
            call = self.session.spawns.get(agent, len(self.events))
            if call < positions[0]:
                started_at[call].append(agent)
            else:  # no call is known, so it goes after the session's last row before it
                before = bisect.bisect(own, positions[0])
                started_at[own[before - 1] if before else -1].append(agent)
        pending = [(position, 0) for position in reversed([-1, *own])]
        while pending:
            position, depth = pending.pop()
            if position >= 0:
                yield position
            for agent in reversed(started_at.get(position, ())):
                self.depths[agent] = depth + 1
                pending += [(below, depth + 1) for below in reversed(by_agent[agent])]

    def row_of(self, position: int) -> int:
        pair = self.events[position].pair if self.kinds[position] == EventKind.RESULT else None
        return position if pair is None else pair

    def positions(self, row: int) -> tuple[int, ...]:
        pair = self.events[row].pair
        return (row,) if pair is None else (row, pair)

    @cached_property
    def screened(self) -> list[Finding] | None:
        return self.read_findings()

    @cached_property
    def findings(self) -> list[Finding]:
        return [finding for finding in self.screened or () if 0 <= finding.event < len(self.events)]

    def _contains(self, row: int, folded_term: str) -> bool:
        for event in (self.events[position] for position in self.positions(row)):
            texts = [event.tool, summary_of(event)]
            for block in blocks_of(event):
                texts += [block.title, block.text]
            if any(folded_term in fold(text) for text in texts):
                return True
        return False

    def chosen(self, choice: TimelineFilter) -> list[int]:
        rows = self.rows
        if not choice.narrows and choice.kind != "all":
            wanted = {*self.spoken, None if choice.event is None else self.row_of(choice.event)}
            return [row for row in rows if row in wanted]
        if choice.kind in KINDS:
            rows = [row for row in rows if self.kinds[row] in KINDS[choice.kind][1]]
        elif choice.kind == "error":
            rows = [row for row in rows if row in self.failures]
        elif choice.kind == "finding":
            marked = {self.row_of(finding.event) for finding in self.findings}
            rows = [row for row in rows if row in marked]
        if choice.tool:
            rows = [row for row in rows if self.tools[row] == choice.tool]
        if term := fold(choice.term):
            rows = [row for row in rows if self._contains(row, term)]
        return rows

    def kind_counts(self) -> list[tuple[str, str, int]]:
        """The kinds that occur, each with its label and number of rows."""
        counts = Counter(self.kinds[row] for row in self.rows)
        found = [(name, label, sum(counts[kind] for kind in kinds)) for name, (label, kinds) in KINDS.items()]
        return [kind for kind in (*found, ("error", "Errors", len(self.failures))) if kind[2]]

    def tool_counts(self) -> list[tuple[str, int]]:
        return sorted(Counter(tool for row in self.rows if (tool := self.tools[row])).items())
