"""A search's whole result as files, made a piece at a time so that memory stays flat."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

import msgspec
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.errors import Gone, Invalid, NotFound
from apeportal.exports.tables import CSV_TYPE, XLSX_TYPE, to_csv, to_xlsx
from apeportal.jobs.exports import destroy_export, exporting, pieces_of, read_file, require_no_running_erasure
from apeportal.jobs.models import Job
from apeportal.jobs.runner import jobs_of, start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.impact.frozen import FrozenResult, coverage_of, result_of
from evidence.impact.models import Incident, Snapshot, Triage
from evidence.impact.search.coverage import sentences
from evidence.impact.search.details import HitDetails, with_details
from evidence.impact.search.hits import BATCH, Hit, Search, read_status
from evidence.impact.search.query import Query
from evidence.impact.triage import UNTRIAGED

TYPES = {"csv": CSV_TYPE, "xlsx": XLSX_TYPE, "json": "application/json"}
HEADER = (
    "Status",
    "Subject",
    "Title",
    "Repository",
    "Owner",
    "Ended",
    "Verified",
    "Why",
    "Logs",
    "Other logs of its sessions",
    "Their other subjects",
    "Sign-offs",
    "Merged",
    "Releases",
    "Artifacts",
    "Environments",
    "Unknown environments",
    "Gaps in the history",
)
TRIAGE_HEADER = ("Triage", "Triage note", "Triaged by", "Triaged at")
TRIAGE_FIELDS = ("state", "note", "decided_by", "decided_at")
# A workbook cannot be cut into pieces, and an erasure must be able to open it.
HITS_PER_WORKBOOK = 50_000
KEPT_FOR = timedelta(days=1)


def _triage_cells(triage: Triage, hit: Hit, *, with_note: bool) -> list[Any]:
    lapsed = triage.state in Triage.CLEARING and not triage.clears(hit.status, hit.logs)
    note = triage.note if with_note else None
    return [f"{triage.state} (lapsed)" if lapsed else triage.state, note, triage.decided_by, triage.decided_at]


def _cells(entry: HitDetails) -> list[Any]:
    hit = entry.hit
    where = entry.whereabouts
    other_subjects = itertools.chain.from_iterable(relative.subjects for relative in entry.relatives)
    return [
        *(hit.status, hit.subject, entry.title, hit.repository, hit.owner, hit.ended_at, hit.verified),
        " ".join(dict.fromkeys(reason.message for reason in hit.reasons)),
        f"execution {hit.execution}" if hit.execution else " ".join(hit.logs),
        " ".join(relative.log.digest for relative in entry.relatives),
        " ".join(dict.fromkeys(subject.value for subject in other_subjects)),
        "; ".join(f"{sign_off.decision} by {sign_off.reviewer}" for sign_off in entry.sign_offs),
        "unknown" if where.merged is None else where.merged,
        *(" ".join(where.releases), " ".join(where.artifacts)),
        *("; ".join(where.environments), "; ".join(where.unknown_environments), " ".join(where.gaps)),
    ]


class RowFilter(NamedTuple):
    """As the page of an incident filters its hits, besides their status."""

    triage: str = ""
    repository: str = ""

    def keeps(self, hit: Hit, decision: Triage | None) -> bool:
        stands = decision and (decision.state not in Triage.CLEARING or decision.clears(hit.status, hit.logs))
        state = decision.state if decision and stands else UNTRIAGED
        repository = hit.repository if hit.subject else ""
        return self.triage in ("", state) and self.repository.lower() in repository.lower()

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.triage, self.repository and f"in repositories like {self.repository}")))


EVERY_ROW = RowFilter()


class ImpactExport:
    """Writes a search's hits in one of the `TYPES`. A CSV file has the rows alone; the others have the coverage too."""

    def __init__(
        self,
        search: Search | FrozenResult,
        kind: str,
        status: str = "",
        incident: Incident | None = None,
        *,
        with_notes: bool = False,
        only: RowFilter = EVERY_ROW,
    ) -> None:
        if kind not in TYPES:
            raise Invalid(f"An export is one of: {', '.join(TYPES)}.")
        self.search = search
        self.kind = kind
        self.status = read_status(status)
        self.incident = incident
        self.with_notes = with_notes
        self.only = only
        self.snapshot = search.snapshot if isinstance(search, FrozenResult) else None
        self.name = f"incident-{incident.pk}" if incident else "impact"
        self.header = HEADER + TRIAGE_HEADER if incident else HEADER
        # Of the hits that have been written so far, by status.
        self.counts: Counter[str] = Counter()

    def _entries(self, progress: Callable[[int], object] | None) -> Iterator[tuple[HitDetails, list[Any]]]:
        """Each hit and, in an incident, the cells of its triage."""
        for _, found in self.search.batches():
            if progress:
                progress(self.counts.total())
            hits = [hit for hit in found if self.status in ("", hit.status)]
            triages = {}
            if self.incident:
                decided = self.incident.triages.filter(subject__in=[hit.id for hit in hits if hit.subject])
                triages = {triage.subject_id: triage for triage in decided.prefetch_related("reason")}
                hits = [hit for hit in hits if self.only.keeps(hit, triages.get(hit.id) if hit.subject else None)]
            self.counts.update(hit.status for hit in hits)
            for entry in with_details(self.search.workspace, hits, for_a_file=True):
                triage = triages.get(entry.hit.id) if entry.hit.subject else None
                if triage:
                    yield entry, _triage_cells(triage, entry.hit, with_note=self.with_notes)
                else:
                    yield entry, [None] * len(TRIAGE_HEADER)

    def _json(self, entries: Iterator[tuple[HitDetails, list[Any]]]) -> Iterator[bytes]:
        def described(entry: HitDetails, triage: list[Any]) -> bytes:
            decision = dict(zip(TRIAGE_FIELDS, triage, strict=True)) if triage[0] else None
            return msgspec.json.encode(entry.as_json() | ({"triage": decision} if self.incident else {}))

        yield b'{"coverage":%b,"next":null,"results":[\n' % msgspec.json.encode(coverage_of(self.search).as_json())
        separator = b""
        for batch in batches(itertools.starmap(described, entries), BATCH):
            yield separator + b",\n".join(batch)
            separator = b",\n"
        yield b"\n]}\n"

    def _csv(self, rows: Iterator[list[Any]]) -> Iterator[bytes]:
        head = to_csv(self.header, [])
        yield head
        for batch in batches(rows, BATCH):
            yield to_csv(self.header, batch).removeprefix(head)

    def _workbooks(self, rows: Iterator[list[Any]]) -> Iterator[bytes]:
        covered = coverage_of(self.search)
        only = ", ".join(filter(None, (self.status, str(self.only))))
        lines = [
            f"{self.search.query}, only {only}" if only else str(self.search.query),
            f"Counted at {covered.counted_at:%Y-%m-%d %H:%M} UTC.",
            f"A workbook holds up to {HITS_PER_WORKBOOK:,} hits. Any more are in further files.",
        ]
        if self.snapshot:
            frozen_at, evidence = self.snapshot.frozen_at, self.snapshot.envelope.digest
            lines.append(f"Frozen at {frozen_at:%Y-%m-%d %H:%M} UTC, and signed in {evidence}.")
        about = (["Coverage"], [[line] for line in lines + sentences(covered)])
        first = list(itertools.islice(rows, 1))
        while True:
            hits = itertools.chain(first, itertools.islice(rows, HITS_PER_WORKBOOK - 1))
            yield to_xlsx({"Hits": (self.header, hits), "Coverage": about})
            if not (first := list(itertools.islice(rows, 1))):
                return

    def pieces(self, actor: Actor, progress: Callable[[int], object] | None = None) -> Iterator[tuple[str, bytes]]:
        """The files in pieces, each with the end of its file's name: `.csv`, or `.xlsx` and then `-2.xlsx`."""
        actor.require(*READERS)
        incident = self.incident and self.incident.pk
        record(actor, "impact.export", self.search.query.selector, format=self.kind, incident=incident)
        entries = self._entries(progress)
        rows = ((_cells(entry) + triage)[: len(self.header)] for entry, triage in entries)
        if self.kind == "xlsx":
            return (
                (f"-{number}.xlsx" if number > 1 else ".xlsx", book)
                for number, book in enumerate(self._workbooks(rows), 1)
            )
        return ((f".{self.kind}", piece) for piece in (self._csv(rows) if self.kind == "csv" else self._json(entries)))


