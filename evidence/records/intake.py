"""The acts by which one envelope or one log arrives."""

from django.conf import settings

from apeportal import budget
from apeportal.errors import Gone, Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.addresses import read_digest
from evidence.formats.values import sha256
from evidence.records.copies import mark_altered
from evidence.records.examining import evidence_in, prepare_log
from evidence.records.limits import refuse_crowded
from evidence.records.logs import find_log, staging, store_logs
from evidence.records.models import Envelope, Log
from evidence.records.standing import Keyring
from evidence.records.statements import store_evidence

IMPORTERS = (Role.COLLECTOR, Role.ADMIN)


def receive_envelope(actor: Actor, data: bytes) -> tuple[Envelope, bool]:
    """The envelope's row, and whether it is new."""
    actor.require(*IMPORTERS)
    evidence = budget.run(evidence_in, data, settings.APE_PREDICATE_TYPES)
    Keyring(actor.workspace).signers(evidence.envelope)  # the arithmetic is remembered, and so done outside the lock
    with actor.acting(*IMPORTERS):
        if new := store_evidence(actor.workspace, [evidence]):
            mark_altered(actor.workspace, Log.objects.filter(citations__statement=new[0].statement))
            record(actor, "evidence.upload", new[0].digest)
    return new[0] if new else Envelope.objects.of(actor.workspace).get(digest=evidence.envelope.digest), bool(new)


def receive_log(actor: Actor, data: bytes, digest: str) -> tuple[Log, bool]:
    """The log's row, and whether it is new. Any format is taken, since the evidence that cites it comes after."""
    actor.require(*IMPORTERS)
    refuse_crowded(data)
    if (actual := sha256(data)) != read_digest(digest):
        raise Invalid(f"The sha256 of these bytes is {actual}, not {digest}.")
    with staging(actor.workspace, [prepare_log(data, actual)]) as staged, actor.acting(*IMPORTERS):
        if new := store_logs(actor, staged):
            record(actor, "log.upload", actual)
    log = new[0] if new else find_log(actor.workspace, actual)
    if log.state in Log.DELETED:
        raise Gone(f"This log was {log.state}, and cannot be brought back.")
    return log, bool(new)
