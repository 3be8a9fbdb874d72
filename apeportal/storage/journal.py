"""Folders of entries in the log store, for what must outlast a restore of the database.

Entries are encrypted under the root secret, so whoever can only write to the log store cannot add one.
"""

import contextlib
from collections.abc import Iterator
from typing import TypeVar
from uuid import uuid4

import msgspec
from django.db import transaction

from apeportal.storage import secrets, store
from apeportal.storage.cipher import Damaged

Entry = TypeVar("Entry", bound=msgspec.Struct)


def append(folder: str, entry: msgspec.Struct) -> None:
    """Writes it once the change has committed. A log store that is away must not hold up the change."""
    files = {f"{folder}/{uuid4()}": secrets.conceal(msgspec.json.encode(entry))}
    transaction.on_commit(lambda: store.write(files), robust=True)


def read(folder: str, shape: type[Entry]) -> Iterator[Entry]:
    for name in store.listing(folder)[1]:
        with contextlib.suppress(Damaged):  # forged, cut short, or from under a lost root secret
            yield msgspec.json.decode(secrets.reveal(store.read(f"{folder}/{name}")), type=shape)
