"""The version of a piece of the portal's code, worked out from its source so that nobody has to raise it."""

import hashlib
import io
import os
from pathlib import Path

ROOT = Path(__file__).parents[2]


def source_digest(*packages: str) -> str:
    """The digest of these packages' Python files.

    Call it while importing: an upgrade can replace the files under a process that still runs the old code.
    """
    digest = hashlib.sha256()
    for package in packages:
        # Every command pays for this, and pathlib would take three times as long.
        for folder, _, names in sorted(os.walk(ROOT / package)):
            for name in sorted(name for name in names if name.endswith(".py")):
                with io.FileIO(f"{folder}/{name}") as file:
                    digest.update(name.encode() + b"\0" + file.read())
    return digest.hexdigest()
