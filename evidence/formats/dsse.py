"""DSSE envelopes: bare, in a Sigstore bundle, or in a Testigo packet."""

import base64
import codecs
import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from apeportal.errors import Invalid
from evidence.formats.json_records import Record, read_records
from evidence.formats.keys import PublicKey, SigningKey
from evidence.formats.values import Json, mapping, mappings, sha256, text

IN_TOTO = "application/vnd.in-toto+json"
IN_TOTO_TYPES = re.compile(r"application/vnd\.in-toto(\.[^+]+)?\+json")
LARGEST_ENVELOPE = 16 * 2**20
MOST_SIGNATURES = 32
# The member of a predicate in which the portal names the CI job that it signed for.
CI_JOB = "ciJob"
DOUBLED_SIGNATURE = (
    "Its signature is in base64 twice, as old releases of Chainloop wrote it. DSSE forbids that: sign it again."
)

Name = TypeVar("Name")


def pre_authentication_encoding(payload_type: str, payload: bytes) -> bytes:
    kind = payload_type.encode(errors="surrogatepass")
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


@dataclass(frozen=True)
class Envelope:
    raw: bytes
    payload_type: str
    payload: bytes
    signatures: list[bytes]
    # By key and signature, so that an import can do the arithmetic in another process, before it takes any lock.
    checked: dict[tuple[str, bytes], bool] = field(default_factory=dict, init=False)

    @cached_property
    def digest(self) -> str:
        return sha256(self.raw)

    @cached_property
    def statement_digest(self) -> str:
        """The payload's sha256. Under a foreign payload type the same bytes are another thing, with another digest."""
        if IN_TOTO_TYPES.fullmatch(self.payload_type):
            return sha256(self.payload)
        return sha256(pre_authentication_encoding(self.payload_type, self.payload))

    @cached_property
    def ci_job(self) -> Json:
        """The job that it was signed for. That means something only under a portal's signature."""
        records = read_records(self.payload) if f'"{CI_JOB}"'.encode() in self.payload else []
        return mapping(mapping(mapping(records[0].value).get("predicate")).get(CI_JOB)) if records else {}

    def _signed(self, key: PublicKey, signature: bytes) -> bool:
        if (key.fingerprint, signature) not in self.checked:
            message = pre_authentication_encoding(self.payload_type, self.payload)
            self.checked[key.fingerprint, signature] = key.verifies(signature, message)
        return self.checked[key.fingerprint, signature]

    def signers(self, keys: Mapping[Name, PublicKey]) -> list[Name]:
        """The keys that signed it. A keyid is unsigned, so it decides nothing."""
        found = (next((n for n, key in keys.items() if self._signed(key, s)), None) for s in self.signatures)
        return [name for name in dict.fromkeys(found) if name is not None]


def has_doubled_signature(envelope: Envelope, keys: Iterable[PublicKey]) -> bool:
    """Whether one of the keys signed it, but the signature is in base64 twice."""
    inner = (_base64(signature.decode()) for signature in envelope.signatures if signature.isascii())
    return bool(replace(envelope, signatures=[one for one in inner if one]).signers({key: key for key in keys}))


def _base64(value: Any) -> bytes | None:
    """Decodes either alphabet, padded or not."""
    if not isinstance(value, str):
        return None
    try:
        return base64.b64decode("".join(value.split()).rstrip("=") + "==", altchars=b"-_")
    except ValueError:
        return None


def envelope_member(value: Any) -> Json | None:
    """The envelope that this JSON value is or wraps."""
    outer = mapping(value)
    inner = mapping(outer.get("dsseEnvelope") or outer.get("envelope") or outer)
    return inner if "payloadType" in inner and ("payload" in inner or "signatures" in inner) else None


class Attestation(msgspec.Struct):
    bundle: msgspec.Raw = msgspec.Raw(b"null")


class Attestations(msgspec.Struct):
    """The answer of GitHub's API."""

    attestations: list[Attestation]


def envelope_records(records: list[Record]) -> list[Record]:
    """The records, with each bundle of an answer from GitHub's API in that answer's place, byte for byte."""
    found = []
    for record in records:
        bundles = []
        if "attestations" in mapping(record.value) and not envelope_member(record.value):
            with contextlib.suppress(ValueError, RecursionError):
                answer = msgspec.json.decode(record.raw.removeprefix(codecs.BOM_UTF8), type=Attestations)
                raws = [bytes(attestation.bundle) for attestation in answer.attestations]
                bundles = [Record(msgspec.json.decode(raw), raw, record.line) for raw in raws]
        found += bundles if any(bundle.value for bundle in bundles) else [record]
    return found


def known_mistake(record: Record) -> str:
    """What someone did who meant this to be evidence, where that can be told."""
    if not record.raw.strip():
        return "It is empty."
    if record.raw.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "It is UTF-16. Save it as UTF-8."
    if record.raw.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd")):
        return "It is compressed, and holds no log of a known format. If it is evidence, unpack it first."
    if record.raw.startswith((b"PK\x03\x04", b"\xfd7zXZ", b"BZh9")):
        return "It is compressed. Unpack it first."
    if record.raw.startswith((b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")):
        return "It has a SQLite database's newest rows, which were not read. Close its program, and import again."
    if isinstance(mapping(record.value).get("attestations"), list):
        return "It is an answer of GitHub's API with no bundle in it. Fetch each with `gh attestation download`."
    if record.raw.startswith(b"-----BEGIN"):
        return "It is a PEM file. To trust a public key, add it under Keys or with `apeportal trust add`."
    if "predicateType" in mapping(record.value):
        return "It is an unsigned statement. Sign it into a DSSE envelope first."
    if isinstance(record.value, list) and any(map(envelope_member, record.value)):
        return "It is a JSON list of envelopes. Save one a line, as `jq -c '.[]'` does."
    return ""


def read_envelope(record: Record) -> Envelope:
    if (member := envelope_member(record.value)) is None:
        otherwise = "It is not valid JSON." if record.value is None else "It is not a DSSE envelope."
        raise Invalid(known_mistake(record) or otherwise)
    if not (payload := _base64(member.get("payload"))):
        raise Invalid("The envelope's payload is missing or is not base64.")
    signatures = mappings(member.get("signatures"))
    if len(signatures) > MOST_SIGNATURES:
        raise Invalid(f"The envelope has more than {MOST_SIGNATURES} signatures.")
    decoded = [signature for entry in signatures if (signature := _base64(entry.get("sig")))]
    return Envelope(record.raw, text(member["payloadType"]), payload, decoded)


def parse_envelope(data: bytes) -> Envelope:
    written = read_records(data)
    records = envelope_records(written)
    if len(records) == 1 and records[0] is not written[0]:
        return read_envelope(records[0])
    if len(records) > 1 and all(envelope_member(record.value) for record in records):
        raise Invalid("It holds several envelopes. Send one at a time.")
    return read_envelope(records[0]._replace(raw=data) if len(records) == 1 else Record(None, data, 1))


def sign(statement: Json, key: SigningKey) -> bytes:
    payload = json.dumps(statement, separators=(",", ":")).encode()
    signature = key.sign(pre_authentication_encoding(IN_TOTO, payload))
    return json.dumps(
        {
            "payloadType": IN_TOTO,
            "payload": base64.b64encode(payload).decode(),
            "signatures": [{"keyid": key.public.keyid, "sig": base64.b64encode(signature).decode()}],
        }
    ).encode()
