"""Which logs a request concerns."""

from collections.abc import Callable, Iterator
from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone

from apeportal.batching import batches
from apeportal.budget import OverBudget
from apeportal.errors import Gone
from apeportal.jobs.models import Job
from apeportal.notices.models import Topic
from apeportal.notices.sending import notify
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.values import Json
from evidence.records.logs import analyse_each
from evidence.records.models import Log
from evidence.records.text_search import StoredTerms, scan
from evidence.retention.altered_copies import find_altered_copies
from evidence.retention.executions import list_events
from evidence.retention.mentions import Closeness, Found, MentionFinder, search_suspect_records
from evidence.retention.models import Erasure, Item
from evidence.retention.previews import keep_tally
from evidence.retention.session_items import add_session_items, logs_to_erase, session_items, unlisted_session_logs
from evidence.retention.traces import find_traces


def mentions_of(pk: int) -> list[str]:
    return Erasure.objects.get(pk=pk).mentions


def mentioning(
    erasure: Erasure, logs: QuerySet[Log], damaged: list[Log], progress: Callable[[int, int], None] | None = None
) -> Iterator[tuple[Log, Found]]:
    terms = StoredTerms(mentions_of, erasure.pk, MentionFinder)
    hits = (log for log, _ in scan(Actor.portal(erasure.workspace), terms, logs, progress, damaged))
    for log, found in analyse_each(hits, search_suspect_records, erasure.mentions):
        if isinstance(found, Found):
            yield log, found
        elif isinstance(found, OverBudget):
            damaged.append(log)
        elif found is not None and not isinstance(found, Gone):  # it is gone if it was deleted since the scan
            raise found


def add_items(erasure: Erasure, matches: dict[Log, int], source: Item.Source) -> None:
    """With their altered copies. One that is a log in its own right is an item too, with its own holds."""
    workspace = erasure.workspace
    altered = find_altered_copies(workspace, list(matches) if erasure.kind == Erasure.Kind.ERASURE else [])
    choice = Item.default_for(source)
    items = [
        Item(log=log, source=source, choice=choice, matches=count, strays=sorted(altered.strays[log]))
        for log, count in matches.items()
    ]
    copies = [
        Item(log=log, source=Item.Source.ALTERED, choice=choice if goes else Item.Choice.KEEP)
        for log, goes in altered.logs.items()
        if log not in matches
    ]
    for item in (*items, *copies):
        item.workspace, item.erasure = workspace, erasure
    Item.objects.bulk_create(items, update_conflicts=True, unique_fields=["erasure", "log"], update_fields=["matches"])
    Item.objects.bulk_create(copies, ignore_conflicts=True)
    if source == Item.Source.MENTION:  # found as an altered copy first
        erasure.items.filter(log__in=matches, source=Item.Source.ALTERED).update(source=source, choice="erase")


def other_snapshots(erasure: Erasure) -> QuerySet[Log]:
    """Logs outside the request that belong to a session which it erases, as those do that arrive after its search."""
    if erasure.kind != Erasure.Kind.ERASURE:
        return Log.objects.none()
    return unlisted_session_logs(erasure, logs_to_erase(erasure))


def announce(actor: Actor, erasure: Erasure) -> None:
    record(actor, "erasure.propose", erasure.pk, kind=erasure.kind, logs=erasure.items.count())
    if erasure.kind == Erasure.Kind.ERASURE:
        if erasure.returned_at:
            title = f"Erasure request {erasure.pk} can go on, and awaits a new approval"
            text = f"It was received on {erasure.received_on}, and has had to wait."
        else:
            title = f"Erasure request {erasure.pk} awaits a second officer"
            text = f"It is due on {erasure.due_on}."
        notify(actor.workspace, Topic.RETENTION, title, text, erasure.get_absolute_url())


def _search_for_names(job: Job, erasure: Erasure, started: datetime) -> Json:
    """Lists what mentions the person, and returns the survey."""
    logs = Log.objects.of(job.workspace)
    damaged: list[Log] = []
    seen: set[str] = set()
    list_events(erasure)
    for batch in batches(mentioning(erasure, logs, damaged, job.progress)):
        for closeness in Closeness:
            if matches := {log: found.count for log, found in batch if found.closest == closeness}:
                add_items(erasure, matches, Item.Source(closeness))
        seen.update(term for _, found in batch for term in found.counts)
    coverage: Json = {
        "searched": logs.filter(state=Log.State.PRESENT, received_at__lte=started).count() - len(damaged),
        "absent": logs.filter(state__in=Log.ABSENT, cited=True).count(),
        "expired": logs.filter(state=Log.State.EXPIRED).count(),
        "damaged": len(damaged),
        "unmatched": [n for n, term in enumerate(erasure.mentions) if term not in seen],
        "went": erasure.survey.get("went", {}),
    }
    entry, traces = find_traces(erasure)
    erasure.trace_blobs = entry.blobs
    return coverage | traces


def search(job: Job) -> None:
    actor = job.actor
    searching = Erasure.objects.of(job.workspace).filter(job=job, state=Erasure.State.SEARCHING)
    with actor.acting():  # so that every log that arrived before this moment has been committed
        erasure, started = searching.first(), timezone.now()
    if erasure is None:
        return
    survey = _search_for_names(job, erasure, started) if erasure.mentions else {}
    add_session_items(erasure, session_items(erasure, logs_to_erase(erasure)))
    keep_tally(erasure)
    outcome = {"survey": survey, "searched_at": started if survey else None, "trace_blobs": erasure.trace_blobs}
    with actor.acting():
        if searching.update(state=Erasure.State.PROPOSED, **outcome):
            announce(actor, erasure)
