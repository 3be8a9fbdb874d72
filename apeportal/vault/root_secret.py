"""The portal's one root secret. Only the first start of a new portal makes one: see `apeportal.local.identity`."""

import os
import secrets
import tempfile
from pathlib import Path

SECRET_FILE = "secret"


def root_secret(home: Path) -> str:
    """Empty if there is none."""
    if given := os.environ.get("APEPORTAL_SECRET"):
        return given
    try:
        return (home / SECRET_FILE).read_text(errors="replace").strip()
    except FileNotFoundError:
        return ""


def new_secret() -> str:
    return secrets.token_urlsafe(48)


def flush(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def keep_secret(folder: Path, secret: str) -> None:
    """The file appears whole or not at all."""
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
        draft.write(secret)
    flush(Path(draft.name))
    Path(draft.name).replace(folder / SECRET_FILE)
    flush(folder)
