"""The copies of deleted logs that lie in registries, and deleting them there."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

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
from evidence.formats.addresses import place, same_place
from evidence.formats.values import Json
from evidence.records.copies import UPLOADS, VANISHED, VOUCHED_FOR, at_cited_places, hidden_path
from evidence.records.models import ERASED, Citation, Copy, Envelope, Log
from evidence.registries.folder import Folder
from evidence.registries.protocol import Deletion as RegistryDeletion
from evidence.registries.protocol import Outcome, Registry
from evidence.sync.models import Connection, Drift
from reviews.retention.holds import active_holds, held
from reviews.retention.models import Deletion, Erasure
from reviews.retention.vacuum import note_residue

# After this many, a registry is taken to be down, and its other copies are reported as refused without waiting.
MOST_OUTAGES = 3
# A folder is taken for unmounted if it lacks this many of the first files that were read from it.
MOST_WITNESSES = 1000
NOT_MOUNTED = "The folder has none of the files that were read from it, so it may not be mounted."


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

    def delete(self, path: str, digest: str) -> RegistryDeletion:
        if path.startswith(ERASED):
            path = self._hidden_paths.get(path, path)
        if isinstance(self.registry, Folder) and not self.registry.is_mounted(path, self._witnesses()):
            return RegistryDeletion(Outcome.REFUSED, NOT_MOUNTED)
        return self.registry.delete(path, digest)


def _erase(
    places: list[tuple[str, str, str]], connections: dict[str, Connection], is_held: Callable[[str], bool]
) -> list[CopyOutcome]:
    opened, outcomes = functools.cache(_OpenRegistry), []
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
                outages[url] += isinstance(refusal, Unavailable)
                deletion = RegistryDeletion(Outcome.REFUSED, str(refusal))
        outcomes.append(CopyOutcome(digest, connection.name if connection else url, *deletion))
    return outcomes


def erase_copies(
    workspace: Workspace, digests: list[str], is_held: Callable[[str], bool] = lambda _: False
) -> list[CopyOutcome]:
    """The outcome for every known copy of these logs. Safe to repeat. `is_held` is asked before each deletion."""
    return _erase(_places(workspace, digests), {c.url: c for c in Connection.objects.of(workspace)}, is_held)


def erase_latecomers(actor: Actor, connection: Connection, digests: list[str]) -> None:
    """For erased logs that turn up in a registry afterwards, as when a laptop uploads one again."""

    def is_held(digest: str) -> bool:
        logs = list(Log.objects.of(actor.workspace).filter(digest=digest))
        return bool(held(actor.workspace, logs))

    here = [place for place in _places(actor.workspace, digests) if place[0] == connection.url]
    outcomes = _erase(here, {connection.url: connection}, is_held)
    with actor.acting():
        for copy in outcomes:
            record(actor, "registry.erase", copy.digest, registry=connection.name, outcome=copy.outcome.value)
        if refused := [f"{copy.digest}: {copy.detail}" for copy in outcomes if copy.outcome == Outcome.REFUSED]:
            title = f"Registry {connection.name} still holds an erased log"
            notify(actor.workspace, Topic.REGISTRIES, title, "\n".join(refused[:20]), connection.get_absolute_url())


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


# Which other files are altered copies of a log, and so go with it when it is erased.
#
# Cited places match loosely, and harnesses give every session's file the same name. So standing at a log's cited place
# does not by itself make a file a copy of it.


# A digest or a UUID, which no other session's file has in its name.
UNIQUE_NAME = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@dataclass
class AlteredCopies:
    # For each log, the digests of copies that are not logs themselves, such as a garbled file.
    strays: dict[Log, set[str]] = field(default_factory=lambda: defaultdict(set))
    # The copies that are logs. False for one that may be another session's, or that has evidence of its own.
    logs: dict[Log, bool] = field(default_factory=dict)


def _has_unique_name(citation: Citation, copy: Copy) -> bool:
    shared = min(len(place(citation.uri)), len(place(copy.path)))
    return any(UNIQUE_NAME.search(step) for step in place(copy.path)[-shared:])


def _is_beside_evidence(citation: Citation, copy: Copy) -> bool:
    """Whether the file is at the very place that evidence in its own registry cites."""
    cited = place(citation.uri)
    path = place(copy.path)
    if "://" in citation.uri:
        cited = cited[-len(path) :]
    envelopes = Envelope.objects.filter(statement=citation.statement_id).values("digest")
    return cited == path and Copy.objects.filter(origin=copy.origin_id, digest__in=envelopes).exists()


def _candidates(workspace: Workspace, logs: Sequence[Log]) -> list[tuple[Log, Copy]]:
    """The files at each log's cited places, except in sources that have the log itself there."""
    rows = {log.pk: log for log in Log.objects.filter(pk__in=[log.pk for log in logs])}
    found = []
    for log_id, copies in at_cited_places(workspace, Log.objects.filter(pk__in=rows)).items():
        log = rows[log_id]
        sound = {copy.origin_id for copy in copies if copy.digest == log.digest}
        found += [(log, copy) for copy in copies if copy.origin_id not in sound]
    envelopes = Envelope.objects.of(workspace).filter(digest__in={copy.digest for _, copy in found})
    evidence = set(envelopes.values_list("digest", flat=True))
    return [(log, copy) for log, copy in found if copy.digest not in evidence]


def find_altered_copies(workspace: Workspace, logs: Sequence[Log]) -> AlteredCopies:
    candidates = _candidates(workspace, logs)
    known = Log.objects.of(workspace).filter(digest__in={copy.digest for _, copy in candidates})
    others = {log.digest: log for log in known}
    citations = defaultdict(list)
    for citation in Citation.objects.filter(VOUCHED_FOR, log__in={log for log, _ in candidates}):
        citations[citation.log_id].append(citation)

    found = AlteredCopies()
    for log, copy in candidates:
        citing = [citation for citation in citations[log.pk] if same_place(citation.uri, copy.path)]
        other = others.get(copy.digest)
        same_session = other is not None and other.session_id == log.session_id
        if other and not same_session and other.claimed_id and log.claimed_id:
            continue  # the bytes say that it is another session
        is_certain = same_session or any(_has_unique_name(citation, copy) for citation in citing)
        if not is_certain and not any(_is_beside_evidence(citation, copy) for citation in citing):
            continue
        if other is None:
            found.strays[log].add(copy.digest)
        elif other.state not in Log.DELETED:
            found.logs[other] = found.logs.get(other, False) or (is_certain and not other.attested)
    return found
