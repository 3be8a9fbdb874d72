"""Who signs for a CI job: its own key or, if it has none, the portal."""

import hmac
import os
from dataclasses import dataclass
from pathlib import Path

from apeportal.errors import Invalid
from evidence.collector.ci_job import HOW_TO_GET_A_TOKEN, CiJob, ci_job
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.values import Json

KEY_HELP = "The signing key. Default: the PEM text in $APEPORTAL_SIGNING_KEY, or else the portal signs for the CI job."


@dataclass(frozen=True)
class KeySigner:
    key: PrivateKey
    # A key does not say where it is used.
    repository = ""

    @property
    def masking_key(self) -> bytes:
        return hmac.digest(self.key.pem, b"placeholders", "sha256")

    def sign(self, statement: Json) -> bytes:
        return dsse.sign(statement, self.key)


def open_signer(path: Path | None, destination: str) -> KeySigner | CiJob:
    """A job's portal is the `destination` that the user named or, if that is a registry, $APEPORTAL_URL."""
    if path:
        return KeySigner(PrivateKey.from_pem(path.read_bytes()))
    if pem := os.environb.get(b"APEPORTAL_SIGNING_KEY"):
        return KeySigner(PrivateKey.from_pem(pem))
    if job := ci_job(destination) or ci_job(os.environ.get("APEPORTAL_URL", "")):
        return job
    raise Invalid(
        "Give --key, or set APEPORTAL_SIGNING_KEY. `apeportal keygen` makes a key. "
        f"{HOW_TO_GET_A_TOKEN} It names the portal in --to or APEPORTAL_URL."
    )
