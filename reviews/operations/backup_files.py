"""The files of a backup, and the rows that own files in the log store.

    logs/          the log store's blobs, which are ciphertext already
    portal.enc     a zip, encrypted under the root secret: the database's dump, the store's other files, the manifest
    portal.json    the portal's label. It is written last, so it marks a finished backup.
    secret         only if asked for

Release 0.1.0 wrote database.dump, logs/ and secret, all in the clear.
"""

import contextlib
import functools
import hashlib
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from django.db.models import Q, QuerySet
from django.utils.crypto import salted_hmac

from apeportal.core.batching import in_batches
from apeportal.core.home import scratch_folder
from apeportal.errors import Invalid
from apeportal.jobs.models import JobFile
from apeportal.storage import cipher, store
from apeportal.storage.cipher import Damaged
from apeportal.storage.ownership import Label
from apeportal.storage.secrets import SECRET_FILE
from apeportal.workspaces.models import WorkspaceModel
from evidence.records import bodies
from evidence.records.models import Log, Note
from evidence.runtime.models import Delivery

# Every model whose rows own a file in the log store, through the fields `blob` and `key`.
BLOB_MODELS: tuple[type[WorkspaceModel], ...] = (JobFile, Log, Note, Delivery)

DUMP = "database.dump"
LOGS = "logs"
ARCHIVE = "portal.enc"
MANIFEST = "manifest.json"
BLOB_NAME = re.compile("[0-9a-f]{2}/[0-9a-f]{30}")
CHUNK = 8 * 2**20


def _chunk_key(secret: str, salt: bytes, number: int) -> bytes:
    """The key of one chunk. Each has its own, so that no chunk can be moved or taken from another backup."""
    return salted_hmac("apeportal.backup", f"{salt.hex()} {number}", secret, algorithm="sha256").digest()


def encrypt_file(source: Path, target: Path, secret: str) -> None:
    salt = cipher.new_key()
    with source.open("rb") as plain, target.open("xb") as encrypted:
        encrypted.write(salt)
        for number, chunk in enumerate(iter(functools.partial(plain.read, CHUNK), b"")):
            stored = cipher.encrypt(chunk, _chunk_key(secret, salt, number))
            encrypted.write(len(stored).to_bytes(4) + stored)


def decrypted_chunks(source: Path, secret: str) -> Iterator[bytes]:
    with source.open("rb") as encrypted:
        salt = encrypted.read(32)
        for number, length in enumerate(iter(functools.partial(encrypted.read, 4), b"")):
            stored = encrypted.read(min(int.from_bytes(length), 2 * CHUNK))
            yield cipher.decrypt(stored, _chunk_key(secret, salt, number))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_below(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}


@dataclass
class Backup:
    """A backup that was opened."""

    # None for one of release 0.1.0.
    label: Label | None
    secret: str
    dump: Path
    # The log store's sound files, by name.
    files: dict[str, Path]
    # By name, the digests of those that were changed or removed since the backup was made.
    damaged: dict[str, str]


def _unpack(folder: Path, secret: str, scratch: Path) -> None:
    packed = scratch / "portal.zip"
    try:
        with packed.open("wb") as file:
            file.writelines(decrypted_chunks(folder / ARCHIVE, secret))
        with zipfile.ZipFile(packed) as archive:
            archive.extractall(scratch)
    except (cipher.Damaged, zipfile.BadZipFile, FileNotFoundError):
        raise Invalid(f"{folder / ARCHIVE} is damaged or missing, so this backup cannot be restored.") from None
    packed.unlink()


def _read_label(folder: Path) -> Label:
    try:
        return msgspec.json.decode((folder / store.LABEL).read_bytes(), type=Label)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        raise Invalid(f"{folder} is not a finished backup.") from None


def _enclosed_secret(folder: Path, secrets: list[str]) -> str:
    """The secret in the backup. A final line break is kept if a known secret has it, as APEPORTAL_SECRET can."""
    text = (folder / SECRET_FILE).read_text()
    return text if text in secrets else text.strip()


@contextlib.contextmanager
def opened(folder: Path, secrets: list[str]) -> Iterator[Backup]:
    """Opens the backup with its own secret, or whichever of these it was made under, and checks its files."""
    enclosed = [_enclosed_secret(folder, secrets)] if (folder / SECRET_FILE).is_file() else []
    if enclosed and (folder / DUMP).exists():
        yield Backup(None, enclosed[0], folder / DUMP, files_below(folder / LOGS), damaged={})
        return
    label = _read_label(folder)
    secret = next((secret for secret in enclosed + secrets if secret and label.fits(secret)), None)
    if secret is None:
        raise Invalid(
            f"{folder} is encrypted under the root secret of the portal that made it, which is not here. "
            "Name a file that holds it with --secret, or set APEPORTAL_SECRET."
        )
    with scratch_folder() as scratch:
        _unpack(folder, secret, scratch)
        backup = Backup(label, secret, scratch / DUMP, files_below(scratch / LOGS), damaged={})
        for name, digest in msgspec.json.decode((scratch / MANIFEST).read_bytes(), type=dict[str, str]).items():
            path = folder / LOGS / name
            if path.is_file() and file_digest(path) == digest:
                backup.files[name] = path
            else:
                backup.damaged[name] = digest
        yield backup


def _owning(rows: QuerySet) -> QuerySet:
    """The rows that still own a file: logs that are stored, even if their key is lost, and any row with a key."""
    has_key = ~Q(blob="") & Q(key__isnull=False)
    return rows.filter(has_key | Q(state=Log.State.PRESENT) if rows.model is Log else has_key)


@dataclass(frozen=True)
class OwnedBlob:
    """A file in the log store, with the row that owns it."""

    model: type[Any]
    pk: int
    blob: str
    key: bytes

    def row(self) -> QuerySet:
        """The owning row, or nothing once it has given the file up."""
        return _owning(self.model.objects.filter(pk=self.pk, blob=self.blob))

    @property
    def description(self) -> str:
        if self.model is Log:
            return f"log {Log.objects.get(pk=self.pk).digest} ({self.blob})"
        return f"{self.model._meta.verbose_name} {self.pk} ({self.blob})"

    def is_lost(self) -> bool:
        """Whether the file is lost or, for a log, any that holds its beginning."""
        if self.model is Log:
            return not bodies.is_intact(self.pk) and self.row().exists()
        try:
            store.get(self.blob, self.key)
        except Damaged:
            return self.row().exists()
        return False


def blobs_of(rows: QuerySet) -> Iterator[OwnedBlob]:
    for batch in in_batches(_owning(rows).only("blob", "key")):
        for row in batch:
            yield OwnedBlob(rows.model, row.pk, row.blob, bytes(row.key or b""))


def owned_blobs() -> Iterator[OwnedBlob]:
    for model in BLOB_MODELS:
        yield from blobs_of(model.objects.all())
