"""Verifying a keyless Sigstore bundle against trusted roots, with no network.

sigstore-python verifies the bundles of a root that has a transparency log. It refuses those of a root with none, such
as GitHub's for private repositories and releases, where a signed timestamp alone proves when the signature was made.
Both libraries are slow to load and optional for the collector, so each is imported where it is used.
"""

import codecs
import functools
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import msgspec
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.x509 import verification

from apeportal.errors import Invalid
from evidence.formats.dsse import Envelope
from evidence.formats.identities import Identity, Signer, read_signer
from evidence.formats.json_records import read_records
from evidence.formats.keys import PublicKey
from evidence.formats.values import mapping, text

ROOT_TYPE = "application/vnd.dev.sigstore.trustedroot"
LARGEST_ROOTS = 2**20
LARGEST_MATERIAL = 2**18
MOST_TIMESTAMPS = 8
LONGEST_CAUSE = 200
UNREADABLE_CERTIFICATE = (
    ValueError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.ExtensionNotFound,
    x509.UnsupportedGeneralNameType,
)
Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Certificate(msgspec.Struct, rename="camel"):
    raw_bytes: bytes


class Chain(msgspec.Struct):
    certificates: Annotated[list[Certificate], msgspec.Meta(min_length=1)]


class Period(msgspec.Struct):
    start: Time
    end: Time | None = None

    def __contains__(self, time: datetime) -> bool:
        return self.start <= time <= (self.end or time)


class Authority(msgspec.Struct, rename="camel", dict=True):
    cert_chain: Chain
    valid_for: Period

    def __post_init__(self) -> None:
        # From the authority's own to the root's.
        self.chain = [x509.load_der_x509_certificate(one.raw_bytes) for one in self.cert_chain.certificates]


class Root(msgspec.Struct, rename="camel"):
    certificate_authorities: Annotated[list[Authority], msgspec.Meta(min_length=1)]
    timestamp_authorities: list[Authority] = []
    tlogs: list[Any] = []


@dataclass(frozen=True)
class TrustedRoot:
    root: Root
    # sigstore-python's verifier, if the root has a transparency log.
    log_verifier: Any


class Timestamp(msgspec.Struct, rename="camel"):
    signed_timestamp: bytes


class Timestamps(msgspec.Struct):
    rfc3161Timestamps: Annotated[list[Timestamp], msgspec.Meta(max_length=MOST_TIMESTAMPS)] = []


class Material(msgspec.Struct, rename="camel"):
    certificate: Certificate | None = None
    x509_certificate_chain: Chain | None = None
    tlog_entries: list[Any] = []
    timestamp_verification_data: Timestamps | None = None


class Wrapper(msgspec.Struct, rename="camel"):
    verification_material: msgspec.Raw = msgspec.Raw(b"{}")


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:LONGEST_CAUSE].rstrip(".")


def _read_root(value: Any) -> TrustedRoot:
    from sigstore import models
    from sigstore_models.trustroot import v1

    from evidence.formats.rekor_intoto import LogVerifier

    if not text(mapping(value).get("mediaType")).startswith(ROOT_TYPE):
        raise Invalid("That is not a Sigstore trusted root. `gh attestation trusted-root` prints GitHub's.")
    try:
        root = msgspec.convert(value, Root)
        if not root.tlogs:
            return TrustedRoot(root, None)
        theirs = models.TrustedRoot(v1.TrustedRoot.from_json(msgspec.json.encode(value)))
        return TrustedRoot(root, LogVerifier(trusted_root=theirs))
    except Exception as error:  # sigstore-python raises more than its own errors
        raise Invalid(f"The trusted root cannot be read: {_cause(error)}.") from None


@functools.lru_cache(16)
def read_roots(data: bytes) -> tuple[TrustedRoot, ...]:
    """One trusted root, or one a line, as `gh attestation trusted-root` prints them."""
    if len(data) > LARGEST_ROOTS:
        raise Invalid(f"A trusted root has up to {LARGEST_ROOTS >> 20} MB.")
    try:
        return tuple(map(_read_root, [record.value for record in read_records(data)] or [None]))
    except ModuleNotFoundError:
        raise Invalid(
            "For keyless bundles the collector needs its extra. Install it as apeportal-collector[keyless]."
        ) from None


def _stamped_at(timestamp: Timestamp, signature: bytes, root: Root) -> datetime | None:
    """When the signature existed, if one of the root's timestamp authorities says so."""
    import rfc3161_client

    try:
        response = rfc3161_client.decode_timestamp_response(timestamp.signed_timestamp)
        time = response.tst_info.gen_time
    except ValueError:
        return None
    for authority in root.timestamp_authorities:
        if time not in authority.valid_for:
            continue
        own, top = authority.chain[0], authority.chain[-1]
        builder = rfc3161_client.VerifierBuilder(tsa_certificate=own, intermediates=authority.chain[1:-1], roots=[top])
        try:
            builder.build().verify_message(response, signature)
        except (rfc3161_client.VerificationError, *UNREADABLE_CERTIFICATE):
            continue
        return time
    return None


