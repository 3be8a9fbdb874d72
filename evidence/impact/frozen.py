"""Results that no longer change: signed snapshots of a search, and the record of a closed incident."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, Self

import msgspec
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.db.prepared import execute
from apeportal.jobs.models import Job
from apeportal.jobs.runner import start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.statements import Resource, portal_predicate
from evidence.formats.values import Json, sha256, timestamp
from evidence.impact.models import Incident, Match, SavedSearch, Snapshot, Status
from evidence.impact.saved_searches import RESPONDERS, search_of
from evidence.impact.search.classify import HitReason
from evidence.impact.search.component_match import advisories_named
from evidence.impact.search.coverage import Coverage, count_now, coverage
from evidence.impact.search.hits import AT_ONCE, BATCH, Hit, Search
from evidence.impact.search.query import ADVISORY, Query
from evidence.records.keys import sign_evidence, store_issued
from evidence.records.models import Log, Note, Subject

IMPACT_RESULT = portal_predicate("impact-result")
NOT_KEPT = "Why it was a hit is no longer kept."


class Entry(msgspec.Struct, gc=False, omit_defaults=True):
    """A hit as it is signed."""

    subject: str | None
    status: str
    # Not a list, which the garbage collector would go on visiting.
    logs: tuple[str, ...]
    execution: str | None = None

    @property
    def key(self) -> str:
        return self.subject or self.execution or f"log {self.logs[0]}"


class Result(msgspec.Struct):
    results: list[Entry]


def entries_of(matches: QuerySet[Match]) -> list[Entry]:
    rows = matches.order_by("pk").values_list("subject__value", "status", "logs", "execution")
    return [Entry(subject, status, tuple(logs), str(run) if run else None) for subject, status, logs, run in rows]


class WrittenHits:
    """Every hit of a search: what is signed, and beside it the reasons.

    Their messages have names from logs. So each is kept once, in a note that an erasure can destroy.
    """

    def __init__(self, search: Search, job: Job | None) -> None:
        self.counts = dict.fromkeys(Status.values, 0)
        self.messages: dict[str, int] = {}
        entries, reasons = io.BytesIO(), io.BytesIO()
        for _, hits in search.batches():
            if job:
                job.progress(sum(self.counts.values()))
            for hit in hits:
                comma = b"," if entries.tell() else b""
                entry = Entry(hit.subject, hit.status, tuple(hit.logs), hit.execution)
                entries.write(comma + msgspec.json.encode(entry))
                reasons.write(comma + msgspec.json.encode([self._numbered(reason) for reason in hit.reasons]))
                self.counts[hit.status] += 1
        self.result = b'{"results":[%b]}' % entries.getvalue()
        self.reasons = b"[%b]" % reasons.getvalue()

    def _numbered(self, reason: HitReason) -> HitReason:
        """With its message's line in the note in place of the message."""
        line = self.messages.setdefault(reason.message.replace("\n", " "), len(self.messages))
        return msgspec.structs.replace(reason, message=str(line))


def freeze(actor: Actor, saved: SavedSearch, job: Job | None = None) -> Snapshot:
    """Signs the search's result as it is now. A `job` is told of the progress."""
    actor.require(*RESPONDERS)
    saved.workspace.refresh_from_db()
    search = search_of(saved, catching_up=True)
    count_now(saved.workspace)  # or a large workspace's coverage could be minutes old
    covered = coverage(search).without_names()
    written = WrittenHits(search, job)
    records = advisories_named(actor.workspace, search.query.name) if search.query.selector == ADVISORY else []
    predicate: Json = {
        "query": saved.query,
        "advisories": [{"id": advisory.identifier, "sha256": sha256(advisory.data)} for advisory in records],
        "counts": written.counts,
        "coverage": covered,
        "frozenBy": actor.name,
        "frozenAt": timestamp(timezone.now()),
    }
    subject = Resource("impact-result.json", {"sha256": sha256(written.result)})
    signed = sign_evidence(actor.workspace, IMPACT_RESULT, [subject], predicate)
    with actor.acting(*RESPONDERS):
        envelope = store_issued(actor.workspace, signed)
        record(actor, "search.freeze", saved.pk, evidence=envelope.digest)
        return saved.snapshots.create(
            workspace=actor.workspace,
            envelope=envelope,
            result=written.result,
            reasons=written.reasons,
            messages=Note.write(actor.workspace, "\n".join(written.messages)),
            hits=sum(written.counts.values()),
            frozen_by=actor.name,
        )


def start_freeze(actor: Actor, saved: SavedSearch) -> Snapshot | None:
    """A short result is frozen at once. A long one becomes a job."""
    actor.require(*RESPONDERS)
    if search_of(saved).is_quick():
        return freeze(actor, saved)
    with actor.acting(*RESPONDERS):
        saved.freezing = start_job(actor, "Freeze a search's result", run_freeze, search=saved.pk)
        saved.save(update_fields=["freezing"])
    return None


