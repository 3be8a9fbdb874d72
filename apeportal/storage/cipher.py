"""Stored ciphertext: a versioned header, a nonce, then the zstd-compressed bytes under AES-256-GCM."""

import contextlib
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
KEY_LENGTH = 32
QUICK_LEVEL = 3
# A seventh smaller on real transcripts, at 10 MB a second.
COMPACT_LEVEL = 17
# A transcript repeats files that it read megabytes earlier.
WINDOW_LOG = 24
SMALL = 2**18


class Damaged(Unavailable):
    """Stored bytes are lost or changed."""


class Codecs(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=QUICK_LEVEL)
        self.decompressor = zstandard.ZstdDecompressor()


codecs = Codecs()


def new_key() -> bytes:
    return os.urandom(KEY_LENGTH)


def _compressed(data: bytes, level: int) -> bytes:
    if level == QUICK_LEVEL and len(data) < SMALL:
        return codecs.compressor.compress(data)
    # Not kept, since it holds on to memory in proportion to the data.
    parameters = zstandard.ZstdCompressionParameters.from_level(level, source_size=len(data), window_log=WINDOW_LOG)
    return zstandard.ZstdCompressor(compression_params=parameters).compress(data)


def encrypt(data: bytes, key: bytes, *, compact: bool = False) -> bytes:
    nonce = os.urandom(NONCE_END - len(HEADER))
    packed = _compressed(data, COMPACT_LEVEL if compact else QUICK_LEVEL)
    return HEADER + nonce + AESGCM(key).encrypt(nonce, packed, HEADER)


def unseal(stored: bytes, key: bytes) -> bytes:
    """Decrypts stored bytes, which shows that they are unchanged, and leaves them compressed."""
    if not stored.startswith(HEADER) or len(stored) < NONCE_END:
        raise Damaged("The stored copy is damaged, or was written by a newer release.")
    if len(key) != KEY_LENGTH:
        raise Damaged("Its key was changed.")
    try:
        return AESGCM(key).decrypt(stored[len(HEADER) : NONCE_END], memoryview(stored)[NONCE_END:], HEADER)
    except InvalidTag:
        raise Damaged("The stored copy was changed, or its key is not the one that encrypted it.") from None


def decrypt(stored: bytes, key: bytes) -> bytes:
    return codecs.decompressor.decompress(unseal(stored, key))


Key = bytes | memoryview | None
# `decrypt` or `unseal`.
Opener = Callable[[bytes, bytes], bytes]
Reader = Callable[[str], bytes]


def read_file(folder: str, name: str) -> bytes:
    """Reads a file whose name the portal made. Checking the path would take a third of a text search's time."""
    with io.FileIO(f"{folder}/{name}") as file:
        return file.read()


def read_blob(read: Reader, name: str, key: Key, opener: Opener = decrypt) -> bytes:
    if name:  # a row that has given its file up has none
        with contextlib.suppress(FileNotFoundError):
            return opener(read(name), bytes(key or b""))
    raise Damaged("The stored copy is lost from the log store.")
