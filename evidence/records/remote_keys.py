"""A signing key that stays in an HSM or a KMS, reached through securesystemslib's signers.

Each finds its credentials in the environment. The library is slow to load, so it is imported where it is used.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlsplit

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from apeportal.core.text import printable
from apeportal.db.locks import holds_write_lock
from apeportal.errors import Invalid, Unavailable
from evidence.formats.keys import PublicKey

Result = TypeVar("Result")

SECONDS = 10
LONGEST_CAUSE = 300
SIGNER_FORMS = (
    "hsm:ID?label=TOKEN, awskms:KEY, gcpkms:projects/…/cryptoKeyVersions/N, "
    "azurekms://VAULT.vault.azure.net/keys/NAME or hv:NAME"
)


class SignerAway(Unavailable):
    """The workspace's key cannot sign just now."""


@dataclass
class _Line:
    """A process's calls to one kind of signer. They take turns, as PKCS#11 has one login for a whole process."""

    turn: threading.Lock = field(default_factory=threading.Lock)
    # A call that was given up on. It cannot be interrupted, and keeps the turn until it ends.
    overdue: Future | None = None


_lines: dict[str, _Line] = {}


def _ask(uri: str, call: Callable[[], Result]) -> Result:
    """Calls the signer on a thread of its own, and waits a limited time."""
    if holds_write_lock():
        raise RuntimeError("A remote signer must not be called under the write lock.")
    line = _lines.setdefault(uri.partition(":")[0], _Line())
    answer: Future[Result] = Future()

    def run() -> None:
        try:
            answer.set_result(call())
        except Exception as error:  # each maker's library has its own errors
            answer.set_exception(error)
        finally:
            line.turn.release()

    silent = SignerAway(f"The signer {uri} did not answer within {SECONDS} seconds.")
    if (line.overdue and not line.overdue.done()) or not line.turn.acquire(timeout=SECONDS):
        raise silent
    threading.Thread(target=run, daemon=True).start()
    try:
        error = answer.exception(SECONDS)
    except TimeoutError:
        line.overdue = answer
        raise silent from None
    if error:
        cause = printable(" ".join(str(error).split())[:LONGEST_CAUSE].rstrip(".")) or type(error).__name__
        raise SignerAway(f"The signer {uri} failed: {cause}.")
    return answer.result()


def _pin(_: str) -> str:
    if not (pin := os.environ.get("APEPORTAL_HSM_PIN")):
        raise Invalid("APEPORTAL_HSM_PIN is not set")
    return pin


@dataclass(frozen=True)
class RemoteKey:
    uri: str
    # As securesystemslib names it. An RSA key can have several.
    scheme: str
    public: PublicKey

    def sign(self, message: bytes) -> bytes:
        from securesystemslib.signer import Signer, SSlibKey

        key = SSlibKey.from_crypto(self.public.key, scheme=self.scheme)
        made = _ask(self.uri, lambda: Signer.from_priv_key_uri(self.uri, key, _pin).sign(message))
        signature = bytes.fromhex(made.signature)
        if not self.public.verifies(signature, message):  # an alias or a slot can be given another key
            raise SignerAway(f"The signer {self.uri} now has another key. To take it, run `trust rotate --signer`.")
        return signature


def _importer(uri: str) -> Callable[[], tuple[str, Any]]:
    """The call that gives the key's lasting address and its public half."""
    from securesystemslib import signer

    parts = urlsplit(uri)
    match parts.scheme, parts.netloc, parts.path.split("/"):
        case "hsm", "", [number] if not number or number.isdecimal():
            [label] = parse_qs(parts.query).get("label", [""])[:1]
            return lambda: signer.HSMSigner.import_(int(number) if number else None, label or None, _pin)
        case "awskms", "", _ if parts.path:
            return lambda: signer.AWSSigner.import_(parts.path)
        case "gcpkms", "", _ if parts.path:
            return lambda: signer.GCPSigner.import_(parts.path)
        case "azurekms", host, ["", "keys", name] if host.endswith(".vault.azure.net"):
            return lambda: signer.AzureSigner.import_(host.partition(".")[0], name)
        case "hv", "", [name] if name:
            return lambda: signer.VaultSigner.import_(name)
    raise ValueError(uri)


def find_key(uri: str) -> RemoteKey:
    """Asks a signer for its public key."""
    try:
        importer = _importer(uri)
    except ValueError:
        raise Invalid(f"A signer is {SIGNER_FORMS}.") from None
    lasting, key = _ask(printable(uri), importer)
    spelled = key.keyval["public"]
    if key.keytype == "ed25519":
        return RemoteKey(lasting, key.scheme, PublicKey(Ed25519PublicKey.from_public_bytes(bytes.fromhex(spelled))))
    return RemoteKey(lasting, key.scheme, PublicKey.from_pem(spelled.encode()))
