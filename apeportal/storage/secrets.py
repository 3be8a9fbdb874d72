"""The portal's root secret, and the small secrets in the database that are encrypted under it."""

import os
import secrets
import tempfile
from pathlib import Path

from django.utils.crypto import salted_hmac

from apeportal.storage import cipher

SECRET_FILE = "secret"


def _key(root_secret: str | None = None) -> bytes:
    return salted_hmac("apeportal.vault.secrets", "v1", root_secret, algorithm="sha256").digest()


def conceal(secret: bytes) -> bytes:
    return cipher.encrypt(secret, _key())


def reveal(stored: bytes | memoryview) -> bytes:
    return cipher.decrypt(bytes(stored), _key())


def opens(stored: bytes | memoryview, root_secret: str) -> bool:
    try:
        cipher.decrypt(bytes(stored), _key(root_secret))
    except cipher.Damaged:
        return False
    return True


def root_secret(home: Path) -> str:
    """The root secret, from APEPORTAL_SECRET or the data folder. Empty if there is none."""
    if given := os.environ.get("APEPORTAL_SECRET"):
        return given
    try:
        return (home / SECRET_FILE).read_text(errors="replace").strip()
    except FileNotFoundError:
        return ""


def new_secret() -> str:
    return secrets.token_urlsafe(48)


def flush(path: Path | str) -> None:
    """Waits until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def keep_secret(folder: Path, secret: str) -> None:
    """Writes the secret's file, which appears whole or not at all."""
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
        draft.write(secret)
    flush(Path(draft.name))
    Path(draft.name).replace(folder / SECRET_FILE)
    flush(folder)
