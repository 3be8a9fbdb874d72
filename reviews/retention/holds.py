"""What keeps a log from deletion: legal holds, open reviews and incidents, requests, and the six-month floor."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, time, timedelta

from dateutil.relativedelta import relativedelta
from django.db.models import Max, Q, QuerySet
from django.utils import timezone

from apeportal.jobs.models import Job
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.impact import incidents
from evidence.records.copies import VOUCHED_FOR, sharing_side_files
from evidence.records.models import Citation, Log, Statement
from evidence.records.repositories import within
from evidence.records.sessions import whole_sessions
from reviews.gate.reviews import held_by_reviews
from reviews.retention.models import Erasure, Hold, Item, Redaction

FLOOR_MONTHS = 6


def months_after(start: datetime, months: int = FLOOR_MONTHS) -> datetime:
    """The moment so many calendar months later.

    A month that lacks the starting day counts to its end. Otherwise a later log could go before an earlier one.
    """
    end = start + relativedelta(months=months)
    return end if end.day == start.day else datetime.combine(end + timedelta(days=1), time.min, end.tzinfo)


def _in_sessions_with(logs: QuerySet[Log], citations: QuerySet[Citation]) -> Q:
    """The citations may be verified or not: a hold errs towards keeping."""
    return Q(session__in=logs.values("session").union(citations.values("log__session")))


def _in_broad_scope(hold: Hold, logs: QuerySet[Log], citations: QuerySet[Citation]) -> Q:
    """A condition for the logs within a hold's repositories and period.

    One log of a session may name the repository, and another fall within the period.
    """
    scope = Q()
    if hold.repositories:
        cited = citations.filter(within("statement__about__repository", hold.repositories))
        scope &= _in_sessions_with(logs.filter(within("repository", hold.repositories)), cited)
    if hold.first_day or hold.last_day:
        start = datetime.combine(hold.first_day or datetime.min, time.min, UTC)  # noqa: DTZ901
        end = datetime.combine(hold.last_day or datetime.max, time.max, UTC)  # noqa: DTZ901
        overlaps = Q(dated_at__gte=start) & (Q(started_at__lte=end) | Q(dated_at__lte=end))
        scope &= _in_sessions_with(logs.filter(overlaps), citations.filter(statement__ended_at__range=(start, end)))
    return scope


def covered(workspace: Workspace, holds: Collection[Hold], among: Collection[Log] | None = None) -> QuerySet[Log]:
    """Every log of the sessions that these holds cover. `among` must be whole sessions."""
    logs = Log.objects.of(workspace)
    citations = Citation.objects.of(workspace)
    if among is not None:
        logs = logs.filter(pk__in=[log.pk for log in among])
        citations = citations.filter(log__in=among)
    digests: set[str] = set()
    subjects: set[str] = set()
    for hold in holds:
        digests.update(hold.logs)
        subjects.update(hold.subjects)
    named = Q(digest__in=digests | subjects)  # a log can be a subject too
    if subjects:
        # Read out, since a subquery here would have every log looked at.
        cited = citations.filter(
            statement__about__subject__workspace=workspace, statement__about__subject__value__in=subjects
        )
        named |= Q(pk__in=list(cited.values_list("log", flat=True)))
    scopes = [_in_broad_scope(hold, logs, citations) for hold in holds if hold.is_broad]
    # A union, since under OR PostgreSQL cannot join, and would search a long list of sessions for every log.
    sessions = logs.filter(named).values("session").union(*(logs.filter(scope).values("session") for scope in scopes))
    return logs.filter(session__in=sessions)


def _cited_changes(workspace: Workspace) -> QuerySet[Citation]:
    return Citation.objects.of(workspace).filter(as_change=True)


def with_changes(workspace: Workspace, logs: QuerySet[Log]) -> QuerySet[Log]:
    """These logs, and the changes of the commits that cite them."""
    changes = _cited_changes(workspace).filter(statement__citations__log__in=logs)
    return Log.objects.of(workspace).filter(pk__in=logs.values("pk").union(changes.values("log")))


def _sources_of_changes(workspace: Workspace, logs: Sequence[Log]) -> dict[Log, set[Log]]:
    """For the changes among these, the logs that their commits cite."""
    changes = {log.pk: log for log in logs}
    pairs = set(_cited_changes(workspace).filter(log__in=logs).values_list("log", "statement__citations__log"))
    sources = Log.objects.in_bulk({source for _, source in pairs})
    found = defaultdict(set)
    for change, source in pairs:
        found[changes[change]].add(sources[source])
    return dict(found)


def active_holds(workspace: Workspace) -> list[Hold]:
    return list(Hold.objects.of(workspace).filter(released_at=None))


def cited_as(workspace: Workspace, logs: Sequence[Log]) -> dict[Log, Log]:
    """For each log, the one that evidence cites: itself, or the original of a redacted copy."""
    redactions = Redaction.objects.of(workspace).filter(copy__in=[log.digest for log in logs])
    firsts = dict(redactions.values_list("copy", "first"))
    originals = {log.digest: log for log in Log.objects.of(workspace).filter(digest__in=firsts.values())}
    return {log: originals.get(firsts.get(log.digest, ""), log) for log in logs}


def _sharing_session(logs: Sequence[Log], members: Sequence[Log], ids: Collection[int]) -> set[Log]:
    """Those of `logs` in whose session is a log with one of these ids. `members` are all the logs of their sessions."""
    sessions = {member.session_id for member in members if member.pk in ids}
    inside = {member.pk for member in members if member.session_id in sessions}
    return {log for log in logs if log.pk in inside}


def _held_by_session(workspace: Workspace, logs: Sequence[Log]) -> set[Log]:
    members = list(whole_sessions(workspace, logs))
    ids = set(covered(workspace, active_holds(workspace), members).values_list("pk", flat=True))
    ids.update(held_by_reviews(workspace, members))
    ids.update(incidents.held_logs(workspace, members))
    return _sharing_session(logs, members, ids)


def held(workspace: Workspace, logs: Sequence[Log]) -> set[Log]:
    """Those of the logs whose session a legal hold, an open review or an open incident covers.

    A side file that several sessions wrote is held with any of them, and so is a commit's change.
    """
    sharing = sharing_side_files(workspace, logs) | _sources_of_changes(workspace, logs)
    found = _held_by_session(workspace, list({*logs}.union(*sharing.values())))
    return {log for log in logs if log in found or not found.isdisjoint(sharing.get(log, ()))}


def _open_access_requests(workspace: Workspace) -> QuerySet[Erasure]:
    return Erasure.objects.of(workspace).filter(kind=Erasure.Kind.ACCESS).exclude(state__in=Erasure.CLOSED)


def kept_for_requests(workspace: Workspace, logs: Sequence[Log]) -> set[Log]:
    """Those whose session an open access request needs, or in which officers keep a log on a legal ground.

    A review date that has passed ends nothing: the officers decide, by erasing the log.
    """
    access = _open_access_requests(workspace)
    grounded = Erasure.objects.of(workspace).exclude(keep_ground=None).exclude(state=Erasure.State.WITHDRAWN)
    stays = Q(choice=Item.Choice.KEEP) | ~Q(kept="")
    members = list(whole_sessions(workspace, logs))
    items = Item.objects.filter(Q(erasure__in=access) | Q(stays, erasure__in=grounded))
    stored = [log for log in members if log.state == Log.State.PRESENT]
    return _sharing_session(logs, members, set(items.filter(log__in=stored).values_list("log", flat=True)))


def kept_from_expiry(workspace: Workspace, logs: Sequence[Log]) -> set[Log]:
    """As `kept_for_long`, but all of them while an access request is searching, since it may yet find any."""
    searching = _open_access_requests(workspace).filter(state=Erasure.State.SEARCHING, job__state__in=Job.UNFINISHED)
    return set(logs) if logs and searching.exists() else kept_for_long(workspace, logs)


def kept_for_long(workspace: Workspace, logs: Sequence[Log]) -> set[Log]:
    """Those of the logs that are held, or that a request or another session needs."""
    if not logs:
        return set()
    # A side file goes with the last of its sessions.
    sharing = sharing_side_files(workspace, logs)
    shared = {log for log, others in sharing.items() if any(one.state == Log.State.PRESENT for one in others)}
    return held(workspace, logs) | kept_for_requests(workspace, logs) | shared


def process_citations(workspace: Workspace, logs: Collection[Log]) -> QuerySet[Citation]:
    return Citation.objects.of(workspace).filter(log__in=logs, statement__kind=EvidenceKind.PROCESS)


def counted_from(workspace: Workspace, logs: Sequence[Log], *, unverified_too: bool = False) -> dict[Log, datetime]:
    """When each log's floor and retention period start.

    That is the later of its own end and the ends of the processes that cite it, even if their key was revoked since.
    A log with no times of its own counts from its arrival, unless a verified process dates it.
    """
    originals = cited_as(workspace, logs)
    citations = process_citations(workspace, list(originals.values())).exclude(statement__ended_at=None)
    if not unverified_too:
        citations = citations.filter(VOUCHED_FOR)
    ends = defaultdict(list)
    dated = set()
    for log_id, trust, end in citations.values_list("log", "statement__trust").annotate(Max("statement__ended_at")):
        ends[log_id].append(end)
        if trust == Statement.Trust.VERIFIED:
            dated.add(log_id)
    found = {}
    for log, original in originals.items():
        since = original.ended_at or original.received_at or original.dated_at
        own = [since] if original.ended_at or original.pk not in dated else []
        found[log] = max(own + ends[original.pk])
    return found


def kept_by(workspace: Workspace, logs: Sequence[Log]) -> dict[Log, str | None]:
    """What keeps each log from erasure: "hold", "floor" (it is under six calendar months old) or None."""
    on_hold = held(workspace, logs)
    now = timezone.now()
    keepers: dict[Log, str | None] = {}
    for log, start in counted_from(workspace, logs).items():
        if log in on_hold:
            keepers[log] = "hold"
        elif months_after(start) > now:
            keepers[log] = "floor"
        else:
            keepers[log] = None
    return keepers
