"""Where else than in logs a person appears: finding it, and removing what an erasure can."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from datetime import date

from apeportal.errors import Refusal
from apeportal.jobs.models import Job, JobFile
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.matching import Finder
from evidence.formats.repositories import EVERYTHING, matches
from evidence.formats.values import Json
from evidence.records.models import Log
from evidence.retention import ledger
from evidence.retention.keeping import active_holds, held
from evidence.retention.mentions import mentions_any
from evidence.retention.models import Erasure, Hold, Item, Note
from evidence.retention.names import blank_names, named_columns, named_components
from evidence.retention.residue import note_residue
from evidence.retention.staying import labels, other_records, signed_statements
from evidence.runtime import erasure as runtime
from evidence.runtime.documents import subject_of
from evidence.runtime.models import Execution

# The trail's action for a job's stored file that mentioned the person.
FILE_ERASED = "file.erase"
DEEPEST_ARCHIVE = 2
# Such bytes hold any short name by chance. The exports that have them keep the same facts as text too.
COMPRESSED = (b"%PDF", b"part of a zip\n")


def _file_mentions(data: bytes, finder: Finder, depth: int = 0) -> bool:
    if depth < DEEPEST_ARCHIVE and data.startswith(b"PK"):
        with (
            contextlib.suppress(zipfile.BadZipFile, ValueError, zlib.error),
            zipfile.ZipFile(io.BytesIO(data)) as archive,
        ):
            return any(_file_mentions(archive.read(name), finder, depth + 1) for name in archive.namelist())
    return not data.startswith(COMPRESSED) and bool(finder.counts(data))


def _stored_files(workspace: Workspace, terms: Sequence[str]) -> Iterator[str]:
    """The blobs of exports, reports and saved searches that mention the person, unless they hold a held log's text."""
    finder = Finder(terms)
    for file in JobFile.objects.of(workspace).exclude(job__state__in=Job.UNFINISHED).iterator(10):
        with contextlib.suppress(Refusal):  # destroyed in the meantime
            if _file_mentions(file.read(), finder) and not held(
                workspace, list(Log.objects.of(workspace).filter(digest__in=file.logs))
            ):
                yield file.blob


def _will_be_held(execution: Execution, hold: Hold) -> bool:
    """Whether the hold will cover the log that an unsealed execution becomes."""
    subject = subject_of(execution, "")
    in_repository = matches(subject.repository, hold.repositories or [EVERYTHING])
    in_period = (hold.first_day or date.min) <= execution.heard_at.date() and execution.started_at.date() <= (
        hold.last_day or date.max
    )
    return subject.value in hold.subjects or (hold.is_broad and in_repository and in_period)


def _free(workspace: Workspace, executions: Sequence[Execution]) -> list[Execution]:
    kept, holds = held(workspace, [e.log for e in executions if e.log]), active_holds(workspace)
    return [e for e in executions if not (e.log in kept if e.log else any(_will_be_held(e, hold) for hold in holds))]


def _notes(erasure: Erasure) -> tuple[list[Note], list[Note]]:
    """Other notes that mention the person: those that have served their purpose, and those that are still needed."""
    holds, requests = Hold.objects.of(erasure.workspace), Erasure.objects.of(erasure.workspace)
    needed = set(holds.filter(released_at=None).values_list("reason", flat=True))
    for ids in requests.exclude(state__in=Erasure.CLOSED).values_list(
        "terms", "reason", "extension_reason", "floor_ground", "keep_ground"
    ):
        needed.update(ids)
    own = {
        erasure.terms_id,
        erasure.reason_id,
        erasure.extension_reason_id,
        erasure.floor_ground_id,
        erasure.keep_ground_id,
    }
    notes = Note.objects.of(erasure.workspace).exclude(key=None).exclude(pk__in=list(filter(None, own)))
    found = [note for note in notes.iterator() if mentions_any(note.text, erasure.mentions)]
    return [note for note in found if note.pk not in needed], [note for note in found if note.pk in needed]


def find_traces(erasure: Erasure) -> tuple[ledger.Entry, Json]:
    """What goes along with the request's logs; and, for the preview and the letter, counts of what goes and stays."""
    workspace, terms = erasure.workspace, erasure.mentions
    files, (spent, needed) = list(_stored_files(workspace, terms)), _notes(erasure)
    executions = runtime.mentioning(workspace, terms)
    free = _free(workspace, executions)
    leaving = erasure.items.filter(kept="").exclude(choice=Item.Choice.KEEP)
    components, components_kept = named_components(workspace, terms, leaving)
    columns, columns_kept = named_columns(workspace, terms)
    entry = ledger.Entry(
        request=erasure.uuid,
        blobs=files + [note.blob for note in spent],
        components=components,
        log_columns=columns,
        executions=[execution.pk for execution in free],
    )
    going = {
        "Component names": len(components),
        "Stored exports and searches": len(files),
        "Executions with unsealed or late events": len(free),
        "Notes on incidents, and on closed holds and requests": len(spent),
    }
    staying = dict(other_records(workspace, terms)) | {
        "Component names still in use": components_kept,
        "Session ids and repository names still in use": columns_kept,
        "Owner labels, file names and source addresses": labels(erasure),
        "Active holds and open requests": len(needed),
        "Executions under a hold": len(executions) - len(free),
    }
    return entry, signed_statements(workspace, terms) | {
        "staying": {what: count for what, count in staying.items() if count},
        "going": {what: count for what, count in going.items() if count},
    }


def remove_traces(actor: Actor, entry: ledger.Entry) -> None:
    """Call under the write lock. Safe to repeat."""
    workspace = actor.workspace
    for note in Note.objects.of(workspace).filter(blob__in=entry.blobs):
        note.destroy()
    files = list(JobFile.objects.of(workspace).filter(blob__in=entry.blobs))
    for job in sorted({file.job_id for file in files}):
        record(actor, FILE_ERASED, job, request=str(entry.request))
    for file in files:
        file.destroy()
    blank_names(workspace, entry)
    if executions := _free(workspace, list(Execution.objects.of(workspace).filter(pk__in=entry.executions))):
        runtime.erase_events(actor, executions)
        note_residue(workspace, Execution)
