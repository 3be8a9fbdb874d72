"""Finding the logs that a request concerns, and searching again when a request that had to wait can go on.

A session is erased as one, so a request lists the other logs of each session that it erases a log of. A session id is
only a claim. So such a log goes by default only if more ties it to the session: its content agrees with a log that
goes, or one verified statement cites both.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import msgspec
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.core.batching import batches, in_batches
from apeportal.jobs.models import Job
from apeportal.jobs.runner import start_job
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.copies import side_files_elsewhere
from evidence.records.facts import PARSING
from evidence.records.models import Citation, Log, Statement
from evidence.records.snapshots import analyse_snapshots
from evidence.records.text_search import StoredTerms, scan
from reviews.retention.erasure.altered_copies import find_altered_copies
from reviews.retention.erasure.elsewhere import find_traces
from reviews.retention.erasure.executions import events_rows, list_events
from reviews.retention.erasure.mentions import Closeness, Found, MentionCounter
from reviews.retention.erasure.preview import keep_tally, rows
from reviews.retention.erasure.unlisted import all_that_sessions_left, logs_to_erase, unlisted_session_logs
from reviews.retention.log_analysis import GrowingTies, Ties, ties_of
from reviews.retention.models import Erasure, Item, Survey

State = Erasure.State


def _ties(logs: Sequence[Log]) -> dict[Log, Ties]:
    """A log that is missing, deleted or unreadable has none, so that only evidence can tie it."""
    outcomes = analyse_snapshots((log for log in logs if log.state == Log.State.PRESENT), ties_of, GrowingTies)
    return dict.fromkeys(logs, Ties()) | {log: ties for log, ties in outcomes if isinstance(ties, Ties)}


def _tied(going: Sequence[Log], others: Sequence[Log]) -> set[Log]:
    """Those of the others that are tied to a log that goes, directly or through each other."""
    ties = _ties([*going, *others])
    citations = Citation.objects.filter(log__in=list(ties), statement__trust=Statement.Trust.VERIFIED)
    statements = defaultdict(set)
    for log_id, statement_id in citations.values_list("log", "statement"):
        statements[log_id].add(statement_id)
    untied = set(others)
    waiting = list(going)
    while waiting:
        known = waiting.pop()
        tied = {log for log in untied if ties[log].agree(ties[known]) or statements[log.pk] & statements[known.pk]}
        untied -= tied
        waiting += tied
    return set(others) - untied


def session_items(erasure: Erasure, going: QuerySet[Log] | Sequence[Log]) -> list[Item]:
    """Unsaved items for the rest of these logs' sessions. It reads logs, so call it outside the lock."""
    if erasure.kind != Erasure.Kind.ERASURE:
        return []
    if not isinstance(going, QuerySet):
        going = Log.objects.filter(pk__in=[log.pk for log in going])
    unlisted = unlisted_session_logs(erasure, going).exclude(pk__in=going.values("pk"))
    shared = side_files_elsewhere(erasure.workspace, going)
    sources: dict[Log, Item.Source] = {}
    for sessions in batches({*unlisted.values_list("session", flat=True).distinct()}.union(*shared.values())):
        going_by_session = defaultdict(list)
        others_by_session = defaultdict(list)
        for log in going.filter(session__in=sessions):
            going_by_session[log.session_id].append(log)
        for log in unlisted.filter(session__in=sessions):
            others_by_session[log.session_id].append(log)
        for log in unlisted.filter(pk__in=[log.pk for log in shared]):
            for session in shared[log].intersection(sessions):
                others_by_session[session].append(log)
        for session, others in others_by_session.items():
            tied = _tied(going_by_session[session], others)
            for log in others:
                sources[log] = Item.Source.SESSION if log in tied else sources.get(log, Item.Source.CLAIM)
    return [
        Item(workspace=erasure.workspace, log=log, source=source, choice=Item.default_for(source))
        for log, source in sources.items()
    ]


def add_session_items(erasure: Erasure, items: Sequence[Item]) -> None:
    for item in items:
        item.erasure = erasure
    Item.objects.bulk_create(items, ignore_conflicts=True, batch_size=2000)


def keep_rest_of_sessions(erasure: Erasure, spared: Sequence[str], decided: Sequence[str]) -> None:
    """Logs that were listed only for the sake of a log that is now spared stay too, unless they are in `decided`."""
    to_erase = erasure.items.filter(choice=Item.Choice.ERASE)
    logs = Log.objects.of(erasure.workspace)
    staying = all_that_sessions_left(erasure.workspace, logs.filter(digest__in=spared))
    leaders = logs.filter(pk__in=to_erase.exclude(source=Item.Source.SESSION).values("log"))
    followers = to_erase.filter(source=Item.Source.SESSION, log__in=staying).exclude(log__digest__in=decided)
    followers.exclude(log__in=all_that_sessions_left(erasure.workspace, leaders)).update(choice=Item.Choice.KEEP)


def mentions_of(pk: int) -> list[str]:
    """A request's terms. Workers read them with this, so that no name is a task's argument."""
    return Erasure.objects.get(pk=pk).mentions


def mentioning(
    erasure: Erasure, logs: QuerySet[Log], damaged: list[Log], progress: Callable[[int, int], None] | None = None
) -> Iterator[tuple[Log, Found]]:
    """Yields those of the logs that mention the person. Those that cannot be read are added to `damaged`."""
    terms = StoredTerms(mentions_of, erasure.pk, MentionCounter)
    for log, counted in scan(Actor.portal(erasure.workspace), terms, logs, progress, damaged):
        if log.over_budget == PARSING:  # nobody can be shown its passages
            damaged.append(log)
        else:
            yield log, Found.of(counted)


