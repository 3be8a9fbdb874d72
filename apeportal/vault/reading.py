"""Reading blobs without Django, so that a search can do it in other processes."""

import io
from collections.abc import Callable

from apeportal.vault import cipher

Reader = Callable[[str], bytes]


def read_file(folder: str, name: str) -> bytes:
    """For names that the portal made. Checking the path would take a third of a text search's time."""
    with io.FileIO(f"{folder}/{name}") as file:
        return file.read()


def read_blob(read: Reader, name: str, key: bytes | memoryview, most: int | None = None) -> bytes:
    try:
        return cipher.decrypt(read(name), bytes(key), most)
    except FileNotFoundError:
        raise cipher.Damaged("The stored copy is lost from the log store.") from None
