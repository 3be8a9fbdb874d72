"""Deciding each thing once: which escalations an approval has already answered, and which rejections follow a case.

A finding is settled by an approval that names the same event. Any other reason is settled only for the same change.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from evidence.findings.holding import UNKNOWN_FILES
from reviews.policies.approvals import (
    chain_of,
    current_approvals,
    is_by_owner,
    is_reopened,
    one_for_each_person,
    signer_name,
    standing_approvals,
)
from reviews.policies.case import Case, widest_changes
from reviews.policies.fixed_checks import CHANGE_REJECTED, SESSION_REJECTED
from reviews.policies.reasons import BasisFinding, Derived, Effect, Reason, Severity
from reviews.policies.signed_decisions import SignedDecision


class Approval(NamedTuple):
    sign_off: SignedDecision
    # The case that it was given for.
    case: Case


def _is_same_change(case: Case, other: Case) -> bool:
    """Whether replaying the other's change gives this one's tree."""
    return bool(case.change and other.change and other.change.fingerprint in case.change.fingerprints)


def rejections_elsewhere(case: Case) -> Iterator[Reason]:
    """A rejection follows the session, and the change. It spares only an earlier commit that a person approved.

    Revoking the key that vouched for the rejected commit lifts nothing.
    """
    for relative in case.relatives:
        rejection = chain_of(relative).rejection
        if rejection is None:
            continue
        who = signer_name(rejection)
        commit = relative.subject[:10]
        remedy = "Tell the reviewer what has changed since."
        is_later = relative.subject_id in case.later
        shares_session = relative.subject_id in case.in_its_sessions or not case.sessions.isdisjoint(relative.sessions)
        if shares_session and not (is_later and current_approvals(case)):
            message = f"{who} rejected {commit}, {'from later in' if is_later else 'of'} the same session."
            standing = (BasisFinding(SESSION_REJECTED, rejection.digest, afterwards=is_later),)
            yield Reason(SESSION_REJECTED, Effect.ESCALATE, message, remedy, severity=Severity.HIGH, findings=standing)
        rejected = widest_changes(statement.claims for statement in (*relative.processes, *relative.revoked))
        if rejection.is_for(case) and any(change.fingerprint in case.fingerprints for change in rejected):
            message = f"{who} rejected the same change, as {commit}."
            yield Reason(CHANGE_REJECTED, Effect.ESCALATE, message, remedy, "", None, rejection.digest, Severity.HIGH)


def _approvals_here(case: Case) -> Iterator[Approval]:
    """The approvals of the case and its relatives that were given for its repository, and not by its owner."""
    for other in (case, *case.relatives):
        for sign_off in standing_approvals(other):
            # A session with no commit need not name a repository.
            is_for_any = not sign_off.basis.get("repository") and sign_off.basis.get("statements") == []
            if (sign_off.is_for(case) or is_for_any) and not is_by_owner(case, sign_off):
                yield Approval(sign_off, other)


def _settled_findings(case: Case, reasons: Sequence[Reason], approvals: Sequence[Approval]) -> dict[Reason, Approval]:
    """Those of the reasons whose finding one of the approvals has answered.

    A file that matters as a whole must also be as somebody saw it, or as somebody is about to.
    """
    answers = {reason: [one for one in approvals if one.sign_off.sightings(reason.findings[0])] for reason in reasons}
    shown = [finding for approval in approvals for finding in approval.sign_off.findings]
    shown += [reason.findings[0] for reason in reasons if not answers[reason]]
    known = {state for finding in shown for state in finding.files} - {UNKNOWN_FILES}

    def settles(approval: Approval, finding: BasisFinding) -> bool:
        sign_off, other = approval
        had_no_diff = all(state == UNKNOWN_FILES for seen in sign_off.sightings(finding) for state in seen.files)
        is_unaltered = all(state in known or any(map(state.is_settled_by, known)) for state in finding.files)
        return had_no_diff or is_unaltered or (_is_same_change(case, other) and sign_off.covers_evidence(other))

    settled = {}
    for reason, answering in answers.items():
        if approval := next((one for one in answering if settles(one, reason.findings[0])), None):
            settled[reason] = approval
    return settled


def _approvals_of_change(case: Case, reason: Reason, other: Case) -> list[Approval]:
    """The approvals that answered this very reason for another commit, if there are enough."""
    if reason.log and all(log.digest != reason.log for log in other.logs):
        return []
    counted = [s for s in current_approvals(other) if s.is_for(case) and s.saw(reason) and not is_by_owner(case, s)]
    people = one_for_each_person(case, counted)
    return [Approval(sign_off, other) for sign_off in people] if len(people) >= reason.reviewers else []


def _squashed(case: Case, reason: Reason, start: str, end: str) -> list[Approval]:
    """The approvals of commits that lead, one after another, from one tree to the other."""
    steps = defaultdict(list)
    for other in case.relatives:
        if (change := other.change) and change.base_tree and change.tree:
            steps[change.base_tree].append((change.tree, other))
    paths: dict[str, list[Approval]] = {start: []}
    waiting = [start]
    while waiting:
        tree = waiting.pop()
        for following, other in steps[tree]:
            if following not in paths and (approvals := _approvals_of_change(case, reason, other)):
                paths[following] = paths[tree] + approvals
                waiting.append(following)
    return paths.get(end, [])


def _carried(case: Case, reason: Reason) -> list[Approval]:
    """The approvals of the same change, made in the same sessions, that answer the reason."""
    same = [_approvals_of_change(case, reason, other) for other in case.relatives if _is_same_change(case, other)]
    same += [_squashed(case, reason, start, end) for start, end in case.spans]
    for approvals in same:
        if approvals and case.sessions <= set().union(*(approval.case.sessions for approval in approvals)):
            return approvals
    return []


def merged(reasons: Iterable[Reason]) -> list[Reason]:
    """One reason for each rule's findings in a log, at the first event. A call that two logs record counts once."""
    others = []
    groups: dict[tuple[str, str, str], list[Reason]] = defaultdict(list)
    listed: dict[str, tuple[tuple[str, str, str], str]] = {}
    repeats = defaultdict(list)
    for reason in reasons:
        if not reason.findings or not reason.findings[0].log:
            others.append(reason)
            continue
        (finding,) = reason.findings
        group = (reason.log, reason.rule, reason.effect)
        first_group, first_format = listed.setdefault(finding.act, (group, finding.format))
        if finding.act and first_format != finding.format and first_group[2] == reason.effect:
            repeats[first_group].append(finding)
        else:
            groups[group].append(reason)
    for group, (first, *rest) in groups.items():
        more = f" and {len(rest)} more" if rest else ""
        message = f"{first.message} (Log {first.log[:10]}, event {first.event}{more}.)"
        findings = (*(reason.findings[0] for reason in (first, *rest)), *repeats[group])
        others.append(replace(first, message=message, findings=findings))
    return others


