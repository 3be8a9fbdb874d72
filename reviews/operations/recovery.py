"""Going on after the root secret, the log store or the database was lost for good."""

import os

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apeportal.core.batching import batches, in_batches
from apeportal.errors import Conflict
from apeportal.jobs.models import JobFile
from apeportal.local import boot, identity, schema
from apeportal.notices.models import Channel
from apeportal.storage import ownership, store
from apeportal.storage.secrets import keep_secret, new_secret
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.copies import TO_BE_READ_AGAIN, VANISHED
from evidence.records.models import Copy, Log, TrustedKey
from evidence.records.revisions import revise
from evidence.sync.models import Connection
from reviews.assessments.models import Evaluator, Screening
from reviews.gate.models import Forge
from reviews.operations.backup_files import BLOB_MODELS, OwnedBlob, blobs_of
from reviews.retention import ledger
from reviews.retention.models import AppliedEntry, Deletion
from reviews.siem.models import Webhook


def _require_database() -> None:
    boot.connect(create=False)
    if identity.is_database_new():
        raise Conflict("The database is empty, so there is nothing to recover. Restore a backup, or start afresh.")


def _drop_concealed(workspace: Workspace) -> list[str]:
    """Removes what only the lost secret could open. Returns what somebody must now set up again."""
    keys = TrustedKey.objects.of(workspace).exclude(secret=None)
    connections = Connection.objects.of(workspace).exclude(credentials=None)
    evaluators = Evaluator.objects.of(workspace).exclude(key=None)
    forges = Forge.objects.of(workspace)
    channels = Channel.objects.of(workspace)
    webhooks = Webhook.objects.of(workspace)
    lost = [f"signing key {key.name}, which is retired" for key in keys]
    lost += [f"the credentials of registry {connection.name}" for connection in connections]
    lost += [f"the key of evaluator {evaluator.url}" for evaluator in evaluators]
    lost += [f"forge {forge.prefix}" for forge in forges]
    lost += [f"channel {channel.name}" for channel in channels]
    lost += [f"webhook {webhook.name}" for webhook in webhooks]
    keys.filter(retired_at=None).update(retired_at=timezone.now())
    keys.update(secret=None)
    connections.update(credentials=None)
    evaluators.update(key=None)
    forges.delete()
    channels.delete()
    webhooks.delete()
    return lost


def replace_secret(*, lost: bool) -> list[str]:
    """Goes on under a new root secret, and returns what was lost with the old one.

    Logs stay readable, since their keys are in the database.
    """
    _require_database()
    secret = identity.load_secret()
    if secret and identity.is_own_secret(secret):
        raise Conflict(f"The root secret in {identity.secret_source()} is this portal's own. Nothing is lost.")
    identity.require_own_store()
    if not lost:
        raise Conflict(
            "A new root secret retires the signing keys, and removes forges, channels and stored credentials. "
            "Backups made without --with-secret then stay closed. If the old one is lost for good, pass --lost."
        )
    if not os.environ.get("APEPORTAL_SECRET") and not secret:
        keep_secret(settings.HOME, new_secret())
    secret = identity.load_secret()
    schema.apply_migrations()
    portal = identity.portal_id()
    assert portal
    dropped = []
    with transaction.atomic():
        for workspace in Workspace.objects.all():
            dropped += [f"{workspace}: {what}" for what in _drop_concealed(workspace)]
            ownership.seal_entries(portal, secret, ledger.applied_paths(workspace))
            record(Actor.operator(workspace), "recover.secret")
        identity.label_parts(portal)
    return dropped


