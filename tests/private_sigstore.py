"""A Sigstore like GitHub's for private repositories: a certificate authority, a timestamp authority, and no log."""

import base64
import hashlib
import json
from datetime import UTC, datetime, timedelta
from importlib.resources import files

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey

ISSUER = "https://token.actions.githubusercontent.com"
REPOSITORY = "https://github.com/acme/orders"
WORKFLOW = ".github/workflows/build.yml"
# Long ago, so that every certificate has expired by the time that it is verified.
THEN = datetime(2024, 5, 1, tzinfo=UTC)
YEAR = timedelta(days=365)
USES = x509.ExtendedKeyUsageOID
SHA256 = bytes.fromhex("300b0609608648016503040201")
ECDSA_SHA256 = bytes.fromhex("300a06082a8648ce3d040302")
TST_INFO = bytes.fromhex("060b2a864886f70d0109100104")
SIGNED_DATA, CONTENT_TYPE, MESSAGE_DIGEST = (bytes.fromhex(f"06092a864886f70d01{n}") for n in ("0702", "0903", "0904"))
SEQUENCE, SET, OCTETS, TEXT, FIRST = 0x30, 0x31, 0x04, 0x0C, 0xA0


def public_root():
    """The copy that sigstore-python ships."""
    folder = next(one for one in (files("sigstore") / "_store").iterdir() if one.name.endswith("sigstore.dev"))
    return (folder / "trusted_root.json").read_bytes()


def der(tag, *parts):
    body = b"".join(parts)
    size = len(body).to_bytes(max(1, (len(body).bit_length() + 7) // 8))
    return bytes([tag]) + (size if len(body) < 128 else bytes([0x80 + len(size)]) + size) + body


def number(value):
    return der(0x02, bytes([value]))


def encoded(data):
    return base64.b64encode(data).decode()


class Holder:
    """A key and its certificate."""

    def __init__(self, name, issuer=None, use=None, extensions=(), start=THEN - YEAR, end=THEN + YEAR):
        self.key = PrivateKey.generate()
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)] if name else [])
        issuer = issuer or self
        serial = 7 if use == USES.TIME_STAMPING else x509.random_serial_number()
        builder = x509.CertificateBuilder(issuer.name, self.name, self.key.public.key, serial, start, end)
        standard = [
            (x509.BasicConstraints(not use, None), True),
            (x509.KeyUsage(bool(use), False, False, False, False, not use, not use, False, False), True),
            (x509.SubjectKeyIdentifier.from_public_key(self.key.public.key), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public.key), False),
            *([(x509.ExtendedKeyUsage([use]), use == USES.TIME_STAMPING)] if use else []),
        ]
        for extension, is_critical in [*standard, *extensions]:
            builder = builder.add_extension(extension, is_critical)
        self.certificate = builder.sign(issuer.key.key, hashes.SHA256())
        self.json = {"rawBytes": encoded(self.certificate.public_bytes(Encoding.DER))}


class Sigstore:
    def __init__(self):
        self.top = Holder("Root")
        self.fulcio = Holder("Fulcio", self.top)
        self.clock = Holder("Timestamps", self.top, USES.TIME_STAMPING)

    def root(self, fulcio_until=None, clock_until=None, **more):
        def authority(holder, end):
            period = {"start": (THEN - YEAR).isoformat()} | ({"end": end.isoformat()} if end else {})
            return {"certChain": {"certificates": [holder.json, self.top.json]}, "validFor": period}

        root = {
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "certificateAuthorities": [authority(self.fulcio, fulcio_until)],
            "timestampAuthorities": [authority(self.clock, clock_until)],
        }
        return json.dumps(root | more).encode()

    def timestamp(self, message, time):
        """An RFC 3161 response."""
        imprint = der(SEQUENCE, SHA256, der(OCTETS, hashlib.sha256(message).digest()))
        stated = der(0x18, f"{time:%Y%m%d%H%M%SZ}".encode())
        info = der(SEQUENCE, number(1), der(0x06, b"\x2a\x03"), imprint, number(1), stated)
        attributes = [
            der(SEQUENCE, CONTENT_TYPE, der(SET, TST_INFO)),
            der(SEQUENCE, MESSAGE_DIGEST, der(SET, der(OCTETS, hashlib.sha256(info).digest()))),
        ]
        name = der(SEQUENCE, self.top.name.public_bytes(), number(self.clock.certificate.serial_number))
        signature = der(OCTETS, self.clock.key.sign(der(SET, *attributes)))
        signer = der(SEQUENCE, number(1), name, SHA256, der(FIRST, *attributes), ECDSA_SHA256, signature)
        content = der(SEQUENCE, TST_INFO, der(FIRST, der(OCTETS, info)))
        signed = der(SEQUENCE, number(3), der(SET, SHA256), content, der(SET, signer))
        return der(SEQUENCE, der(SEQUENCE, number(0)), der(SEQUENCE, SIGNED_DATA, der(FIRST, signed)))

    def _bundle(self, statement, name, claims, stamped_at=THEN, use=USES.CODE_SIGNING, clock=None):
        extensions = [(x509.SubjectAlternativeName([x509.UniformResourceIdentifier(name)]), True)]
        for arc, value in claims.items():
            oid = x509.ObjectIdentifier(f"1.3.6.1.4.1.57264.1.{arc}")
            spelled = value.encode() if arc < 8 else der(TEXT, value.encode())
            extensions.append((x509.UnrecognizedExtension(oid, spelled), False))
        job = Holder("", self.fulcio, use, extensions, THEN - timedelta(minutes=1), THEN + timedelta(minutes=9))
        envelope = json.loads(dsse.sign(statement, job.key))
        stamp = (clock or self).timestamp(base64.b64decode(envelope["signatures"][0]["sig"]), stamped_at)
        stamps = {"rfc3161Timestamps": [{"signedTimestamp": encoded(stamp)}]}
        bundle = {
            "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "verificationMaterial": {"certificate": job.json, "timestampVerificationData": stamps},
            "dsseEnvelope": envelope,
        }
        return json.dumps(bundle).encode()

    def sign(self, statement, repository=REPOSITORY, workflow=None, calls=None, issuer=ISSUER, number="42", **options):
        """As a job does. `calls` is the address of a reusable workflow that signs for it."""
        own = f"{repository}/{workflow or f'{WORKFLOW}@refs/heads/main'}"
        return self._bundle(
            statement, calls or own, {8: issuer, 9: calls or own, 12: repository, 15: number, 18: own}, **options
        )

    def sign_as_in_2022(self, statement, name="acme/orders"):
        return self._bundle(statement, f"https://github.com/{name}/{WORKFLOW}@refs/heads/main", {1: ISSUER, 5: name})

    def sign_release(self, statement):
        """As GitHub does."""
        return self._bundle(statement, "https://dotcom.releases.github.com", {})


def provenance(artifact, commit, repository=REPOSITORY):
    source = {"uri": f"git+{repository}@refs/heads/main", "digest": {"gitCommit": commit}}
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": "orders.whl", "digest": {"sha256": artifact}}],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {"buildDefinition": {"resolvedDependencies": [source]}},
    }


def release(artifact, commit, name="acme/orders"):
    tagged = {"uri": f"pkg:github/{name}@v1", "digest": {"sha1": commit}}
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [tagged, {"name": "orders.whl", "digest": {"sha256": artifact}}],
        "predicateType": "https://in-toto.io/attestation/release/v0.2",
        "predicate": {"repository": name, "repositoryId": "42", "tag": "v1"},
    }
