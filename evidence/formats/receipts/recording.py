"""The subagent's side: signing each step as it happens. Content is hashed here, and only its digest is kept."""

import threading
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from apeportal.errors import Invalid
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.receipts.entries import (
    LONGEST_CHAIN,
    PREDICATE_TYPES,
    Entry,
    Final,
    Link,
    Resources,
    SafetyCheck,
    Step,
    assignment_of,
    entry_in,
)
from evidence.formats.statements import Resource, read_claims, statement
from evidence.formats.values import sha256, timestamp


def sign_entry(shape: type[Entry], link: Link, key: PrivateKey, **fields: Any) -> bytes:
    predicate = msgspec.to_builtins(shape(link=link, at=timestamp(datetime.now(UTC)), **fields))
    try:
        msgspec.convert(predicate, shape)
    except msgspec.ValidationError as error:
        raise Invalid(f"This cannot go in a receipt: {error}") from None
    subject = Resource("assignment", {"sha256": link.assignment})
    return dsse.sign(statement(PREDICATE_TYPES[shape], [subject], predicate), key)


def sign_resources(link: Link, used: Mapping[str, float], key: PrivateKey) -> bytes:
    """Signs an entry of the resources used.

    For whoever did the metering, such as a model gateway, given the recorder's `next_link`.
    """
    return sign_entry(Resources, link, key, used=dict(used))


class Recorder:
    """Records a subagent's steps as a chain.

    `task` is the task's sha256. `on_entry` gets each envelope as it is signed, to write or send it at once.
    """

    def __init__(self, key: PrivateKey, task: str, nonce: str, on_entry: Callable[[bytes], Any] | None = None) -> None:
        self.key = key
        self.on_entry = on_entry
        self.next_link = Link(task, nonce, 0, assignment_of(task, nonce))
        self.envelopes: list[bytes] = []
        self._finished = False
        self._lock = threading.RLock()

    def step(self, name: str, given: bytes, produced: bytes) -> None:
        self._sign(Step, name=name, input_digest=sha256(given), output_digest=sha256(produced))

    def safety_check(self, name: str, checked: bytes, *, passed: bool) -> None:
        self._sign(SafetyCheck, name=name, passed=passed, checked_digest=sha256(checked))

    def resources(self, used: Mapping[str, float]) -> None:
        """Signs what the subagent used.

        The totals, once, on the subagent's own word. For another party's, `add` what `sign_resources` gave it.
        """
        self._sign(Resources, used=dict(used))

    def finish(self, result: bytes) -> bytes:
        """The whole chain, as JSON Lines."""
        self._sign(Final, result_digest=sha256(result))
        return b"".join(envelope + b"\n" for envelope in self.envelopes)

    def add(self, signed: bytes) -> None:
        envelope = dsse.parse_envelope(signed)
        entry = entry_in(read_claims(envelope.payload_type, envelope.payload))
        with self._lock:
            if self._finished or len(self.envelopes) >= LONGEST_CHAIN:
                raise Invalid(f"The chain is finished, or has reached its limit of {LONGEST_CHAIN:,} entries.")
            if entry is None or entry.link != self.next_link:
                raise Invalid("That is not an entry for the next place in this chain.")
            self.next_link = Link(entry.link.task, entry.link.nonce, entry.link.index + 1, envelope.statement_digest)
            self._finished = isinstance(entry, Final)
            self.envelopes.append(signed)
            if self.on_entry:
                self.on_entry(signed)

    def _sign(self, shape: type[Entry], **fields: Any) -> None:
        with self._lock:
            self.add(sign_entry(shape, self.next_link, self.key, **fields))
