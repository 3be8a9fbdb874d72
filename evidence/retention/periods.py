"""When retention rules let a session go.

A session expires as one: not before its last log is due, by the longest rule that any of its logs could fall under.
Any citation or label can lengthen that. Only verified evidence can rule a longer period out.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import COMMIT_ALGORITHMS
from evidence.formats.repositories import EVERYTHING, in_scope, matches
from evidence.records.models import Log, TrustedKey
from evidence.records.sessions import whole_sessions
from evidence.retention.keeping import cited_as, counted_from, months_after, process_citations
from evidence.retention.models import Rule


@dataclass(frozen=True)
class Use:
    """What a log is said to have been for."""

    repository: str = ""
    process_type: str = ""
    verified: bool = False
    # False for a subject such as a support case, which has no repository to name.
    is_commit: bool = True


@dataclass(frozen=True)
class Expiry:
    at: datetime
    months: int
    removes_copies: bool


def rules_in_force(workspace: Workspace) -> list[Rule]:
    return list(Rule.objects.of(workspace).filter(state__in=Rule.IN_FORCE).order_by("pk"))


def _uses(workspace: Workspace, logs: Collection[Log]) -> dict[int, set[Use]]:
    """By log id, what process evidence says of it. A key's word counts only within its repositories."""
    limits = dict(TrustedKey.objects.of(workspace).values_list("pk", "repositories"))
    rows = process_citations(workspace, logs).values_list(
        "log",
        "statement__about__repository",
        "statement__about__algorithm",
        "statement__process_type",
        "statement__vouchers",
    )
    uses = defaultdict(set)
    for log_id, repository, algorithm, process_type, vouchers in rows:
        verified = any(in_scope(repository or "", limits[key]) for key in vouchers)
        uses[log_id].add(Use(repository or "", process_type.lower(), verified, algorithm in COMMIT_ALGORITHMS))
    return uses


def _covers_repository(rule: Rule, repository: str) -> bool:
    return matches(repository, [rule.repository or EVERYTHING])


def _applying(rules: Sequence[Rule], repository: str, process_type: str) -> list[Rule]:
    return [rule for rule in rules if rule.process_type in ("", process_type) and _covers_repository(rule, repository)]


def _could_apply(rule: Rule, log: Log, use: Use) -> bool:
    """Whether verified evidence leaves room for this rule."""
    if use.process_type and rule.process_type not in ("", use.process_type):
        return False
    if use.is_commit and not use.repository:
        return True
    return _covers_repository(rule, use.repository) or _covers_repository(rule, log.repository)


def _rules_by_use(rules: Sequence[Rule], log: Log, own: set[Use], sessions: set[Use]) -> list[list[Rule]]:
    """The rules for each use that the log has or could have. An empty list stands for one that no rule covers.

    `sessions` are the verified uses of its session, which stand in if no evidence cites the log itself.
    """
    found = [_applying(rules, use.repository or log.repository, use.process_type) for use in own]
    if log.state != Log.State.PRESENT:
        return found
    if not own:
        found = [_applying(rules, log.repository or use.repository, use.process_type) for use in sessions or [Use()]]
    verified = [use for use in own if use.verified]
    if not verified:
        return [*found, list(rules)]
    return found + [[rule for rule in rules if _could_apply(rule, log, use)] for use in verified]


def _deciding_rules(rules: Sequence[Rule], uses: dict[Log, set[Use]]) -> list[Rule]:
    """For one session's logs, the longest rules of each use. There are none if any use has no rule."""
    verified = {use for own in uses.values() for use in own if use.verified}
    deciding = []
    for log, own in uses.items():
        for candidates in _rules_by_use(rules, log, own, verified):
            if not candidates:
                return []
            longest = max(rule.months for rule in candidates)
            deciding += [rule for rule in candidates if rule.months == longest]
    return deciding


def expiries(workspace: Workspace, logs: Collection[Log], rules: Sequence[Rule]) -> dict[Log, Expiry]:
    """When the stored logs of these logs' sessions expire. Those that never do are left out."""
    if not rules:
        return {}
    members = list(whole_sessions(workspace, logs).order_by("pk"))
    originals = cited_as(workspace, members)
    uses = _uses(workspace, set(originals.values()))
    starts = counted_from(workspace, members, unverified_too=True)
    sessions = defaultdict(list)
    for log in members:
        sessions[log.session_id].append(log)

    found = {}
    for session in sessions.values():
        deciding = _deciding_rules(rules, {log: uses[originals[log].pk] for log in session})
        if not deciding:
            continue
        months = max(rule.months for rule in deciding)
        at = months_after(max(starts[log] for log in session), months)
        expiry = Expiry(at, months, all(rule.removes_copies for rule in deciding))
        found.update({log: expiry for log in session if log.state == Log.State.PRESENT})
    return found
