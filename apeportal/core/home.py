"""The data folder, and scratch folders inside it."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

LONGEST_SOCKET_FOLDER = 85  # a socket's whole path must fit in about 104 bytes


def home() -> Path:
    folder = Path(os.environ.get("APEPORTAL_HOME") or platformdirs.user_data_dir("apeportal")).expanduser().resolve()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def remember_address(url: str) -> None:
    """Notes where `up` serves, for the links that other commands make."""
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


@contextlib.contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    """Locks a folder. The lock ends with its process."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder, which `sweep_scratch` removes if this process is killed."""
    root = home() / "scratch"
    root.mkdir(mode=0o700, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with _locked(root):  # or a sweep could take the new folder before it is locked
            folder = Path(tempfile.mkdtemp(dir=root))
            stack.enter_context(_locked(folder))
        stack.callback(shutil.rmtree, folder)
        yield folder


def sweep_scratch() -> None:
    """Removes the scratch folders that no living process is using."""
    root = home() / "scratch"
    with contextlib.suppress(FileNotFoundError), _locked(root):
        for folder in root.iterdir():
            with contextlib.suppress(BlockingIOError, FileNotFoundError), _locked(folder, fcntl.LOCK_NB):
                shutil.rmtree(folder, ignore_errors=True)
