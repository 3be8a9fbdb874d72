"""Whose sign-offs count for a case."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence

from apeportal.core.text import storable
from evidence.formats.values import text
from reviews.policies.case import Case
from reviews.policies.inputs import one_person
from reviews.policies.signed_decisions import APPROVE, REJECT, SignedDecision


class Chain:
    """A subject's sign-offs in order. A restored backup can fork the chain, but a fork never hides a rejection."""

    def __init__(self, sign_offs: Sequence[SignedDecision]) -> None:
        previous = {sign_off.digest: text(sign_off.predicate.get("previous")) for sign_off in sign_offs}
        counted = [sign_off for sign_off in sign_offs if sign_off.once_trusted]
        # For each sign-off, the digests of all that it follows.
        self.earlier: dict[str, set[str]] = {sign_off.digest: set() for sign_off in counted}
        for digest, earlier in self.earlier.items():
            before = previous[digest]
            while before:  # a digest cannot cite itself, so there is no cycle
                earlier.add(before)
                before = previous.get(before, "")
        self.ordered = sorted(counted, key=lambda sign_off: (len(self.earlier[sign_off.digest]), sign_off.digest))
        self._rejections = [sign_off for sign_off in self.ordered if sign_off.decision == REJECT]
        self._approvals = [s for s in self.ordered if s.decision == APPROVE and s.trusted and s.identities]

    def _not_superseded(self, sign_offs: list[SignedDecision], by: list[SignedDecision]) -> list[SignedDecision]:
        return [one for one in sign_offs if not any(one.digest in self.earlier[other.digest] for other in by)]

    @property
    def rejections(self) -> list[SignedDecision]:
        """Those that no approval has superseded. Revoking a key lifts none."""
        return self._not_superseded(self._rejections, by=self._approvals)

    @property
    def rejection(self) -> SignedDecision | None:
        return next(reversed(self.rejections), None)

    def approvals(self, set_aside: Collection[str] = ()) -> list[SignedDecision]:
        """The approvals that no rejection has superseded, and that are not set aside."""
        remaining = self._not_superseded(self._approvals, by=self._rejections)
        return [approval for approval in remaining if approval.digest not in set_aside]

    @property
    def head(self) -> str | None:
        """The digest that the next sign-off names as its `previous`."""
        if rejection := self.rejection:
            return rejection.digest
        return self.ordered[-1].digest if self.ordered else None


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
