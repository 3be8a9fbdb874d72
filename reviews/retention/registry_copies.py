"""The copies of deleted logs that lie in registries, and deleting them there."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
from django.db.models import Q, QuerySet

from apeportal.core.batching import in_batches
from apeportal.core.text import storable
from apeportal.errors import Refusal, Unavailable
from apeportal.jobs.models import Part
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.copies import UPLOADS, VANISHED, hidden_path
from evidence.records.models import ERASED, Copy, Envelope, Log
from evidence.registries.folder import Folder
from evidence.registries.protocol import Deletion as RegistryDeletion
from evidence.registries.protocol import Outcome, Registry
from evidence.sync.models import Connection, Drift
from reviews.retention.holds import active_holds, held
from reviews.retention.models import CopyOutcome, Deletion, Erasure
from reviews.retention.vacuum import note_residue

# After this many, a registry is taken to be down, and its other copies are reported as refused without waiting.
MOST_OUTAGES = 3
# A folder is taken for unmounted if it lacks this many of the first files that were read from it.
MOST_WITNESSES = 1000
NOT_MOUNTED = "The folder has none of the files that were read from it, so it may not be mounted."
# The deletions whose outcomes are saved in one transaction.
BATCH = 20
# Conditions for a deletion that has a copy with this outcome.
REFUSED = Q(copies_json__contains=[{"outcome": Outcome.REFUSED.value}])
PENDING = Q(copies_json__contains=[{"outcome": Outcome.PENDING.value}])
NOT_OURS = Q(copies_json__contains=[{"outcome": Outcome.NOT_OURS.value}])
NEVER_ASKED = Q(copies_json__isnull=True)


class Place(NamedTuple):
    """Where one copy lies."""

    url: str
    path: str
    digest: str


def _places(workspace: Workspace, digests: list[str]) -> list[Place]:
    """Every known place of these logs. One that has since been overwritten may still have an older version."""
    copies = Copy.objects.of(workspace).filter(digest__in=digests).exclude(origin__url=UPLOADS)
    drifts = Drift.objects.of(workspace).filter(expected__in=digests)
    overwritten = drifts.values_list("connection__url", "path", "expected")
    rows = {*copies.values_list("origin__url", "path", "digest"), *overwritten}
    return [Place(*row) for row in sorted(rows)]


class _OpenRegistry:
    """A connected registry from which files are deleted."""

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
        """Paths that show a folder to be mounted. Not the portal's own evidence, which goes into a bare one too."""
        issued = Envelope.objects.of(self.connection.workspace).filter(issued=True).values("digest")
        copies = self.connection.copies.exclude(digest="").exclude(digest__in=issued).order_by("pk")
        yield from copies.values_list("path", flat=True)[:MOST_WITNESSES]

    def delete(self, path: str, digest: str) -> RegistryDeletion:
        if path.startswith(ERASED):
            path = self._hidden_paths.get(path, path)
        if isinstance(self.registry, Folder) and not self.registry.is_mounted(path, self._witnesses()):
            return RegistryDeletion(Outcome.REFUSED, NOT_MOUNTED)
        return self.registry.delete(path, digest)


def _erase(
    places: list[Place], connections: dict[str, Connection], is_held: Callable[[str], bool]
) -> list[CopyOutcome]:
    """Deletes at each place that allows it. A hold wins even after the portal's own copy has gone."""
    opened = functools.cache(_OpenRegistry)
    outcomes = []
    outages: Counter[str] = Counter()
    for url, path, digest in places:
        connection = connections.get(url)
        if not connection or not connection.erases:
            deletion = RegistryDeletion(Outcome.NOT_OURS)
        elif is_held(digest):
            deletion = RegistryDeletion(Outcome.REFUSED, "A hold was placed after the portal's copy had gone.")
        elif outages[url] >= MOST_OUTAGES:
            deletion = RegistryDeletion(Outcome.REFUSED, "The registry cannot be reached.")
        else:
            try:
                deletion = opened(connection).delete(path, digest)
            except Refusal as refusal:
                if isinstance(refusal, Unavailable):
                    outages[url] += 1
                deletion = RegistryDeletion(Outcome.REFUSED, str(refusal))
        name = connection.name if connection else url
        outcomes.append(CopyOutcome(digest, name, deletion.outcome, storable(deletion.detail)))
    return outcomes


