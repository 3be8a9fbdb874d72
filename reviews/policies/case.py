"""A case, which is all that is known about a subject as plain values, and the reasons that rules give about it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import msgspec

from evidence.formats.addresses import spellings
from evidence.formats.statements import Claims, EvidenceKind, Profile, Resource
from evidence.formats.values import Json, canonical, items, mapping, mappings, sha256, text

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


class Effect(StrEnum):
    BLOCK = "block"
    ESCALATE = "escalate"
    ALERT = "alert"


class Severity(StrEnum):
    HIGH = "high"
    NORMAL = "normal"
    LOW = "low"


class Reason(msgspec.Struct, frozen=True):
    """One objection by one rule. A verdict outlives the logs, so the message never quotes one."""

    rule: str
    effect: str
    message: str
    remedy: str = ""
    # Where to look: a log's digest, and a position in it.
    log: str = ""
    event: int | None = None
    # Of the rule's definition, if that can be edited. An approval stops counting when it changes.
    digest: str = ""
    # Unless it is given, a reason that points at an event is high, and any other normal.
    severity: str = ""
    # How many people must approve an escalation.
    reviewers: int = 1


class BasisReason(msgspec.Struct, frozen=True, order=True, rename="camel"):
    """The part of an escalation that a reviewer signs."""

    rule: str
    rule_digest: str
    message: str


class Basis(msgspec.Struct):
    """What a reviewer is shown and signs off. Its JSON is signed and hashed, so no field may be added or renamed."""

    repository: str
    # The digests of the statements and logs that count, sorted.
    statements: list[str]
    logs: list[str]
    reasons: list[BasisReason]

    @property
    def document(self) -> Json:
        return msgspec.to_builtins(self)

    @property
    def digest(self) -> str:
        return sha256(canonical(self.document))


class FindingFact(msgspec.Struct):
    log: str
    rule: str
    event: int
    serious: bool


class DocumentFacts(msgspec.Struct):
    """The paths of the mandatory documents that apply."""

    read: list[str] = []
    unread: list[str] = []


class ProseFact(msgspec.Struct):
    log: str
    policy: str
    result: str
    score: float | None


class ReceiptFact(msgspec.Struct):
    session: str
    log: str
    verdict: str
    reason: str
    safety_checks: list[str]
    metered: bool
    drift: float
    verified: bool


class Facts(msgspec.Struct):
    """What the gate's checks found out. Users' rules read these fields by name."""

    findings: list[FindingFact] = []
    documents: DocumentFacts = msgspec.field(default_factory=DocumentFacts)
    prose: list[ProseFact] = []
    receipts: list[ReceiptFact] = []


@dataclass
class Attested:
    """A process or alignment statement that a trusted key signed."""

    digest: str
    claims: Claims
    # The names of the keys that count for it here.
    signers: list[str]
    # The digests of the logs that it cites or, for a statement about a log, of that log.
    logs: list[str]
    on_commit: bool = False


@dataclass
class CitedLog:
    """A log that the evidence of a case cites."""

    id: int
    digest: str
    state: str
    unreadable_records: int
    # It was stored, and so checked and evaluated, at some time. It may have been deleted since.
    was_stored: bool
    deleted_before_cited: bool
    components: list[int]
    component_events: list[int] = field(default_factory=list)
    # Its format and its counts, which deletion leaves.
    summary: dict[str, Any] = field(default_factory=dict)
    claimed_id: str = ""
    parent_id: str = ""
    # Reading it takes more time or memory than it is given, so it was not checked.
    over_budget: bool = False


@dataclass
class Case:
    """A subject's evidence, as far as it counts in one repository."""

    subject: str
    subject_id: int = 0
    # As the gate was told it. A statement's own word on its repository is only a claim.
    repository: str = ""
    # The ids of the subjects that are other digests of the same thing. Their evidence is in the case.
    twins: list[int] = field(default_factory=list)
    statements: list[Attested] = field(default_factory=list)
    # Statements whose subject is one of the logs.
    log_statements: list[Attested] = field(default_factory=list)
    # Statements of either sort that only a revoked key vouches for.
    revoked: list[Attested] = field(default_factory=list)
    logs: list[CitedLog] = field(default_factory=list)
    # The ids of the stored logs whose findings are still to come, or failed to.
    unscreened: list[int] = field(default_factory=list)
    # Some findings are on their way, so its verdict is not stored and opens no review.
    is_provisional: bool = False
    sign_offs: list[SignedDecision] = field(default_factory=list)
    # The next two are loaded only if there are sign-offs. The digests of those from before a reopening:
    set_aside: set[str] = field(default_factory=set)
    # Members' logins, by each name that they go by.
    logins: dict[str, str] = field(default_factory=dict)
    # What the gate's checks add: named facts for rules to read, and reasons of their own.
    facts: Facts = field(default_factory=Facts)
    reasons: list[Reason] = field(default_factory=list)
    # The evaluator is about to answer on one of its logs, so its reasons are not final.
    awaits_evaluator: bool = False

    @property
    def subject_ids(self) -> list[int]:
        return [self.subject_id, *self.twins]

    @property
    def processes(self) -> list[Attested]:
        return [statement for statement in self.statements if statement.claims.kind == EvidenceKind.PROCESS]

    @property
    def process_claims(self) -> list[Claims]:
        """What the processes claim, development before the rest."""
        return sorted((p.claims for p in self.processes), key=lambda claims: claims.profile != Profile.DEVELOPMENT)

    @property
    def resource(self) -> Resource | None:
        """The subject as its evidence names it, by this one digest."""
        for claims in self.process_claims:
            for named in claims.subjects:
                for algorithm, value in named.digests.items():
                    if value == self.subject:
                        return Resource(named.uri, {algorithm: value})
        return None

    @property
    def claimed_repository(self) -> str:
        resource = self.resource
        return resource.repository if resource else ""

    @property
    def alignments(self) -> list[Attested]:
        return [s for s in (*self.statements, *self.log_statements) if s.claims.kind == EvidenceKind.ALIGNMENT]


def stored_log_ids(cases: Iterable[Case]) -> set[int]:
    """The ids of these cases' logs that are stored, or once were."""
    logs = (log for case in cases for log in case.logs)
    return {log.id for log in logs if log.was_stored}
