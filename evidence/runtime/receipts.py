"""Receipts as stored evidence: taking a chain in, and judging each subagent of a subject."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import msgspec

from apeportal.errors import Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.dsse import read_envelope
from evidence.formats.patterns import in_scope
from evidence.formats.receipts.entries import SHAPES, Delegation, Unreadable, delegations_in, entry_in
from evidence.formats.receipts.verifying import Judgement, Receipt, Verdict, chain_records, judge_attested
from evidence.formats.statements import Claims, EvidenceKind
from evidence.formats.values import Json
from evidence.records.index import store_evidence
from evidence.records.models import Purpose, Statement, StatementSubject, TrustedKey
from evidence.records.parse import read_evidence
from evidence.records.revisions import revise
from evidence.records.selectors import Dossier
from evidence.records.uploaders import IMPORTERS
from evidence.runtime.documents import report_in
from evidence.runtime.models import AwaitedReceipts

BADGES = {
    Verdict.OBSERVABLE: ("observable", "good"),
    Verdict.ATTESTED: ("attested", "good"),
    Verdict.NONE: ("no attestation", "warn"),
    Verdict.INCONSISTENT: ("inconsistent", "bad"),
}
UNDECLARED = Judgement(Verdict.NONE, "The orchestrator's evidence records no delegation for this session.")


class SessionLog(Protocol):
    digest: str
    claimed_id: str
    parent_id: str


class Orchestration(NamedTuple):
    """The process evidence that counts for one subject, the logs that it cites, and the gate's repository."""

    claims: list[Claims]
    logs: Sequence[SessionLog]
    repository: str = ""


@dataclass
class Subagent:
    """A delegated session, with what its receipts show."""

    session: str
    log: str
    judgement: Judgement
    assignment: str = ""

    @property
    def badge(self) -> tuple[str, str]:
        """A word and its tone. A subagent whose log is cited, and of which no receipts were asked, is shown quietly."""
        word, tone = BADGES[self.judgement.verdict]
        return word, "quiet" if self.judgement is UNDECLARED else tone

    def as_json(self) -> Json:
        """As the gate's rules see it."""
        return {"session": self.session, "log": self.log} | self.judgement.as_json()


@dataclass
class StoredReceipts:
    new: int
    known: int
    verified: bool


def receipt_keys(workspace: Workspace) -> list[TrustedKey]:
    return list(TrustedKey.objects.of(workspace).filter(purposes__contains=[Purpose.RECEIPT], revoked_at=None))


def keys_for_repository(keys: Iterable[TrustedKey], repository: str) -> list[TrustedKey]:
    return [key for key in keys if in_scope(repository, key.repositories)]


def receive_chain(actor: Actor, data: bytes) -> StoredReceipts:
    """Stores a chain, or some of its entries, as evidence."""
    actor.require(*IMPORTERS)
    evidence = [read_evidence(read_envelope(line), ()) for line in chain_records(data)]
    if not evidence or not all(entry_in(item.claims) for item in evidence):
        raise Invalid("Send receipts, one envelope a line. Other evidence goes to evidence/.")
    with actor.acting(*IMPORTERS, on=()):
        if new := store_evidence(actor.workspace, evidence):
            record(actor, "receipts.upload", evidence[0].claims.subjects[0].sha256, entries=len(new))
    stored = Statement.objects.of(actor.workspace).filter(digest__in=[e.envelope.statement_digest for e in evidence])
    verified = not stored.exclude(trust=Statement.Trust.VERIFIED).exists()
    return StoredReceipts(new=len(new), known=len(evidence) - len(new), verified=verified)


def _stored_receipts(workspace: Workspace, assignments: Collection[str]) -> dict[str, list[Statement]]:
    """The verified receipts for each assignment. Anyone with a token can upload unverified ones."""
    links = StatementSubject.objects.of(workspace).filter(
        subject__workspace=workspace,
        subject__value__in=assignments,
        statement__predicate_type__in=SHAPES,
        statement__trust=Statement.Trust.VERIFIED,
    )
    found = defaultdict(list)
    for link in links.select_related("statement", "subject"):
        found[link.subject.value].append(link.statement)
    Statement.share_payloads(itertools.chain.from_iterable(found.values()))
    return found


def _chain(statements: Iterable[Statement], keys: Sequence[TrustedKey]) -> list[Receipt]:
    """The receipts that one of these keys signed, in the order of their own numbering."""
    chain = []
    for statement in statements:
        signers = frozenset(key.fingerprint for key in keys if key.pk in statement.valid_signers)
        if signers:
            chain.append(Receipt(statement.digest, entry_in(statement.claims), signers))
    return sorted(chain, key=lambda receipt: (receipt.entry.link.index if receipt.entry else -1, receipt.digest))


