"""A case, which is all that is known about a subject as plain values, and the reasons that rules give about it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import msgspec

from evidence.formats.statements import Claims, EvidenceKind, Profile, Resource
from evidence.formats.values import Json, canonical, sha256
from reviews.policies.sign_offs import SignedDecision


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
    # The next three are loaded only if there are sign-offs. The digests of those from before a reopening:
    set_aside: set[str] = field(default_factory=set)
    # Every name of its owners, whose approvals count for nothing.
    owners: set[str] = field(default_factory=set)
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
    return {log.id for case in cases for log in case.logs if log.was_stored}
