"""How an envelope lies in the database, and getting statements' payloads out of their envelopes.

A payload is stored once, in its envelope. Base64 hides its repetitions from a compressor, so it is stored decoded.
"""

import base64
import contextlib
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import msgspec
import zstandard
from django.db import models

from apeportal.core.batching import batches
from apeportal.db.prepared import ANY_ID, execute
from apeportal.db.sight import whole
from apeportal.errors import Invalid
from apeportal.storage.cipher import codecs
from evidence.formats import dsse

PAYLOAD = re.compile(rb'"payload"\s*+:\s*+"([^"]*+)"')
# The bytes before the payload, the payload decoded, and the bytes after it.
Parts = tuple[bytes, bytes, bytes]
FIRST_ENVELOPES = f"""
SELECT id, digest, (SELECT body FROM records_envelope WHERE statement_id = s.id ORDER BY id LIMIT 1)
  FROM records_statement s WHERE id = {ANY_ID}
"""


def _parts(body: bytes) -> Parts:
    """An envelope whose base64 would not be spelled the same again stays in one part."""
    if found := PAYLOAD.search(body):
        with contextlib.suppress(ValueError):
            payload = base64.b64decode(found[1])
            if base64.b64encode(payload) == found[1]:
                return body[: found.start(1)], payload, body[found.end(1) :]
    return body, b"", b""


def pack(body: bytes) -> bytes:
    return codecs.compressor.compress(msgspec.msgpack.encode(_parts(body)))


def unpack(stored: bytes) -> bytes:
    """The envelope as it was received. What is not packed comes back as it is: it is older, or `audit` reports it."""
    try:
        parts = codecs.decompressor.decompress(stored, allow_extra_data=False)
        before, payload, after = msgspec.msgpack.decode(parts, type=Parts)
    except (zstandard.ZstdError, msgspec.DecodeError):
        return stored
    return before + base64.b64encode(payload) + after


class EnvelopeField(models.BinaryField):
    def get_prep_value(self, value: Any) -> bytes:
        return pack(value)

    def from_db_value(self, value: bytes | None, *context: Any) -> bytes | None:
        return value and unpack(value)


class Payloads:
    """The payloads of some statements. Their envelopes are fetched together, when the first is asked for."""

    def __init__(self, statement_ids: Iterable[int]) -> None:
        self.statement_ids = list(statement_ids)

    @cached_property
    @whole()  # whoever has the statement may have its payload
    def _rows(self) -> dict[int, tuple[str, bytes | None]]:
        return {
            pk: (digest, stored) for pk, digest, stored in execute(FIRST_ENVELOPES, [self.statement_ids], binary=True)
        }

    def of(self, statement_id: int) -> bytes:
        """Empty if its envelope was changed or removed behind the portal's back."""
        digest, stored = self._rows.get(statement_id, ("", None))
        try:
            envelope = dsse.parse_envelope(unpack(stored or b""))
        except Invalid:
            return b""
        return envelope.payload if envelope.statement_digest == digest else b""


def payloads_of(statement_ids: Iterable[int]) -> Iterator[tuple[int, bytes]]:
    """Each id with its payload, and few of them in memory."""
    for batch in batches(statement_ids, 100):
        payloads = Payloads(batch)
        yield from ((pk, payloads.of(pk)) for pk in batch)
