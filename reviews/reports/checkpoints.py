"""Signed checkpoints of the trail. A hash chain alone cannot show that its end was cut off or written anew."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta

from django.core.files.storage import storages
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.errors import Conflict, Invalid
from apeportal.storage import store
from apeportal.trail.chain import TRAIL_READERS, head, record
from apeportal.trail.models import Entry
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats import dsse
from evidence.formats.statements import Resource, portal_predicate, read_claims
from evidence.formats.values import Json, count, items, sha256, text, timestamp
from evidence.records.keys import Signed, require_signer, sign_evidence, store_issued
from evidence.records.models import Envelope, Purpose, TrustedKey

CHECKPOINT = portal_predicate("trail-checkpoint")
LONGEST_UNSIGNED = timedelta(hours=1)


@dataclass
class Checkpoint:
    digest: str
    sequence: int
    hash: str
    time: str
    # Earlier checkpoints that the trail no longer matches, as an admin has accepted.
    accepts: list[str]


def trail_resource(workspace: Workspace) -> Resource:
    name = f"urn:apeportal:trail:{workspace.uuid}"
    return Resource(name, {"sha256": sha256(name.encode())})


def stored_checkpoints(workspace: Workspace) -> QuerySet[Envelope]:
    """The checkpoints in the database, newest first. They include any that came back from a registry."""
    return (
        Envelope.objects.of(workspace)
        .filter(
            statement__about__subject__workspace=workspace,
            statement__about__subject__value=trail_resource(workspace).value,
            statement__predicate_type=CHECKPOINT,
        )
        .order_by("-pk")
    )


def read_checkpoints(workspace: Workspace, envelopes: Iterable[dsse.Envelope]) -> Iterator[Checkpoint]:
    """Those of the envelopes that are checkpoints of this trail, signed by one of the workspace's own keys."""
    own = TrustedKey.objects.of(workspace).filter(purposes__contains=[Purpose.PORTAL], revoked_at=None)
    keys = {key.pk: key.public for key in own}
    for envelope in envelopes:
        claims = read_claims(envelope.payload_type, envelope.payload)
        said = claims.predicate
        is_ours = claims.predicate_type == CHECKPOINT and said.get("workspace") == str(workspace.uuid)
        if is_ours and envelope.signers(keys):
            yield Checkpoint(
                digest=envelope.statement_digest,
                sequence=count(said.get("sequence")),
                hash=text(said["hash"]),
                time=text(said["time"]),
                accepts=items(said.get("accepts")),
            )


def _parsed(stored: QuerySet[Envelope]) -> Iterator[dsse.Envelope]:
    for body in stored.values_list("body", flat=True).iterator():
        try:
            yield dsse.parse_envelope(bytes(body))
        except Invalid:
            continue  # the audit of envelopes reports it


def _folder(workspace: Workspace) -> str:
    return f"checkpoints/{workspace.uuid}"


def _keep_in_log_store(workspace: Workspace, envelope: Envelope) -> None:
    """Copies a checkpoint to the log store, where it outlives whatever is done to the database."""
    path = f"{_folder(workspace)}/{envelope.digest}.json"
    if not storages["logs"].exists(path):
        store.write({path: bytes(envelope.body)})


def _only_in_log_store(workspace: Workspace) -> Iterator[dsse.Envelope]:
    _, names = store.listing(_folder(workspace))
    in_database = {f"{digest}.json" for digest in stored_checkpoints(workspace).values_list("digest", flat=True)}
    for name in set(names) - in_database:
        with contextlib.suppress(Invalid):  # its writer died, and the database has it if it was committed
            yield dsse.parse_envelope(store.read(f"{_folder(workspace)}/{name}"))


def latest_checkpoint(workspace: Workspace) -> Checkpoint | None:
    issued = stored_checkpoints(workspace).filter(issued=True)
    return next(read_checkpoints(workspace, _parsed(issued[:1])), None)


