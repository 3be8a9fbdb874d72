"""Taking in what is sent to the portal: one envelope, one log, or a set of files."""

from collections.abc import Iterable, Iterator

from django.conf import settings

from apeportal.core import budget
from apeportal.errors import Gone, Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.addresses import read_digest
from evidence.formats.values import sha256
from evidence.records import tickets
from evidence.records.copies import UPLOADS, mark_altered
from evidence.records.identities import pin_repositories
from evidence.records.index import store_evidence
from evidence.records.limits import refuse_crowded
from evidence.records.logs import Staged, find_log, staging, store_logs
from evidence.records.models import Envelope, Log
from evidence.records.parse import evidence_in
from evidence.records.prepared import PreparedLog, prepare_log
from evidence.records.uploaders import IMPORTERS, require_own_repositories
from evidence.records.verification import Keyring
from evidence.registries.protocol import Entry


def receive_envelope(actor: Actor, data: bytes) -> tuple[Envelope, bool]:
    """Stores one uploaded envelope. Returns its row, and whether it is new."""
    actor.require(*IMPORTERS)
    workspace = actor.workspace
    evidence = budget.run(evidence_in, data, settings.APE_PREDICATE_TYPES)
    require_own_repositories(actor, [evidence.claims])
    keyring = Keyring(workspace)
    keyring.signers(evidence.envelope)  # the arithmetic is remembered, and so done outside the lock
    pin_repositories(actor, keyring)
    with actor.acting(*IMPORTERS, on=()):
        if new := store_evidence(workspace, [evidence]):
            (envelope,) = new
            mark_altered(workspace, Log.objects.filter(citations__statement=envelope.statement))
            record(actor, "evidence.upload", envelope.digest)
            return envelope, True
    return Envelope.objects.of(workspace).get(digest=evidence.envelope.digest), False


def _stored(actor: Actor, prepared: PreparedLog, new: list[Log]) -> tuple[Log, bool]:
    log = new[0] if new else find_log(actor.workspace, prepared.digest)
    if log.state in Log.DELETED:
        raise Gone(f"This log was {log.state}, and cannot be brought back.")
    return log, bool(new)


def _store(actor: Actor, staged: Staged) -> list[Log]:
    new = store_logs(actor, staged)
    for log in new:
        record(actor, "log.upload", log.digest)
    return new


def receive_log(actor: Actor, data: bytes, digest: str) -> tuple[Log, bool]:
    """Stores one uploaded log. Returns its row, and whether it is new.

    Any format is taken, since the evidence that cites it comes after.
    """
    actor.require(*IMPORTERS)
    refuse_crowded(data)
    if (actual := sha256(data)) != read_digest(digest):
        raise Invalid(f"The sha256 of these bytes is {actual}, not {digest}.")
    prepared = prepare_log(data, actual)
    with staging(actor, [prepared], *IMPORTERS) as staged:
        new = _store(actor, staged)
    return _stored(actor, prepared, new)


def receive_rest_of_log(actor: Actor, rest: bytes, digest: str, ticket: str) -> tuple[Log, bool]:
    """As `receive_log`, given only the bytes that follow the ticket's log."""
    actor.require(*IMPORTERS)
    prefix = tickets.log_of_ticket(actor, ticket)
    data = tickets.completed(prefix, rest, read_digest(digest))
    refuse_crowded(data)
    prepared, keep_progress = tickets.prepare_completed(prefix, data, read_digest(digest))
    with staging(actor, [prepared], *IMPORTERS) as staged:
        tickets.log_of_ticket(actor, ticket)  # it may have been erased or restricted meanwhile
        new = _store(actor, staged)
    for log in new:
        keep_progress(log)
    return _stored(actor, prepared, new)


class Uploads:
    """Uploaded files, by name, as a source to import from."""

    url = UPLOADS

    def __init__(self, files: Iterable[tuple[str, bytes]]) -> None:
        self.files: dict[str, bytes] = {}
        for name, data in files:
            # Files from different folders may share a name.
            self.files[f"{name} ({len(self.files) + 1})" if name in self.files else name] = data

    def list(self) -> Iterator[Entry]:
        return (Entry(name, "", len(data)) for name, data in self.files.items())

    def fetch(self, path: str) -> bytes:
        return self.files[path]
