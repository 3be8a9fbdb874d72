"""What the database keeps from reading a log. This needs no Django, so it runs in helper processes."""

from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from evidence.findings.names import as_id, is_label, without_text
from evidence.formats.components import Component
from evidence.formats.logs.captions import caption_of
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.readers import read_log

if TYPE_CHECKING:  # the rules are slow to load
    from evidence.findings.scan import Screened, Screener

LONGEST_ID = 300
# Some logs state their own totals, and a column has to hold them.
MOST_COUNTED = 2**31 - 1
# The stages at which a log can go over its budget.
PARSING = "parsing"
FINDINGS = "findings"
DETECTION = "detection"
# The findings of a log that is larger, or takes more processor time, are left to a task of their own.
LARGEST_QUICK = 16 * 2**20
QUICK_SECONDS = 0.5


class LogFacts(msgspec.Struct):
    """All that the database keeps from reading a log. Only the caption is text, and it is kept encrypted."""

    size: int
    format: str
    claimed_id: str
    parent_id: str
    repository: str
    owner: str
    started_at: datetime | None
    ended_at: datetime | None
    events: int
    tool_calls: int
    unreadable_records: int
    unknown_records: int
    collector_version: str
    tokens: int
    names_left_out: int
    # Each with the position of the first event that shows it.
    components: dict[Component, int]
    over_budget: str = ""
    caption: str = ""


def facts_of(log: ParsedLog, size: int) -> LogFacts:
    """Sums up a parsed log. A name that is really other text, such as a whole command, is left out and counted."""
    components: dict[Component, int] = {}
    left_out = 0
    for component, position in log.components.items():
        kept = without_text(component)
        components.setdefault(kept, position)
        if kept != component:
            left_out += 1
    repository = log.repository
    if not is_label(repository):
        repository = ""
        left_out += 1
    owner = log.owner.strip()
    if not is_label(owner):
        owner = ""
        left_out += 1
    started_at, ended_at = log.period
    return LogFacts(
        size=size,
        format=log.format,
        claimed_id=as_id(log.session_id),
        parent_id=as_id(log.parent_id),
        repository=repository,
        owner=owner,
        started_at=started_at,
        ended_at=ended_at,
        events=len(log.events),
        tool_calls=min(log.tool_calls, MOST_COUNTED),
        unreadable_records=log.unreadable_records,
        unknown_records=min(log.unknown_records, MOST_COUNTED),
        collector_version=log.collector_version,
        tokens=min(log.tokens, 2**62),
        names_left_out=left_out,
        components=components,
        caption=caption_of(log),
    )


def read_facts(data: bytes) -> LogFacts:
    """Parses a log's content and sums it up. Run it within a budget."""
    return facts_of(read_log(data), len(data))


def facts_and_findings(data: bytes, earlier: "Screener") -> tuple[LogFacts, "Screened"]:
    """As `read_facts` and `screen_log`, from one parsing."""
    log, screened = earlier.read_and_screen(data)
    return facts_of(log, len(data)), screened
