"""From a case and a policy to a decision."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from apeportal.core.text import storable
from evidence.findings.names import LEFT_OUT
from evidence.formats.addresses import spellings
from evidence.formats.patterns import has_host
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json, canonical, sha256, text
from reviews.policies import expressions
from reviews.policies.case import Basis, BasisReason, Case, Chain, Effect, Reason, Severity, SignedDecision
from reviews.policies.fixed_checks import REJECTED, REOPENED, fixed_reasons
from reviews.policies.inputs import NAMING_FIELDS, Directory, one_person, rule_input
from reviews.policies.policy import Policy, Rule, reads

MOST_NAMED = 12


@dataclass
class Decision:
    """A verdict as a plain value."""

    outcome: str
    reasons: list[Reason]
    basis: Basis
    approvers: list[str]
    approvals_needed: int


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


def _evidence(case: Case) -> Json:
    """The fields of the case's `Basis` other than its reasons."""
    return {
        "repository": case.repository,
        "statements": sorted({statement.digest for statement in (*case.statements, *case.log_statements)}),
        "logs": sorted(log.digest for log in case.logs),
    }


def _chain(case: Case) -> Chain:
    """The case's sign-offs. An owner's approval counts for nothing, so it lifts no rejection either."""
    if not case.sign_offs:
        return Chain([])
    # Only signed evidence names an owner here. A log's owner is an uploader's label, which deletion blanks.
    processes = [s for s in (*case.statements, *case.revoked) if s.claims.kind == EvidenceKind.PROCESS]
    owners = one_person({name for process in processes for name in spellings(process.claims.owner)}, case.logins)
    sign_offs = []
    for sign_off in case.sign_offs:
        is_owner = not owners.isdisjoint(one_person(sign_off.identities, case.logins))
        sign_offs.append(dataclasses.replace(sign_off, trusted=False) if is_owner else sign_off)
    return Chain(sign_offs)


def last_sign_off(case: Case) -> str | None:
    """The digest of the sign-off that the next one follows."""
    return _chain(case).head


def current_approvals(case: Case) -> list[SignedDecision]:
    """The approvals of this very evidence, by someone other than an owner. A later ALIGNED voids none of them."""
    aligned = {alignment.digest for alignment in case.alignments if alignment.claims.result == "ALIGNED"}
    approvals = _chain(case).approvals(case.set_aside)
    return [approval for approval in approvals if approval.covers_evidence(_evidence(case), aligned)]


def approvals_of(basis: Basis, approvals: Iterable[SignedDecision]) -> list[SignedDecision]:
    """Those of the current approvals whose reviewers saw every reason in this basis."""
    return [approval for approval in approvals if approval.covers_reasons(msgspec.to_builtins(basis.reasons))]


def _approver_names(case: Case, approvals: list[SignedDecision]) -> list[str]:
    """One name for each person, under however many names they signed."""
    names = []
    seen: set[str] = set()
    for approval in approvals:
        person = one_person(approval.identities, case.logins)
        if seen.isdisjoint(person):
            names.append(storable(approval.reviewer["name"] or min(approval.identities)))
        seen |= person
    return names


def _review_reasons(case: Case, others: list[Reason]) -> Iterator[Reason]:
    """A rejection blocks. A reopened review escalates, unless another reason already stops the subject."""
    chain = _chain(case)
    if rejection := chain.rejection:
        message = f"{rejection.reviewer['name'] or 'A reviewer'} rejected it."
        remedy = "Read why in the review, then make a new commit or ask a reviewer to reopen it."
        yield Reason(REJECTED, Effect.BLOCK, message, remedy)
    elif case.set_aside and not chain.approvals(case.set_aside) and all(r.effect == Effect.ALERT for r in others):
        yield Reason(REOPENED, Effect.ESCALATE, "A reviewer reopened its review.", "Wait for a reviewer's sign-off.")


def decide(case: Case, policy: Policy, directory: Directory) -> Decision:
    """Blocks if any reason blocks, escalates while approvals are lacking, and otherwise passes."""
    rules = [rule for rule in policy.rules if rule.enabled]
    approvals = current_approvals(case)
    # A rule that accepts more is in force only where its repository is known, or leaving that out would gain a pass.
    accepted = {rule.ready for rule in applicable(rules, case) if rule.covers(case.repository)}
    found = [*fixed_reasons(case, accepted), *case.reasons, *rule_reasons(case, rules, directory, approvals)]
    found = [*_review_reasons(case, found), *found]
    reasons = sorted(dict.fromkeys(map(_with_defaults, found)), key=_gravest_first)

    escalations = [reason for reason in reasons if reason.effect == Effect.ESCALATE]
    to_sign = {BasisReason(reason.rule, reason.digest, reason.message) for reason in escalations}
    basis = Basis(**_evidence(case), reasons=sorted(to_sign))
    approvers = _approver_names(case, approvals_of(basis, approvals))
    needed = max((reason.reviewers for reason in escalations), default=0)
    if any(reason.effect == Effect.BLOCK for reason in reasons):
        outcome = "block"
    elif len(approvers) < needed:
        outcome = "escalate"
    else:
        outcome = "pass"
    return Decision(outcome, reasons, basis, approvers, needed)
