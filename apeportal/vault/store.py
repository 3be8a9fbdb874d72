"""The log store: ciphertext under random names. Each blob's key is in the database, so neither alone reveals it."""

import contextlib
import functools
import secrets
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import storages

from apeportal.errors import Unavailable
from apeportal.vault import cipher
from apeportal.vault.folder import FolderStorage
from apeportal.vault.reading import Reader, read_blob, read_file

# The file that says whose store this is.
LABEL = "portal.json"
# Long-lived, since each thread opens a client of its own.
uploaders = ThreadPoolExecutor(8)


def new_name() -> str:
    name = secrets.token_hex(16)
    return f"{name[:2]}/{name[2:]}"


def address() -> str:
    """For messages."""
    storage = storages["logs"]
    return str(storage.location) if isinstance(storage, FolderStorage) else settings.LOG_STORE


def write(blobs: Mapping[str, bytes]) -> None:
    """A folder that was moved or unmounted while the portal runs is not made anew."""
    if is_local() and not storages["logs"].exists(LABEL):
        raise Unavailable(f"The log store {address()} is missing, or has lost its {LABEL}.")
    write_unchecked(blobs)


def write_unchecked(blobs: Mapping[str, bytes]) -> None:
    """Also into a store that has no label yet."""
    storage = storages["logs"]
    if isinstance(storage, FolderStorage):
        try:
            storage.save_durably(blobs)
        except OSError as error:
            raise Unavailable(f"The log store cannot be written: {error.strerror}.") from None
    else:
        list(uploaders.map(storage.save, blobs, map(ContentFile, blobs.values())))


def put(data: bytes) -> tuple[str, bytes]:
    """Returns the blob's name and key."""
    name, key = new_name(), cipher.new_key()
    write({name: cipher.encrypt(data, key)})
    return name, key


def is_local() -> bool:
    return isinstance(storages["logs"], FolderStorage)


def _download(name: str) -> bytes:
    with storages["logs"].open(name) as file:
        return file.read()


def reader() -> Reader:
    """Gives a blob's ciphertext. That of a local store can be sent to another process."""
    storage = storages["logs"]
    return functools.partial(read_file, str(storage.location)) if isinstance(storage, FolderStorage) else _download


def read(name: str) -> bytes:
    return reader()(name)


def get(name: str, key: bytes | memoryview, most: int | None = None) -> bytes:
    return read_blob(read, name, key, most)


def delete(name: str) -> None:
    storages["logs"].delete(name)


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
    """Of every file that the portal may have written. A disk's own lost+found is not open to it."""
    folders, files = listing(folder)
    yield from (folder + name for name in files)
    for name in sorted(set(folders) - {"lost+found"}):
        yield from names(f"{folder}{name}/")