def start_export(actor: Actor, export: ImpactExport) -> Job:
    terms = {
        "kind": export.kind,
        "status": export.status,
        "incident": export.incident and export.incident.pk,
        "with_notes": export.with_notes,
        "snapshot": export.snapshot and export.snapshot.pk,
        "only": export.only,
    }
    title = f"Export impact hits as {export.kind.upper()}"
    with actor.acting(*READERS, on=()):
        return start_job(
            actor,
            title,
            make_export,
            cancellable=True,
            on_failure=None,
            roles=READERS,
            query=export.search.query.parameters,
            **terms,
        )


def make_export(job: Job) -> None:
    terms = job.arguments
    with exporting(job) as writer:
        incident = Incident.objects.of(job.workspace).filter(pk=terms["incident"]).first()
        if snapshot := Snapshot.objects.of(job.workspace).filter(pk=terms.get("snapshot")).first():
            search: Search | FrozenResult = FrozenResult.of_snapshot(snapshot)
        else:
            search = (
                result_of(incident) if incident else Search.for_request(job.workspace, Query.stored(terms["query"]))
            )
        shown = {"with_notes": terms.get("with_notes", False), "only": RowFilter(*terms.get("only", ()))}
        export = ImpactExport(search, terms["kind"], terms["status"], incident, **shown)
        names = []
        for ending, piece in export.pieces(job.actor, job.progress):
            names.append(export.name + ending)
            writer.add(export.name + ending, piece)
        job.progress(export.counts.total())
        result = {"hits": export.counts.total(), "files": list(dict.fromkeys(names)), "pieces": writer.count}
        with writer.finishing(result):
            require_no_running_erasure(job.workspace)


def _exports(workspace: Workspace) -> QuerySet[Job]:
    return jobs_of(workspace, make_export)


def find_export(actor: Actor, pk: int) -> Job:
    return _exports(actor.workspace).find(pk=pk, user=actor.user)  # type: ignore[attr-defined]


def is_kept(job: Job) -> bool:
    return job.state == Job.State.DONE and pieces_of(job).count() == job.result["pieces"]


def read_export(job: Job, name: str) -> Iterator[bytes]:
    if name not in job.result.get("files", ()):
        raise NotFound("This export has no such file, or has not finished.")
    if not is_kept(job):
        raise Gone("This export is no longer kept: it is over a day old, or named a person who was erased.")
    return read_file(job, name)


def destroy_old_exports(workspace: Workspace) -> None:
    old = _exports(workspace).filter(finished_at__lt=timezone.now() - KEPT_FOR, files__isnull=False)
    for job in old.distinct():
        destroy_export(job)
