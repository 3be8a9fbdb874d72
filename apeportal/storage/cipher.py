"""Stored ciphertext: a versioned header, a nonce, then the zstd-compressed bytes under AES-256-GCM."""

import io
import os
import threading
from collections.abc import Callable

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from apeportal.errors import Unavailable

HEADER = b"APE\x01"
NONCE_END = len(HEADER) + 12


class Damaged(Unavailable):
    """Stored bytes are lost or changed."""


class Codecs(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


codecs = Codecs()


def new_key() -> bytes:
    return os.urandom(32)


def encrypt(data: bytes, key: bytes) -> bytes:
    nonce = os.urandom(NONCE_END - len(HEADER))
    return HEADER + nonce + AESGCM(key).encrypt(nonce, codecs.compressor.compress(data), HEADER)


def decrypt(stored: bytes, key: bytes, most: int | None = None) -> bytes:
    """Decrypts stored bytes. With `most`, it returns only that many from the beginning."""
    if not stored.startswith(HEADER) or len(stored) < NONCE_END:
        raise Damaged("The stored copy is damaged, or was written by a newer release.")
    try:
        packed = AESGCM(key).decrypt(stored[len(HEADER) : NONCE_END], stored[NONCE_END:], HEADER)
    except InvalidTag:
        raise Damaged("The stored copy was changed, or its key is not the one that encrypted it.") from None
    if most is not None:
        return codecs.decompressor.stream_reader(packed).read(most)
    return codecs.decompressor.decompress(packed)


Reader = Callable[[str], bytes]


def read_file(folder: str, name: str) -> bytes:
    """Reads a file whose name the portal made. Checking the path would take a third of a text search's time."""
    with io.FileIO(f"{folder}/{name}") as file:
        return file.read()


def read_blob(read: Reader, name: str, key: bytes | memoryview, most: int | None = None) -> bytes:
    try:
        return decrypt(read(name), bytes(key), most)
    except FileNotFoundError:
        raise Damaged("The stored copy is lost from the log store.") from None
