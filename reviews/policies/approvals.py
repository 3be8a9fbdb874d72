"""Whose sign-offs count for a case."""

import dataclasses
from collections.abc import Iterable

from apeportal.core.text import storable
from reviews.policies.case import REJECT, Case, Chain, SignedDecision
from reviews.policies.inputs import one_person


def is_by_owner(case: Case, sign_off: SignedDecision) -> bool:
    if sign_off.digest in case.by_owners:
        return True
    return not one_person(case.owners, case.logins).isdisjoint(one_person(sign_off.identities, case.logins))


def chain_of(case: Case) -> Chain:
    """The case's sign-offs. An owner's approval counts for nothing, so it lifts no rejection either."""
    return Chain([dataclasses.replace(s, trusted=False) if is_by_owner(case, s) else s for s in case.sign_offs])


def last_sign_off(case: Case) -> str | None:
    """The digest of the sign-off that the next one follows."""
    return chain_of(case).head


def standing_approvals(case: Case) -> list[SignedDecision]:
    """Its approvals that nobody has set aside or superseded, for whatever repository and evidence."""
    return chain_of(case).approvals(case.set_aside)


def current_approvals(case: Case) -> list[SignedDecision]:
    """The approvals of this very evidence, by someone other than an owner."""
    return [approval for approval in standing_approvals(case) if approval.covers_evidence(case)]


def lapses_of(case: Case) -> dict[str, str]:
    """By digest, in the order of their chain, why each sign-off no longer stands. It is empty for one that does."""
    chain = chain_of(case)
    not_superseded = chain.approvals()
    lapses = {}
    for sign_off in chain.ordered:
        if sign_off.decision == REJECT:
            lapse = "" if sign_off in chain.rejections else "superseded"
        elif not sign_off.trusted:
            lapse = "not counted"
        elif sign_off not in not_superseded:
            lapse = "superseded"
        elif sign_off.digest in case.set_aside:
            lapse = "set aside"
        elif not sign_off.is_for(case):
            lapse = "for elsewhere"
        else:
            lapse = "" if sign_off.covers_evidence(case) else "outdated"
        lapses[sign_off.digest] = lapse
    return lapses


def is_reopened(case: Case) -> bool:
    """Whether its review in this repository was reopened, and nobody has approved it since."""
    was_decided = any(s.digest in case.set_aside and s.is_for(case) for s in (*case.sign_offs, *case.exceptions))
    return was_decided and not any(approval.is_for(case) for approval in standing_approvals(case))


def current_exceptions(case: Case) -> list[SignedDecision]:
    """The emergency exceptions that were made for this very evidence, by someone other than an owner."""
    counted = [one for one in case.exceptions if one.trusted and one.digest not in case.set_aside]
    return [one for one in counted if one.covers_evidence(case) and not is_by_owner(case, one)]


def one_for_each_person(case: Case, approvals: Iterable[SignedDecision]) -> list[SignedDecision]:
    """Each person's first, under however many names they signed."""
    firsts = []
    seen: set[str] = set()
    for approval in approvals:
        person = one_person(approval.identities, case.logins)
        if seen.isdisjoint(person):
            firsts.append(approval)
        seen |= person
    return firsts


def signer_name(sign_off: SignedDecision) -> str:
    return storable(sign_off.reviewer["name"] or min(sign_off.identities, default="A reviewer"))
