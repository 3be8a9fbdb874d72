"""From a case and a policy to a decision."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from apeportal.core.text import storable
from evidence.findings.names import LEFT_OUT
from evidence.formats.addresses import spellings
from evidence.formats.patterns import has_host
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json, canonical, sha256, text
from reviews.policies import expressions
from reviews.policies.case import Case, Effect, Reason, Severity
from reviews.policies.fixed_checks import REJECTED, REOPENED, integrity_reasons
from reviews.policies.inputs import NAMING_FIELDS, Directory, one_person, rule_input
from reviews.policies.policy import Policy, Rule, reads
from reviews.policies.sign_offs import Chain, SignedDecision

MOST_NAMED = 12


@dataclass
class Decision:
    outcome: str
    reasons: list[Reason]
    basis: Json
    approvers: list[str]
    approvals_needed: int


def basis_digest(basis: Json) -> str:
    return sha256(canonical(basis))


def _label(entry: Json) -> str:
    name = text(entry.get("name") or entry.get("rule")) or text(entry.get("digest"))[:10]
    return f"{name}@{version}" if (version := text(entry.get("version"))) else name


def _reason(rule: Rule, entries: list[Json], case: Case) -> Reason:
    names = sorted(set(map(_label, entries)) - {""})
    if len(names) > MOST_NAMED:
        names[MOST_NAMED:] = [f"and {len(names) - MOST_NAMED} more"]
    message = rule.message.rstrip(".:") + (f": {', '.join(names)}." if names else ".")
    logs = {log.digest for log in case.logs}
    places = ((text(entry.get("log") or entry.get("digest")), entry.get("event")) for entry in entries)
    log, event = next((place for place in places if place[0] in logs), ("", None))
    event = event if type(event) is int and event >= 0 else None
    effect = str(rule.effect)
    return Reason(rule.name, effect, message, rule.remedy, log, event, rule.digest, rule.severity, rule.reviewers)


def question(rule: Rule, case: Case) -> str:
    """Names the asking of this rule about this subject."""
    repository = case.repository if reads([rule], "repository") else ""
    return sha256(canonical([rule.digest, rule.process_types, case.subject, repository]))


def applicable(rules: Sequence[Rule], case: Case) -> list[Rule]:
    """Where the repository is not known, every rule applies."""
    types, known = {process.claims.process_type.lower() for process in case.processes}, has_host(case.repository)
    return [
        r for r in rules if (not known or r.covers(case.repository)) and types.intersection(r.process_types or types)
    ]


def rule_reasons(
    case: Case, rules: Sequence[Rule], directory: Directory, approvals: Sequence[SignedDecision] = ()
) -> Iterator[Reason]:
    """A rule that fails, or that needs a name which was erased before the rule saw it, never lets a subject pass."""
    rules = applicable(rules, case)
    erased = {number for log in case.logs for number in directory.erased.keys() & log.components}
    why_nameless = "which has been erased"
    if all(directory.components[number].name == LEFT_OUT for number in erased):
        why_nameless = "for which the log gives other text"

    @functools.cache
    def context(types: tuple[str, ...], nameless: frozenset[int]) -> "expressions.cel.Context":
        seen = rule_input(case, directory, approvals, types, nameless=nameless, predicates=reads(rules, "predicate"))
        return expressions.context_of(seen)

    def run(rule: Rule, nameless: Iterable[int] = ()) -> list[Json] | None:
        return expressions.matches(
            rule.expression, context(tuple(rule.process_types), frozenset(nameless)), rule.params
        )

    def needs_erased_name(rule: Rule) -> bool:
        """An expression that gets to its answer without reading a name would give that answer for any name."""
        try:
            if unseen := [number for number in erased if question(rule, case) not in directory.erased[number]]:
                run(rule, unseen)
                return reads([rule], "components") and expressions.may_test_for(rule.expression, NAMING_FIELDS)
        except expressions.Failure:
            return True
        return False

    for rule in rules:
        try:
            entries = run(rule)
        except expressions.Failure as failure:
            yield dataclasses.replace(
                _reason(rule, [], case),
                effect=Effect.BLOCK if rule.effect == Effect.BLOCK else Effect.ESCALATE,
                message=f"The rule could not be evaluated. {failure}",
                remedy="An admin must fix the rule.",
            )
            continue
        if entries is not None:
            yield _reason(rule, entries, case)
        elif needs_erased_name(rule):
            yield dataclasses.replace(
                _reason(rule, [], case),
                effect=Effect.ALERT if rule.effect == Effect.ALERT else Effect.ESCALATE,
                message=f"The rule cannot be checked: it needs the name of a component, {why_nameless}.",
                remedy="Tell the reviewer what the session used.",
            )


def _completed(reason: Reason) -> Reason:
    return dataclasses.replace(
        reason,
        message=storable(reason.message),
        digest=reason.digest or sha256(reason.rule.encode()),
        severity=reason.severity or (Severity.NORMAL if reason.event is None else Severity.HIGH),
    )


def _evidence(case: Case) -> Json:
    return {
        "repository": case.repository,
        "statements": sorted({statement.digest for statement in (*case.statements, *case.log_statements)}),
        "logs": sorted(log.digest for log in case.logs),
    }


def _chain(case: Case) -> Chain:
    """An owner's approval counts for nothing, so it lifts no rejection either."""
    if not case.sign_offs:
        return Chain([])
    processes = [s for s in (*case.statements, *case.revoked) if s.claims.kind == EvidenceKind.PROCESS]
    owners = one_person({name for process in processes for name in spellings(process.claims.owner)}, case.logins)
    return Chain(
        [
            s if owners.isdisjoint(one_person(s.identities, case.logins)) else dataclasses.replace(s, trusted=False)
            for s in case.sign_offs
        ]
    )