def _give_up(actor: Actor, owned: OwnedBlob) -> None:
    """Makes a row stop pointing at a file that is lost."""
    if owned.model is JobFile:
        for file in owned.row():
            file.destroy()
        return
    if owned.model is Log and owned.row().filter(state=Log.State.PRESENT).exists():
        # Missing, not deleted: the same bytes are welcome again, and a sync fetches them.
        digests = list(owned.row().values_list("digest", flat=True))
        owned.row().update(
            state=Log.State.MISSING, key=None, blob="", prefix=None, prefix_length=None, received_at=None
        )
        copies = Copy.objects.of(actor.workspace).filter(digest__in=digests).exclude(stamp=VANISHED)
        copies.update(stamp=TO_BE_READ_AGAIN)
        Screening.objects.filter(log=owned.pk, log__state=Log.State.MISSING).delete()
        revise(actor.workspace, logs=[owned.pk])
        for digest in digests:
            record(actor, "log.lost", digest)
    else:
        owned.row().update(key=None)


def _rewrite_ledger(actor: Actor) -> None:
    """Writes the deletions down again if entries were lost, so that no older backup can bring a deleted log back."""
    workspace = actor.workspace
    if not (lost := list(ledger.lost_entries(workspace))):
        return
    for deletions in in_batches(Deletion.objects.of(workspace).select_related("log"), 1000):
        with actor.acting():
            ledger.append(workspace, ledger.Entry(logs=[ledger.DeletedLog.of(deletion) for deletion in deletions]))
    with actor.acting():
        for name in lost:
            store.delete(ledger.path_of(workspace, name))
        AppliedEntry.objects.of(workspace).filter(name__in=lost).delete()


def adopt_store(*, lost: bool) -> int:
    """Makes the configured store this portal's. With `lost`, gives up the files that it lacks, and counts them."""
    _require_database()
    identity.require_own_secret()
    portal = identity.portal_id()
    assert portal
    found = ownership.read_label()
    if found and identity.store_problem():
        raise identity.WrongPart(
            f"The log store {store.address()} {identity.store_problem()}. Name another in APEPORTAL_LOG_STORE. If "
            f"two portals have shared it, copy it without its {store.LABEL}, and name the copy."
        )
    has_files = identity.has_own_files()
    if not found and not lost and has_files is False:
        raise Conflict(
            f"The log store {store.address()} lacks this portal's files. If they are lost for good, pass --lost: "
            "their logs then count as missing until they are imported again."
        )
    schema.apply_migrations()
    if identity.database_label() is None and has_files:
        identity.adopt_parts()
    identity.label_parts(portal)
    given_up = 0
    for workspace in Workspace.objects.all():
        actor = Actor.operator(workspace)
        files = 0
        for model in BLOB_MODELS if lost else ():
            owned = blobs_of(model.objects.of(workspace))
            for batch in batches(filter(OwnedBlob.is_lost, owned)):
                with actor.acting():
                    for blob in batch:
                        _give_up(actor, blob)
                for blob in batch:
                    store.delete(blob.blob)
                files += len(batch)
        if lost:
            _rewrite_ledger(actor)
        record(actor, "recover.store", files_given_up=files)
        given_up += files
    return given_up


def begin_database(*, lost: bool) -> None:
    """Starts an empty database beside the store's ledger, so that what was deleted stays deleted."""
    if not boot.is_database_absent():
        boot.connect()
        if not identity.is_database_new():
            raise Conflict("The database is not empty. Nothing is lost.")
    found = ownership.read_label()
    secret = identity.load_secret()
    if not secret or (found and not found.fits(secret)):
        raise identity.WrongPart(
            f"The root secret in {identity.secret_source()} is missing, or is not that of the log store "
            f"{store.address()}. With both lost, start afresh with an empty log store."
        )
    if not lost:
        raise Conflict(
            "The keys of the stored logs were in the database, so a new one cannot read them. Restore a backup if "
            "you have one. If you have none, pass --lost."
        )
    boot.connect()
    schema.apply_migrations()
    if found:
        identity.label_parts(found.portal)
    else:
        identity.adopt_parts()
    boot.start_database()
    record(Actor.operator(Workspace.named("default")), "recover.database")
