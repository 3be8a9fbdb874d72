"""Rebuilding the index from the stored bytes."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
from django.db.models import Exists, Model, OuterRef, QuerySet
from django.db.models.expressions import RawSQL

from apeportal.core.batching import in_batches
from apeportal.core.budget import OverBudget
from apeportal.core.text import storable
from apeportal.db.bulk import changed, save_many, with_ids
from apeportal.errors import Invalid, Refusal
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats import dsse
from evidence.formats.logs.places import PLACED_FORMATS
from evidence.formats.statements import EvidenceKind
from evidence.records.facts import PARSING, LogFacts, read_facts
from evidence.records.index import index_claims, relink_statements, with_envelopes
from evidence.records.logs import READER, analyse_each, index_logs
from evidence.records.models import (
    Citation,
    Envelope,
    Log,
    Repository,
    Session,
    Statement,
    StatementSubject,
    Subject,
)
from evidence.records.placements import place
from evidence.records.repositories import note_repositories
from evidence.records.revisions import mend_subjects, revise
from evidence.records.sessions import save_in_sessions
from evidence.records.verification import Keyring

BATCH = 500
SECONDS_CATCHING_UP = 200

# Called in the transaction that rebuilds these logs' index.
AfterRereading = Callable[[Actor, Sequence[Log]], None]


@dataclass
class Damage:
    digest: str
    reason: str


@dataclass
class Reindexed:
    logs: int = 0
    statements: int = 0
    damaged: list[Damage] = field(default_factory=list)


def parse_stored(stored: Envelope) -> dsse.Envelope | None:
    """Parses a stored envelope. None if its bytes are not those that were received."""
    try:
        envelope = dsse.parse_envelope(bytes(stored.body))
    except Invalid:
        return None
    return envelope if envelope.digest == stored.digest else None


def _copy_payload(statement: Statement, envelope: dsse.Envelope) -> None:
    statement.digest = envelope.statement_digest
    statement.payload_type = storable(envelope.payload_type)
    statement.payload = envelope.payload


def _save_changed(rows: Sequence[Model]) -> None:
    save_many(changed(rows))


def rebuild_statements(workspace: Workspace, batch: Sequence[Statement]) -> None:
    """Indexes and verifies statements again. Their envelopes must be sound.

    Call this and the other steps under the write lock.
    """
    index_claims(workspace, batch)
    keyring = Keyring(workspace)
    for statement in batch:
        keyring.verify_again(statement)  # a statement of another kind needs a key for that purpose
    _save_changed(batch)
    relink_statements(workspace, batch)


def _restore_sessions(logs: Sequence[Log]) -> None:
    """Brings back a session's row if it was lost. Saving its logs then sums it up."""
    members = {log.session_id: log for log in logs}
    lost = members.keys() - Session.objects.filter(with_ids(list(members))).values_list("pk", flat=True)
    Session.objects.bulk_create(
        Session(pk=pk, workspace_id=members[pk].workspace_id, dated_at=members[pk].dated_at) for pk in lost
    )


def with_facts(logs: Sequence[Log], readings: dict[int, LogFacts]) -> list[tuple[Log, LogFacts]]:
    """Each log with the facts that reading it gave, by id, and those that only its import could give."""
    read = []
    for log in logs:
        facts = readings[log.pk]
        # An import's options may have given these two, and the log cannot give them again.
        facts = msgspec.structs.replace(
            facts, repository=log.repository or facts.repository, owner=log.owner or facts.owner
        )
        if facts.format in PLACED_FORMATS:
            facts.claimed_id = facts.claimed_id or log.claimed_id
            facts.parent_id = log.parent_id
        read.append((log, facts))
    return read


def rebuild_logs(workspace: Workspace, logs: Sequence[Log], readings: dict[int, LogFacts]) -> None:
    """Indexes logs again, from the facts that reading them gave, by id."""
    _restore_sessions(logs)
    has_statement = Exists(Statement.objects.filter(pk=OuterRef("statement_id")))
    Citation.objects.filter(~has_statement, log__in=logs).delete()
    index_logs(workspace, with_facts(logs, readings))


def regroup_logs(workspace: Workspace, logs: Sequence[Log]) -> None:
    """Derives what needs no bytes of a log: its session, its repository's row, and that nothing cites it."""
    citations = Citation.objects.filter(log__in=logs, statement__kind=EvidenceKind.PROCESS)
    cited = set(citations.values_list("log", flat=True))
    for log in logs:
        if log.pk not in cited:
            log.cited = False
            log.attested = False
    _restore_sessions(logs)
    save_in_sessions(workspace, logs, _save_changed)
    note_repositories(workspace, (log.repository for log in logs))
    place(workspace, statements=(), logs=[log.pk for log in logs], subjects=())


def linked_subjects(workspace: Workspace) -> QuerySet[Subject]:
    links = StatementSubject.objects.filter(Exists(Statement.objects.filter(pk=OuterRef("statement_id"))))
    return Subject.objects.of(workspace).filter(Exists(links.filter(subject=OuterRef("pk"))))


def empty_sessions(workspace: Workspace) -> QuerySet[Session]:
    return Session.objects.of(workspace).filter(~Exists(Log.objects.filter(session=OuterRef("pk"))))


