"""Which of a subject's sign-offs stand. Each names the one before it, and that alone gives their order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from evidence.formats.addresses import spellings
from evidence.formats.values import Json, items, mapping, mappings, text

APPROVE, REJECT = "approve", "reject"


@dataclass
class SignedDecision:
    """A sign-off statement about this subject, for this workspace."""

    digest: str
    predicate: Json
    # A key that is trusted for sign-offs here signed it; or one that is revoked, or limited to other repositories.
    trusted: bool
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
        return mapping(self.predicate.get("basis"))

    @property
    def with_passkey(self) -> bool:
        return mapping(self.predicate.get("credential")).get("type") == "passkey"

    def saw(self, evidence: Json, good_news: Collection[str] = ()) -> bool:
        """Whether it was given for this evidence. Statements among `good_news` may have come since."""
        signed = items(self.basis.get("statements"))
        statements = [digest for digest in evidence["statements"] if digest in signed or digest not in good_news]
        return all(self.basis.get(part) == value for part, value in (evidence | {"statements": statements}).items())

    def answers(self, reasons: list[Json]) -> bool:
        """A reason that has since gone away takes nothing from an approval."""
        signed = mappings(self.basis.get("reasons"))
        return all(reason in signed for reason in reasons)


class Chain:
    """A restored backup can fork it. A fork never hides a rejection."""

    def __init__(self, sign_offs: Sequence[SignedDecision]) -> None:
        previous = {sign_off.digest: text(sign_off.predicate.get("previous")) for sign_off in sign_offs}
        self.earlier: dict[str, set[str]] = {}
        counted = [sign_off for sign_off in sign_offs if sign_off.once_trusted]
        for sign_off in counted:
            digest, self.earlier[sign_off.digest] = sign_off.digest, set()
            while digest := previous.get(digest, ""):  # a digest cannot cite itself, so there is no cycle
                self.earlier[sign_off.digest].add(digest)
        self.ordered = sorted(counted, key=lambda sign_off: (len(self.earlier[sign_off.digest]), sign_off.digest))
        self._rejections = [sign_off for sign_off in self.ordered if sign_off.decision == REJECT]
        self._approvals = [s for s in self.ordered if s.decision == APPROVE and s.trusted and s.identities]

    def _unanswered(self, these: list[SignedDecision], those: list[SignedDecision]) -> list[SignedDecision]:
        return [one for one in these if not any(one.digest in self.earlier[other.digest] for other in those)]

    @property
    def rejection(self) -> SignedDecision | None:
        """The last that no approval has superseded. Revoking its key does not lift it."""
        return next(reversed(self._unanswered(self._rejections, self._approvals)), None)

    def approvals(self, set_aside: Collection[str] = ()) -> list[SignedDecision]:
        return [s for s in self._unanswered(self._approvals, self._rejections) if s.digest not in set_aside]

    @property
    def head(self) -> str | None:
        """What the next sign-off follows."""
        last = self.rejection or next(reversed(self.ordered), None)
        return last.digest if last else None
