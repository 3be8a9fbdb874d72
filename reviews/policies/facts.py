"""What the gate's checks find out about a case, for users' rules to read."""

import msgspec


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