def broken_checkpoints(workspace: Workspace, outside: Iterable[Checkpoint] = ()) -> list[Checkpoint]:
    """The checkpoints that the trail no longer matches, but for those whose break an admin has accepted."""
    stored = read_checkpoints(workspace, _parsed(stored_checkpoints(workspace)))
    kept = read_checkpoints(workspace, _only_in_log_store(workspace))
    known = {checkpoint.digest: checkpoint for checkpoint in (*stored, *kept, *outside)}.values()
    accepted: set[str] = set()
    for checkpoint in known:
        accepted.update(checkpoint.accepts)
    entries = Entry.objects.of(workspace).filter(sequence__in=[checkpoint.sequence for checkpoint in known])
    hashes = dict(entries.values_list("sequence", "hash"))
    broken = (c for c in known if hashes.get(c.sequence) != c.hash and c.digest not in accepted)
    return sorted(broken, key=lambda checkpoint: checkpoint.sequence)


def checkpoint_problems(workspace: Workspace, outside: Iterable[Checkpoint] = ()) -> Iterator[str]:
    broken = broken_checkpoints(workspace, outside)
    last, _ = head(workspace)
    for checkpoint in broken:
        signed = f"checkpoint {checkpoint.digest} of {checkpoint.time}"
        if checkpoint.sequence > last:
            yield f"The trail was cut back: it ends at entry {last}, but {signed} covers entry {checkpoint.sequence}."
        else:
            yield f"Trail entry {checkpoint.sequence} is not the one that {signed} covers: the trail was rewritten."


def _sign(workspace: Workspace, **more: object) -> Signed:
    """Needs no lock: later entries do not make a checkpoint wrong."""
    sequence, hash_ = head(workspace)
    predicate: Json = {"workspace": str(workspace.uuid), "sequence": sequence, "hash": hash_}
    predicate |= {"time": timestamp(timezone.now()), **more}
    return sign_evidence(workspace, CHECKPOINT, [trail_resource(workspace)], predicate)


def _store(workspace: Workspace, signed: Signed) -> Envelope:
    envelope = store_issued(workspace, signed)
    transaction.on_commit(lambda: _keep_in_log_store(workspace, envelope))
    return envelope


def sign_checkpoint(actor: Actor) -> Envelope:
    """Signs the trail's last entry. Registries that are connected for writing get the checkpoint at their next sync."""
    actor.require(*TRAIL_READERS)
    require_signer(actor.workspace)  # the checkpoint covers its own entry, which therefore comes first
    with actor.acting(*TRAIL_READERS):
        record(actor, "trail.checkpoint")
    return _store(actor.workspace, _sign(actor.workspace))


def accept_break(actor: Actor, reason: str) -> Envelope:
    """Signs for lost entries. After an older backup is restored, the trail rightly fails later checkpoints."""
    actor.require(Role.ADMIN)
    if not reason.strip():
        raise Invalid("Say why the trail no longer matches its checkpoints.")
    broken = [checkpoint.digest for checkpoint in broken_checkpoints(actor.workspace)]
    if not broken:
        raise Conflict("The trail matches every stored checkpoint. Sync the registries first if they hold others.")
    signed = _sign(actor.workspace, accepts=broken, reason=reason)
    with actor.acting(Role.ADMIN):
        record(actor, "trail.accept-break", reason=reason, checkpoints=broken)
        return _store(actor.workspace, signed)


def checkpoint_when_due(workspace: Workspace) -> None:
    """Signs a checkpoint if an entry has gone unsigned for too long."""
    if newest := stored_checkpoints(workspace).filter(issued=True).first():
        _keep_in_log_store(workspace, newest)  # it is not there after an upgrade, or a crash just past its commit
    last = latest_checkpoint(workspace)
    unsigned = Entry.objects.of(workspace).filter(sequence__gt=last.sequence if last else 0).order_by("sequence")
    oldest = unsigned.values_list("at", flat=True).first()
    if oldest and timezone.now() - oldest >= LONGEST_UNSIGNED:
        sign_checkpoint(Actor.portal(workspace))
