"""A zip of any size, kept as encrypted pieces, so that neither writing nor sending it holds it all in memory."""

import hashlib
from collections.abc import Iterable, Iterator

from django.db.models import Q, QuerySet
from django.utils import timezone

from apeportal.errors import Conflict, Forbidden, Gone
from apeportal.jobs.models import Job, JobFile
from apeportal.vault import store
from apeportal.workspaces.locks import writing
from evidence.records.models import Log
from reviews.reports.models import Export

PIECE = 4 * 2**20
PREFIX, SEARCHABLE = "zip-", "zip rows"
# Starts a piece that is not the whole zip, so that nothing tries to open it as one.
PART = b"part of a zip\n"


def stored_pieces(job: Job | None) -> QuerySet[JobFile]:
    return JobFile.objects.filter(job=job, name__startswith=PREFIX).order_by("pk")


def destroy_pieces(job: Job | None) -> None:
    if piece := stored_pieces(job).first() or JobFile.objects.filter(job=job, name=SEARCHABLE).first():
        piece.destroy()


def destroy_the_rest(instance: JobFile, origin: object, **_: object) -> None:
    """Whatever destroys one piece destroys them all. Runs after any job's file is deleted."""
    if origin is instance and instance.name.startswith((PREFIX, SEARCHABLE)):
        rest = stored_pieces(instance.job) | JobFile.objects.filter(job=instance.job, name=SEARCHABLE)
        for blob in rest.values_list("blob", flat=True):
            store.delete(blob)
        rest.only("pk").delete()
        Export.objects.filter(job=instance.job, pieces__gt=0).update(removed_at=timezone.now())


class Overtaken(Exception):
    """Something that the export had taken in has since been deleted or restricted."""


class PieceWriter:
    """A file for zipfile to write to. Each piece lists the logs that it holds, so that deleting one destroys it."""

    def __init__(self, job: Job) -> None:
        self.job, self.size, self.count, self.hash = job, 0, 0, hashlib.sha256()
        self._piece = bytearray()
        self._logs: list[str] = []
        self._is_abandoned = False

    def write(self, data: bytes) -> int:
        if len(self._piece) >= PIECE:
            self.keep()
        self._piece += data
        return len(data)

    def flush(self) -> None:
        """Does nothing: a piece is stored when it is full."""

    def abandon(self) -> None:
        """zipfile goes on writing as it closes, even after a failure. None of that is to be stored."""
        self._is_abandoned = True

    def holds(self, log: str) -> None:
        self._logs.append(log)

    def keep(self, *, last: bool = False) -> None:
        data, logs = bytes(self._piece), self._logs
        self._piece, self._logs = bytearray(), logs[-1:]  # the last log may go on in the next piece
        if self._is_abandoned:
            return
        JobFile.keep(self.job, f"{PREFIX}{self.count}", data if last and not self.count else PART + data, logs)
        self.hash.update(data)
        self.size, self.count = self.size + len(data), self.count + 1
        if logs:
            with writing(self.job.workspace):  # waits for a deletion that began too early to see this piece
                unreadable = ~Q(state=Log.State.PRESENT) | Q(restricted=True)
                if Log.objects.of(self.job.workspace).filter(unreadable, digest__in=logs).exists():
                    raise Overtaken

    def keep_searchable(self, rows: Iterable[bytes]) -> None:
        """An erasure searches stored files for a person, and cannot open a zip that is in several pieces."""
        waiting = bytearray()
        for part in rows:
            waiting += part
            if len(waiting) >= PIECE:
                JobFile.keep(self.job, SEARCHABLE, bytes(waiting))
                waiting.clear()
        JobFile.keep(self.job, SEARCHABLE, bytes(waiting))


def read_pieces(export: Export) -> Iterator[bytes]:
    """Refuses at once, before anything is sent."""
    if not export.pieces:
        raise Conflict(
            "This export is not ready." if export.job and not export.job.is_finished else "This export failed."
        )
    pieces = list(stored_pieces(export.job).defer("logs"))
    if len(pieces) != export.pieces:
        raise Gone("This zip is no longer kept: it was removed, or held something that has since been erased.")
    restricted = Log.objects.of(export.workspace).filter(restricted=True)
    if export.with_logs and restricted.exists():
        listed = stored_pieces(export.job).values_list("logs", flat=True).iterator(1)
        if any(restricted.filter(digest__in=logs).exists() for logs in listed):
            raise Forbidden("This zip holds a log that has since been restricted from reading. Export again.")
    return (piece.read().removeprefix(PART) for piece in pieces)
