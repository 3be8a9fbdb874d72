"""A workspace's journals: folders beside its ledger of deletions, for other decisions that must outlast a restore.

Entries are encrypted under the root secret, so whoever can only write to the log store cannot add one.
"""

import contextlib
from datetime import datetime
from typing import TypeVar
from uuid import UUID, uuid4

import msgspec
from django.db import transaction
from django.utils import timezone

from apeportal.storage import ownership, secrets, store
from apeportal.storage.cipher import Damaged
from apeportal.workspaces.models import Workspace


class Entry(msgspec.Struct, kw_only=True):
    """Every later release must read the fields of this and of its subclasses."""

    # The folder goes by name, which a workspace that was made anew can share.
    workspace: UUID
    at: datetime = msgspec.field(default_factory=timezone.now)


Shape = TypeVar("Shape", bound=Entry)


def _folder(workspace: Workspace, journal: str) -> str:
    return f"{ownership.LEDGER}/{workspace.name}/{journal}"


def append(workspace: Workspace, journal: str, entry: Entry) -> None:
    """Writes it once the change has committed. A log store that is away must not hold up the change."""
    files = {f"{_folder(workspace, journal)}/{uuid4()}": secrets.conceal(msgspec.json.encode(entry))}
    transaction.on_commit(lambda: store.write(files), robust=True)


def read(workspace: Workspace, journal: str, shape: type[Shape]) -> list[Shape]:
    """Oldest first."""
    folder = _folder(workspace, journal)
    entries = []
    for name in store.listing(folder)[1]:
        with contextlib.suppress(Damaged):  # forged, cut short, or from under a lost root secret
            entries.append(msgspec.json.decode(secrets.reveal(store.read(f"{folder}/{name}")), type=shape))
    return sorted((entry for entry in entries if entry.workspace == workspace.uuid), key=lambda entry: entry.at)
