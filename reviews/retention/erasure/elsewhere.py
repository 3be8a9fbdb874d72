"""Where else than in logs a person appears: finding it, and removing what an erasure can."""

import base64
import contextlib
import enum
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from django.apps import apps
from django.db import models
from django.db.models import QuerySet
from django.db.models.functions import Cast
from django.utils.text import capfirst

from apeportal.errors import Refusal
from apeportal.jobs.exports import searchable_texts
from apeportal.jobs.models import Job, JobFile
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace, WorkspaceModel
from evidence.records.models import Copy, Envelope, Log, Note, Origin, Repository, Statement
from evidence.records.payloads import payloads_of
from evidence.records.repositories import forget_unnamed_repositories
from evidence.runtime.models import Execution
from reviews.retention import ledger
from reviews.retention.erasure.executions import erase_events, unheld
from reviews.retention.erasure.mentions import Closeness, MentionFinder, find
from reviews.retention.erasure.names import blank_names, named_columns, named_components
from reviews.retention.holds import held
from reviews.retention.models import Erasure, Hold, Item, Survey
from reviews.retention.vacuum import note_residue

MOST_LISTED = 200
# Erasure deals with these itself, or they are mere indexes of signed statements.
OWN_APPS = ("records", "retention")
TEXT_FIELDS = (models.TextField, models.JSONField)
# A statement can carry a context artifact in base64.
INLINE_ARTIFACT = re.compile(rb'"(?:data|content)"\s*:\s*"([\w+/=\\-]+)"')


def _count_mentioning(finder: MentionFinder, rows: models.QuerySet[Any, Any]) -> int:
    return sum(bool(finder.counts(" | ".join(filter(None, row)).encode())) for row in rows.iterator(200))


def _with_inline_artifacts(payload: bytes) -> Iterator[bytes]:
    yield payload
    for encoded in INLINE_ARTIFACT.findall(payload):
        with contextlib.suppress(ValueError):  # plain text, which was searched with the rest
            yield base64.b64decode(json.loads(b'"%b=="' % encoded), altchars=b"-_")


def _signed_statements(workspace: Workspace, terms: Sequence[str]) -> tuple[int, list[str]]:
    """How many statements mention the person, and the digests of the envelopes of the first few."""
    finder = MentionFinder(terms)
    payloads = payloads_of(Statement.objects.of(workspace).values_list("pk", flat=True).iterator())
    found = (pk for pk, payload in payloads if any(map(finder.counts, _with_inline_artifacts(payload))))
    first = list(itertools.islice(found, MOST_LISTED))
    envelopes = Envelope.objects.filter(statement__in=first).distinct("statement")
    return len(first) + sum(1 for _ in found), list(envelopes.values_list("digest", flat=True))


def _count_labels(erasure: Erasure) -> int:
    """How many owner labels, paths and addresses outside the request mention the person, as a home folder does."""
    workspace = erasure.workspace
    finder = MentionFinder(erasure.mentions)
    items = erasure.items.all()
    strays = list(itertools.chain.from_iterable(items.exclude(strays=[]).values_list("strays", flat=True)))
    logs = Log.objects.of(workspace).filter(state=Log.State.PRESENT).filter(erasure.lacks())
    copies = Copy.objects.of(workspace).filter(erasure.lacks("log__digest", "digest")).exclude(digest__in=strays)
    texts = (
        logs.values_list("owner", "repository"),
        copies.values_list("path"),
        Origin.objects.of(workspace).values_list("url"),
    )
    return sum(_count_mentioning(finder, rows) for rows in texts)


