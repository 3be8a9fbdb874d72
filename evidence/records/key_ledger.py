"""Revocations, retirements, changes of trust and the portal's new keys, kept in the ledger's folder.

A restore takes the database back. It must not trust a key for more again, sign with one that was left behind, or
disown what the portal signed since.
"""

from collections.abc import Iterable
from datetime import datetime

from apeportal.workspaces import journal
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json
from evidence.records.models import TrustedKey


class KeyEntry(journal.Entry):
    """A key as it was just after the change."""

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


def append(workspace: Workspace, key: TrustedKey, arrived: Iterable[str] = ()) -> None:
    entry = KeyEntry(
        workspace=workspace.uuid,
        fingerprint=key.fingerprint,
        pem=key.pem,
        signer=key.signer,
        is_revoked=bool(key.revoked_at),
        purposes=key.purposes,
        repositories=key.repositories,
        retired_at=key.retired_at,
        arrived=list(arrived),
    )
    journal.append(workspace, "keys", entry)


def entries(workspace: Workspace) -> list[KeyEntry]:
    """Oldest first."""
    return journal.read(workspace, "keys", KeyEntry)
