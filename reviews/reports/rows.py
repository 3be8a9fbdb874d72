"""The rows of a report. The JSON, the workbook and the PDF all show these, and every total is counted from them."""

from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum
from typing import Any, NamedTuple, get_args, get_type_hints

from django.db.models import Q

from reviews.reports.spools import Spool


def utc(at: datetime | None) -> str:
    return at.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z") if at else ""


def hours(start: datetime | None, end: datetime | None) -> float | None:
    return round((end - start).total_seconds() / 3600, 2) if start and end and start <= end else None


class Process(NamedTuple):
    statement: str
    subjects: str
    process_type: str
    result: str
    owner: str
    reviewers: str
    started: str
    ended: str
    logs: int
    signed_by: str


class Uncounted(NamedTuple):
    """A process statement that is unverified or has no end."""

    statement: str
    subjects: str
    why: str
    process_type: str
    owner: str
    ended: str
    received: str


class SessionLog(NamedTuple):
    """One log of a session."""

    log: str
    state: str
    restricted: bool
    statements: str
    format: str
    started: str
    ended: str
    events: int
    tool_calls: int
    unreadable_records: int
    # The logs of one session have the same number.
    session: int
    # Whether verified evidence cites any log of that session.
    session_cited: bool
    # Those of its calls that no earlier row of this table has: snapshots and hook logs repeat a transcript's.
    new_tool_calls: int = 0


class Day(NamedTuple):
    day: str
    processes: int
    first_start: str
    last_end: str
    hours: float


class UsedComponent(NamedTuple):
    kind: str
    name: str
    versions: str
    processes: int
    first: str
    last: str


class HumanReview(StrEnum):
    SIGNED = "signed decision"
    DERIVED = "derived approval"
    NAMED = "reviewer named"
    SELF = "self-reviewed"
    NOBODY = "nobody"
    NO_AGENT = "no agent session"


class Change(NamedTuple):
    """A commit, with its verdict and how a person reviewed it."""

    subject: str
    repository: str
    title: str
    owner: str
    ended: str
    verdict: str
    observe_mode: bool
    rules: str
    escalated: bool
    review: str
    human_review: str


class Decision(NamedTuple):
    """A sign-off, or an emergency exception."""

    subject: str
    decision: str
    reviewer: str
    email: str
    assigned_overseer: bool | None
    escalated: str
    decided: str
    hours: float | None
    reason: str
    statement: str


class Reviewer(NamedTuple):
    reviewer: str
    email: str
    assigned_overseer: bool | None
    approved: int
    rejected: int
    median_hours: float | None


class RetentionRule(NamedTuple):
    repository: str
    process_type: str
    months: int
    since: str
    until: str
    set_by: str
    removes_copies: bool


class Hold(NamedTuple):
    hold: int
    covers: str
    placed_by: str
    placed: str
    released: str


class Deletion(NamedTuple):
    log: str
    how: str
    deleted: str
    under_six_months: bool | None
    ground: str
    approved_by: str
    record: str


class Incident(NamedTuple):
    incident: int
    title: str
    state: str
    aware: str
    closed: str
    subjects_in_scope: int
    reported: str
    conclusion: str


class Triage(NamedTuple):
    subject: str
    log: str
    status: str
    decision: str = ""
    decided_by: str = ""
    decided: str = ""
    note: str = ""


class PolicyChange(NamedTuple):
    entry: int
    time: str
    actor: str
    action: str
    target: str
    details: str


class Covered(StrEnum):
    YES = "verified evidence"
    NO_AGENT = "no agent session"
    UNVERIFIED = "unverified evidence only"
    AMBIGUOUS = "ambiguous id"
    NO = "no evidence"
    OUTSIDE = "outside the period"
    OUTSIDE_WITHOUT = "outside the period, no verified evidence"


UNCOVERED = (Covered.NO, Covered.UNVERIFIED, Covered.AMBIGUOUS)
OUTSIDE_PERIOD = (Covered.OUTSIDE, Covered.OUTSIDE_WITHOUT)


class Coverage(NamedTuple):
    """An entry of an independent list of commits, and whether it has evidence."""

    commit: str
    coverage: str
    time: str
    author: str
    title: str
    subject: str


class Candidate(NamedTuple):
    """A commit in the population from which a sample is drawn."""

    change: str
    rank: str
    drawn: bool


class Key(NamedTuple):
    name: str
    fingerprint: str
    purposes: str
    state: str
    added: str


class Registry(NamedTuple):
    name: str
    last_sync: str
    failing: bool


class Duty(NamedTuple):
    provisions: str
    binds: str
    applies_from: str
    here: str


class Control(NamedTuple):
    """The clauses of other standards that a section of the report bears on."""

    section: str
    ai_act: str
    owasp_aisvs: str
    iso_42001: str
    soc_2: str


@dataclass
class Tables:
    """A report's tables, under their names in the JSON and the workbook, and in that order."""

    processes: Spool[Process]
    sessions: Spool[SessionLog]
    days: list[Day]
    components: list[UsedComponent]
    uncounted: Spool[Uncounted]
    reported: Spool[Process]
    uncited_sessions: Spool[SessionLog]
    changes: Spool[Change]
    decisions: list[Decision]
    reviewers: list[Reviewer]
    retention_rules: list[RetentionRule]
    holds: list[Hold]
    deletions: Spool[Deletion]
    incidents: list[Incident]
    triage: list[Triage]
    policy_changes: list[PolicyChange]
    coverage: Spool[Coverage]
    population: Spool[Candidate]
    keys: list[Key]
    registries: list[Registry]
    duties: list[Duty]
    controls: list[Control]

    def by_name(self) -> dict[str, list[Any] | Spool[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def columns(cls, name: str) -> tuple[str, ...]:
        """The headings of a table, which are the fields of its rows."""
        (row_type,) = get_args(get_type_hints(cls)[name])
        return row_type._fields


@dataclass(frozen=True)
class Period:
    """A span of UTC days. The first and the last are both included."""

    first_day: date
    last_day: date

    @property
    def start(self) -> datetime:
        return datetime.combine(self.first_day, time.min, UTC)

    @property
    def end(self) -> datetime:
        return datetime.combine(self.last_day + timedelta(days=1), time.min, UTC)

    def __contains__(self, at: datetime) -> bool:
        return self.start <= at < self.end

    def covers(self, field: str) -> Q:
        """A filter for the rows whose time in this field lies in the period."""
        return Q(**{f"{field}__gte": self.start, f"{field}__lt": self.end})
