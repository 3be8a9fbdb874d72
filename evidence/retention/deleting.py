"""Applying ledger entries: once as they are written, and again to a database that was restored or lost a commit."""

import contextlib
import logging
from collections import defaultdict

import msgspec
from django.conf import settings
from django.db.models import QuerySet

from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.dsse import parse_envelope
from evidence.records.destroying import destroy_logs, finish_reading, remove_bodies
from evidence.records.examining import read_evidence
from evidence.records.models import Envelope, Log
from evidence.records.sessions import save_in_sessions
from evidence.records.statements import store_evidence
from evidence.retention import ledger
from evidence.retention.certifying import attach, certify
from evidence.retention.keeping import held
from evidence.retention.models import Deletion, Erasure, Replayed, Restriction
from evidence.retention.residue import purge
from evidence.retention.restrictions import impose
from evidence.retention.traces import remove_traces

logger = logging.getLogger(__name__)


def _requests(workspace: Workspace, entry: ledger.Entry) -> QuerySet[Erasure]:
    """The entry's request, if it has one that this database knows."""
    return Erasure.objects.of(workspace).filter(uuid__in=[entry.request] if entry.request else [])


def _logs(workspace: Workspace, entry: ledger.Entry) -> dict[str, Log]:
    """Those still to be deleted. A log that this database has never heard of gets a row, to be its tombstone."""
    digests = [loss.digest for loss in entry.losses]
    unheard = set(digests).difference(
        Log.objects.of(workspace).filter(digest__in=digests).values_list("digest", flat=True)
    )
    save_in_sessions(workspace, [Log(workspace=workspace, digest=digest, dated_at=entry.at) for digest in unheard])
    logs = Log.objects.of(workspace).filter(digest__in=digests).exclude(state__in=Log.DELETED)
    return {log.digest: log for log in logs}


def _apply(actor: Actor, entry: ledger.Entry, logs: dict[str, Log]) -> None:
    requests = _requests(actor.workspace, entry)
    erasure, by_state, deletions = requests.first(), defaultdict(list), []
    for loss in entry.losses:
        if log := logs.get(loss.digest):
            by_state[loss.state].append(log)
            fields = {name: value for name, value in msgspec.structs.asdict(loss).items() if hasattr(Deletion, name)}
            deletions.append(Deletion(workspace=actor.workspace, log=log, erasure=erasure, **fields))
    for state, alike in by_state.items():
        destroy_logs(actor, alike, state, entry.at)
    Deletion.objects.bulk_create(deletions)
    remove_traces(actor, entry)
    if entry.ends_as:
        requests.filter(ran_at=None).update(state=entry.ends_as, ran_at=entry.at)


def destroy(actor: Actor, entry: ledger.Entry) -> None:
    """The one way to delete. Call under the write lock, having checked the holds under it."""
    ledger.append(actor.workspace, entry)
    _apply(actor, entry, _logs(actor.workspace, entry))


def _take_record(workspace: Workspace, entry: ledger.Entry) -> None:
    evidence = read_evidence(parse_envelope(entry.record), settings.APE_PREDICATE_TYPES)
    evidence.issued = True
    store_evidence(workspace, [evidence])
    envelope = Envelope.objects.of(workspace).get(digest=evidence.envelope.digest)
    if envelope.statement.verified:  # it is not, if its key is younger than the backup
        digests = [subject.sha256 for subject in evidence.claims.subjects]
        attach(envelope, list(Deletion.objects.of(workspace).filter(log__digest__in=digests)))
        _requests(workspace, entry).update(receipt=envelope)


def _replay_entry(actor: Actor, name: str) -> None:
    workspace = actor.workspace
    try:
        entry = ledger.read(workspace, name)
    except ledger.PassedOver as reason:
        logger.warning("Ledger entry %s of workspace %s %s, and was passed over.", name, workspace, reason)
        record(actor, reason.action, name)
        Replayed.objects.create(workspace=workspace, name=name)
        return
    logs = _logs(workspace, entry)
    kept = held(workspace, [log for log in logs.values() if log.state == Log.State.PRESENT])
    decided = Restriction.objects.filter(log__in=kept, cause=Restriction.Cause.LEDGER).values_list("log", flat=True)
    impose(actor, [log for log in kept if log.pk not in decided], Restriction.Cause.LEDGER)
    going = {digest: log for digest, log in logs.items() if log not in kept}
    _apply(actor, entry, going)
    if going or entry.ends_as == Erasure.State.INCOMPLETE:
        _requests(workspace, entry).update(tally={})  # it was counted before this happened
    if entry.record:
        _take_record(workspace, entry)
    if going:
        record(actor, "ledger.replay", name, logs=sorted(going))
    if not kept:  # otherwise it is replayed until the holds have ended
        Replayed.objects.create(workspace=workspace, name=name)


def finish_before_replay(workspace: Workspace) -> None:
    """For a restore, which can bring back logs whose findings were still to come. `replay` itself reads no log."""
    for name in ledger.unreplayed(workspace):
        with contextlib.suppress(ledger.PassedOver):
            digests = [loss.digest for loss in ledger.read(workspace, name).losses]
            finish_reading(workspace, list(Log.objects.of(workspace).filter(digest__among=digests)))


def replay(workspace: Workspace) -> None:
    if not (names := ledger.unreplayed(workspace)):
        return
    actor = Actor.portal(workspace)
    for name in names:
        with actor.acting():  # which also waits for an entry that is being written
            if not Replayed.objects.of(workspace).filter(name=name).exists():
                _replay_entry(actor, name)
    remove_bodies(Log.objects.of(workspace))
    certify(actor, Deletion.objects.of(workspace).exclude(erasure__state=Erasure.State.RUNNING))
    purge()
