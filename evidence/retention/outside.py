"""The copies of deleted logs that lie outside the portal."""

from collections.abc import Sequence
from functools import partial

from django.db.models import Q, QuerySet

from apeportal.batching import in_batches
from apeportal.jobs.models import Part
from apeportal.text import storable
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json
from evidence.records.copies import UPLOADS, VANISHED, hidden_path
from evidence.records.models import ERASED, Copy, Log
from evidence.registries.protocol import Outcome
from evidence.retention.keeping import active_holds, held
from evidence.retention.models import Deletion, Erasure
from evidence.retention.residue import note_residue
from evidence.sync.erasing import NOT_MOUNTED, erase_copies
from evidence.sync.models import Connection, Drift

REFUSED = Q(copies__contains=[{"outcome": Outcome.REFUSED.value}])
PENDING = Q(copies__contains=[{"outcome": Outcome.PENDING.value}])
NOT_OURS = Q(copies__contains=[{"outcome": Outcome.NOT_OURS.value}])
GROUP = 20


def _digests(deletion: Deletion) -> list[str]:
    return [deletion.log.digest, *deletion.strays]


def _copy(digest: str, place: str, outcome: str, detail: str) -> Json:
    return {"digest": digest, "place": place, "outcome": str(outcome), "detail": storable(detail)}


def _is_held(actor: Actor, deletions: Sequence[Deletion], digest: str) -> bool:
    """An altered copy is held with its log, and also in its own right, whether or not it has become a log since."""
    digests = [digest, *(deletion.log.digest for deletion in deletions if digest in deletion.strays)]
    named = any(digest in hold.logs for hold in active_holds(actor.workspace))
    return named or bool(held(actor.workspace, list(Log.objects.of(actor.workspace).filter(digest__in=digests))))


def _forget_paths(actor: Actor, deletion: Deletion, copies: list[Json]) -> None:
    """A connected registry's file keeps its row while it is there: the next sync would only bring it back."""
    connections = Connection.objects.of(actor.workspace)
    rows = Copy.objects.of(actor.workspace).filter(digest__in=_digests(deletion)).exclude(path__startswith=ERASED)
    lingering = {copy["place"] for copy in copies if copy["outcome"] in (Outcome.REFUSED, Outcome.NOT_OURS)}
    rows = rows.exclude(origin__url__in=connections.filter(name__in=lingering).values("url"))
    drifts = Drift.objects.of(actor.workspace).exclude(connection__name__in=lingering)
    if drifts.filter(expected__in=_digests(deletion)).delete()[0]:
        note_residue(actor.workspace, Drift)
    rows.filter(origin__url__in=connections.values("url")).delete()
    for pk, origin, path in rows.values_list("pk", "origin", "path"):
        Copy.objects.filter(origin=origin, path=hidden_path(path)).delete()
        Copy.objects.filter(pk=pk).update(path=hidden_path(path), name="", refusal="")
    for listing_paths in (Copy, Part):
        note_residue(actor.workspace, listing_paths)


def _outcomes(copies: list[Json] | None) -> list[tuple[str, str, str]]:
    return sorted((copy["digest"], copy["place"], copy["outcome"]) for copy in copies or ())


def _as_last_seen(copy: Json, deletion: Deletion) -> Json:
    """A folder from which the portal has deleted the last file looks like a bare mount point."""
    same = [old for old in deletion.copies or () if (old["digest"], old["place"]) == (copy["digest"], copy["place"])]
    if copy["detail"] == NOT_MOUNTED and {old["outcome"] for old in same} == {Outcome.GONE}:
        return same[0]
    return copy


def _erase_group(actor: Actor, deletions: Sequence[Deletion]) -> None:
    digests = [digest for deletion in deletions for digest in _digests(deletion)]
    found = [_copy(*copy) for copy in erase_copies(actor.workspace, digests, partial(_is_held, actor, deletions))]
    with actor.acting():
        for deletion in deletions:
            now = [copy for copy in found if copy["digest"] in _digests(deletion)]
            now = [_as_last_seen(copy, deletion) for copy in now]
            asked = {(copy["digest"], copy["place"]) for copy in now}
            earlier = [copy for copy in deletion.copies or () if (copy["digest"], copy["place"]) not in asked]
            copies = now + [_no_longer_listed(actor, copy) for copy in earlier]
            changed = _outcomes(copies) != _outcomes(deletion.copies)
            if deletion.named_in_path and (changed or deletion.copies is None):
                _forget_paths(actor, deletion, copies)
            Deletion.objects.filter(pk=deletion.pk).update(copies=copies, **{"record": None} if changed else {})


def _no_longer_listed(actor: Actor, copy: Json) -> Json:
    """A file that a registry refused to delete, and that sync no longer finds there, was removed by someone else."""
    if copy["outcome"] != Outcome.REFUSED:
        return copy
    connected = Connection.objects.of(actor.workspace).filter(name=copy["place"]).exists()
    return copy | {"outcome": str(Outcome.GONE if connected else Outcome.NOT_OURS), "detail": ""}


def erase_outside(actor: Actor, deletions: QuerySet[Deletion]) -> None:
    """Asks each registry, and notes the outcomes. A deletion whose outcomes changed needs signing again."""
    for group in in_batches(deletions.select_related("log"), GROUP, "log_id"):
        _erase_group(actor, group)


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
    never_asked = Log.objects.filter(pk__in=deletions.filter(copies__isnull=True).values("log"))
    left = deletions.filter(REFUSED | PENDING | NOT_OURS).values_list("copies", flat=True).iterator()
    still_there = sum(copy["outcome"] != Outcome.GONE for copies in left for copy in copies or ())
    return known_copies(workspace, never_asked).count() + still_there
