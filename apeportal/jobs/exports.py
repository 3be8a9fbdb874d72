"""Exports that a job stores for download, kept so that a deletion or an erasure can always find them.

An export is stored in pieces, each an encrypted `JobFile`. Destroying one piece destroys them all.

- Deleting a log destroys the pieces that list it in `JobFile.logs`.
- An erasure searches the files of finished jobs for the person, through `searchable_texts`.
- An erasure does not search a job that is still running. So an export ends its job under the write lock, and only if
  nothing was erased while it was made.
"""

import contextlib
import hashlib
import io
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from apeportal.db.locks import writing
from apeportal.errors import Conflict
from apeportal.jobs.models import Cancelled, Job, JobFile
from apeportal.trail.models import Entry
from apeportal.workspaces.models import Workspace

# The trail's actions that show that something was erased.
ERASING_ACTIONS = ("erasure.delete", "erasure.finish")
# An argument that retention gives to the job of an erasure.
STOPS_EXPORTS = "stops_exports"
PIECE_SIZE = 4 * 2**20
DEEPEST_ARCHIVE = 2

# Stored exports have these names and this marker, so they must not change.
ZIP_PREFIX = "zip-"
ZIP_TEXT = "zip rows"
# Starts a piece that is not the whole zip, so that nothing tries to open it as one.
ZIP_PART_MARKER = b"part of a zip\n"
# Compressed bytes contain any short name by chance. An export that has them stores the same facts as text too.
UNSEARCHABLE = (b"%PDF", ZIP_PART_MARKER)


class Overtaken(Conflict):
    """Something that the export had taken in may since have been erased, deleted or restricted."""

    def __init__(self) -> None:
        super().__init__("An erasure ran during the export. Export again when it has finished.")


def require_no_running_erasure(workspace: Workspace) -> None:
    """Refuses while an erasure's job is unfinished, even if that has deleted nothing yet."""
    if Job.objects.of(workspace).filter(state__in=Job.UNFINISHED, arguments__has_key=STOPS_EXPORTS).exists():
        raise Overtaken


def pieces_of(job: Job | None) -> QuerySet[JobFile]:
    return JobFile.objects.filter(job=job, is_piece=True).order_by("pk")


def destroy_export(job: Job | None) -> None:
    if piece := pieces_of(job).defer("logs").first():
        piece.destroy()


class ExportWriter:
    """Stores the pieces of one try at an export. Get one from `exporting`."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.count = 0
        self._trail = Entry.objects.of(job.workspace)
        self._began_after = self._trail.order_by("sequence").values_list("sequence", flat=True).last() or 0

    def add(self, name: str, data: bytes, logs: list[str] | None = None) -> None:
        """Stores a piece. `logs` are the digests of the logs whose text is in it."""
        JobFile.keep(self.job, name, data, logs, is_piece=True)
        self.count += 1

    @contextlib.contextmanager
    def finishing(self, result: dict[str, Any]) -> Iterator[None]:
        """Ends the job with this result, or raises `Overtaken`. The block runs in the same locked transaction."""
        with writing(self.job.workspace):
            has_erased = self._trail.filter(sequence__gt=self._began_after, action__in=ERASING_ACTIONS).exists()
            if has_erased or pieces_of(self.job).count() != self.count:
                raise Overtaken
            running = Job.objects.filter(pk=self.job.pk, state=Job.State.RUNNING)
            if not running.update(
                state=Job.State.DONE, result=result, finished_at=timezone.now(), export_removed_at=None
            ):
                raise Cancelled
            yield


@contextlib.contextmanager
def exporting(job: Job) -> Iterator[ExportWriter]:
    """One try at a job's export. Read its data inside the block. A try that fails leaves nothing stored."""
    destroy_export(job)  # that of a run that was cut short
    try:
        yield ExportWriter(job)
    except Exception:
        destroy_export(job)
        raise


def read_file(job: Job, name: str) -> Iterator[bytes]:
    """The pieces that were added under one name, in their order."""
    return map(JobFile.read, pieces_of(job).filter(name=name))


class ZipPieces:
    """A file that stores the zip written to it as pieces of an export.

    `check_logs` is given the logs of each piece once that is stored, and raises `Overtaken` if one has gone.
    """

    def __init__(self, export: ExportWriter, check_logs: Callable[[list[str]], None]) -> None:
        self.size = 0
        self.count = 0
        self.hash = hashlib.sha256()
        self._export = export
        self._check_logs = check_logs
        self._piece = bytearray()
        self._logs: list[str] = []

    def write(self, data: bytes) -> None:
        if len(self._piece) >= PIECE_SIZE:
            self._store_piece(ZIP_PART_MARKER)
        self._piece += data
        self.size += len(data)

    def begin_log(self, digest: str) -> None:
        """Says that this log's text is written next."""
        self._logs.append(digest)

    def close(self, text: Iterable[bytes]) -> None:
        """Stores the last piece. An erasure cannot open a zip that is in several, so it then gets `text` to search."""
        if self.count == 0:
            self._store_piece(b"")
        else:
            self._store_piece(ZIP_PART_MARKER)
            self._store_text(text)

    def _store_piece(self, marker: bytes) -> None:
        data = bytes(self._piece)
        logs = self._logs
        self._piece = bytearray()
        self._logs = logs[-1:]  # the last log may go on in the next piece
        self._export.add(f"{ZIP_PREFIX}{self.count}", marker + data, logs)
        self.hash.update(data)
        self.count += 1
        if logs:
            with writing(self._export.job.workspace):  # waits for a deletion that began too early to see this piece
                self._check_logs(logs)

    def _store_text(self, text: Iterable[bytes]) -> None:
        waiting = bytearray()
        for part in text:
            waiting += part
            if len(waiting) >= PIECE_SIZE:
                self._export.add(ZIP_TEXT, bytes(waiting))
                waiting.clear()
        self._export.add(ZIP_TEXT, bytes(waiting))


def zip_pieces_of(job: Any) -> QuerySet[JobFile]:
    """The pieces that `ZipPieces` cut the zip into. `job` can also be an `OuterRef`."""
    return pieces_of(job).filter(name__startswith=ZIP_PREFIX)


def read_zip(pieces: Iterable[JobFile]) -> Iterator[bytes]:
    return (piece.read().removeprefix(ZIP_PART_MARKER) for piece in pieces)


def searchable_texts(data: bytes, depth: int = 0) -> Iterator[bytes]:
    """What an erasure must search in a job's file: its bytes or, for a zip or a workbook, those of each member."""
    if depth < DEEPEST_ARCHIVE and data.startswith(b"PK"):
        with (
            contextlib.suppress(zipfile.BadZipFile, ValueError, zlib.error),
            zipfile.ZipFile(io.BytesIO(data)) as archive,
        ):
            for name in archive.namelist():
                yield from searchable_texts(archive.read(name), depth + 1)
            return
    if not data.startswith(UNSEARCHABLE):
        yield data
