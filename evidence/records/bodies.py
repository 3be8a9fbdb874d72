"""Putting a log's bytes together from the log store.

A log's file holds only what comes after its prefix, the longest stored log with which it begins. So its bytes are a
chain of pieces, one from each shorter snapshot. `arrangement` cuts them.
"""

import contextlib
from collections.abc import Collection

from apeportal.db.prepared import ANY_ID, execute
from apeportal.db.sight import whole
from apeportal.errors import Gone
from apeportal.storage import store
from apeportal.storage.cipher import Damaged, unseal
from evidence.records.models import Log
from evidence.records.pieces import Piece, chain_in

WITH_PREFIXES = f"""
WITH RECURSIVE piece AS (
    SELECT id, blob, key, prefix_id, prefix_length FROM records_log WHERE id = {ANY_ID}
     UNION
    SELECT log.id, log.blob, log.key, log.prefix_id, log.prefix_length
      FROM piece, LATERAL (SELECT * FROM records_log WHERE id = piece.prefix_id LIMIT 1) log)
SELECT * FROM piece
"""


@whole()
def pieces_of(log_ids: Collection[int]) -> dict[int, Piece]:
    """By their logs' ids, the pieces that make up these logs."""
    return {row[0]: Piece(*row) for row in execute(WITH_PREFIXES, [list(log_ids)])} if log_ids else {}


def prefixes_of(log_ids: Collection[int]) -> dict[int, list[int]]:
    """For those of the logs whose links are whole, the ids of the logs with which each begins, longest first."""
    pieces = pieces_of(log_ids)
    found = {}
    for log_id in log_ids:
        with contextlib.suppress(Damaged):
            found[log_id] = [piece.log_id for piece in reversed(chain_in(pieces, log_id)[:-1])]
    return found


def _chain_of(log_id: int) -> list[Piece]:
    return chain_in(pieces_of([log_id]), log_id)


def _joined(chain: list[Piece], start: int) -> bytes:
    first = max((at for at, piece in enumerate(chain) if piece.start <= start), default=0)
    parts = store.get_each([(piece.blob, piece.key) for piece in chain[first:]])
    return b"".join(parts)[start - chain[first].start :]


@whole()
def read(log: Log, start: int = 0) -> bytes:
    """A stored log's bytes from `start` on. It follows the log if it was cut anew since its row was read."""
    own = Piece(log.pk, log.blob, log.key, log.prefix_id, log.prefix_length)
    chain = [own] if start >= own.start else _chain_of(log.pk)
    while True:
        try:
            return _joined(chain, start)
        except Damaged:
            if deleted := Log.objects.filter(pk=log.pk, state__in=Log.DELETED).only("state").first():
                raise Gone(f"This log was {deleted.state}. Its evidence stays.") from None
            tried, chain = chain, _chain_of(log.pk)
            if chain == tried:
                raise


def is_intact(log_id: int) -> bool:
    """Whether each of a log's pieces is there and unchanged. It decompresses nothing."""
    chain: list[Piece] = []
    while True:
        try:
            tried, chain = chain, _chain_of(log_id)
        except Damaged:
            return False
        if chain == tried:
            return False
        try:
            store.get_each([(piece.blob, piece.key) for piece in chain], unseal)
        except Damaged:
            continue  # it may have been cut anew meanwhile
        return True
