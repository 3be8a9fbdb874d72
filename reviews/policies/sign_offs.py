"""Which of a subject's sign-offs count. Each names the one before it, and that alone gives their order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from evidence.formats.addresses import spellings
from evidence.formats.values import Json, items, mapping, mappings, text

APPROVE = "approve"
REJECT = "reject"


@dataclass
class SignedDecision:
    """A sign-off statement about this subject, for this workspace."""

    digest: str
    predicate: Json
    # A key that is trusted for sign-offs in this repository signed it.
    trusted: bool
    # Also true if that key is revoked, or limited to other repositories.
    once_trusted: bool

    @property
    def decision(self) -> str:
        return text(self.predicate.get("decision"))

    @property
    def reviewer(self) -> dict[str, str]:
        return {name: text(mapping(self.predicate.get("reviewer")).get(name)) for name in ("name", "email", "login")}

    @property
    def identities(self) -> set[str]:
        return spellings(self.reviewer["email"]) | spellings(self.reviewer["login"])

    @property
    def basis(self) -> Json:
        """As it was signed. One that was made elsewhere can have any shape."""
        return mapping(self.predicate.get("basis"))

    @property
    def with_passkey(self) -> bool:
        return mapping(self.predicate.get("credential")).get("type") == "passkey"

    def covers_evidence(self, evidence: Json, harmless: Collection[str] = ()) -> bool:
        """Whether it was given for this evidence. The statements among `harmless` may have come since."""
        signed = items(self.basis.get("statements"))
        statements = [digest for digest in evidence["statements"] if digest in signed or digest not in harmless]
        expected = evidence | {"statements": statements}
        return all(self.basis.get(part) == value for part, value in expected.items())

    def covers_reasons(self, reasons: list[Json]) -> bool:
        """Whether the reviewer saw each of these. One that they saw, and that has since gone away, does not matter."""
        signed = mappings(self.basis.get("reasons"))
        return all(reason in signed for reason in reasons)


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
    def rejection(self) -> SignedDecision | None:
        """The last rejection that no approval has superseded. Revoking its key does not lift it."""
        remaining = self._not_superseded(self._rejections, by=self._approvals)
        return remaining[-1] if remaining else None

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
