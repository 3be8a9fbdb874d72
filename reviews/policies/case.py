"""A case, which is all that is known about a subject as plain values, and the reasons that rules give about it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

import msgspec

from evidence.findings.holding import FileState
from evidence.formats.addresses import spellings
from evidence.formats.statements import ChangeClaim, Claims, EvidenceKind, Profile, Resource
from evidence.formats.values import Json, canonical, items, mapping, mappings, sha256, text

APPROVE = "approve"
REJECT = "reject"
EXCEPT = "exception"
MISALIGNED = "misaligned"
SUMMED_UP = re.compile(r"\(Log (?P<log>\w{10}), event (?P<event>\d{1,9})(?: and (?P<more>\d{1,9}) more)?\.\)$")
NO_SESSION = "no-session"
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
    def findings(self) -> list["BasisFinding"]:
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
    def _findings_by_name(self) -> dict[tuple[object, ...], list["BasisFinding"]]:
        found: dict[tuple[object, ...], list[BasisFinding]] = defaultdict(list)
        for finding in self.findings:
            found[finding.rule, finding.fingerprint].append(finding)
            found[finding.rule, finding.log, finding.event].append(finding)
            found[finding.rule, "act", finding.act].append(finding)
        return dict(found)

    def sightings(self, finding: "BasisFinding") -> list["BasisFinding"]:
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

    def saw(self, reason: "Reason") -> bool:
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


def _sums_up(message: str, reason: "Reason") -> bool:
    """Whether a message of release 0.1.0, which gave a log, a first event and a count, takes in these findings.

    Its other words do not matter, since rules get reworded.
    """
    place = SUMMED_UP.search(message)
    if place is None or not all(finding.log.startswith(place["log"]) for finding in reason.findings):
        return False
    first, more = int(place["event"]), int(place["more"] or 0)
    others = [finding.event for finding in reason.findings if finding.event != first]
    return len(others) <= more and all(event > first for event in others)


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
    session: int = 0
    # As it names its owner, until it is deleted.
    owner: str = ""
    # Reading it takes more time or memory than it is given, so it was not checked.
    over_budget: bool = False
    repository: str = ""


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
    exceptions: list[SignedDecision] = field(default_factory=list)
    # The other subjects of its sessions, or with the same change, that have sign-offs. No check has run on them.
    relatives: list["Case"] = field(default_factory=list)
    # The ids of the subjects whose evidence cites its sessions, by whatever key, and of those that got further in them.
    in_its_sessions: set[int] = field(default_factory=set)
    later: set[int] = field(default_factory=set)
    # Set if the subject is a log, of a session with no commit.
    own_log: CitedLog | None = None
    # It is only being tried out, so nothing is queued for it.
    is_trial: bool = False
    # The next three are loaded only if there are sign-offs. The digests of those from before a reopening:
    set_aside: set[str] = field(default_factory=set)
    # The digests of those by the owner of a log that has since lost that name.
    by_owners: set[str] = field(default_factory=set)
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
    def is_commit(self) -> bool:
        return any(process.on_commit for process in self.processes)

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
        if resource:
            return resource.repository
        return self.own_log.repository if self.own_log else ""

    @property
    def place(self) -> str:
        """The repository that a sign-off is for: the one that the gate was told, or else the one that is claimed."""
        return self.repository or self.claimed_repository

    @property
    def statement_digests(self) -> list[str]:
        return sorted({statement.digest for statement in (*self.statements, *self.log_statements)})

    @property
    def log_digests(self) -> list[str]:
        return sorted(log.digest for log in self.logs)

    @property
    def sessions(self) -> set[int]:
        return {log.session for log in (*self.logs, self.own_log) if log}

    @property
    def owners(self) -> set[str]:
        """Every spelling of whom its evidence or its logs name as an owner. Revoking a key disowns nobody."""
        processes = [s.claims for s in (*self.statements, *self.revoked) if s.claims.kind == EvidenceKind.PROCESS]
        named = [owner for claims in processes for owner in claims.owners]
        named += [log.owner for log in (*self.logs, self.own_log) if log]
        return {name for owner in named for name in spellings(owner)}

    @property
    def change_claims(self) -> list[Claims]:
        """What the processes that made the commit claim. Empty unless each of them cites a change."""
        making = [claims for claims in self.process_claims if claims.profile in (Profile.DEVELOPMENT, Profile.UNKNOWN)]
        return making if all(claims.change for claims in making) else []

    @property
    def change(self) -> ChangeClaim | None:
        """The change that a reviewer is shown: that of the longest range. None if the evidence gives no single one."""
        widest = widest_changes(self.change_claims)
        return widest[0] if len({change.fingerprint for change in widest}) == 1 else None

    @property
    def fingerprints(self) -> set[str]:
        """Those of every change that one of its own is the same as."""
        return {name for claims in self.process_claims if claims.change for name in claims.change.fingerprints}

    @property
    def spans(self) -> list[tuple[str, str]]:
        """The trees before and after its change, and each earlier change of which that is a replay."""
        if (change := self.change) is None:
            return []
        cited = next(mapping(claims.custom["change"]) for claims in self.change_claims if claims.change == change)
        pairs = (items(pair) for pair in items(cited.get("replayedTrees")))
        return [(change.base_tree, change.tree), *((text(pair[0]), text(pair[-1])) for pair in pairs if pair)]

    @property
    def alignments(self) -> list[Attested]:
        return [s for s in (*self.statements, *self.log_statements) if s.claims.kind == EvidenceKind.ALIGNMENT]


def widest_changes(processes: Iterable[Claims]) -> list[ChangeClaim]:
    """Of the changes that these cite, those of the longest range."""
    cited = [(len(claims.source_commits), claims.change) for claims in processes if claims.change]
    longest = max((length for length, _ in cited), default=0)
    return [change for length, change in cited if length == longest]


def stored_log_ids(cases: Iterable[Case]) -> set[int]:
    """The ids of these cases' logs that are stored, or once were."""
    logs = (log for case in cases for log in case.logs)
    return {log.id for log in logs if log.was_stored}
