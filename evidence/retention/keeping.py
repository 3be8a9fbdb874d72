"""What keeps a log from deletion."""

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, time, timedelta

from dateutil.relativedelta import relativedelta
from django.db.models import Exists, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.records.models import Citation, Log, Statement
from evidence.records.repositories import within
from evidence.retention.models import Hold, Redaction

FLOOR_MONTHS = 6
# Higher packages append to this in `ready`. Each function gives the ids of those among the logs that it holds.
IMPLICIT_HOLDS: list[Callable[[Workspace, Sequence[Log]], Collection[int]]] = []


def months_after(start: datetime, months: int = FLOOR_MONTHS) -> datetime:
    """A month that lacks the starting day counts to its end. Otherwise a later log could go before an earlier one."""
    end = start + relativedelta(months=months)
    return end if end.day == start.day else datetime.combine(end + timedelta(days=1), time.min, end.tzinfo)


def _cited(*conditions: Q, **lookups: object) -> Q:
    """By any evidence, verified or not: a hold errs towards keeping."""
    return Q(Exists(Citation.objects.filter(*conditions, log=OuterRef("pk"), **lookups)))


def _within(hold: Hold) -> Q:
    scope = Q()
    if hold.repositories:
        scope = within("repository", hold.repositories)
        scope |= _cited(within("statement__about__repository", hold.repositories))
    if hold.first_day or hold.last_day:
        start = datetime.combine(hold.first_day or datetime.min, time.min, UTC)  # noqa: DTZ901
        end = datetime.combine(hold.last_day or datetime.max, time.max, UTC)  # noqa: DTZ901
        overlaps = Q(dated_at__gte=start) & (Q(started_at__lte=end) | Q(dated_at__lte=end))
        scope &= overlaps | _cited(statement__ended_at__range=(start, end))
    return scope


def covered(workspace: Workspace, holds: Collection[Hold], among: Collection[Log] | None = None) -> QuerySet[Log]:
    logs, citations = Log.objects.of(workspace), Citation.objects.of(workspace)
    if among is not None:
        logs, citations = logs.filter(pk__in=[log.pk for log in among]), citations.filter(log__in=among)
    scopes = [Q(digest__in={digest for hold in holds for digest in (*hold.logs, *hold.subjects)})]
    if subjects := {subject for hold in holds for subject in hold.subjects}:
        # Read out, since a subquery here would have every log looked at.
        cited = citations.filter(
            statement__about__subject__workspace=workspace, statement__about__subject__value__in=subjects
        )
        scopes.append(Q(pk__in=list(cited.values_list("log", flat=True))))
    return logs.filter(functools.reduce(operator.or_, [*scopes, *map(_within, holds)]))


def active_holds(workspace: Workspace) -> list[Hold]:
    return list(Hold.objects.of(workspace).filter(released_at=None))


def cited_as(workspace: Workspace, logs: Sequence[Log]) -> dict[Log, Log]:
    """For each log, the one that evidence cites: itself, or the original of a redacted copy."""
    redactions = Redaction.objects.of(workspace).filter(copy__in=[log.digest for log in logs])
    firsts = dict(redactions.values_list("copy", "first"))
    originals = {log.digest: log for log in Log.objects.of(workspace).filter(digest__in=firsts.values())}
    return {log: originals.get(firsts.get(log.digest, ""), log) for log in logs}


def held(workspace: Workspace, logs: Sequence[Log]) -> set[Log]:
    originals = cited_as(workspace, logs)
    asked = list({*logs, *originals.values()})
    named = covered(workspace, active_holds(workspace), asked)
    ids = set(named.values_list("pk", flat=True)).union(*(holding(workspace, asked) for holding in IMPLICIT_HOLDS))
    return {log for log, original in originals.items() if log.pk in ids or original.pk in ids}


def verified_processes(workspace: Workspace, logs: Collection[Log]) -> QuerySet[Citation]:
    return Citation.objects.of(workspace).filter(
        log__in=logs, statement__kind=EvidenceKind.PROCESS, statement__standing=Statement.Standing.VERIFIED
    )


def counted_from(workspace: Workspace, logs: Sequence[Log]) -> dict[Log, datetime]:
    """The later of each log's end and the ends of the verified processes that cite it or, failing both, its arrival."""
    originals = cited_as(workspace, logs)
    citations = verified_processes(workspace, list(originals.values()))
    process_ends = dict(citations.values_list("log").annotate(Max("statement__ended_at")))
    return {
        log: max(filter(None, (original.ended_at, process_ends.get(original.pk))), default=original.dated_at)
        for log, original in originals.items()
    }


def kept_by(workspace: Workspace, logs: Sequence[Log]) -> dict[Log, str | None]:
    """For each log: "hold", "floor" (it is under six calendar months old) or None."""
    on_hold, now = held(workspace, logs), timezone.now()
    return {
        log: "hold" if log in on_hold else "floor" if months_after(start) > now else None
        for log, start in counted_from(workspace, logs).items()
    }
