"""Showing the person's passages: to the officer who decides, and to the person who asks for a copy."""

import itertools
import json
from collections.abc import Collection, Iterator

from django.db.models import QuerySet

from apeportal.core.budget import OverBudget
from apeportal.errors import Conflict, Gone, NotFound
from apeportal.exports.tables import to_csv
from apeportal.jobs.exports import exporting
from apeportal.jobs.models import Job, JobFile
from apeportal.jobs.runner import start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.records.logs import analyse
from evidence.records.models import Log
from evidence.records.selectors import subjects_citing
from evidence.runtime.models import Execution
from reviews.retention.erasure.actions import changing
from reviews.retention.erasure.executions import events_rows, unlogged_texts
from reviews.retention.erasure.mentions import Closeness, leaves
from reviews.retention.erasure.passages import Passage, list_passages, passages_in
from reviews.retention.models import AbstractItem, Erasure, Item

PREVIEWED = 50
PREVIEW_CONTEXT = 80
EXPORT_CONTEXT = 200
HEADER = ("Log", "Session ended", "Repository", "Event", "Passage")


def read_passages(actor: Actor, erasure: Erasure, log: Log) -> list[Passage]:
    """The passages of a log that mention the person. An officer may read them even if it is restricted."""
    actor.require(Role.COMPLIANCE)
    found = analyse(log, list_passages, erasure.mentions, PREVIEW_CONTEXT, tuple(Closeness), PREVIEWED)
    record(actor, "log.read", log.digest, request=erasure.pk)
    return found


def _event_passages(
    erasure: Erasure, execution: Execution, context: int, closeness: Collection[Closeness]
) -> Iterator[Passage]:
    for _, _, piece in unlogged_texts(Execution.objects.filter(pk=execution.pk)):
        if not piece:
            continue
        for text in leaves(json.loads(piece)):
            yield from passages_in(text, erasure.mentions, context, closeness)


def read_event_passages(actor: Actor, erasure: Erasure, execution: Execution) -> list[Passage]:
    actor.require(Role.COMPLIANCE)
    found = _event_passages(erasure, execution, PREVIEW_CONTEXT, tuple(Closeness))
    record(actor, "execution.read", execution.pk, request=erasure.pk)
    return list(itertools.islice(found, PREVIEWED))


def _exported_matches(item: AbstractItem) -> set[Closeness]:
    """The kinds of match to export. A mere resemblance counts only if the item was included for that."""
    if item.source in (Item.Source.VARIANT, Item.Source.FRAGMENT):
        return {Closeness.WHOLE, Closeness(item.source)}
    return {Closeness.WHOLE}


def _event_rows(erasure: Erasure) -> Iterator[tuple]:
    for item in erasure.outstanding_events().select_related("execution").order_by("pk"):
        for _, *text in _event_passages(erasure, item.execution, EXPORT_CONTEXT, _exported_matches(item)):
            yield f"Execution {item.execution_id}", None, "", None, "".join(text)
    if any(row.has_changed and row.item.execution.log for row in events_rows(erasure, erasure.outstanding_events())):
        raise Conflict("An execution has been sealed, or has had late events, since the search. Search again.")


def _rows(job: Job, erasure: Erasure, items: list[Item]) -> Iterator[tuple]:
    """A passage that a session's snapshots repeat is given once, for the first."""
    given: set[tuple] = set()
    for done, item in enumerate(items):
        job.progress(done, len(items))
        log = item.log
        try:
            found = analyse(log, list_passages, erasure.mentions, EXPORT_CONTEXT, _exported_matches(item))
        except OverBudget as error:
            raise Conflict(f"Log {log.digest[:10]} cannot be exported, so leave it out. {error}") from None
        cited_in = (subject.repository for subject in subjects_citing(job.workspace, [log])[log.pk])
        repository = log.repository or next(cited_in, "")
        recording = (log.session_id, log.claimed_id)
        passages = [(event, "".join(text)) for event, *text in found]
        yield from ((log.digest, log.ended_at, repository, *one) for one in passages if (recording, one) not in given)
        given.update((recording, one) for one in passages)


def _included(erasure: Erasure) -> QuerySet[Item]:
    return erasure.items.filter(log__state=Log.State.PRESENT).exclude(choice=Item.Choice.KEEP)


def _is_current(erasure: Erasure, digests: Collection[str]) -> bool:
    return set(digests) == set(_included(erasure).values_list("log__digest", flat=True))


def export(job: Job) -> None:
    """The job that writes an access request's passages as CSV."""
    erasure = Erasure.objects.of(job.workspace).get(pk=job.arguments["access"])
    items = list(_included(erasure).select_related("log").order_by("log__dated_at"))
    digests = [item.log.digest for item in items]
    revision = erasure.revision
    with exporting(job) as writer:
        data = to_csv(HEADER, itertools.chain(_rows(job, erasure, items), _event_rows(erasure)))
        with writer.finishing({}), changing(job.actor, erasure, Erasure.State.PROPOSED):
            if erasure.revision != revision or not _is_current(erasure, digests):
                raise Gone("One of the logs was deleted, included or left out in the meantime. Export again.")
            for earlier in erasure.exports():
                earlier.destroy()
            writer.add(f"request-{erasure.pk}-passages.csv", data, digests)


def current_export(erasure: Erasure) -> JobFile | None:
    """The request's export, unless it was made for other choices than the request has now."""
    file = erasure.exports().last()
    return file if file and _is_current(erasure, file.logs) else None


def start_export(actor: Actor, erasure: Erasure) -> None:
    with changing(actor, erasure, Erasure.State.PROPOSED):
        if erasure.kind != Erasure.Kind.ACCESS:
            raise Conflict("Only an access request has an export.")
        erasure.job = start_job(actor, f"Export for request {erasure.pk}", export, access=erasure.pk)
        erasure.save()
        record(actor, "erasure.export", erasure.pk)


def read_export(actor: Actor, erasure: Erasure) -> tuple[bytes, str]:
    actor.require(Role.COMPLIANCE)
    if (file := current_export(erasure)) is None:
        raise NotFound("This request has no export of its logs as they are now chosen. Export again.")
    record(actor, "erasure.download", erasure.pk, logs=file.logs)
    return file.read(), file.name
