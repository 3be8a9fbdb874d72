"""The log store: ciphertext under random names. Each blob's key is in the database, so neither alone reveals it."""

import contextlib
import ctypes
import functools
import os
import posixpath
import secrets
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, storages

from apeportal.errors import Unavailable
from apeportal.storage import cipher
from apeportal.storage.cipher import Key, Opener, Reader, read_blob, read_file
from apeportal.storage.secrets import flush

# The file that says whose store this is.
LABEL = "portal.json"
# Long-lived, since each thread opens a client of its own.
transfers = ThreadPoolExecutor(8)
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
            flush(path)

    def overwrite(self, name: str, data: bytes) -> None:
        """Writes in place, so that a reader or a crash never loses the bytes that stay the same."""
        if not self.exists(name):
            self.save_durably({name: data})
            return
        with Path(self.path(name)).open("r+b") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())


def new_name() -> str:
    name = secrets.token_hex(16)
    return f"{name[:2]}/{name[2:]}"


def address() -> str:
    """Where the store is, for messages."""
    storage = storages["logs"]
    return str(storage.location) if isinstance(storage, FolderStorage) else settings.LOG_STORE


def _require_label() -> None:
    """Refuses if the folder was moved or unmounted, so that it is not made anew."""
    if is_local() and not storages["logs"].exists(LABEL):
        raise Unavailable(f"The log store {address()} is missing, or has lost its {LABEL}.")


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"The log store cannot be written: {error.strerror}.") from None


def write(blobs: Mapping[str, bytes]) -> None:
    """Stores blobs by name."""
    _require_label()
    write_unchecked(blobs)


def overwrite(name: str, data: bytes) -> None:
    """Stores a file in the place of any that has its name, which must be no longer."""
    _require_label()
    storage = storages["logs"]
    if isinstance(storage, FolderStorage):
        with _writing():
            storage.overwrite(name, data)
    else:
        storage.save(name, ContentFile(data))


def write_unchecked(blobs: Mapping[str, bytes]) -> None:
    """Stores blobs, even in a store that has no label yet."""
    storage = storages["logs"]
    if isinstance(storage, FolderStorage):
        with _writing():
            storage.save_durably(blobs)
    else:
        list(transfers.map(storage.save, blobs, map(ContentFile, blobs.values())))


def put(data: bytes) -> tuple[str, bytes]:
    """Encrypts and stores data. Returns the blob's name and key."""
    name = new_name()
    key = cipher.new_key()
    write({name: cipher.encrypt(data, key)})
    return name, key


def is_local() -> bool:
    return isinstance(storages["logs"], FolderStorage)


def _download(name: str) -> bytes:
    """One request. Opening the file would make three, and fail if it were replaced between them."""
    from botocore.exceptions import ClientError  # slow to load

    storage: Any = storages["logs"]
    try:
        return storage.bucket.Object(posixpath.join(storage.location, name)).get()["Body"].read()
    except ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
            raise FileNotFoundError(name) from None
        raise


def reader() -> Reader:
    """A function that reads a blob's ciphertext. That of a local store can be sent to another process."""
    storage = storages["logs"]
    return functools.partial(read_file, str(storage.location)) if isinstance(storage, FolderStorage) else _download


def read(name: str) -> bytes:
    return reader()(name)


def get(name: str, key: Key, opener: Opener = cipher.decrypt) -> bytes:
    return read_blob(read, name, key, opener)


def get_each(blobs: Sequence[tuple[str, Key]], opener: Opener = cipher.decrypt) -> list[bytes]:
    """As `get`, for names with their keys. A remote store is asked for several at once."""
    each = map if is_local() or len(blobs) == 1 else transfers.map
    return list(each(lambda blob: get(blob[0], blob[1], opener), blobs))


def delete(name: str) -> None:
    storages["logs"].delete(name)


def destroy(name: str) -> None:
    """Deletes a blob, and makes sure that it is gone."""
    delete(name)
    if storages["logs"].exists(name):
        raise Unavailable("The log store still has a file that it was asked to delete.")


@contextlib.contextmanager
def reaching() -> Iterator[None]:
    """Names the store if it cannot be reached at all, as with a wrong bucket, endpoint or permission."""
    failures: tuple[type[Exception], ...] = (PermissionError, NotADirectoryError)
    if not is_local():
        from botocore.exceptions import BotoCoreError, ClientError  # slow to load

        failures = (BotoCoreError, ClientError)
    try:
        yield
    except failures as error:
        raise Unavailable(f"The log store {address()} cannot be read: {error}") from None


def listing(folder: str = "") -> tuple[list[str], list[str]]:
    """The folders and the files in a folder, which need not exist."""
    try:
        with reaching():
            return storages["logs"].listdir(folder)
    except FileNotFoundError:
        return [], []


def names(folder: str = "") -> Iterator[str]:
    """The names of all files that the portal may have written. A disk's own lost+found is not open to it."""
    folders, files = listing(folder)
    yield from (folder + name for name in files)
    for name in sorted(set(folders) - {"lost+found"}):
        yield from names(f"{folder}{name}/")
