"""The key with which a CI job signs."""

import os
from pathlib import Path

from apeportal.errors import Invalid
from evidence.formats.keys import PrivateKey


def signing_key(path: Path | None) -> PrivateKey:
    if path:
        return PrivateKey.from_pem(path.read_bytes())
    pem = os.environb.get(b"APEPORTAL_SIGNING_KEY")
    if not pem:
        raise Invalid("Give --key, or set APEPORTAL_SIGNING_KEY. `apeportal keygen` makes a key.")
    return PrivateKey.from_pem(pem)
