"""Which logs a request concerns."""

import contextlib
from collections.abc import Callable, Iterator
from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone

from apeportal.batching import batches
from apeportal.errors import Gone
from apeportal.jobs.models import Job
from apeportal.notices.models import Topic
from apeportal.notices.sending import notify
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.matching import Finder, fold
from evidence.formats.values import Json
from evidence.records.logs import body
from evidence.records.models import Log
from evidence.records.text_search import StoredTerms, scan
from evidence.retention.altered_copies import find_altered_copies
from evidence.retention.mentions import count_mentions
from evidence.retention.models import Erasure, Item, Redaction
from evidence.retention.previews import keep_tally
from evidence.retention.terms import spellings
from evidence.retention.traces import find_traces


def mentions_of(pk: int) -> list[str]:
    return Erasure.objects.get(pk=pk).mentions


def mentioning(
    erasure: Erasure, logs: QuerySet[Log], damaged: list[Log], progress: Callable[[int, int], None] | None = None
) -> Iterator[tuple[Log, dict[str, int]]]:
    """Each log with how often each spelling occurs in it."""
    finder = Finder(erasure.mentions)
    for log, _ in scan(Actor.portal(erasure.workspace), StoredTerms(mentions_of, erasure.pk), logs, progress, damaged):
        with contextlib.suppress(Gone):
            if matches := count_mentions(body(log), finder):
                yield log, matches


def add_items(erasure: Erasure, matches: dict[Log, int], source: Item.Source) -> None:
    """With their altered copies. One that is a log in its own right is an item too, with its own holds."""
    workspace = erasure.workspace
    altered = find_altered_copies(workspace, list(matches) if erasure.kind == Erasure.Kind.ERASURE else [])
    items = [
        Item(log=log, source=source, matches=count, strays=sorted(altered.strays[log]))
        for log, count in matches.items()
    ]
    copies = [
        Item(log=log, source=Item.Source.ALTERED, choice=Item.Choice.ERASE if goes else Item.Choice.KEEP)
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
    """Logs outside the request that have the session id of one that was picked, and so may repeat its text."""
    picked = erasure.items.filter(source=Item.Source.PICKED).exclude(log__claimed_id="")
    logs = Log.objects.of(erasure.workspace).filter(state=Log.State.PRESENT)
    return (
        logs.filter(claimed_id__in=picked.values("log__claimed_id"))
        .filter(erasure.lacks())
        .exclude(digest__in=Redaction.objects.of(erasure.workspace).values("copy"))
    )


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
    for batch in batches(mentioning(erasure, logs, damaged, job.progress)):
        add_items(erasure, {log: sum(counts.values()) for log, counts in batch}, Item.Source.MENTION)
        seen.update(fold(spelling) for _, counts in batch for spelling in counts)
    terms = erasure.terms.read().splitlines() if erasure.terms else []
    coverage: Json = {
        "searched": logs.filter(state=Log.State.PRESENT, received_at__lte=started).count() - len(damaged),
        "absent": logs.filter(state__in=Log.ABSENT, cited=True).count(),
        "expired": logs.filter(state=Log.State.EXPIRED).count(),
        "damaged": len(damaged),
        "unmatched": [n for n, term in enumerate(terms) if seen.isdisjoint(map(fold, spellings([term])))],
    }
    return coverage | find_traces(erasure)[1]


def search(job: Job) -> None:
    actor = job.actor
    searching = Erasure.objects.of(job.workspace).filter(job=job, state=Erasure.State.SEARCHING)
    with actor.acting():  # so that every log that arrived before this moment has been committed
        erasure, started = searching.first(), timezone.now()
    if erasure is None:
        return
    survey = _search_for_names(job, erasure, started) if erasure.mentions else {}
    keep_tally(erasure)
    with actor.acting():
        if searching.update(state=Erasure.State.PROPOSED, survey=survey, searched_at=started if survey else None):
            announce(actor, erasure)
