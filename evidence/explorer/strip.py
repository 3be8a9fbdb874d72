"""A whole timeline drawn small, as one strip."""

from collections import defaultdict
from dataclasses import dataclass

from evidence.explorer.timeline import Timeline
from evidence.formats.logs.events import EventKind

COLUMNS = 160
# Each lane's top and height. Findings and errors stand above the conversation.
LANES = {"finding": (0, 7), "error": (8, 7), "prompt": (17, 19), "reply": (23, 13), "call": (28, 8), "other": (33, 3)}
LANE_OF = {EventKind.PROMPT: "prompt", EventKind.REPLY: "reply", EventKind.CALL: "call", EventKind.RESULT: "call"}


@dataclass
class Strip:
    """The whole timeline in miniature: an SVG path for each lane."""

    width: int
    paths: dict[str, str]
    # For each column, the row that a click on it opens: the first of its highest lane.
    targets: list[int]


def strip_of(timeline: Timeline) -> Strip:
    marked = {timeline.row_of(finding.event) for finding in timeline.findings}
    wanted = {*timeline.spoken, *marked}
    rows = [row for row in timeline.rows if row in wanted]
    width = min(len(rows), COLUMNS)
    columns: list[dict[str, int]] = [{} for _ in range(width)]
    for number, row in enumerate(rows):
        column = columns[number * width // len(rows)]
        kind = timeline.kinds[row]
        column.setdefault(LANE_OF.get(kind, "other"), row)
        if row in timeline.failures or kind == EventKind.UNREADABLE:
            column.setdefault("error", row)
        if row in marked:
            column.setdefault("finding", row)
    paths: dict[str, str] = defaultdict(str)
    for lane, (top, height) in LANES.items():
        for x, column in enumerate(columns):
            if lane in column:
                paths[lane] += f"M{x}.1 {top}h.8v{height}h-.8z"
    return Strip(width, dict(paths), [next(column[lane] for lane in LANES if lane in column) for column in columns])
