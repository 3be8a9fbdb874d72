"""Signing deletion records: statements of which logs were deleted, why, and what became of their copies."""

import json
from collections import defaultdict
from collections.abc import Sequence

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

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
from evidence.registries.protocol import Outcome
from evidence.sync.models import Connection
from reviews.retention import ledger
from reviews.retention.inputs import ON_REQUEST
from reviews.retention.models import Deletion, Erasure, Redaction

LOGS_PER_RECORD = 1000


def sign_deletions(actor: Actor, deletions: QuerySet[Deletion]) -> None:
    """Signs records for those deletions whose body is gone, and whose present outcomes have not been signed."""
    unsigned = deletions.filter(record=None, log__blob="").select_related("log", "erasure").order_by("pk")
    while unsigned.exists():
        with actor.acting():
            groups = defaultdict(list)
            for deletion in unsigned[:LOGS_PER_RECORD]:
                groups[deletion.erasure_id, deletion.cause, deletion.ground, *deletion.approvers].append(deletion)
            for group in groups.values():
                _sign_group(actor, group)


def sign_without_logs(actor: Actor, erasure: Erasure) -> None:
    """Signs a record that lists no log, and whose subject is the request's random id. Call under the write lock."""
    subject = Resource(erasure.uuid.urn, {"sha256": sha256(erasure.uuid.urn.encode())})
    predicate = {
        "cause": Deletion.Cause.ERASURE,
        "ground": erasure.cited_ground or ON_REQUEST,
        "approvers": erasure.approvers,
        "logs": [],
        "supersedes": [],
    }
    _sign(actor, erasure, [subject], predicate)


def lacks_record(erasure: Erasure) -> bool:
    """Whether a request has no receipt, or has erased execution events that its receipt does not list."""
    if erasure.receipt is None:
        return True
    predicate = json.loads(erasure.receipt.statement.payload)["predicate"]
    return not set(_erased_executions(erasure)) <= set(predicate.get("executions", ()))


def restore_record(workspace: Workspace, body: bytes, requests: QuerySet[Erasure]) -> None:
    """Stores a record from the ledger again, and links it to its deletions and as the receipt of `requests`."""
    evidence = read_evidence(parse_envelope(body), settings.APE_PREDICATE_TYPES)
    evidence.issued = True
    store_evidence(workspace, [evidence])
    envelope = Envelope.objects.of(workspace).get(digest=evidence.envelope.digest)
    if envelope.statement.verified:  # it is not, if its key is younger than the backup
        digests = [subject.sha256 for subject in evidence.claims.subjects]
        _link(envelope, list(Deletion.objects.of(workspace).filter(log__digest__in=digests)))
        requests.update(receipt=envelope)


def _sign_group(actor: Actor, deletions: list[Deletion]) -> None:
    """Signs one record for deletions that share their request, cause, ground and approvers."""
    first = deletions[0]
    digests = [deletion.log.digest for deletion in deletions]
    registries = set(Connection.objects.of(actor.workspace).values_list("name", flat=True))
    redactions = Redaction.objects.of(actor.workspace).filter(original__in=digests)
    replacements = dict(redactions.values_list("original", "copy"))
    earlier = Envelope.objects.filter(statement__in={deletion.log.deletion_id for deletion in deletions})
    predicate = {
        "cause": first.cause,
        "ground": first.ground,
        "approvers": first.approvers,
        "logs": [_describe(deletion, registries, replacements.get(deletion.log.digest)) for deletion in deletions],
        "supersedes": sorted(earlier.values_list("digest", flat=True)),
    }
    subjects = [Resource("", {"sha256": digest}) for digest in digests]
    _link(_sign(actor, first.erasure, subjects, predicate), deletions)


def _describe(deletion: Deletion, registries: set[str], replacement: str | None) -> Json:
    """One log's part of a record. An address or a path could name the person, so a place is only a registry's name."""
    log = deletion.log
    was_stored = log.received_at is not None
    copies: list[Json] = []
    if was_stored:
        copies.append({"place": "(portal)", "outcome": Outcome.GONE})
    for copy in deletion.copies:
        place = copy.place if copy.place in registries else "(imported once)"
        described_copy = {"place": place, "outcome": copy.outcome}
        if copy.digest != log.digest:
            described_copy["alteredCopy"] = copy.digest
        copies.append(described_copy)
    described = {
        "sha256": log.digest,
        "state": log.state,
        "deletedAt": timestamp(log.deleted_at or timezone.now()),
        "wasHeld": was_stored,
        "underFloor": deletion.under_floor,
        "copies": copies,
    }
    if replacement:
        described["redactedCopy"] = replacement
    return described


def _sign(actor: Actor, erasure: Erasure | None, subjects: list[Resource], predicate: Json) -> Envelope:
    """Signs a record, and keeps it in the ledger too, so that it outlives a restore."""
    request = {"request": str(erasure.uuid)} if erasure else {}
    predicate = {"time": timestamp(timezone.now()), **request, **predicate}
    executions = _erased_executions(erasure) if erasure else []
    if executions:
        predicate["executions"] = executions
    envelope = issue(actor.workspace, DELETION, subjects, predicate)
    ledger.append(actor.workspace, ledger.Entry(request=erasure.uuid if erasure else None, record=bytes(envelope.body)))
    if erasure:
        Erasure.objects.filter(pk=erasure.pk).update(receipt=envelope)
    record(actor, "deletion.sign", envelope.digest, **request)
    return envelope


def _erased_executions(erasure: Erasure) -> list[str]:
    return sorted(str(pk) for pk in erasure.events.filter(erased=True).values_list("execution", flat=True))


def _link(envelope: Envelope, deletions: Sequence[Deletion]) -> None:
    Deletion.objects.filter(pk__in=[deletion.pk for deletion in deletions]).update(record=envelope)
    Log.objects.filter(pk__in=[deletion.log_id for deletion in deletions]).update(deletion=envelope.statement)
