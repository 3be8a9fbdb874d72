"""Revocations, retirements, changes of trust and moves of the portal's key to an HSM or a KMS, in the ledger's folder.

A restore takes the database back, and must not trust a key for more again, nor sign with one that was left behind.
Entries are encrypted under the root secret, so whoever can only write to the log store cannot add one.
"""

import contextlib
from collections.abc import Iterable, Iterator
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
    # None leaves them as they are.
    purposes: list[str] | None = None
    repositories: list[str] | None = None
    retired_at: datetime | None = None
    # The digests of the envelopes that had arrived by then, if this entry is for the retirement.
    arrived: list[str] = []


def _folder(workspace: Workspace) -> str:
    return f"{ownership.LEDGER}/{workspace.name}/keys"


def append(workspace: Workspace, key: TrustedKey, arrived: Iterable[str] = ()) -> None:
    """Writes it once the change has committed. A log store that is away must not hold up a revocation."""
    entry = KeyEntry(
        workspace=workspace.uuid,
        at=timezone.now(),
        fingerprint=key.fingerprint,
        pem=key.pem,
        signer=key.signer,
        is_revoked=bool(key.revoked_at),
        purposes=key.purposes,
        repositories=key.repositories,
        retired_at=key.retired_at,
        arrived=list(arrived),
    )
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
