"""The totals of a report, and what needs attention. Both are counted from its rows and from nothing else."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from evidence.formats.statements import NO_AGENT_SESSION
from evidence.records.models import Log
from reviews.gate.models import Outcome, Review
from reviews.policies.signed_decisions import EXCEPT
from reviews.reports.models import System
from reviews.reports.rows import OUTSIDE_PERIOD, UNCOVERED, Change, Covered, HumanReview, SessionLog, Tables
from reviews.reports.sections.oversight import NOT_JUDGED, median_hours
from reviews.reports.spools import Ids


class Totals(msgspec.Struct):
    """A report's figures. The JSON, the workbook and the API give them under these names, in this order."""

    processes: int = 0
    processes_without_logs: int = 0
    uncounted: int = 0
    reported: int = 0
    days_of_use: int = 0

    sessions: int = 0
    logs: int = 0
    logs_present: int = 0
    logs_missing: int = 0
    logs_altered: int = 0
    logs_erased: int = 0
    logs_expired: int = 0
    logs_redacted: int = 0
    logs_restricted: int = 0
    logs_partly_unreadable: int = 0
    tool_calls: int = 0
    uncited_sessions: int = 0
    uncited_logs_of_cited_sessions: int = 0

    changes: int = 0
    changes_passing: int = 0
    changes_blocked: int = 0
    changes_undecided: int = 0
    changes_not_judged: int = 0
    # They do not pass, but observe mode lets them through.
    changes_not_stopped: int = 0
    changes_escalated: int = 0
    changes_put_to_a_person: int = 0
    # They were escalated, but have neither a review nor a sign-off.
    changes_unasked: int = 0
    # Those of them that the gate still stops.
    changes_waiting_unasked: int = 0
    changes_with_signed_decision: int = 0
    # A sign-off of another commit, with the same finding or change, answers for them.
    changes_with_derived_approval: int = 0
    changes_with_named_reviewer: int = 0
    changes_self_reviewed: int = 0
    changes_unreviewed: int = 0
    changes_without_agent: int = 0
    reviews_open: int = 0

    decisions: int = 0
    approvals: int = 0
    rejections: int = 0
    emergency_exceptions: int = 0
    # By someone who is not an assigned overseer.
    decisions_by_others: int = 0
    median_hours_to_decide: float | None = None
    longest_hours_to_decide: float | None = None

    holds_in_force: int = 0
    deletions: int = 0
    deletions_under_six_months: int = 0
    deletions_of_unknown_age: int = 0
    incidents: int = 0
    incidents_open: int = 0
    policy_changes: int = 0

    # Of the independent list of commits.
    listed: int = 0
    listed_with_evidence: int = 0
    listed_without_agent: int = 0
    listed_without_evidence: int = 0
    listed_outside_period: int = 0
    listed_outside_without_evidence: int = 0

    population: int = 0
    drawn: int = 0
    registries_failing: int = 0


class Point(NamedTuple):
    """A sentence about something that needs attention. A serious one is a gap, and any other a note."""

    text: str
    section: str
    serious: bool