def renamed_repositories(workspace: Workspace) -> QuerySet[Repository]:
    """The rows whose name was edited, so that it no longer matches its hash."""
    identity = RawSQL("encode(sha256(convert_to(name, 'UTF8')), 'hex')", [])
    return Repository.objects.of(workspace).exclude(identity=identity)


def envelopes_without_statement(workspace: Workspace) -> QuerySet[Envelope]:
    statements = Statement.objects.of(workspace).filter(pk=OuterRef("statement_id"))
    return Envelope.objects.of(workspace).filter(~Exists(statements))


def _restore_statements(actor: Actor) -> None:
    """Brings back each statement whose row was lost, from its envelope."""
    workspace = actor.workspace
    for batch in in_batches(envelopes_without_statement(workspace), BATCH):
        restored: dict[int, Statement] = {}
        for stored in batch:
            if stored.statement_id not in restored and (envelope := parse_stored(stored)):
                statement = Statement(pk=stored.statement_id, workspace=workspace, received_at=stored.received_at)
                _copy_payload(statement, envelope)
                restored[statement.pk] = statement
        with actor.acting(Role.ADMIN):
            Statement.objects.bulk_create(restored.values(), ignore_conflicts=True)


def _with_sound_envelopes(batch: list[Statement], done: Reindexed) -> Iterator[Statement]:
    """The statements whose envelopes are intact, each with the payload that those carry."""
    for statement in batch:
        envelopes = [parse_stored(stored) for stored in statement.envelopes.all()]
        if envelopes and envelopes[0] and all(envelopes):
            _copy_payload(statement, envelopes[0])
            yield statement
        else:
            done.damaged.append(Damage(statement.digest, "Its envelope was changed or removed."))


def _reindex_logs(actor: Actor, batch: list[Log], done: Reindexed, after_rereading: AfterRereading) -> None:
    read = {}
    damaged = {}
    over_budget = []
    for log in batch:
        log.over_budget = ""  # a newer reader gets another try
    for log, outcome in analyse_each(batch, read_facts):
        if isinstance(outcome, OverBudget):
            # What an earlier reader found in it stays.
            over_budget.append(log.pk)
        if isinstance(outcome, Refusal):
            damaged[log.pk] = str(outcome)
        else:
            read[log.pk] = outcome
    with actor.acting(Role.ADMIN):
        # Fetched again under the lock: one may have been deleted, restricted or cited since.
        logs = list(Log.objects.of(actor.workspace).filter(pk__in=[*read, *damaged], state=Log.State.PRESENT))
        done.damaged += [Damage(log.digest, damaged[log.pk]) for log in logs if log.pk in damaged]
        fresh = [log for log in logs if log.pk in read]
        rebuild_logs(actor.workspace, fresh, read)
        Log.objects.filter(pk__in=over_budget).update(over_budget=PARSING, reader=READER)
        after_rereading(actor, fresh)
    done.logs += len(fresh)


def reread_outdated(workspace: Workspace) -> None:
    """Indexes again the logs that an earlier release read. Findings have a version of their own, and follow by it."""
    actor = Actor.portal(workspace)
    outdated = Log.objects.of(workspace).filter(state=Log.State.PRESENT).exclude(reader=READER)
    deadline = time.monotonic() + SECONDS_CATCHING_UP
    for logs in in_batches(outdated, BATCH):
        _reindex_logs(actor, logs, Reindexed(), lambda *_: None)
        if time.monotonic() > deadline:
            return


def _under_lock(actor: Actor, batches: Iterator[list], step: Callable[[list], object]) -> None:
    """Each batch is read and written in one hold of the write lock."""
    while True:
        with actor.acting(Role.ADMIN):
            if not (batch := next(batches, [])):
                return
            step(batch)


def reindex(actor: Actor, progress: Callable[[Reindexed], object], after_rereading: AfterRereading) -> Reindexed:
    """Rebuilds a workspace's index from its envelopes and logs.

    A newer reader may number a log's events differently, so `after_rereading` must discard what higher packages
    derived from them. Each batch is a transaction, so the portal stays in use and an interrupted run does no harm.
    """
    actor.require(Role.ADMIN)
    workspace = actor.workspace
    done = Reindexed()

    def reindex_statements(batch: list[Statement]) -> None:
        sound = list(_with_sound_envelopes(batch, done))
        rebuild_statements(workspace, sound)
        revise(workspace, statements=[statement.pk for statement in sound])
        done.statements += len(sound)
        progress(done)

    def regroup(logs: list[Log]) -> None:
        regroup_logs(workspace, logs)

    def sum_up(subjects: list[Subject]) -> None:
        ids = [subject.pk for subject in subjects]
        mend_subjects(workspace, ids)
        Subject.objects.filter(with_ids(ids)).update(revision=workspace.tick())

    with actor.acting(Role.ADMIN):
        renamed_repositories(workspace).delete()
    _restore_statements(actor)
    _under_lock(actor, with_envelopes(Statement.objects.of(workspace)), reindex_statements)
    for logs in in_batches(Log.objects.of(workspace).filter(state=Log.State.PRESENT), BATCH):
        _reindex_logs(actor, logs, done, after_rereading)
        progress(done)
    _under_lock(actor, in_batches(Log.objects.of(workspace), BATCH), regroup)
    _under_lock(actor, in_batches(linked_subjects(workspace).only("pk"), BATCH), sum_up)
    with actor.acting(Role.ADMIN):
        empty_sessions(workspace).delete()
    return done
