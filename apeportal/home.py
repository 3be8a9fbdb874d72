"""The data folder."""

import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

LONGEST_SOCKET_FOLDER = 85  # a socket's whole path must fit in about 104 bytes


def home() -> Path:
    folder = Path(os.environ.get("APEPORTAL_HOME") or platformdirs.user_data_dir("apeportal")).expanduser().resolve()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def remember_address(url: str) -> None:
    """Where `up` serves, for the links that other commands make."""
    with tempfile.NamedTemporaryFile("w", dir=home(), delete=False) as draft:
        draft.write(url)
    Path(draft.name).replace(home() / "address")


def remembered_address() -> str:
    path = home() / "address"
    return path.read_text().strip() if path.exists() else ""


def is_database_embedded() -> bool:
    return not os.environ.get("DATABASE_URL")


def socket_folder() -> Path:
    data = home() / "postgres"
    if len(bytes(data)) <= LONGEST_SOCKET_FOLDER and "," not in str(data):
        return data
    return Path("/tmp", "apeportal-" + hashlib.sha256(bytes(data)).hexdigest()[:20])