# By section: a total, and its sentence. Brackets have the wording for one, then for several.
GAPS = {
    "Logging": {
        "logs_altered": "cited [log differs|logs differ] from the signed digest.",
        "logs_missing": "cited [log has|logs have] not been received.",
        "uncounted": "process [statement is|statements are] unverified or undated, and not counted.",
    },
    "Human oversight": {
        "changes_unreviewed": "[commit was|commits were] reviewed by no person.",
        "changes_waiting_unasked": "[commit needs|commits need] a decision, but nobody was asked to make it.",
    },
    "Retention": {"deletions_under_six_months": "[log was|logs were] deleted before six months had passed."},
    "Incidents": {"incidents_open": "[incident is|incidents are] open."},
    "Coverage": {"listed_without_evidence": "listed [commit has|commits have] no verified evidence."},
}
NOTES = {
    "Logging": {
        "reported": "[execution was|executions were] only reported by a runtime, and [is|are] not counted.",
        "processes_without_logs": "[process cites|processes cite] no log.",
        "uncited_sessions": "[session is|sessions are] cited by no verified evidence.",
        "logs_restricted": "cited [log is|logs are] stored, but restricted from reading.",
        "logs_partly_unreadable": "[log has|logs have] records that could not be read.",
    },
    "Human oversight": {
        "emergency_exceptions": "emergency [exception|exceptions] let a commit through before it was reviewed.",
        "changes_undecided": "escalated [commit still needs|commits still need] a decision.",
        "changes_blocked": "[commit is|commits are] blocked at the gate.",
        "changes_not_stopped": "[commit does|commits do] not pass, but observe mode lets [it|them] through.",
        "changes_not_judged": "[commit has|commits have] no current verdict.",
        "changes_self_reviewed": "[commit was|commits were] reviewed only by the owner.",
        "decisions_by_others": "[decision was|decisions were] made by someone who is not an assigned overseer.",
    },
    "Retention": {"deletions_of_unknown_age": "[deletion has|deletions have] no record of the log's age."},
    "Coverage": {
        "listed_outside_without_evidence": "listed [commit|commits] dated outside the period [has|have] no evidence.",
        "registries_failing": "[registry is|registries are] not syncing, so evidence may be missing.",
    },
}
ONE_OR_SEVERAL = re.compile(r"\[(.*?)\|(.*?)\]")


def _count_sessions(logs: Iterable[SessionLog]) -> int:
    sessions = Ids()
    sessions.update(log.session for log in logs)
    return len(sessions)


def _count_processes(totals: Totals, tables: Tables) -> None:
    processes = tables.processes
    totals.processes = len(processes)
    totals.processes_without_logs = sum(not row.logs and row.process_type != NO_AGENT_SESSION for row in processes)
    totals.uncounted = len(tables.uncounted)
    totals.reported = len(tables.reported)
    totals.days_of_use = len(tables.days)


def _count_logs(totals: Totals, cited: Iterable[SessionLog], uncited: Iterable[SessionLog]) -> None:
    states: Counter[str] = Counter()
    for log in cited:
        states[log.state] += 1
        totals.tool_calls += log.new_tool_calls
        if log.restricted:
            totals.logs_restricted += 1
        if log.unreadable_records:
            totals.logs_partly_unreadable += 1
    totals.sessions = _count_sessions(cited)
    totals.logs = states.total()
    totals.logs_present = states[Log.State.PRESENT]
    totals.logs_missing = states[Log.State.MISSING]
    totals.logs_altered = states[Log.State.ALTERED]
    totals.logs_erased = states[Log.State.ERASED]
    totals.logs_expired = states[Log.State.EXPIRED]
    totals.logs_redacted = states[Log.State.REDACTED]
    totals.uncited_sessions = _count_sessions(log for log in uncited if not log.session_cited)
    totals.uncited_logs_of_cited_sessions = sum(log.session_cited for log in uncited)


def _count_escalation(totals: Totals, change: Change) -> None:
    totals.changes_escalated += 1
    if change.review or change.human_review in (HumanReview.SIGNED, HumanReview.DERIVED):
        totals.changes_put_to_a_person += 1
    else:
        totals.changes_unasked += 1
        if change.verdict == Outcome.ESCALATE and not change.observe_mode:
            totals.changes_waiting_unasked += 1


def _count_changes(totals: Totals, changes: Iterable[Change]) -> None:
    verdicts: Counter[str] = Counter()
    reviews: Counter[str] = Counter()
    for change in changes:
        verdicts[change.verdict] += 1
        reviews[change.human_review] += 1
        if change.observe_mode and change.verdict != Outcome.PASS:
            totals.changes_not_stopped += 1
        if change.escalated:
            _count_escalation(totals, change)
        if change.review == Review.State.OPEN:
            totals.reviews_open += 1
    totals.changes = verdicts.total()
    totals.changes_passing = verdicts[Outcome.PASS]
    totals.changes_blocked = verdicts[Outcome.BLOCK]
    totals.changes_undecided = verdicts[Outcome.ESCALATE]
    totals.changes_not_judged = verdicts[NOT_JUDGED]
    totals.changes_with_signed_decision = reviews[HumanReview.SIGNED]
    totals.changes_with_derived_approval = reviews[HumanReview.DERIVED]
    totals.changes_with_named_reviewer = reviews[HumanReview.NAMED]
    totals.changes_self_reviewed = reviews[HumanReview.SELF]
    totals.changes_unreviewed = reviews[HumanReview.NOBODY]
    totals.changes_without_agent = reviews[HumanReview.NO_AGENT]


