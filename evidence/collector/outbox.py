"""Files that wait for their registry to answer."""

import contextlib
import fcntl
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

from apeportal.errors import Forbidden, Gone, Refusal, Unavailable
from evidence.collector.ci_job import ci_job
from evidence.collector.state import State, replace_file
from evidence.formats.values import sha256
from evidence.registries.lookup import environment_credentials, open_registry
from evidence.registries.protocol import EVIDENCE, LOGS, Credentials, Registry, evidence_path, log_path

if TYPE_CHECKING:  # httpx is slow to load
    from evidence.registries.portal import Portal, Tickets

# Logs go first, so that evidence never arrives ahead of what it cites.
PATHS = {LOGS: log_path, EVIDENCE: evidence_path}


def _remember_tickets(state: State, portal: "Portal") -> None:
    """Lets later runs send only what is new too. Without a usable folder, they send whole logs."""

    def keep(tickets: "Tickets") -> None:
        with contextlib.suppress(OSError, ValueError):
            state.put("tickets", portal.url, tickets)

    with contextlib.suppress(OSError, ValueError):
        portal.tickets = state.read("tickets").get(portal.url, {})
    portal.keep_tickets = keep


def open_destination(state: State, url: str, *, named: bool = False) -> Registry:
    """Opens a registry with the credentials that `hook install` stored for this very URL.

    The environment's are for a URL that the user has just `named`: they must not reach another repository's registry.
    So is a CI job's OIDC token, which serves where there are no others.
    """
    if named and any(environment_credentials(url)):
        registry = open_registry(url)
    else:
        stored = state.read("credentials").get(open_registry(url, Credentials()).url, [])
        registry = open_registry(url, Credentials(*stored))
    if registry.kind == "Portal":
        portal = cast("Portal", registry)
        _remember_tickets(state, portal)
        if named and not portal.http.authorization and (job := ci_job(url)):
            portal.job_token = job.token
    return registry


def deliver(registry: Registry, group: str, data: bytes) -> bool:
    """Publishes a file. Returns False for a log that the portal has erased, and will not take again."""
    try:
        registry.publish(PATHS[group](sha256(data)), data)
    except Gone:
        return False
    return True


class Outbox:
    def __init__(self, state: State) -> None:
        self.state = state
        self.folder = state.folder / "outbox"

    def put(self, url: str, group: str, data: bytes) -> None:
        box = self.folder / sha256(url.encode())[:16]
        replace_file(box / "url", url.encode())
        replace_file(box / f"{group}-{sha256(data)}", data)

    def _boxes(self) -> Iterator[tuple[str, list[Path]]]:
        """Each registry's URL, with the files that wait for it."""
        for label in sorted(self.folder.glob("*/url")):
            files = []
            for group in PATHS:
                files += sorted(label.parent.glob(f"{group}-*"))
            if files:
                yield label.read_text(), files

    def waiting(self) -> dict[str, int]:
        return {url: len(files) for url, files in self._boxes()}

    def _send(self, registry: Registry, files: list[Path]) -> Iterator[str]:
        # A shorter snapshot goes first, so that the next needs only its new part.
        for file in sorted(files, key=lambda file: file.stat().st_size if file.name.startswith(LOGS) else math.inf):
            try:
                deliver(registry, file.name.partition("-")[0], file.read_bytes())
            except (Unavailable, Forbidden):
                raise
            except Refusal as refusal:  # about this file alone
                yield f"{file} was refused: {refusal}"
            else:
                file.unlink()

    def send(self, only: str = "", *, named: bool = False) -> list[str]:
        """Sends to every registry, or `only` to one, and returns what went wrong. Whatever was not taken stays."""
        problems: list[str] = []
        if not self.folder.exists():
            return problems
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for url, files in self._boxes():
                try:
                    if only in ("", url):
                        problems.extend(self._send(open_destination(self.state, url, named=named), files))
                except Refusal as refusal:
                    problems.append(f"Files for {url} are still queued. {refusal}")
        return problems