def erase_copies(
    workspace: Workspace, digests: list[str], is_held: Callable[[str], bool] = lambda _: False
) -> list[CopyOutcome]:
    """Deletes every known copy of these logs. Safe to repeat. `is_held` is asked before each deletion."""
    connections = {connection.url: connection for connection in Connection.objects.of(workspace)}
    return _erase(_places(workspace, digests), connections, is_held)


def erase_latecomers(actor: Actor, connection: Connection, digests: list[str]) -> None:
    """Deletes erased logs that have turned up in a registry again, as when a laptop uploads one anew."""

    def is_held(digest: str) -> bool:
        logs = list(Log.objects.of(actor.workspace).filter(digest=digest))
        return bool(held(actor.workspace, logs))

    here = [place for place in _places(actor.workspace, digests) if place.url == connection.url]
    outcomes = _erase(here, {connection.url: connection}, is_held)
    with actor.acting():
        for copy in outcomes:
            record(actor, "registry.erase", copy.digest, registry=connection.name, outcome=copy.outcome.value)
        if refused := [f"{copy.digest}: {copy.detail}" for copy in outcomes if copy.outcome == Outcome.REFUSED]:
            title = f"Registry {connection.name} still holds an erased log"
            notify(actor.workspace, Topic.REGISTRIES, title, "\n".join(refused[:20]), connection.get_absolute_url())


def _digests(deletion: Deletion) -> list[str]:
    return [deletion.log.digest, *deletion.strays]


def _is_held(actor: Actor, deletions: Sequence[Deletion], digest: str) -> bool:
    """Whether a copy is held. An altered copy is held with its log, and also by a hold on its own digest."""
    digests = [digest, *(deletion.log.digest for deletion in deletions if digest in deletion.strays)]
    named = any(digest in hold.logs for hold in active_holds(actor.workspace))
    return named or bool(held(actor.workspace, list(Log.objects.of(actor.workspace).filter(digest__in=digests))))


def _forget_paths(actor: Actor, deletion: Deletion, copies: list[CopyOutcome]) -> None:
    """Removes the paths of a log's copies from the database, as they name the person.

    A connected registry's file keeps its row while it is there: the next sync would only bring it back.
    """
    connections = Connection.objects.of(actor.workspace)
    rows = Copy.objects.of(actor.workspace).filter(digest__in=_digests(deletion)).exclude(path__startswith=ERASED)
    lingering = {copy.place for copy in copies if copy.outcome in (Outcome.REFUSED, Outcome.NOT_OURS)}
    rows = rows.exclude(origin__url__in=connections.filter(name__in=lingering).values("url"))
    drifts = Drift.objects.of(actor.workspace).exclude(connection__name__in=lingering)
    if drifts.filter(expected__in=_digests(deletion)).delete()[0]:
        note_residue(actor.workspace, Drift)
    rows.filter(origin__url__in=connections.values("url")).delete()
    for pk, origin, path in rows.values_list("pk", "origin", "path"):
        Copy.objects.filter(origin=origin, path=hidden_path(path)).delete()
        Copy.objects.filter(pk=pk).update(path=hidden_path(path), name="", refusal="")
    for model in (Copy, Part):
        note_residue(actor.workspace, model)


def _without_details(copies: list[CopyOutcome]) -> list[tuple[str, str, str]]:
    return sorted((copy.digest, copy.place, copy.outcome) for copy in copies)


