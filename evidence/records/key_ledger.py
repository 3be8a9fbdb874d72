"""Revocations, and moves of the portal's key to an HSM or a KMS, kept in the ledger's folder.

A restore takes the database back, and must not trust a stolen key again, nor sign with one that was left behind.
Entries are encrypted under the root secret, so whoever can only write to the log store cannot add one.
"""

import contextlib
from collections.abc import Iterator
from datetime import datetime
from uuid import UUID, uuid4

import msgspec
from django.db import transaction
from django.utils import timezone

from apeportal.storage import ownership, secrets, store
from apeportal.storage.cipher import Damaged
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json
from evidence.records.models import TrustedKey


class KeyEntry(msgspec.Struct):
    """A key as it was just after the change. Every later release must read these fields."""

    workspace: UUID
    at: datetime
    fingerprint: str
    pem: str
    signer: Json | None
    is_revoked: bool


def _folder(workspace: Workspace) -> str:
    return f"{ownership.LEDGER}/{workspace.name}/keys"


def append(workspace: Workspace, key: TrustedKey) -> None:
    """Writes it once the change has committed. A log store that is away must not hold up a revocation."""
    entry = KeyEntry(workspace.uuid, timezone.now(), key.fingerprint, key.pem, key.signer, bool(key.revoked_at))
    files = {f"{_folder(workspace)}/{uuid4()}": secrets.conceal(msgspec.json.encode(entry))}
    transaction.on_commit(lambda: store.write(files), robust=True)


def _readable(workspace: Workspace) -> Iterator[KeyEntry]:
    for name in store.listing(_folder(workspace))[1]:
        with contextlib.suppress(Damaged):  # forged, cut short, or from under a lost root secret
            yield msgspec.json.decode(secrets.reveal(store.read(f"{_folder(workspace)}/{name}")), type=KeyEntry)


def entries(workspace: Workspace) -> list[KeyEntry]:
    """Oldest first."""
    own = (entry for entry in _readable(workspace) if entry.workspace == workspace.uuid)
    return sorted(own, key=lambda entry: entry.at)