def run_freeze(job: Job) -> None:
    saved = SavedSearch.objects.of(job.workspace).find(pk=job.arguments["search"])
    # A job that runs again after a crash may have frozen the result already.
    if not saved.snapshots.filter(frozen_at__gt=job.created_at, frozen_by=job.actor.name).exists():
        freeze(job.actor, saved, job)


def _read(snapshot: Snapshot, column: str) -> bytes:
    """In binary, since Django has these megabytes sent as hexadecimal text."""
    ((stored,),) = execute(f"SELECT {column} FROM impact_snapshot WHERE id = %s", [snapshot.pk], binary=True)
    return stored


class Kept:
    """A snapshot's megabytes, which never change and have nothing that an erasure must reach."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.entries = msgspec.json.decode(_read(snapshot, "result"), type=Result).results

    @cached_property
    def reasons(self) -> dict[str, msgspec.Raw]:
        listed = msgspec.json.decode(_read(self._snapshot, "reasons"), type=list[msgspec.Raw])
        return {entry.key: reasons for entry, reasons in zip(self.entries, listed, strict=True)}


@lru_cache(1)
def _kept(snapshot: Snapshot, frozen_at: datetime) -> Kept:
    """Whoever reads a result goes on to its next page. The time is in the key, since a restore reuses ids."""
    return Kept(snapshot)


class FrozenResult:
    """Gives the hits of a snapshot or a closed incident, as a `Search` gives today's."""

    def __init__(self, saved: SavedSearch, entries: list[Entry], snapshot: Snapshot | None) -> None:
        self.saved = saved
        self.workspace = saved.workspace
        self.query = Query.stored(saved.query)
        self.entries = entries
        self.snapshot = snapshot

    @classmethod
    def of_snapshot(cls, snapshot: Snapshot) -> Self:
        return cls(snapshot.search, _kept(snapshot, snapshot.frozen_at).entries, snapshot)

    @classmethod
    def of_incident(cls, incident: Incident) -> Self:
        if incident.record_id:
            return cls.of_snapshot(Snapshot.objects.defer("result", "reasons").get(pk=incident.record_id))
        return cls(incident.search, entries_of(incident.matches.all()), None)  # an earlier release signed no record

    @property
    def counts(self) -> Counter[str]:
        return Counter(map(attrgetter("status"), self.entries))

    @property
    def coverage(self) -> Coverage:
        if not self.snapshot:
            return coverage(search_of(self.saved))
        return Coverage.signed(self.snapshot.envelope.statement.claims.predicate["coverage"])

    @cached_property
    def _messages(self) -> list[str]:
        note = self.snapshot and self.snapshot.messages
        return note.text.split("\n") if note and note.key else []

    @cached_property
    def _reasons(self) -> dict[str, msgspec.Raw]:
        if not (self.snapshot and self.snapshot.messages_id):  # an earlier release kept none
            return {}
        return _kept(self.snapshot, self.snapshot.frozen_at).reasons

    def _reasons_of(self, entry: Entry, verified: bool) -> list[HitReason]:
        if entry.key not in self._reasons:
            return [HitReason(entry.status, NOT_KEPT, next(iter(entry.logs), None), None, verified)]
        reasons = msgspec.json.decode(self._reasons[entry.key], type=list[HitReason])
        for reason in reasons:
            line = int(reason.message)
            reason.message = self._messages[line] if line < len(self._messages) else NOT_KEPT
        return reasons

    def hits_of(self, entries: Sequence[Entry]) -> list[Hit]:
        values = [entry.subject for entry in entries if entry.subject]
        digests = [entry.logs[0] for entry in entries if entry.logs and not entry.subject]
        subjects = Subject.objects.of(self.workspace).filter(value__among=values)
        logs = Log.objects.of(self.workspace).filter(digest__among=digests)
        # By key: its id, repository, owner, time, and whether it is verified.
        rows: dict[str, list[Any]] = {
            value: columns
            for value, *columns in subjects.values_list("value", "pk", "repository", "owner", "ended_at", "verified")
        }
        for digest, *columns in logs.values_list("digest", "pk", "repository", "owner", "dated_at"):
            rows[f"log {digest}"] = [*columns, False]
        running: list[Any] = [0, "", "", self.snapshot.frozen_at if self.snapshot else timezone.now(), False]
        hits = []
        for entry in entries:
            pk, repository, owner, at, verified = rows.get(entry.key, running)
            reasons = self._reasons_of(entry, verified)
            facts = (repository, owner, at, reasons[0].verified, pk, entry.execution)
            hits.append(Hit(entry.subject, entry.status, list(entry.logs), reasons, *facts))
        return hits

    def batches(self) -> Iterator[tuple[list[Entry], list[Hit]]]:
        return ((batch, self.hits_of(batch)) for batch in batches(self.entries, BATCH))

    def is_quick(self) -> bool:
        return len(self.entries) <= AT_ONCE


def result_of(incident: Incident) -> Search | FrozenResult:
    return FrozenResult.of_incident(incident) if incident.closed_at else search_of(incident.search)


def coverage_of(result: Search | FrozenResult) -> Coverage:
    return coverage(result) if isinstance(result, Search) else result.coverage