def _derived(kind: str, approval: Approval, reason: Reason) -> Derived:
    sign_off = approval.sign_off
    place = reason.log, reason.event
    return Derived(
        kind, reason.rule, reason.message, *place, sign_off.digest, approval.case.subject, signer_name(sign_off)
    )


def settle(case: Case, reasons: Sequence[Reason]) -> tuple[list[Reason], list[Derived]]:
    """Splits reasons of one finding each into those that still stand, and those that other approvals answer.

    What the case's own approval answers stays a reason. Nothing is settled for one that is rejected or reopened.
    """
    approvals = list(_approvals_here(case))
    if not approvals or chain_of(case).rejection or is_reopened(case):
        return merged(reasons), []
    own = current_approvals(case)
    escalations = [r for r in reasons if r.effect == Effect.ESCALATE and not any(s.saw(r) for s in own)]
    settled = _settled_findings(case, [reason for reason in escalations if reason.findings], approvals)
    by_approval = defaultdict(list)
    for reason, approval in settled.items():
        by_approval[approval.sign_off.digest].append(reason)
    derived = [_derived("finding", settled[group[0]], one) for group in by_approval.values() for one in merged(group)]
    carried = {reason: found for reason in escalations if not reason.findings and (found := _carried(case, reason))}
    derived += [_derived("change", approval, reason) for reason, found in carried.items() for approval in found]
    return merged(reason for reason in reasons if reason not in settled and reason not in carried), derived