def _is_issued(certificate: x509.Certificate, time: datetime, authority: Authority) -> bool:
    """Whether the certificate was valid at that time, under an authority that was then in use."""
    if time not in authority.valid_for:
        return False
    # The web's rules, but that these certificates are for signing code.
    any_use = (x509.ExtendedKeyUsage, verification.Criticality.AGNOSTIC, None)
    builder = verification.PolicyBuilder().store(verification.Store(authority.chain)).time(time)
    builder = builder.extension_policies(
        ca_policy=verification.ExtensionPolicy.webpki_defaults_ca().may_be_present(*any_use),
        ee_policy=verification.ExtensionPolicy.webpki_defaults_ee().may_be_present(*any_use),
    )
    try:
        builder.build_client_verifier().verify(certificate, [])
    except verification.VerificationError:
        return False
    return True


@dataclass(frozen=True)
class KeylessBundle:
    envelope: Envelope
    material: Material
    certificate: x509.Certificate
    key: PublicKey
    signer: Signer

    def _check_log(self, log_verifier: Any) -> None:
        from sigstore.models import Bundle

        if not self.material.tlog_entries:
            raise Invalid("It has no entry in a transparency log, which its trusted root requires.")
        try:
            bundle = Bundle.from_json(self.envelope.raw.removeprefix(codecs.BOM_UTF8))
            verified = (bundle.signing_certificate, *log_verifier.verify_logged(bundle, self.envelope, _AnySigner()))
        except Exception as error:  # a malformed entry raises more than its own errors
            raise Invalid(f"Sigstore's checks refuse it: {_cause(error)}.") from None
        if verified != (self.certificate, self.envelope.payload_type, self.envelope.payload):
            raise Invalid("It can be read in two ways.")

    def _check_timestamps(self, root: Root) -> None:
        data = self.material.timestamp_verification_data or Timestamps()
        stamps = (_stamped_at(one, self.envelope.signatures[0], root) for one in data.rfc3161Timestamps)
        if not (times := [time for time in stamps if time]):
            raise Invalid("No timestamp from the trusted root's authorities covers its signature.")
        for time in times:
            if not any(_is_issued(self.certificate, time, authority) for authority in root.certificate_authorities):
                raise Invalid(f"Its certificate was not valid when it was signed, at {time:%Y-%m-%d %H:%M} UTC.")

    def _check(self, roots: tuple[TrustedRoot, ...]) -> None:
        if len(self.envelope.signatures) != 1:
            raise Invalid("A keyless bundle has exactly one signature.")
        if not self.envelope.signers({"own": self.key}):
            raise Invalid("Its signature does not match its certificate. It changed after signing.")
        issued_at = self.certificate.not_valid_before_utc
        refusal = Invalid("No authority of the trusted root issued its certificate. The root may be out of date.")
        for trusted in roots:
            if any(_is_issued(self.certificate, issued_at, one) for one in trusted.root.certificate_authorities):
                try:
                    if trusted.log_verifier:
                        return self._check_log(trusted.log_verifier)
                    return self._check_timestamps(trusted.root)
                except Invalid as error:  # a later root may have the same authority, with a newer log or clock
                    refusal = error
        raise refusal

    def problem(self, roots: tuple[TrustedRoot, ...]) -> str:
        """Why these roots do not vouch that `signer` signed the envelope, or nothing."""
        try:
            self._check(roots)
        except Invalid as error:
            return str(error)
        return ""


class _AnySigner:
    """A policy for sigstore-python. `Identity` judges the signer, in the same way for both kinds of root."""

    def verify(self, certificate: x509.Certificate) -> None:
        pass


def _signs_code(certificate: x509.Certificate) -> bool:
    usage = certificate.extensions.get_extension_for_class(x509.KeyUsage).value
    uses = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    return usage.digital_signature and x509.ExtendedKeyUsageOID.CODE_SIGNING in uses


def read_bundle(envelope: Envelope) -> KeylessBundle:
    """Reads the certificate that came with an envelope. Nothing is verified yet."""
    try:
        raw = msgspec.json.decode(envelope.raw.removeprefix(codecs.BOM_UTF8), type=Wrapper).verification_material
        if len(raw) > LARGEST_MATERIAL:
            raise Invalid(f"Its verification material is over the limit of {LARGEST_MATERIAL >> 10} kB.")
        material = msgspec.json.decode(raw, type=Material)
        chain = material.x509_certificate_chain
        if not (own := material.certificate or (chain and chain.certificates[0])):
            raise Invalid("It is not a keyless Sigstore bundle: it has no certificate.")
        certificate = x509.load_der_x509_certificate(own.raw_bytes)
        if not _signs_code(certificate):
            raise Invalid("Its certificate is not for signing code.")
        key = PublicKey(certificate.public_key())
        return KeylessBundle(envelope, material, certificate, key, read_signer(certificate, envelope))
    except (msgspec.DecodeError, RecursionError, *UNREADABLE_CERTIFICATE) as error:
        raise Invalid(f"Its verification material cannot be read: {_cause(error)}.") from None


def verify_bundle(envelope: Envelope, roots: tuple[TrustedRoot, ...], identity: Identity) -> Signer:
    """Who signed it. Raises `Invalid`, with the cause, unless the roots vouch that this identity did."""
    bundle = read_bundle(envelope)
    if problem := bundle.problem(roots):
        raise Invalid(problem)
    if term := identity.difference(bundle.signer):
        raise Invalid(f"It has another {term}: it is signed by {bundle.signer}.")
    return bundle.signer