def other_records(workspace: Workspace, terms: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Comments, sign-offs, the trail and so on: every kind of row with free text, and how many mention the person."""
    finder = MentionFinder(terms)
    for model in apps.get_models():
        if issubclass(model, WorkspaceModel) and model._meta.app_label not in OWN_APPS:
            fields = [field for field in model._meta.concrete_fields if isinstance(field, TEXT_FIELDS)]
            names = [field.name for field in fields if not field.choices and field.name not in ("blob", "external_id")]
            if names:
                rows = model.objects.of(workspace).values_list(*(Cast(name, models.TextField()) for name in names))
                yield f"{capfirst(model._meta.verbose_name)} records", _count_mentioning(finder, rows)


# The trail's action for a job's stored file that mentioned the person.
FILE_ERASED = "file.erase"


class Going(enum.StrEnum):
    """The keys of a survey's `going` and `went`."""

    COMPONENTS = "Component names"
    FILES = "Stored exports and searches"
    NOTES = "Notes on incidents, and on closed holds and requests"


class Staying(enum.StrEnum):
    """The keys of a survey's `staying`, beside those of `other_records`."""

    COMPONENTS = "Component names still in use"
    COLUMNS = "Session ids and repository names still in use"
    LABELS = "Owner labels, file names and source addresses"
    NOTES = "Active holds and open requests"
    FILES = "Exports, searches and notes that are held, newer than the approval or no sure match"


@dataclass
class Trace:
    """A stored file or a note that mentions the person."""

    blob: str
    may_go: bool


def _file_mentions(data: bytes, finder: MentionFinder) -> set[Closeness]:
    results = (finder.search(text) for text in searchable_texts(data))
    return {found.closest for found in results if found}


def _finished_files(erasure: Erasure) -> QuerySet[JobFile]:
    return JobFile.objects.of(erasure.workspace).exclude(job__state__in=Job.UNFINISHED)


def _stored_files(erasure: Erasure, files: QuerySet[JobFile]) -> Iterator[Trace]:
    """Exports, reports and saved searches. One stays if it has a held log's text."""
    workspace = erasure.workspace
    finder = MentionFinder(erasure.mentions)
    for file in files.iterator(10):
        with contextlib.suppress(Refusal):  # destroyed in the meantime
            if kinds := _file_mentions(file.read(), finder):
                is_held = held(workspace, list(Log.objects.of(workspace).filter(digest__in=file.logs)))
                yield Trace(file.blob, Closeness.WHOLE in kinds and not is_held)


def files_since_search(erasure: Erasure) -> list[str]:
    """The blobs of newer files that would go too, such as an officer's own search for the name."""
    if erasure.state != Erasure.State.PROPOSED or erasure.kind != Erasure.Kind.ERASURE or not erasure.searched_at:
        return []
    files = _finished_files(erasure).filter(job__finished_at__gt=erasure.searched_at)
    files = files.exclude(blob__in=erasure.trace_blobs)
    return [file.blob for file in _stored_files(erasure, files) if file.may_go] if files.exists() else []


def _notes(erasure: Erasure) -> tuple[list[Trace], int]:
    """Other notes that mention the person: those that have served their purpose, and how many are still needed."""
    holds = Hold.objects.of(erasure.workspace)
    requests = Erasure.objects.of(erasure.workspace)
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
    spent = []
    still_needed = 0
    for note in notes.iterator():
        kinds = {mention.closeness for mention in find(note.text, erasure.mentions)}
        if kinds and note.pk in needed:
            still_needed += 1
        elif kinds:
            spent.append(Trace(note.blob, Closeness.WHOLE in kinds))
    return spent, still_needed


def find_traces(erasure: Erasure, survey: Survey, *, approved_only: bool = False) -> tuple[ledger.Entry, Survey]:
    """Returns the entry that deletes what goes along with the request's logs, and the survey with its counts."""
    workspace = erasure.workspace
    terms = erasure.mentions
    files = list(_stored_files(erasure, _finished_files(erasure)))
    notes, needed_notes = _notes(erasure)
    blobs = {trace.blob for trace in files + notes if trace.may_go}
    leaving = erasure.items.filter(kept="").exclude(choice=Item.Choice.KEEP)
    if approved_only:
        blobs &= set(erasure.trace_blobs)
        leaving = leaving.filter(approved=True)
    components, components_kept = named_components(workspace, terms, leaving)
    columns, columns_kept = named_columns(workspace, terms)
    entry = ledger.Entry(request=erasure.uuid, blobs=sorted(blobs), components=components, log_columns=columns)
    going = {
        Going.COMPONENTS: len(components),
        Going.FILES: sum(file.blob in blobs for file in files),
        Going.NOTES: sum(note.blob in blobs for note in notes),
    }
    staying = dict(other_records(workspace, terms)) | {
        Staying.COMPONENTS: components_kept,
        Staying.COLUMNS: columns_kept,
        Staying.LABELS: _count_labels(erasure),
        Staying.NOTES: needed_notes,
        Staying.FILES: len(files) + len(notes) - len(blobs),
    }
    statements, envelopes = _signed_statements(workspace, terms)
    return entry, msgspec.structs.replace(
        survey,
        statements=statements,
        envelopes=envelopes,
        staying={str(what): count for what, count in staying.items() if count},
        going={str(what): count for what, count in going.items() if count},
    )


def remove_traces(actor: Actor, entry: ledger.Entry) -> None:
    """Destroys the entry's notes, files, names and execution events. Call under the write lock. Safe to repeat."""
    workspace = actor.workspace
    for note in Note.objects.of(workspace).filter(blob__in=entry.blobs):
        note.destroy()
    files = list(JobFile.objects.of(workspace).filter(blob__in=entry.blobs))
    for job in sorted({file.job_id for file in files}):
        record(actor, FILE_ERASED, job, request=str(entry.request))
    for file in files:
        file.destroy()
    blank_names(workspace, entry)
    if entry.log_columns.get("repository") and forget_unnamed_repositories(workspace):
        note_residue(workspace, Repository)
    if executions := unheld(workspace, list(Execution.objects.of(workspace).filter(pk__in=entry.executions))):
        erase_events(actor, executions)
        note_residue(workspace, Execution)
