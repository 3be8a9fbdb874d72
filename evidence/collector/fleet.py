"""A machine's fleet file, which says whose repositories are recorded for all its users.

Hooks read it on every event, so this module uses only the standard library.
"""

import contextlib
import json
import os
import zlib
from pathlib import Path

from evidence.collector.state import State, locate

FLEET_FILE = "/etc/apeportal/fleet.json"
ENROL_SECONDS = 20


def on_system(path: str) -> Path:
    """A file that the machine's administrator keeps."""
    return Path(os.environ.get("APEPORTAL_SYSTEM_ROOT") or "/", path.lstrip("/"))


def read_fleet() -> bytes:
    """Empty on a machine that is in no fleet."""
    try:
        return on_system(FLEET_FILE).read_bytes()
    except FileNotFoundError:
        return b""


def checked_file(state: State, git_folder: Path) -> Path:
    """It holds the clone's `circumstances` as they were when the fleet file was last applied to it."""
    return state.folder / "fleet" / f"{zlib.crc32(os.fsencode(git_folder)):08x}"


def circumstances(state: State, git_folder: Path) -> bytes:
    """Changes with the fleet file, the clone's remotes, or the user's settings for it."""
    settings = json.dumps(state.read("repositories").get(str(git_folder))).encode()
    return b"%08x" % zlib.crc32(read_fleet() + settings + (git_folder / "config").read_bytes())


def enrol(state: State, folder: Path) -> None:
    """Applies the fleet file to the clone that holds a folder, unless nothing has changed since the last time."""
    checkout = locate(folder) if read_fleet() else None
    if not checkout:
        return
    now = circumstances(state, checkout.git_folder)
    with contextlib.suppress(FileNotFoundError):
        if checked_file(state, checkout.git_folder).read_bytes() == now:
            return
    state.start("enrol", folder=checkout.tree, wait=ENROL_SECONDS)
