"""Folders for work that needs named files. Those can name people, so even a killed process must not leave them."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from apeportal.home import home


@contextlib.contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    """The lock ends with its process."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    (root := home() / "scratch").mkdir(mode=0o700, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with _locked(root):  # or a sweep could take the new folder before it is locked
            folder = Path(tempfile.mkdtemp(dir=root))
            stack.enter_context(_locked(folder))
        stack.callback(shutil.rmtree, folder)
        yield folder


def sweep_scratch() -> None:
    """Removes the folders that no living process holds."""
    with contextlib.suppress(FileNotFoundError), _locked(root := home() / "scratch"):
        for folder in root.iterdir():
            with contextlib.suppress(BlockingIOError, FileNotFoundError), _locked(folder, fcntl.LOCK_NB):
                shutil.rmtree(folder, ignore_errors=True)
