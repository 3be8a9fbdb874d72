"""Signing deletion records: statements of which logs were deleted, why, and what became of their copies."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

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
from evidence.records.keys import Signed, sign_evidence, store_issued
from evidence.records.models import Envelope, Log
from evidence.records.parse import read_evidence
from evidence.registries.protocol import Outcome
from evidence.sync.models import Connection
from reviews.retention import ledger
from reviews.retention.erasure.grounds import ON_REQUEST
from reviews.retention.models import Deletion, Erasure, Redaction

LOGS_PER_RECORD = 1000


class Draft(NamedTuple):
    """A record that lacks only its time and signature."""

    erasure: Erasure | None
    subjects: list[Resource]
    predicate: Json


def _groups(deletions: Iterable[Deletion]) -> list[list[Deletion]]:
    """Deletions share a record if they share their request, cause, ground and approvers."""
    groups = defaultdict(list)
    for deletion in deletions:
        groups[deletion.erasure_id, deletion.cause, deletion.ground, *deletion.approvers].append(deletion)
    return list(groups.values())


def sign_deletions(actor: Actor, deletions: QuerySet[Deletion]) -> None:
    """Signs records for those deletions whose body is gone, and whose present outcomes have not been signed.

    Signing comes before the write lock. A record that no longer holds under the lock is dropped, and made again.
    """
    unsigned = deletions.filter(record=None, log__blob="").select_related("log", "erasure").order_by("pk")
    while groups := _groups(unsigned[:LOGS_PER_RECORD]):
        for group in groups:
            draft = _draft_for(actor.workspace, group)
            signed = _sign(actor.workspace, draft)
            with actor.acting():
                still = unsigned.filter(pk__in=[deletion.pk for deletion in group])
                if [_draft_for(actor.workspace, now) for now in _groups(still)] == [draft]:
                    _link(_keep(actor, draft, signed), group)


def sign_leftovers(actor: Actor) -> None:
    """Signs for the deletions that no running request will sign for."""
    sign_deletions(actor, Deletion.objects.of(actor.workspace).exclude(erasure__state=Erasure.State.RUNNING))


def sign_without_logs(actor: Actor, erasure: Erasure) -> None:
    """Signs a record that lists no log, and whose subject is the request's random id. The caller runs the request."""
    subject = Resource(erasure.uuid.urn, {"sha256": sha256(erasure.uuid.urn.encode())})
    predicate = {
        "cause": Deletion.Cause.ERASURE,
        "ground": erasure.cited_ground or ON_REQUEST,
        "approvers": erasure.approvers,
        "logs": [],
        "supersedes": [],
    }
    draft = _draft(erasure, [subject], predicate)
    signed = _sign(actor.workspace, draft)
    with actor.acting():
        _keep(actor, draft, signed)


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


def _draft_for(workspace: Workspace, deletions: list[Deletion]) -> Draft:
    first = deletions[0]
    digests = [deletion.log.digest for deletion in deletions]
    registries = set(Connection.objects.of(workspace).values_list("name", flat=True))
    redactions = Redaction.objects.of(workspace).filter(original__in=digests)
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
    return _draft(first.erasure, subjects, predicate)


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
        "deletedAt": timestamp(log.deleted_at or log.dated_at),
        "wasHeld": was_stored,
        "underFloor": deletion.under_floor,
        "copies": copies,
    }
    if replacement:
        described["redactedCopy"] = replacement
    return described


def _request(erasure: Erasure | None) -> Json:
    return {"request": str(erasure.uuid)} if erasure else {}


def _draft(erasure: Erasure | None, subjects: list[Resource], predicate: Json) -> Draft:
    predicate = _request(erasure) | predicate
    if erasure and (executions := _erased_executions(erasure)):
        predicate["executions"] = executions
    return Draft(erasure, subjects, predicate)


def _sign(workspace: Workspace, draft: Draft) -> Signed:
    return sign_evidence(workspace, DELETION, draft.subjects, {"time": timestamp(timezone.now())} | draft.predicate)


def _keep(actor: Actor, draft: Draft, signed: Signed) -> Envelope:
    """Stores a record, in the ledger too, so that it outlives a restore."""
    erasure = draft.erasure
    envelope = store_issued(actor.workspace, signed)
    ledger.append(
        actor.workspace, ledger.Entry(request=erasure.uuid if erasure else None, record=signed.evidence.envelope.raw)
    )
    if erasure:
        Erasure.objects.filter(pk=erasure.pk).update(receipt=envelope)
    record(actor, "deletion.sign", envelope.digest, **_request(erasure))
    return envelope


def _erased_executions(erasure: Erasure) -> list[str]:
    return sorted(str(pk) for pk in erasure.events.filter(erased=True).values_list("execution", flat=True))


def _link(envelope: Envelope, deletions: Sequence[Deletion]) -> None:
    Deletion.objects.filter(pk__in=[deletion.pk for deletion in deletions]).update(record=envelope)
    Log.objects.filter(pk__in=[deletion.log_id for deletion in deletions]).update(deletion=envelope.statement)
