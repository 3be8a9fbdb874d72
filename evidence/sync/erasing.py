"""Deleting a log's copies from the registries that allow it."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from apeportal.errors import Refusal, Unavailable
from apeportal.notices.models import Topic
from apeportal.notices.sending import notify
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.copies import UPLOADS, hidden_path
from evidence.records.models import ERASED, Copy, Envelope, Log
from evidence.registries.folder import Folder
from evidence.registries.protocol import Deletion, Outcome, Registry
from evidence.sync.models import Connection, Drift

# After this many, a registry is taken to be down, and its other copies are reported as refused without waiting.
MOST_OUTAGES = 3
# A folder is taken for unmounted if it lacks this many of the first files that were read from it.
MOST_WITNESSES = 1000
NOT_MOUNTED = "The folder has none of the files that were read from it, so it may not be mounted."
# Each says which of these logs must be kept. A hold wins even after the portal's own copy has gone.
HOLDS: list[Callable[[Workspace, list[Log]], Collection[Log]]] = []


class CopyOutcome(NamedTuple):
    digest: str
    # A connected registry's name, or the address that the log was once imported from.
    place: str
    outcome: Outcome
    detail: str


def _places(workspace: Workspace, digests: list[str]) -> list[tuple[str, str, str]]:
    """URL, path and digest. A place that has since been overwritten may hold the log as an older version."""
    copies = Copy.objects.of(workspace).filter(digest__in=digests).exclude(origin__url=UPLOADS)
    drifts = Drift.objects.of(workspace).filter(expected__in=digests)
    overwritten = drifts.values_list("connection__url", "path", "expected")
    return sorted({*copies.values_list("origin__url", "path", "digest"), *overwritten})


class _OpenRegistry:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.registry: Registry = connection.open()

    @functools.cached_property
    def _hidden_paths(self) -> dict[str, str]:
        """The real paths behind those that the database does not spell out."""
        stored = set(self.connection.copies.filter(path__startswith=ERASED).values_list("path", flat=True))
        listed = ((hidden_path(entry.path), entry.path) for entry in self.registry.list())
        return {hidden: path for hidden, path in listed if hidden in stored}

    def _witnesses(self) -> Iterator[str]:
        """Not the portal's own evidence, which it publishes into a bare mount point as well."""
        issued = Envelope.objects.of(self.connection.workspace).filter(issued=True).values("digest")
        copies = self.connection.copies.exclude(digest="").exclude(digest__in=issued).order_by("pk")
        yield from copies.values_list("path", flat=True)[:MOST_WITNESSES]

    def delete(self, path: str, digest: str) -> Deletion:
        if path.startswith(ERASED):
            path = self._hidden_paths.get(path, path)
        if isinstance(self.registry, Folder) and not self.registry.is_mounted(path, self._witnesses()):
            return Deletion(Outcome.REFUSED, NOT_MOUNTED)
        return self.registry.delete(path, digest)


def _erase(
    places: list[tuple[str, str, str]], connections: dict[str, Connection], is_held: Callable[[str], bool]
) -> list[CopyOutcome]:
    opened, outcomes = functools.cache(_OpenRegistry), []
    outages: Counter[str] = Counter()
    for url, path, digest in places:
        connection = connections.get(url)
        if not connection or not connection.erases:
            deletion = Deletion(Outcome.NOT_OURS)
        elif is_held(digest):
            deletion = Deletion(Outcome.REFUSED, "A hold was placed after the portal's copy had gone.")
        elif outages[url] >= MOST_OUTAGES:
            deletion = Deletion(Outcome.REFUSED, "The registry cannot be reached.")
        else:
            try:
                deletion = opened(connection).delete(path, digest)
            except Refusal as refusal:
                outages[url] += isinstance(refusal, Unavailable)
                deletion = Deletion(Outcome.REFUSED, str(refusal))
        outcomes.append(CopyOutcome(digest, connection.name if connection else url, *deletion))
    return outcomes


def erase_copies(
    workspace: Workspace, digests: list[str], is_held: Callable[[str], bool] = lambda _: False
) -> list[CopyOutcome]:
    """The outcome for every known copy of these logs. Safe to repeat. `is_held` is asked before each deletion."""
    return _erase(_places(workspace, digests), {c.url: c for c in Connection.objects.of(workspace)}, is_held)


def erase_latecomers(actor: Actor, connection: Connection, digests: list[str]) -> None:
    """For erased logs that turn up in a registry afterwards, as when a laptop uploads one again."""
    if not digests:
        return

    def is_held(digest: str) -> bool:
        logs = list(Log.objects.of(actor.workspace).filter(digest=digest))
        return any(holding(actor.workspace, logs) for holding in HOLDS)

    here = [place for place in _places(actor.workspace, digests) if place[0] == connection.url]
    outcomes = _erase(here, {connection.url: connection}, is_held)
    with actor.acting():
        for copy in outcomes:
            record(actor, "registry.erase", copy.digest, registry=connection.name, outcome=copy.outcome.value)
        if refused := [f"{copy.digest}: {copy.detail}" for copy in outcomes if copy.outcome == Outcome.REFUSED]:
            title = f"Registry {connection.name} still holds an erased log"
            notify(actor.workspace, Topic.REGISTRIES, title, "\n".join(refused[:20]), connection.get_absolute_url())
