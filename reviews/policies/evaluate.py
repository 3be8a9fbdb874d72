"""From a case and a policy to a decision."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from apeportal.core.text import storable
from evidence.findings.names import LEFT_OUT
from evidence.formats.patterns import has_host
from evidence.formats.values import Json, canonical, sha256, text
from reviews.policies import expressions
from reviews.policies.approvals import (
    chain_of,
    current_approvals,
    current_exceptions,
    is_reopened,
    one_for_each_person,
    signer_name,
)
from reviews.policies.case import Case
from reviews.policies.fixed_checks import EXCEPTION, REJECTED, REOPENED, fixed_reasons
from reviews.policies.inputs import NAMING_FIELDS, Directory, rule_input
from reviews.policies.policy import Policy, Rule, reads
from reviews.policies.reasons import Basis, Derived, Effect, Reason, Severity
from reviews.policies.settling import rejections_elsewhere, settle
from reviews.policies.signed_decisions import SignedDecision

MOST_NAMED = 12


@dataclass
class Decision:
    """A verdict as a plain value."""

    outcome: str
    reasons: list[Reason]
    basis: Basis
    approvers: list[str]
    approvals_needed: int
    derived: list[Derived] = field(default_factory=list)
    # The digest of the emergency exception that lets it pass.
    exception: str = ""


def _label(entry: Json) -> str:
    name = text(entry.get("name") or entry.get("rule")) or text(entry.get("digest"))[:10]
    version = text(entry.get("version"))
    return f"{name}@{version}" if version else name


def _first_place(entries: list[Json], case: Case) -> tuple[str, int | None]:
    """The log and event of the first entry that points at one of the case's logs."""
    logs = {log.digest for log in case.logs}
    for entry in entries:
        log = text(entry.get("log") or entry.get("digest"))
        if log in logs:
            event = entry.get("event")
            return log, event if type(event) is int and event >= 0 else None
    return "", None


def _reason(rule: Rule, entries: list[Json], case: Case) -> Reason:
    """The reason of a rule that fired. `entries` are what its expression gave."""
    names = sorted(set(map(_label, entries)) - {""})
    if len(names) > MOST_NAMED:
        names[MOST_NAMED:] = [f"and {len(names) - MOST_NAMED} more"]
    message = rule.message.rstrip(".:") + (f": {', '.join(names)}." if names else ".")
    log, event = _first_place(entries, case)
    effect = str(rule.effect)
    return Reason(rule.name, effect, message, rule.remedy, log, event, rule.digest, rule.severity, rule.reviewers)


def clearance_key(rule: Rule, case: Case) -> str:
    """Identifies this rule applied to this subject. Clearances are stored under it."""
    repository = case.repository if reads([rule], "repository") else ""
    return sha256(canonical([rule.digest, rule.process_types, case.subject, repository]))


def applicable(rules: Sequence[Rule], case: Case) -> list[Rule]:
    """The rules for the case's repository and process types. Where the repository is not known, any rule may be."""
    types = {process.claims.process_type.lower() for process in case.processes}
    if has_host(case.repository):
        rules = [rule for rule in rules if rule.covers(case.repository)]
    return [rule for rule in rules if types.intersection(rule.process_types or types)]


def rule_reasons(
    case: Case, rules: Sequence[Rule], directory: Directory, approvals: Sequence[SignedDecision] = ()
) -> Iterator[Reason]:
    """Runs a policy's rules on a case.

    A rule that fails, or that needs a name which was erased before the rule saw it, never lets a subject pass.
    """
    rules = applicable(rules, case)
    erased: set[int] = set()
    for log in case.logs:
        erased |= directory.erased.keys() & log.components
    why_nameless = "which has been erased"
    if all(directory.components[number].name == LEFT_OUT for number in erased):
        why_nameless = "for which the log gives other text"

    @functools.cache
    def context(types: tuple[str, ...], nameless: frozenset[int]) -> "expressions.cel.Context":
        seen = rule_input(case, directory, approvals, types, nameless=nameless, predicates=reads(rules, "predicate"))
        return expressions.context_of(seen)

    def run(rule: Rule, nameless: Iterable[int] = ()) -> list[Json] | None:
        variables = context(tuple(rule.process_types), frozenset(nameless))
        return expressions.matches(rule.expression, variables, rule.params)

    def needs_erased_name(rule: Rule) -> bool:
        """An expression that gets to its answer without reading a name would give that answer for any name."""
        uncleared = [number for number in erased if clearance_key(rule, case) not in directory.erased[number]]
        if not uncleared:
            return False
        try:
            run(rule, uncleared)
        except expressions.Failure:
            return True
        return reads([rule], "components") and expressions.may_test_for(rule.expression, NAMING_FIELDS)

    for rule in rules:
        try:
            entries = run(rule)
        except expressions.Failure as failure:
            yield replace(
                _reason(rule, [], case),
                effect=Effect.BLOCK if rule.effect == Effect.BLOCK else Effect.ESCALATE,
                message=f"The rule could not be evaluated. {failure}",
                remedy="An admin must fix the rule.",
            )
            continue
        if entries is not None:
            yield _reason(rule, entries, case)
        elif needs_erased_name(rule):
            yield replace(
                _reason(rule, [], case),
                effect=Effect.ALERT if rule.effect == Effect.ALERT else Effect.ESCALATE,
                message=f"The rule cannot be checked: it needs the name of a component, {why_nameless}.",
                remedy="Tell the reviewer what the session used.",
            )


