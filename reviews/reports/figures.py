"""The totals of a report, and what needs attention. Both are counted from its rows and from nothing else."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from evidence.formats.values import Json
from evidence.records.models import Log
from reviews.gate.models import Outcome, Review
from reviews.policies.fixed_checks import NO_AGENT_SESSION
from reviews.reports.models import System
from reviews.reports.rows import OUTSIDE_PERIOD, UNCOVERED, Change, Covered, HumanReview, Session
from reviews.reports.sections.oversight import NOT_JUDGED, median_hours
from reviews.reports.spools import Ids, Spool

Tables = dict[str, list[Any] | Spool[Any]]


class Point(NamedTuple):
    text: str
    section: str
    serious: bool


# By section: a total, and its sentence. Brackets hold the wording for one, then for several.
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
NUMBER = re.compile(r"\[(.*?)\|(.*?)\]")


def _distinct(logs: Iterable[Session]) -> int:
    sessions = Ids()
    sessions.update(log.session for log in logs)
    return len(sessions)


def _sessions(sessions: Iterable[Session]) -> Json:
    states: Counter[str] = Counter()
    unreadable = calls = restricted = 0
    for session in sessions:
        states[session.state] += 1
        restricted += session.restricted
        unreadable, calls = unreadable + (session.unreadable_records > 0), calls + session.new_tool_calls
    by_state = {f"logs_{state}": states[state] for state in Log.State.values}
    return {
        "sessions": _distinct(sessions),
        "logs": states.total(),
        **by_state,
        "logs_restricted": restricted,
        "logs_partly_unreadable": unreadable,
        "tool_calls": calls,
    }


def _changes(changes: Iterable[Change]) -> Json:
    verdicts, reviews = Counter[str](), Counter[str]()
    not_stopped = escalated = open_reviews = unasked = waiting_unasked = 0
    for change in changes:
        verdicts[change.verdict] += 1
        reviews[change.human_review] += 1
        not_stopped += change.observe_mode and change.verdict != Outcome.PASS
        escalated += change.escalated
        if change.escalated and not change.review and change.human_review != HumanReview.SIGNED:
            unasked += 1
            waiting_unasked += change.verdict == Outcome.ESCALATE and not change.observe_mode
        open_reviews += change.review == Review.State.OPEN
    return {
        "changes": verdicts.total(),
        "changes_passing": verdicts[Outcome.PASS],
        "changes_blocked": verdicts[Outcome.BLOCK],
        "changes_undecided": verdicts[Outcome.ESCALATE],
        "changes_not_judged": verdicts[NOT_JUDGED],
        "changes_not_stopped": not_stopped,
        "changes_escalated": escalated,
        "changes_put_to_a_person": escalated - unasked,
        "changes_unasked": unasked,
        "changes_waiting_unasked": waiting_unasked,
        "changes_with_signed_decision": reviews[HumanReview.SIGNED],
        "changes_with_named_reviewer": reviews[HumanReview.NAMED],
        "changes_self_reviewed": reviews[HumanReview.SELF],
        "changes_unreviewed": reviews[HumanReview.NOBODY],
        "changes_without_agent": reviews[HumanReview.NO_AGENT],
        "reviews_open": open_reviews,
    }


def totals(tables: Tables) -> Json:
    decisions, deletions = tables["decisions"], tables["deletions"]
    coverage = Counter(row.coverage for row in tables["coverage"])
    outside = sum(coverage[kind] for kind in OUTSIDE_PERIOD)
    return {
        "processes": len(tables["processes"]),
        "processes_without_logs": sum(not p.logs and p.process_type != NO_AGENT_SESSION for p in tables["processes"]),
        "uncounted": len(tables["uncounted"]),
        "reported": len(tables["reported"]),
        "days_of_use": len(tables["days"]),
        **_sessions(tables["sessions"]),
        "uncited_sessions": _distinct(log for log in tables["uncited_sessions"] if not log.session_cited),
        "uncited_logs_of_cited_sessions": sum(log.session_cited for log in tables["uncited_sessions"]),
        **_changes(tables["changes"]),
        "decisions": len(decisions),
        "approvals": sum(decision.decision == "approve" for decision in decisions),
        "rejections": sum(decision.decision == "reject" for decision in decisions),
        "decisions_by_others": sum(decision.assigned_overseer is False for decision in decisions),
        "median_hours_to_decide": median_hours(decisions),
        "longest_hours_to_decide": max((d.hours for d in decisions if d.hours is not None), default=None),
        "holds_in_force": sum(not hold.released for hold in tables["holds"]),
        "deletions": len(deletions),
        "deletions_under_six_months": sum(deletion.under_six_months is True for deletion in deletions),
        "deletions_of_unknown_age": sum(deletion.under_six_months is None for deletion in deletions),
        "incidents": len(tables["incidents"]),
        "incidents_open": sum(not incident.closed for incident in tables["incidents"]),
        "policy_changes": len(tables["policy_changes"]),
        "listed": coverage.total() - outside,
        "listed_with_evidence": coverage[Covered.YES],
        "listed_without_agent": coverage[Covered.NO_AGENT],
        "listed_without_evidence": sum(coverage[gap] for gap in UNCOVERED),
        "listed_outside_period": outside,
        "listed_outside_without_evidence": coverage[Covered.OUTSIDE_WITHOUT],
        "population": len(tables["population"]),
        "drawn": sum(row.drawn for row in tables["population"]),
        "registries_failing": sum(registry.failing for registry in tables["registries"]),
    }


def attention(found: Json, system: System | None, *, unchecked: bool, audit_problems: int) -> list[Point]:
    """`unchecked` is true of a report on a period that no independent list was given for."""
    points = []
    if audit_problems:
        points.append(
            Point(f"The last audit of the stored record found problems: {audit_problems:,}.", "Verification", True)
        )
    for sections in (GAPS, NOTES):
        for section, sentences in sections.items():
            for name in filter(found.get, sentences):
                words = NUMBER.sub(r"\1" if found[name] == 1 else r"\2", sentences[name])
                points.append(Point(f"{found[name]:,} {words}", section, sections is GAPS))
    if not found["processes"]:
        points.append(Point("There is no verified process in this scope.", "Logging", True))
    if system and not system.overseers:
        points.append(Point("The system has no assigned overseer.", "Human oversight", False))
    if system and system.risk == System.Risk.UNDECIDED:
        points.append(Point("The system's risk class has not been decided.", "Duties", False))
    if unchecked:
        points.append(
            Point("No independent list of commits was given, so completeness is unchecked.", "Coverage", False)
        )
    return sorted(points, key=lambda point: not point.serious)
