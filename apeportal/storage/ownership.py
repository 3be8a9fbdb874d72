"""Whose log store this is: the label at its root, and the seals on the entries of its deletion ledger."""

import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator
from uuid import UUID

import msgspec
from django.core.files.storage import storages
from django.utils.crypto import salted_hmac

from apeportal.core.batching import batches
from apeportal.storage import store
from apeportal.storage.cipher import Damaged

LEDGER = "ledger"
BLOB_FOLDER = re.compile("[0-9a-f]{2}")


class Label(msgspec.Struct, frozen=True):
    """What the database and its log store both keep, and so know each other by."""

    portal: UUID
    # A backup restored into another store is the same portal, but the two stores then go their own ways.
    store: UUID
    proof: str

    def fits(self, secret: str) -> bool:
        return self.proof == proof_of(self.portal, secret)


def proof_of(portal: UUID, secret: str) -> str:
    """A value by which to recognise the portal's root secret, and which reveals nothing of it."""
    return salted_hmac("apeportal.identity", str(portal), secret, algorithm="sha256").hexdigest()


def read_label() -> Label | None:
    try:
        with store.reaching():
            return msgspec.json.decode(store.read(store.LABEL), type=Label)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise Damaged(
            f"{store.LABEL} in the log store {store.address()} is damaged. Delete it and run `apeportal recover store`."
        ) from None


def write_label(label: Label) -> None:
    if read_label() != label:
        store.delete(store.LABEL)
        store.write_unchecked({store.LABEL: msgspec.json.encode(label)})


def has_blobs() -> bool:
    folders, _ = store.listing()
    return any(store.listing(folder)[1] for folder in folders if BLOB_FOLDER.fullmatch(folder))


def ledger_entries() -> Iterator[str]:
    """The paths of every workspace's entries."""
    for workspace in store.listing(LEDGER)[0]:
        _, files = store.listing(f"{LEDGER}/{workspace}")
        yield from (f"{LEDGER}/{workspace}/{name}" for name in files if name.endswith(".json"))


def is_used() -> bool:
    """Whether any portal has labelled the store, or has left files in it."""
    return read_label() is not None or has_blobs() or any(ledger_entries())


def seal_path(portal: UUID, secret: str, path: str, entry: bytes) -> str:
    """The path of a ledger entry's seal: an empty file, whose name only the root secret can give."""
    folder, _, name = path.rpartition("/")
    sealed = f"{portal} {path} {hashlib.sha256(entry).hexdigest()}"
    return f"{folder}/seals/{name}.{salted_hmac('apeportal.ledger', sealed, secret, algorithm='sha256').hexdigest()}"


def is_sealed(portal: UUID, secret: str, path: str, entry: bytes) -> bool:
    return storages["logs"].exists(seal_path(portal, secret, path, entry))


def entries_without_seal() -> list[str]:
    """The ledger entries that no portal has sealed: release 0.1.0 wrote no seals."""
    sealed: set[str] = set()
    for workspace in store.listing(LEDGER)[0]:
        _, seals = store.listing(f"{LEDGER}/{workspace}/seals")
        sealed.update(f"{LEDGER}/{workspace}/{name.rpartition('.')[0]}" for name in seals)
    return [path for path in ledger_entries() if path not in sealed]


def seal_entries(portal: UUID, secret: str, paths: Iterable[str]) -> None:
    """Seals ledger entries that are in the store already."""
    for batch in batches(paths):
        seals = []
        for path in batch:
            with contextlib.suppress(FileNotFoundError):
                seals.append(seal_path(portal, secret, path, store.read(path)))
        if missing := {seal: b"" for seal in seals if not storages["logs"].exists(seal)}:
            store.write_unchecked(missing)
