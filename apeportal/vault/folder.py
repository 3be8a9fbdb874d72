import os
from collections.abc import Mapping
from pathlib import Path

from django.core.files.storage import FileSystemStorage

SYNC_EACH_UP_TO = 16


class FolderStorage(FileSystemStorage):
    """A private folder whose writes are on disk before the database points at them."""

    def save_durably(self, blobs: Mapping[str, bytes]) -> None:
        root = str(self.location)
        paths = [f"{root}/{name}" for name in blobs]
        folders = {path.rpartition("/")[0] for path in paths}
        for folder in (root, *folders):
            Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        for path, blob in zip(paths, blobs.values(), strict=True):
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(blob)
        if len(paths) > SYNC_EACH_UP_TO:
            os.sync()
            return
        for path in (*paths, *folders, root):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
