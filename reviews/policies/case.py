"""A case, which is all that is known about a subject as plain values."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from evidence.formats.addresses import spellings
from evidence.formats.statements import ChangeClaim, Claims, EvidenceKind, Profile, Resource
from evidence.formats.values import items, mapping, text
from reviews.policies.facts import Facts
from reviews.policies.reasons import Reason
from reviews.policies.signed_decisions import SignedDecision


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
