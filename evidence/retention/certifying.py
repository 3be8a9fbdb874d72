"""Deletion records: signed proof of which logs went, on what ground, and what became of each copy."""

import json
from collections import defaultdict
from collections.abc import Sequence

from django.db.models import QuerySet
from django.utils import timezone

from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.statements import DELETION, Resource
from evidence.formats.values import Json, sha256, timestamp
from evidence.records.issuing import issue
from evidence.records.models import Envelope, Log
from evidence.registries.protocol import Outcome
from evidence.retention import ledger
from evidence.retention.grounds import ON_REQUEST
from evidence.retention.models import Deletion, Erasure, Redaction
from evidence.sync.models import Connection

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
