"""The files of a backup.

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

import msgspec
from django.utils.crypto import salted_hmac

from apeportal.errors import Invalid
from apeportal.scratch import scratch_folder
from apeportal.vault import cipher, store
from apeportal.vault.ownership import Label
from apeportal.vault.root_secret import SECRET_FILE

DUMP, LOGS, ARCHIVE, MANIFEST = "database.dump", "logs", "portal.enc", "manifest.json"
BLOB_NAME = re.compile("[0-9a-f]{2}/[0-9a-f]{30}")
CHUNK = 8 * 2**20


def _chunk_key(secret: str, salt: bytes, number: int) -> bytes:
    """Each chunk has its own, so none can be moved or taken from another backup."""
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
    """APEPORTAL_SECRET is used as it is given, and often ends with a line break if it came from a file."""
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
