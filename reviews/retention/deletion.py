"""The one way to delete a log: write a ledger entry, apply it, and sign a record of it."""

import contextlib
import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import msgspec
from django.conf import settings
from django.core.files.storage import storages
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.core.batching import in_batches
from apeportal.errors import Unavailable
from apeportal.jobs.models import JobFile
from apeportal.storage import store
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.dsse import parse_envelope
from evidence.formats.statements import DELETION, Resource
from evidence.formats.values import Json, sha256, timestamp
from evidence.records.index import store_evidence
from evidence.records.keys import issue
from evidence.records.models import Envelope, Log
from evidence.records.parse import read_evidence
from evidence.records.revisions import revise
from evidence.records.sessions import save_in_sessions
from evidence.registries.protocol import Outcome
from evidence.sync.models import Connection
from reviews.assessments import findings
from reviews.retention import ledger
from reviews.retention.erasure.elsewhere import remove_traces
from reviews.retention.erasure.executions import erase_with_logs
from reviews.retention.holds import held, impose
from reviews.retention.inputs import ON_REQUEST
from reviews.retention.models import AppliedEntry, Deletion, Erasure, Inventory, Redaction, Restriction
from reviews.retention.vacuum import purge


def finish_reading(workspace: Workspace, logs: Sequence[Log]) -> None:
    """Call before taking the write lock to delete these. The commits of a log that goes unscreened escalate."""
    findings.finish_before_deletion(workspace, logs)


def destroy_logs(actor: Actor, logs: Sequence[Log], state: str, at: datetime) -> None:
    """Forgets each log's key. Call under the write lock, and `remove_bodies` once that has committed."""
    erase_with_logs(actor, logs)
    findings.settle(actor, logs)
    Inventory.objects.filter(log__in=logs).delete()
    ids = [log.pk for log in logs]
    Log.objects.filter(pk__in=ids).update(state=state, key=None, deleted_at=at, owner="", restricted=False)
    for file in JobFile.objects.of(actor.workspace).filter(logs__overlap=[log.digest for log in logs]).defer("logs"):
        file.destroy()
    revise(actor.workspace, logs=ids)


def remove_bodies(logs: QuerySet[Log]) -> None:
    """Of those logs that are deleted. Safe to repeat: a log keeps its blob's name until the blob is seen to be gone."""
    for batch in in_batches(logs.filter(state__in=Log.DELETED).exclude(blob="").only("blob")):
        for log in batch:
            store.delete(log.blob)
            if storages["logs"].exists(log.blob):
                raise Unavailable("The log store still holds a file that it was asked to delete.")
        Log.objects.filter(pk__in=[log.pk for log in batch]).update(blob="")


LOGS_PER_RECORD = 1000


def attach(envelope: Envelope, deletions: Sequence[Deletion]) -> None:
    Deletion.objects.filter(pk__in=[deletion.pk for deletion in deletions]).update(record=envelope)
    Log.objects.filter(pk__in=[deletion.log_id for deletion in deletions]).update(deletion=envelope.statement)


def _outcome(deletion: Deletion, registries: set[str], replacement: str | None) -> Json:
    """An address or a path could name the person, so a place is given only by a registry's name."""
    log = deletion.log
    copies = [{"place": "(portal)", "outcome": Outcome.GONE}] * bool(log.received_at)
    for copy in deletion.copies or ():
        place = copy["place"] if copy["place"] in registries else "(imported once)"
        altered = {"alteredCopy": copy["digest"]} if copy["digest"] != log.digest else {}
        copies.append({"place": place, "outcome": copy["outcome"]} | altered)
    return {
        "sha256": log.digest,
        "state": log.state,
        "deletedAt": timestamp(log.deleted_at or timezone.now()),
        "wasHeld": log.received_at is not None,
        "underFloor": deletion.under_floor,
        "copies": copies,
    } | ({"redactedCopy": replacement} if replacement else {})


def _erased_executions(erasure: Erasure) -> list[str]:
    return sorted(str(pk) for pk in erasure.events.filter(erased=True).values_list("execution", flat=True))


def lacks_record(erasure: Erasure) -> bool:
    """Whether it has no receipt, or has erased execution events that its receipt does not list."""
    if erasure.receipt is None:
        return True
    predicate = json.loads(bytes(erasure.receipt.statement.payload))["predicate"]
    return not set(_erased_executions(erasure)) <= set(predicate.get("executions", ()))


