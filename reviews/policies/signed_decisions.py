"""A sign-off or an emergency exception as a plain value: what its signer saw, and what it was given for."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from evidence.formats.addresses import spellings
from evidence.formats.values import Json, items, mapping, mappings, sha256, text
from reviews.policies.reasons import MISALIGNED, NO_SESSION, SUMMED_UP, BasisFinding, Reason

if TYPE_CHECKING:
    from reviews.policies.case import Case

APPROVE = "approve"
REJECT = "reject"
EXCEPT = "exception"
# A reason as stored sign-offs name it, by the rule and message that it has now.
FORMER_REASONS = {
    (NO_SESSION, "No agent session was recorded for this commit."): {
        "rule": "unknown-process-type",
        "ruleDigest": sha256(b"unknown-process-type"),
        "message": "The process type 'no-agent-session' is not a known one.",
    }
}


@dataclass
class SignedDecision:
    """A sign-off or an emergency exception about this subject, for this workspace."""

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

    @cached_property
    def findings(self) -> list[BasisFinding]:
        """The findings that the reviewer was shown."""
        if "findings" not in self.basis and any(
            r.get("rule") == MISALIGNED for r in mappings(self.basis.get("reasons"))
        ):
            # Before sign-offs named findings, the statements that said MISALIGNED were among those of the basis.
            return [BasisFinding(MISALIGNED, text(digest)) for digest in items(self.basis.get("statements"))]
        try:
            return msgspec.convert(self.basis.get("findings", []), list[BasisFinding])
        except msgspec.ValidationError:
            return []

    @cached_property
    def _findings_by_name(self) -> dict[tuple[object, ...], list[BasisFinding]]:
        found: dict[tuple[object, ...], list[BasisFinding]] = defaultdict(list)
        for finding in self.findings:
            found[finding.rule, finding.fingerprint].append(finding)
            found[finding.rule, finding.log, finding.event].append(finding)
            found[finding.rule, "act", finding.act].append(finding)
        return dict(found)

    def sightings(self, finding: BasisFinding) -> list[BasisFinding]:
        """How the reviewer saw it: as the same event, in the same place, or as the same call in another format."""
        named = self._findings_by_name.get
        same = named((finding.rule, finding.fingerprint), ())
        found = [seen for seen in same if finding.afterwards or not seen.afterwards]
        if finding.log:
            found += named((finding.rule, finding.log, finding.event), ())
        if finding.act:
            found += [seen for seen in named((finding.rule, "act", finding.act), ()) if seen.format != finding.format]
        return found

    def is_for(self, case: "Case") -> bool:
        """Whether it was given for the case's repository. One of release 0.1.0 is only for the question as asked."""
        return self.basis.get("repository") == (case.place if "findings" in self.basis else case.repository)

    def covers_evidence(self, case: "Case") -> bool:
        """Whether it was given for the case's evidence. A later ALIGNED voids nothing."""
        signed = items(self.basis.get("statements"))
        harmless = {alignment.digest for alignment in case.alignments if alignment.claims.result == "ALIGNED"}
        statements = [digest for digest in case.statement_digests if digest in signed or digest not in harmless]
        return self.is_for(case) and (signed, self.basis.get("logs")) == (statements, case.log_digests)

    def saw(self, reason: Reason) -> bool:
        """Whether the reviewer was shown this reason."""
        if reason.findings and ("findings" in self.basis or not reason.findings[0].log):
            return all(map(self.sightings, reason.findings))
        signed = mappings(self.basis.get("reasons"))
        if reason.findings:
            return any(one.get("rule") == reason.rule and _sums_up(text(one.get("message")), reason) for one in signed)
        return (
            msgspec.to_builtins(reason.as_signed) in signed
            or FORMER_REASONS.get((reason.rule, reason.message)) in signed
        )


def _sums_up(message: str, reason: Reason) -> bool:
    """Whether a message of release 0.1.0, which gave a log, a first event and a count, takes in these findings.

    Its other words do not matter, since rules get reworded.
    """
    place = SUMMED_UP.search(message)
    if place is None or not all(finding.log.startswith(place["log"]) for finding in reason.findings):
        return False
    first, more = int(place["event"]), int(place["more"] or 0)
    others = [finding.event for finding in reason.findings if finding.event != first]
    return len(others) <= more and all(event > first for event in others)
