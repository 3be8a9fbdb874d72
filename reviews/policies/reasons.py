"""The reasons that rules give about a case, and the basis: those of them that a reviewer signs."""

import re
from enum import StrEnum

import msgspec

from evidence.findings.holding import FileState
from evidence.formats.values import Json, canonical, sha256

MISALIGNED = "misaligned"
NO_SESSION = "no-session"
# How a message about findings ends.
SUMMED_UP = re.compile(r"\(Log (?P<log>\w{10}), event (?P<event>\d{1,9})(?: and (?P<more>\d{1,9}) more)?\.\)$")


class Effect(StrEnum):
    BLOCK = "block"
    ESCALATE = "escalate"
    ALERT = "alert"


class Severity(StrEnum):
    HIGH = "high"
    NORMAL = "normal"
    LOW = "low"


class BasisFinding(msgspec.Struct, frozen=True, order=True):
    """Something that stands against a session until a person approves it: a finding, MISALIGNED or a rejection."""

    rule: str
    # As in `fingerprints.Identity`, or else the digest of the statement that says it.
    fingerprint: str
    # The rest are a finding's.
    log: str = ""
    event: int = 0
    act: str = ""
    format: str = ""
    # What the change does to each file that it concerns, for a rule to which the whole file matters.
    files: tuple[FileState, ...] = ()
    # What was rejected or MISALIGNED came after the commit, whose approval then settles it only for earlier ones.
    afterwards: bool = False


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
    findings: tuple[BasisFinding, ...] = ()

    @property
    def gist(self) -> str:
        """The message without its log and event, for lists."""
        return SUMMED_UP.sub("", self.message).rstrip()

    @property
    def as_signed(self) -> "BasisReason":
        return BasisReason(self.rule, self.digest, self.message)


class Derived(msgspec.Struct, frozen=True):
    """An escalation that an approval of something else answers. The portal concludes this: the reviewer did not."""

    # "finding" or "change": what is the same.
    kind: str
    rule: str
    message: str
    log: str
    event: int | None
    # The digests of the sign-off's statement and of its subject.
    sign_off: str
    subject: str
    reviewer: str


class BasisReason(msgspec.Struct, frozen=True, order=True, rename="camel"):
    """The part of an escalation that a reviewer signs."""

    rule: str
    rule_digest: str
    message: str


class Basis(msgspec.Struct):
    """What a reviewer is shown and signs off. Its JSON is signed and hashed, so no field may be renamed."""

    repository: str
    # The digests of the statements and logs that count, sorted.
    statements: list[str]
    logs: list[str]
    reasons: list[BasisReason]
    # Release 0.1.0 signed none.
    findings: list[BasisFinding] = []

    @property
    def document(self) -> Json:
        return msgspec.to_builtins(self)

    @property
    def digest(self) -> str:
        return sha256(canonical(self.document))