def _still_gone(copy: CopyOutcome, deletion: Deletion) -> CopyOutcome:
    """Keeps an earlier outcome of "gone", since a folder whose last file was deleted looks as if it were unmounted."""
    same = [old for old in deletion.copies if (old.digest, old.place) == (copy.digest, copy.place)]
    if copy.detail == NOT_MOUNTED and {old.outcome for old in same} == {Outcome.GONE}:
        return same[0]
    return copy


def _save_outcomes(actor: Actor, deletion: Deletion, outcomes: list[CopyOutcome]) -> None:
    """Saves those of the outcomes that are this deletion's, and keeps those of the copies that were not asked about."""
    latest = [_still_gone(copy, deletion) for copy in outcomes if copy.digest in _digests(deletion)]
    asked = {(copy.digest, copy.place) for copy in latest}
    earlier = [copy for copy in deletion.copies if (copy.digest, copy.place) not in asked]
    copies = latest + [_no_longer_listed(actor, copy) for copy in earlier]
    has_changed = _without_details(copies) != _without_details(deletion.copies)
    if deletion.named_in_path and (has_changed or deletion.copies_json is None):
        _forget_paths(actor, deletion, copies)
    changes = {"copies_json": msgspec.to_builtins(copies)}
    if has_changed:
        changes["record"] = None
    Deletion.objects.filter(pk=deletion.pk).update(**changes)


def _no_longer_listed(actor: Actor, copy: CopyOutcome) -> CopyOutcome:
    """The outcome for a copy that no sync finds any more. If it was refused, somebody else has removed it since."""
    if copy.outcome != Outcome.REFUSED:
        return copy
    is_connected = Connection.objects.of(actor.workspace).filter(name=copy.place).exists()
    return CopyOutcome(copy.digest, copy.place, Outcome.GONE if is_connected else Outcome.NOT_OURS)


def delete_copies(actor: Actor, deletions: QuerySet[Deletion]) -> None:
    """Asks each registry to delete its copies, and saves the outcomes. If those changed, they need signing again."""
    for batch in in_batches(deletions.select_related("log"), BATCH, "log_id"):
        digests = []
        for deletion in batch:
            digests += _digests(deletion)
        outcomes = erase_copies(actor.workspace, digests, partial(_is_held, actor, batch))
        with actor.acting():
            for deletion in batch:
                _save_outcomes(actor, deletion, outcomes)


def known_copies(workspace: Workspace, logs: QuerySet[Log]) -> QuerySet[Copy]:
    """The files of these logs that were in a registry, or in a source that was imported once, when it was last read."""
    copies = Copy.objects.of(workspace).filter(digest__in=logs.values("digest"))
    return copies.exclude(origin__url=UPLOADS).exclude(stamp=VANISHED)


def count_erasable_copies(workspace: Workspace, logs: Sequence[Log]) -> int:
    """How many copies of these logs are in registries that allow erasing."""
    erasing = Connection.objects.of(workspace).filter(erases=True).values("url")
    copies = known_copies(workspace, Log.objects.filter(pk__in=[log.pk for log in logs]))
    return copies.filter(origin__url__in=erasing).count()


def count_expired_copies(workspace: Workspace, apart_from: Erasure | None = None) -> int:
    """How many copies of expired logs stay outside the portal, where no search for a name reaches them.

    A request counts the copies of the logs that it took over by itself, so `apart_from` leaves those out.
    """
    deletions = Deletion.objects.of(workspace).filter(cause=Deletion.Cause.RETENTION)
    if apart_from:
        deletions = deletions.exclude(erasure=apart_from)
    never_asked = Log.objects.filter(pk__in=deletions.filter(NEVER_ASKED).values("log"))
    left = deletions.filter(REFUSED | PENDING | NOT_OURS)
    still_there = 0
    for deletion in left.only("copies_json").iterator():
        still_there += sum(copy.outcome != Outcome.GONE for copy in deletion.copies)
    return known_copies(workspace, never_asked).count() + still_there
