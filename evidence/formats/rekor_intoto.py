"""Entries of Rekor's older `intoto` kind, as npm's provenance has them.

sigstore-python has every check that they need but two: it does not take their time, nor compare them with the envelope.
So this leans on two of its private methods. Import it only where it is used.
"""

import base64
from datetime import UTC, datetime
from typing import Any

import msgspec
from cryptography import x509
from sigstore._internal.timestamp import TimestampSource, TimestampVerificationResult
from sigstore.models import Bundle
from sigstore.verify import Verifier

from apeportal.errors import Invalid
from evidence.formats.dsse import Envelope
from evidence.formats.values import sha256

KIND = ("intoto", "0.0.2")


def _is_intoto(bundle: Bundle) -> bool:
    stated = bundle.log_entry._inner.kind_version
    return (stated.kind, stated.version) == KIND


def check_entry(body: bytes, envelope: Envelope, certificate: x509.Certificate) -> None:
    """Refuses an entry that is not about this payload, signature and certificate."""
    entry = msgspec.json.decode(body)
    if (entry["kind"], entry["apiVersion"]) != KIND:
        raise Invalid("its log entry is not of the kind intoto, as the bundle says")
    content = entry["spec"]["content"]
    [signed] = content["envelope"]["signatures"]
    logged = (
        content["payloadHash"],
        [base64.b64decode(base64.b64decode(signed["sig"]))],  # Rekor encodes it a second time
        x509.load_pem_x509_certificate(base64.b64decode(signed["publicKey"])),
    )
    if logged != ({"algorithm": "sha256", "value": sha256(envelope.payload)}, envelope.signatures, certificate):
        raise Invalid("its log entry is about something else")


class LogVerifier(Verifier):
    def _establish_time(self, bundle: Bundle) -> list[TimestampVerificationResult]:
        if not _is_intoto(bundle):
            return super()._establish_time(bundle)
        entry = bundle.log_entry._inner
        times = []
        if bundle.verification_material.timestamp_verification_data:
            times += self._verify_timestamp_authority(bundle)
        if entry.integrated_time and entry.inclusion_promise:  # the caller verifies the promise, which covers the time
            time = datetime.fromtimestamp(entry.integrated_time, UTC)
            times.append(TimestampVerificationResult(TimestampSource.TRANSPARENCY_SERVICE, time))
        return times

    def verify_logged(self, bundle: Bundle, envelope: Envelope, policy: Any) -> tuple[str, bytes]:
        """As `verify_dsse`. The caller has checked the envelope's signature against the certificate."""
        if not _is_intoto(bundle):
            return self.verify_dsse(bundle, policy)
        self._verify_common_signing_cert(bundle, policy)
        check_entry(bundle.log_entry._inner.canonicalized_body, envelope, bundle.signing_certificate)
        return envelope.payload_type, envelope.payload
