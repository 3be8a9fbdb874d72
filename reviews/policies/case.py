"""What rules see of a subject, as plain values, and what they answer."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from evidence.formats.statements import Claims, EvidenceKind, Profile, Resource
from reviews.policies.sign_offs import SignedDecision


class Effect(StrEnum):
    BLOCK = "block"
    ESCALATE = "escalate"
    ALERT = "alert"


class Severity(StrEnum):
    HIGH = "high"
    NORMAL = "normal"
    LOW = "low"


@dataclass(frozen=True)
class Reason:
    """A verdict outlives the logs, so a message never quotes one."""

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
    id: int
    digest: str
    state: str
    unreadable_records: int
    # It was held, and so verified and evaluated, at some time. It may have been deleted since.
    was_stored: bool
    deleted_before_cited: bool
    components: list[int]
    component_events: list[int] = field(default_factory=list)
    # What its row says of it, and deletion leaves: format, and counts.
    summary: dict[str, Any] = field(default_factory=dict)
    claimed_id: str = ""
    parent_id: str = ""
    # Reading it takes more time or memory than it is given, so it was not checked.
    over_budget: bool = False


@dataclass
class Case:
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
    # Only if there are sign-offs: those from before a reopening, and members' logins by each name that they go by.
    set_aside: set[str] = field(default_factory=set)
    logins: dict[str, str] = field(default_factory=dict)
    # What the gate's checks add: named facts for rules to read, and reasons of their own.
    facts: dict[str, Any] = field(default_factory=dict)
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
    def main_first(self) -> list[Claims]:
        """What the processes claim, development before the rest."""
        return sorted((p.claims for p in self.processes), key=lambda claims: claims.profile != Profile.DEVELOPMENT)

    @property
    def resource(self) -> Resource | None:
        """The subject as its evidence names it, by this one digest."""
        for named in (named for claims in self.main_first for named in claims.subjects):
            for algorithm, value in named.digests.items():
                if value == self.subject:
                    return Resource(named.uri, {algorithm: value})
        return None

    @property
    def claimed_repository(self) -> str:
        return resource.repository if (resource := self.resource) else ""

    @property
    def alignments(self) -> list[Attested]:
        return [s for s in (*self.statements, *self.log_statements) if s.claims.kind == EvidenceKind.ALIGNMENT]