def _with_defaults(reason: Reason) -> Reason:
    return replace(
        reason,
        message=storable(reason.message),
        digest=reason.digest or sha256(reason.rule.encode()),
        severity=reason.severity or (Severity.NORMAL if reason.event is None else Severity.HIGH),
    )


def _gravest_first(reason: Reason) -> tuple[int, int]:
    return list(Effect).index(Effect(reason.effect)), list(Severity).index(Severity(reason.severity))


def approvals_of(reasons: Iterable[Reason], approvals: Iterable[SignedDecision]) -> list[SignedDecision]:
    """Those whose signers saw each escalation. One that they saw, and that has since gone away, does not matter."""
    escalations = [reason for reason in reasons if reason.effect == Effect.ESCALATE]
    return [approval for approval in approvals if all(map(approval.saw, escalations))]


def _review_reasons(case: Case, others: list[Reason]) -> Iterator[Reason]:
    """A rejection blocks. A reopened review escalates, unless another reason already stops the subject."""
    if rejection := chain_of(case).rejection:
        message = f"{rejection.reviewer['name'] or 'A reviewer'} rejected it."
        remedy = "Read why in the review, then make a new commit or ask a reviewer to reopen it."
        yield Reason(REJECTED, Effect.BLOCK, message, remedy)
    elif is_reopened(case) and all(reason.effect == Effect.ALERT for reason in others):
        yield Reason(REOPENED, Effect.ESCALATE, "A reviewer reopened its review.", "Wait for a reviewer's sign-off.")


def _basis(case: Case, escalations: list[Reason]) -> Basis:
    reasons = sorted({reason.as_signed for reason in escalations})
    findings = sorted({finding for reason in escalations for finding in reason.findings})
    return Basis(case.place, case.statement_digests, case.log_digests, reasons, findings)


def decide(case: Case, policy: Policy, directory: Directory) -> Decision:
    """Blocks if any reason blocks, escalates while approvals are lacking, and otherwise passes."""
    rules = [rule for rule in policy.rules if rule.enabled]
    approvals = current_approvals(case)
    # A rule that accepts more is in force only where its repository is known, or leaving that out would gain a pass.
    accepted = {rule.ready for rule in applicable(rules, case) if rule.covers(case.repository)}
    found = [*fixed_reasons(case, accepted), *case.reasons, *rule_reasons(case, rules, directory, approvals)]
    found += rejections_elsewhere(case)
    found = [*_review_reasons(case, found), *found]
    standing, derived = settle(case, list(dict.fromkeys(map(_with_defaults, found))))
    reasons = sorted(standing, key=_gravest_first)

    escalations = [reason for reason in reasons if reason.effect == Effect.ESCALATE]
    approvers = list(map(signer_name, one_for_each_person(case, approvals_of(reasons, approvals))))
    needed = max((reason.reviewers for reason in escalations), default=0)
    decision = Decision("pass", reasons, _basis(case, escalations), approvers, needed, derived)
    if any(reason.effect == Effect.BLOCK for reason in reasons):
        decision.outcome = "block"
    elif len(approvers) < needed:
        if exceptions := approvals_of(reasons, current_exceptions(case)):
            decision.exception = exceptions[0].digest
            message = f"{signer_name(exceptions[0])} let it through in an emergency. Its review is still open."
            reasons.append(_with_defaults(Reason(EXCEPTION, Effect.ALERT, message)))
        else:
            decision.outcome = "escalate"
    return decision