def add_items(erasure: Erasure, matches: dict[Log, int], source: Item.Source) -> None:
    """Adds logs to the request, with their altered copies. A copy that is a log itself gets its own item."""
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
        item.workspace = workspace
        item.erasure = erasure
    Item.objects.bulk_create(items, update_conflicts=True, unique_fields=["erasure", "log"], update_fields=["matches"])
    Item.objects.bulk_create(copies, ignore_conflicts=True)
    if source == Item.Source.MENTION:  # found as an altered copy first
        erasure.items.filter(log__in=matches, source=Item.Source.ALTERED).update(
            source=source, choice=Item.Choice.ERASE
        )


def announce(actor: Actor, erasure: Erasure) -> None:
    """Records that a request is proposed, and tells the officers if it needs an approval."""
    record(actor, "erasure.propose", erasure.pk, kind=erasure.kind, logs=erasure.items.count())
    if erasure.kind == Erasure.Kind.ERASURE:
        if erasure.returned_at:
            title = f"Erasure request {erasure.pk} can go on, and awaits a new approval"
            text = f"It was received on {erasure.received_on}, and has had to wait."
        else:
            title = f"Erasure request {erasure.pk} awaits a second officer"
            text = f"It is due on {erasure.due_on}."
        notify(actor.workspace, Topic.RETENTION, title, text, erasure.get_absolute_url())


def _search_for_names(job: Job, erasure: Erasure, started: datetime) -> Survey:
    """Lists what mentions the person, and returns the survey."""
    logs = Log.objects.of(job.workspace)
    damaged: list[Log] = []
    seen: set[str] = set()
    list_events(erasure)
    for batch in batches(mentioning(erasure, logs, damaged, job.progress)):
        for closeness in Closeness:
            if matches := {log: found.count for log, found in batch if found.closest == closeness}:
                add_items(erasure, matches, Item.Source(closeness))
        for _, found in batch:
            seen.update(found.counts)
    survey = Survey(
        searched=logs.filter(state=Log.State.PRESENT, received_at__lte=started).count() - len(damaged),
        absent=logs.filter(state__in=Log.ABSENT, cited=True).count(),
        expired=logs.filter(state=Log.State.EXPIRED).count(),
        damaged=len(damaged),
        unmatched=[position for position, term in enumerate(erasure.mentions) if term not in seen],
        went=erasure.survey.went or {},
    )
    entry, survey = find_traces(erasure, survey)
    erasure.trace_blobs = entry.blobs
    return survey


def search(job: Job) -> None:
    """The job that finds a request's logs, and then proposes it."""
    actor = job.actor
    searching = Erasure.objects.of(job.workspace).filter(job=job, state=Erasure.State.SEARCHING)
    with actor.acting():  # so that every log that arrived before this moment has been committed
        erasure = searching.first()
        started = timezone.now()
    if erasure is None:
        return
    survey = _search_for_names(job, erasure, started) if erasure.mentions else Survey()
    add_session_items(erasure, session_items(erasure, logs_to_erase(erasure)))
    keep_tally(erasure)
    outcome = {
        "survey_json": msgspec.to_builtins(survey),
        "searched_at": started if erasure.mentions else None,
        "trace_blobs": erasure.trace_blobs,
    }
    with actor.acting():
        if searching.update(state=Erasure.State.PROPOSED, **outcome):
            announce(actor, erasure)


def start_search(actor: Actor, erasure: Erasure) -> None:
    """Starts the job that searches. Call under the write lock."""
    erasure.state = State.SEARCHING
    erasure.job = start_job(actor, f"Search for request {erasure.pk}", search)
    erasure.revision += 1
    erasure.save()
    record(actor, "erasure.search", erasure.pk)


def is_unfinished(erasure: Erasure) -> bool:
    return erasure.outstanding().exists() or erasure.outstanding_events().exists()


def _can_go_on(erasure: Erasure) -> bool:
    """Whether an approval like the last would now delete something."""
    passable = (None, Item.Kept.FLOOR) if erasure.cited_ground else (None,)
    for batch in in_batches(erasure.outstanding().select_related("log"), 1000, "log_id"):
        if any(row.kept_by in passable for row in rows(erasure, batch)):
            return True
    events = events_rows(erasure, erasure.outstanding_events())
    return any(row.kept_by in passable for row in events)


def reopen(actor: Actor, erasure: Erasure) -> None:
    """Searches again for a request that waited. Its terms, dates and choices stay. Call under the write lock."""
    erasure.items.filter(kept=Item.Kept.LATE).delete()  # the search lists them in their own right
    for items in (erasure.items, erasure.events):
        items.exclude(kept=Item.Kept.UNREDACTABLE).update(kept="", approved=False)
    erasure.waiting = False
    erasure.returned_at = timezone.now()
    erasure.approver = None
    erasure.ran_at = None
    erasure.tally_json = {}
    record(actor, "erasure.return", erasure.pk)
    start_search(actor, erasure)


def _waiting(workspace: Workspace) -> QuerySet[Erasure]:
    return Erasure.objects.of(workspace).filter(state=State.INCOMPLETE, waiting=True)


def return_waiting(workspace: Workspace) -> None:
    """Hands back to the officers each request whose hold or six-month period has ended. Deletes nothing."""
    actor = Actor.portal(workspace)
    waiting = _waiting(workspace)
    for erasure in filter(_can_go_on, waiting):
        with actor.acting():
            if unchanged := waiting.filter(pk=erasure.pk, revision=erasure.revision).first():
                reopen(actor, unchanged)


def return_waiting_now(job: Job) -> None:
    return_waiting(job.workspace)


def start_returning(actor: Actor) -> None:
    """Starts a job for `return_waiting`, after an act that may have freed logs."""
    if _waiting(actor.workspace).exists():
        start_job(replace(actor, limits={}), "Check the requests that wait", return_waiting_now)
