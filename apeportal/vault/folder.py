import contextlib
import ctypes
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from django.core.files.storage import FileSystemStorage

SYNC_EACH_UP_TO = 16
# Linux can flush one file system at once, which is many times quicker than a thousand files one by one.
syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class FolderStorage(FileSystemStorage):
    """A private folder whose writes are on disk before the database points at them."""

    def save_durably(self, blobs: Mapping[str, bytes]) -> None:
        root = str(self.location)
        paths = [f"{root}/{name}" for name in blobs]
        folders = {path.rpartition("/")[0] for path in paths}
        for folder in (root, *folders):
            Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        # Opened first, since syncfs reports the errors that have occurred since then.
        with _opened(root) as store:
            for path, blob in zip(paths, blobs.values(), strict=True):
                with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                    file.write(blob)
            if syncfs and len(paths) > SYNC_EACH_UP_TO:
                if syncfs(store):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
                return
        for path in (*paths, *folders, root):
            with _opened(path) as descriptor:
                os.fsync(descriptor)