def _sign(actor: Actor, erasure: Erasure | None, subjects: list[Resource], predicate: Json) -> Envelope:
    request = {"request": str(erasure.uuid)} if erasure else {}
    if erasure and (executions := _erased_executions(erasure)):
        predicate = predicate | {"executions": executions}
    envelope = issue(actor.workspace, DELETION, subjects, {"time": timestamp(timezone.now())} | request | predicate)
    ledger.append(actor.workspace, ledger.Entry(request=erasure.uuid if erasure else None, record=bytes(envelope.body)))
    if erasure:
        Erasure.objects.filter(pk=erasure.pk).update(receipt=envelope)
    record(actor, "deletion.sign", envelope.digest, **request)
    return envelope


def _certify_alike(actor: Actor, deletions: list[Deletion]) -> None:
    first, digests = deletions[0], [deletion.log.digest for deletion in deletions]
    registries = set(Connection.objects.of(actor.workspace).values_list("name", flat=True))
    redactions = Redaction.objects.of(actor.workspace).filter(original__in=digests)
    replacements = dict(redactions.values_list("original", "copy"))
    earlier = Envelope.objects.filter(statement__in={deletion.log.deletion_id for deletion in deletions})
    predicate = {
        "cause": first.cause,
        "ground": first.ground,
        "approvers": first.approvers,
        "logs": [_outcome(deletion, registries, replacements.get(deletion.log.digest)) for deletion in deletions],
        "supersedes": sorted(earlier.values_list("digest", flat=True)),
    }
    subjects = [Resource("", {"sha256": digest}) for digest in digests]
    attach(_sign(actor, first.erasure, subjects, predicate), deletions)


def certify(actor: Actor, deletions: QuerySet[Deletion]) -> None:
    """Signs for those whose body is gone, and whose outcomes as they now stand have not been signed."""
    unsigned = deletions.filter(record=None, log__blob="").select_related("log", "erasure").order_by("pk")
    while unsigned.exists():
        with actor.acting():
            alike = defaultdict(list)
            for deletion in unsigned[:LOGS_PER_RECORD]:
                alike[deletion.erasure_id, deletion.cause, deletion.ground, *deletion.approvers].append(deletion)
            for group in alike.values():
                _certify_alike(actor, group)


def certify_nothing_deleted(actor: Actor, erasure: Erasure) -> None:
    """Call under the write lock. With no log to be about, the record is about the request's random id."""
    subject = Resource(erasure.uuid.urn, {"sha256": sha256(erasure.uuid.urn.encode())})
    ground = erasure.cited_ground or ON_REQUEST
    predicate = {"cause": Deletion.Cause.ERASURE, "ground": ground, "approvers": erasure.approvers}
    _sign(actor, erasure, [subject], predicate | {"logs": [], "supersedes": []})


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


def _reapply_entry(actor: Actor, name: str) -> None:
    workspace = actor.workspace
    try:
        entry = ledger.read(workspace, name)
    except ledger.PassedOver as reason:
        logger.warning("Ledger entry %s of workspace %s %s, and was passed over.", name, workspace, reason)
        record(actor, reason.action, name)
        AppliedEntry.objects.create(workspace=workspace, name=name)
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
        AppliedEntry.objects.create(workspace=workspace, name=name)


def finish_reading_before_reapply(workspace: Workspace) -> None:
    """For a restore, which can bring back logs whose findings were still to come. Reapplying reads no log."""
    for name in ledger.unapplied(workspace):
        with contextlib.suppress(ledger.PassedOver):
            digests = [loss.digest for loss in ledger.read(workspace, name).losses]
            finish_reading(workspace, list(Log.objects.of(workspace).filter(digest__among=digests)))


def reapply_ledger(workspace: Workspace) -> None:
    if not (names := ledger.unapplied(workspace)):
        return
    actor = Actor.portal(workspace)
    for name in names:
        with actor.acting():  # which also waits for an entry that is being written
            if not AppliedEntry.objects.of(workspace).filter(name=name).exists():
                _reapply_entry(actor, name)
    remove_bodies(Log.objects.of(workspace))
    certify(actor, Deletion.objects.of(workspace).exclude(erasure__state=Erasure.State.RUNNING))
    purge()