def last_sign_off(case: Case) -> str | None:
    return _chain(case).head


def current_approvals(case: Case) -> list[SignedDecision]:
    """Those given for this very evidence, by someone other than an owner. A later ALIGNED takes nothing from them."""
    aligned = {alignment.digest for alignment in case.alignments if alignment.claims.result == "ALIGNED"}
    return [approval for approval in _chain(case).approvals(case.set_aside) if approval.saw(_evidence(case), aligned)]


def _one_each(case: Case, approvals: list[SignedDecision]) -> list[str]:
    names, seen = [], set[str]()
    for approval in approvals:
        if seen.isdisjoint(person := one_person(approval.identities, case.logins)):
            names.append(storable(approval.reviewer["name"] or min(approval.identities)))
        seen |= person
    return names


def _desk_reasons(case: Case, others: list[Reason]) -> Iterator[Reason]:
    chain = _chain(case)
    if rejection := chain.rejection:
        message = f"{rejection.reviewer['name'] or 'A reviewer'} rejected it."
        remedy = "Read why in the review, then make a new commit or ask a reviewer to reopen it."
        yield Reason(REJECTED, Effect.BLOCK, message, remedy)
    elif case.set_aside and not chain.approvals(case.set_aside) and all(r.effect == Effect.ALERT for r in others):
        yield Reason(REOPENED, Effect.ESCALATE, "A reviewer reopened its review.", "Wait for a reviewer's sign-off.")


def decide(case: Case, policy: Policy, directory: Directory) -> Decision:
    rules, approvals = [rule for rule in policy.rules if rule.enabled], current_approvals(case)
    # A rule that accepts more is in force only where its repository is known, or leaving that out would gain a pass.
    accepted = {rule.ready for rule in applicable(rules, case) if rule.covers(case.repository)}
    found = [*integrity_reasons(case, accepted), *case.reasons, *rule_reasons(case, rules, directory, approvals)]
    reasons = list(dict.fromkeys(map(_completed, [*_desk_reasons(case, found), *found])))
    reasons.sort(
        key=lambda reason: (list(Effect).index(Effect(reason.effect)), list(Severity).index(Severity(reason.severity)))
    )
    escalations = [reason for reason in reasons if reason.effect == Effect.ESCALATE]
    answered = sorted({(reason.rule, reason.digest, reason.message) for reason in escalations})
    signed = [{"rule": rule, "ruleDigest": digest, "message": message} for rule, digest, message in answered]
    approvers = _one_each(case, [approval for approval in approvals if approval.answers(signed)])
    needed = max((reason.reviewers for reason in escalations), default=0)
    if any(reason.effect == Effect.BLOCK for reason in reasons):
        outcome = "block"
    else:
        outcome = "escalate" if len(approvers) < needed else "pass"
    return Decision(outcome, reasons, _evidence(case) | {"reasons": signed}, approvers, needed)
