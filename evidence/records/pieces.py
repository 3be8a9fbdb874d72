"""The part of a log that its own file holds. This module needs no database."""

from collections.abc import Mapping
from typing import NamedTuple

from apeportal.storage.cipher import Damaged, Key


class Piece(NamedTuple):
    """A log's columns that say where its bytes are."""

    log_id: int
    blob: str
    key: Key
    prefix_id: int | None = None
    prefix_length: int | None = None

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