def _count_decisions(totals: Totals, tables: Tables) -> None:
    decisions = [row for row in tables.decisions if row.decision != EXCEPT]
    totals.emergency_exceptions = len(tables.decisions) - len(decisions)
    totals.decisions = len(decisions)
    totals.approvals = sum(row.decision == "approve" for row in decisions)
    totals.rejections = sum(row.decision == "reject" for row in decisions)
    totals.decisions_by_others = sum(row.assigned_overseer is False for row in decisions)
    totals.median_hours_to_decide = median_hours(decisions)
    totals.longest_hours_to_decide = max((row.hours for row in decisions if row.hours is not None), default=None)


def _count_retention(totals: Totals, tables: Tables) -> None:
    deletions = tables.deletions
    totals.holds_in_force = sum(not hold.released for hold in tables.holds)
    totals.deletions = len(deletions)
    totals.deletions_under_six_months = sum(row.under_six_months is True for row in deletions)
    totals.deletions_of_unknown_age = sum(row.under_six_months is None for row in deletions)


def _count_coverage(totals: Totals, tables: Tables) -> None:
    coverage = Counter(row.coverage for row in tables.coverage)
    totals.listed_outside_period = sum(coverage[kind] for kind in OUTSIDE_PERIOD)
    totals.listed_outside_without_evidence = coverage[Covered.OUTSIDE_WITHOUT]
    totals.listed = coverage.total() - totals.listed_outside_period
    totals.listed_with_evidence = coverage[Covered.YES]
    totals.listed_without_agent = coverage[Covered.NO_AGENT]
    totals.listed_without_evidence = sum(coverage[gap] for gap in UNCOVERED)
    totals.population = len(tables.population)
    totals.drawn = sum(row.drawn for row in tables.population)
    totals.registries_failing = sum(registry.failing for registry in tables.registries)


def count_totals(tables: Tables) -> Totals:
    totals = Totals(
        incidents=len(tables.incidents),
        incidents_open=sum(not incident.closed for incident in tables.incidents),
        policy_changes=len(tables.policy_changes),
    )
    _count_processes(totals, tables)
    _count_logs(totals, tables.sessions, tables.uncited_sessions)
    _count_changes(totals, tables.changes)
    _count_decisions(totals, tables)
    _count_retention(totals, tables)
    _count_coverage(totals, tables)
    return totals


def _points(totals: Totals, sections: dict[str, dict[str, str]], *, serious: bool) -> Iterator[Point]:
    """A sentence for each of these totals that is not zero."""
    for section, sentences in sections.items():
        for name, sentence in sentences.items():
            if number := getattr(totals, name):
                words = ONE_OR_SEVERAL.sub(r"\1" if number == 1 else r"\2", sentence)
                yield Point(f"{number:,} {words}", section, serious)


def attention(totals: Totals, system: System | None, *, lacks_commit_list: bool, audit_problems: int) -> list[Point]:
    """What needs attention: the gaps, and then the notes."""
    points = []
    if audit_problems:
        text = f"The last audit of the stored record found problems: {audit_problems:,}."
        points.append(Point(text, "Verification", serious=True))
    points += _points(totals, GAPS, serious=True)
    if not totals.processes:
        points.append(Point("There is no verified process in this scope.", "Logging", serious=True))
    if totals.changes_undecided == totals.changes_waiting_unasked:  # the gap has said it all
        totals = msgspec.structs.replace(totals, changes_undecided=0)
    points += _points(totals, NOTES, serious=False)
    if system and not system.overseers:
        points.append(Point("The system has no assigned overseer.", "Human oversight", serious=False))
    if system and system.risk == System.Risk.UNDECIDED:
        points.append(Point("The system's risk class has not been decided.", "Duties", serious=False))
    if lacks_commit_list:
        text = "No independent list of commits was given, so completeness is unchecked."
        points.append(Point(text, "Coverage", serious=False))
    return points
