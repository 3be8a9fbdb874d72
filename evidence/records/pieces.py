"""The part of a log that its own file holds. This module needs no database."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from apeportal.errors import Refusal
from apeportal.storage.cipher import Damaged, Key, Reader, read_blob
from evidence.formats.packing import is_packed

Result = TypeVar("Result")


class Piece(NamedTuple):
    """A log's columns that say where its bytes are."""

    log_id: int
    blob: str
    key: Key
    prefix_id: int | None = None
    prefix_length: int | None = None
    # Of the whole log's content, where the reader needs it.
    size: int = 0

    @property
    def start(self) -> int:
        return self.prefix_length or 0


def chain_in(pieces: Mapping[int, Piece], log_id: int) -> list[Piece]:
    """A log's pieces, from its first byte on."""
    chain: list[Piece] = []
    wanted: int | None = log_id
    while wanted is not None:
        piece = pieces.get(wanted)
        if piece is None or (chain and piece.start >= chain[-1].start):
            raise Damaged("The database has lost track of the earlier snapshot that holds its beginning.")
        chain.append(piece)
        wanted = piece.prefix_id
    return chain[::-1]


class WholeFile(NamedTuple):
    """A file with all of a log, which a helper process can open itself."""

    read: Reader
    blob: str
    key: bytes


class NotOpened(Refusal):
    """The file is packed, damaged or has been replaced. Only a caller with the database can go on from there."""


def on_content(content: bytes | WholeFile, function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a function with a log's content."""
    if isinstance(content, WholeFile):
        try:
            content = read_blob(*content)
        except (Damaged, OSError):
            raise NotOpened from None
        if is_packed(content):
            raise NotOpened
    return function(content, *arguments)