def _delegations(orchestration: Orchestration) -> list[Delegation | Unreadable]:
    """The delegations that the evidence records, each once."""
    distinct = {}
    for claims in orchestration.claims:
        for delegation in delegations_in(claims):
            distinct[msgspec.json.encode(delegation)] = delegation
    return list(distinct.values())


def _assignment(delegation: Delegation | Unreadable) -> str:
    return delegation.assignment if isinstance(delegation, Delegation) and delegation.task else ""


def _subagents(
    orchestration: Orchestration,
    delegations: list[Delegation | Unreadable],
    stored: dict[str, list[Statement]],
    keys: Sequence[TrustedKey],
) -> list[Subagent]:
    sharing = Counter(assignment for assignment, _ in {(_assignment(item), item.session) for item in delegations})
    found = []
    for delegation in delegations:
        assignment = _assignment(delegation)
        session = delegation.session
        logs = [log.digest for log in orchestration.logs if session and session in (log.claimed_id, log.digest)]
        judgement = judge_attested(_chain(stored.get(assignment, ()), keys), delegation)
        if assignment and sharing[assignment] > 1:
            judgement = Judgement(Verdict.INCONSISTENT, "Several sessions were given this one task and nonce.")
        elif judgement.verdict == Verdict.OBSERVABLE and not logs:
            judgement = Judgement(
                Verdict.NONE, "The orchestrator says it observed this session, but cites no log of it."
            )
        found += [Subagent(session, log, judgement, assignment) for log in logs or [""]]
    covered = {subagent.log for subagent in found}
    return found + [
        Subagent(log.claimed_id, log.digest, UNDECLARED)
        for log in orchestration.logs
        if log.parent_id and log.digest not in covered
    ]


def judge_subagents(workspace: Workspace, orchestrations: Sequence[Orchestration]) -> list[list[Subagent]]:
    """For each orchestration, its delegated sessions: by the orchestrator's word, or as their logs name a parent."""
    delegations = [_delegations(orchestration) for orchestration in orchestrations]
    assignments = set(map(_assignment, itertools.chain.from_iterable(delegations))) - {""}
    stored = _stored_receipts(workspace, assignments) if assignments else {}
    keys = receipt_keys(workspace) if assignments else []
    return [
        _subagents(orchestration, recorded, stored, keys_for_repository(keys, orchestration.repository))
        for orchestration, recorded in zip(orchestrations, delegations, strict=True)
    ]


def subagents_of(workspace: Workspace, dossier: Dossier, repository: str = "") -> list[Subagent]:
    """A subject's subagents, for showing. Without a repository, the subject's own decides which keys count."""
    processes = [s for s in dossier.statements if s.verified and s.kind == EvidenceKind.PROCESS]
    processes = [statement for statement in processes if report_in(statement.claims) is None]
    cited = itertools.chain.from_iterable(dossier.citations[statement] for statement in processes)
    logs = list(dict.fromkeys(cited))
    orchestration = Orchestration([s.claims for s in processes], logs, repository or dossier.subject.repository)
    return judge_subagents(workspace, [orchestration])[0]


def worth_showing(workspace: Workspace, dossier: Dossier) -> list[Subagent]:
    """As `subagents_of`, but empty where nobody asks for receipts, since their absence is then no news."""
    subagents = subagents_of(workspace, dossier)
    if subagents and all(subagent.judgement is UNDECLARED for subagent in subagents) and not receipt_keys(workspace):
        return []
    return subagents


def badges(dossier: Dossier) -> dict[str, tuple[str, str]]:
    """Each subagent's badge, by its log's digest. Where a session has several delegations, the worst verdict shows."""
    subagents = worth_showing(dossier.subject.workspace, dossier)
    subagents.sort(key=lambda subagent: list(BADGES).index(subagent.judgement.verdict))
    return {subagent.log: subagent.badge for subagent in subagents if subagent.log}


def revise_awaiting(workspace: Workspace, statements: Collection[int]) -> None:
    """Makes stale the verdicts of the subjects that rest on these statements, if they are receipts.

    Receipts are about an assignment, so nothing else carries their arrival or trust through to a subject.
    """
    receipts = StatementSubject.objects.filter(statement__in=statements, statement__predicate_type__in=SHAPES)
    awaiting = AwaitedReceipts.objects.of(workspace).filter(assignment__in=receipts.values("subject__value"))
    if subjects := set(awaiting.values_list("subject_id", flat=True)):
        revise(workspace, subjects=subjects)
