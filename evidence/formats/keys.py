"""Signing keys, and every signature scheme that DSSE signers use in practice."""

import base64
import hashlib
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Protocol

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from apeportal.errors import Invalid

Verifier = ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey | rsa.RSAPublicKey
Signer = ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey | rsa.RSAPrivateKey
CURVE_HASHES = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}
SMALLEST_RSA_BITS = 2048
WRONG_FILES = {
    b"PRIVATE KEY": "That is a private key. Give its public half, and keep the private one to the signer.",
    "-----BEGIN".encode("utf-16-le"): "The file is UTF-16. Save it as UTF-8.",
    b"BEGIN CERTIFICATE": "That is a certificate. `openssl x509 -pubkey -noout -in FILE` prints its key.",
    rb"\b(ssh|ecdsa-sha2)-\w+ AAAA": "That is an OpenSSH key. Give it as PEM: `ssh-keygen -e -m PKCS8 -f FILE`.",
}


class PublicKey:
    def __init__(self, key: object) -> None:
        if not isinstance(key, Verifier) or (
            isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name not in CURVE_HASHES
        ):
            raise Invalid("The key is not Ed25519, RSA, or ECDSA on P-256, P-384 or P-521.")
        if isinstance(key, rsa.RSAPublicKey) and key.key_size < SMALLEST_RSA_BITS:
            raise Invalid(f"An RSA key needs at least {SMALLEST_RSA_BITS} bits, and this one has {key.key_size}.")
        self.key = key

    @classmethod
    def from_pem(cls, pem: bytes) -> "PublicKey":
        if cause := next((cause for sign, cause in WRONG_FILES.items() if re.search(sign, pem)), None):
            raise Invalid(cause)
        if pem.count(b"-----BEGIN") > 1:
            raise Invalid("The file holds several PEM blocks. Give one public key at a time.")
        try:
            return cls(serialization.load_pem_public_key(pem))
        except (ValueError, UnsupportedAlgorithm):
            raise Invalid("That is not a PEM public key, which starts with -----BEGIN PUBLIC KEY-----.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return PublicKey.from_pem, (self.pem.encode(),)

    @property
    def pem(self) -> str:
        return self.key.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        ).decode()

    @cached_property
    def fingerprint(self) -> str:
        """The sha256 of the key's DER form."""
        der = self.key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        return hashlib.sha256(der).hexdigest()

    @property
    def keyid(self) -> str:
        """The OpenSSH fingerprint, which is the only keyid that cosign accepts in a bundle."""
        ssh = self.key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        digest = hashlib.sha256(base64.b64decode(ssh.split()[1])).digest()
        return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")

    def _attempts(self, signature: bytes, message: bytes) -> Iterator[tuple[Any, ...]]:
        """The signature schemes to try. DSSE names no algorithm, so each that suits the key is tried."""
        if isinstance(self.key, ed25519.Ed25519PublicKey):
            yield signature, message
        elif isinstance(self.key, rsa.RSAPublicKey):
            for digest in CURVE_HASHES.values():
                yield signature, message, padding.PKCS1v15(), digest
                yield signature, message, padding.PSS(padding.MGF1(digest), padding.PSS.AUTO), digest
        else:
            spellings = [signature]
            half = (self.key.key_size + 7) // 8
            if len(signature) == 2 * half:
                spellings.append(encode_dss_signature(*map(int.from_bytes, (signature[:half], signature[half:]))))
            # The hash usually follows the curve, but witness uses SHA-256 on every one.
            for curve in dict.fromkeys([self.key.curve.name, "secp256r1"]):
                for spelling in spellings:
                    yield spelling, message, ec.ECDSA(CURVE_HASHES[curve])

    def verifies(self, signature: bytes, message: bytes) -> bool:
        for attempt in self._attempts(signature, message):
            try:
                self.key.verify(*attempt)
            except (InvalidSignature, ValueError):
                continue
            return True
        return False


class SigningKey(Protocol):
    """A private key, wherever it is kept."""

    @property
    def public(self) -> PublicKey: ...

    def sign(self, message: bytes) -> bytes: ...


class PrivateKey:
    def __init__(self, key: Signer) -> None:
        self.key = key
        self.public = PublicKey(key.public_key())

    @classmethod
    def generate(cls) -> "PrivateKey":
        return cls(ec.generate_private_key(ec.SECP256R1()))

    @classmethod
    def from_pem(cls, pem: bytes) -> "PrivateKey":
        try:
            key = serialization.load_pem_private_key(pem, password=None)
        except (TypeError, ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Signer):
            raise Invalid("That is not an unencrypted PEM private key (ECDSA, Ed25519 or RSA).")
        return cls(key)

    @property
    def pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    def sign(self, message: bytes) -> bytes:
        if isinstance(self.key, ed25519.Ed25519PrivateKey):
            return self.key.sign(message)
        if isinstance(self.key, rsa.RSAPrivateKey):
            return self.key.sign(message, padding.PKCS1v15(), hashes.SHA256())
        return self.key.sign(message, ec.ECDSA(CURVE_HASHES[self.key.curve.name]))
