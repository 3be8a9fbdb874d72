"""A session is erased as one, so a request lists the other logs of each session that it erases a log of.

A session id is only a claim. So such a log goes by default only if more ties it to the session: its content agrees
with a log that goes, or one verified statement cites both.
"""

from collections import defaultdict
from collections.abc import Sequence

from django.db.models import QuerySet

from apeportal.batching import batches
from apeportal.errors import Refusal
from evidence.records.logs import analyse
from evidence.records.models import Citation, Log, Statement
from evidence.records.sessions import whole_sessions
from evidence.retention.models import Erasure, Item, Redaction
from evidence.retention.ties import Ties, ties_of


def logs_to_erase(erasure: Erasure) -> QuerySet[Log]:
    return Log.objects.filter(pk__in=erasure.items.filter(choice=Item.Choice.ERASE).values("log"))


def unlisted_session_logs(erasure: Erasure, logs: QuerySet[Log] | Sequence[Log]) -> QuerySet[Log]:
    """The stored logs of these logs' sessions that the request lacks, apart from the copies that it made itself."""
    stored = whole_sessions(erasure.workspace, logs).filter(state=Log.State.PRESENT)
    if erasure.pk is None:
        return stored
    own_copies = Redaction.objects.of(erasure.workspace).filter(original__in=erasure.items.values("log__digest"))
    return stored.filter(erasure.lacks()).exclude(digest__in=own_copies.values("copy"))


def _ties(log: Log) -> Ties:
    try:
        return analyse(log, ties_of)
    except Refusal:  # missing, deleted or unreadable, so that only evidence can tie it
        return Ties()


def _tied(going: Sequence[Log], others: Sequence[Log]) -> set[Log]:
    """Those of the others that are tied to a log that goes, directly or through each other."""
    ties = {log: _ties(log) for log in (*going, *others)}
    citations = Citation.objects.filter(log__in=list(ties), statement__standing=Statement.Standing.VERIFIED)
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
    items = []
    for sessions in batches(list(unlisted.values_list("session", flat=True).distinct())):
        members: dict[int, tuple[list[Log], list[Log]]] = defaultdict(lambda: ([], []))
        for log in going.filter(session__in=sessions):
            members[log.session_id][0].append(log)
        for log in unlisted.filter(session__in=sessions):
            members[log.session_id][1].append(log)
        for own, others in members.values():
            tied = _tied(own, others)
            for log in others:
                source = Item.Source.SESSION if log in tied else Item.Source.CLAIM
                items.append(Item(workspace=erasure.workspace, log=log, source=source, choice=Item.default_for(source)))
    return items


def add_session_items(erasure: Erasure, items: Sequence[Item]) -> None:
    for item in items:
        item.erasure = erasure
    Item.objects.bulk_create(items, ignore_conflicts=True, batch_size=2000)


def keep_rest_of_sessions(erasure: Erasure, spared: Sequence[str], decided: Sequence[str]) -> None:
    """Logs that were listed only for the sake of a log that is now spared stay too, unless they are in `decided`."""
    to_erase = erasure.items.filter(choice=Item.Choice.ERASE)
    sessions = Log.objects.of(erasure.workspace).filter(digest__in=spared).values("session")
    still_going = to_erase.exclude(source=Item.Source.SESSION).values("log__session")
    followers = to_erase.filter(source=Item.Source.SESSION, log__session__in=sessions).exclude(log__digest__in=decided)
    followers.exclude(log__session__in=still_going).update(choice=Item.Choice.KEEP)
