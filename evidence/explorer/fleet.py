"""Who records their agents' sessions, and which agents' commits have none. It reads no log."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from django.db.models import Count, Exists, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from apeportal.db.bulk import with_ids
from apeportal.workspaces.models import Workspace
from evidence.collector.authors import is_program
from evidence.collector.statement import DEVELOPMENT
from evidence.formats.addresses import spellings
from evidence.formats.components import Kind, fold
from evidence.formats.logs.readers import FORMATS
from evidence.formats.statements import NO_AGENT_SESSION, EvidenceKind
from evidence.records.models import Citation, Log, Statement, StatementSubject, Subject
from evidence.records.selectors import components_by_id
from evidence.records.totals import Total

HOOK_FORMATS = [name for name in FORMATS if name.endswith("-hooks")]
QUIET_AFTER = timedelta(days=7)
SESSIONS_WITHIN = timedelta(days=90)
COMMITS_WITHIN = timedelta(days=30)
# A commit is signed again when it is merged, which is no new work.
MERGE_LAG = timedelta(days=1)
COLLECTOR = "collector"


class Activity(StrEnum):
    """The most worrying first."""

    COMMITTING = "quiet, still committing"
    QUIET = "quiet"
    NEVER = "no session"
    RECORDING = "recording"


class Program(NamedTuple):
    name: str
    version: str


@dataclass
class Developer:
    name: str
    last_session: datetime | None = None
    last_commit: datetime | None = None
    # Within QUIET_AFTER.
    sessions: int = 0
    # Each harness as they last ran it, and the collector of their last session.
    harnesses: list[Program] = field(default_factory=list)
    collector: str = ""

    @property
    def activity(self) -> Activity:
        if not self.last_session:
            return Activity.NEVER
        if self.last_session > timezone.now() - QUIET_AFTER:
            return Activity.RECORDING
        is_committing = self.last_commit and self.last_commit > self.last_session + MERGE_LAG
        return Activity.COMMITTING if is_committing else Activity.QUIET

    @property
    def programs(self) -> list[Program]:
        return [*self.harnesses, Program(COLLECTOR, self.collector)] if self.last_session else []


def _person(owner: str) -> str:
    """A CI job names an owner by login and address, and a hook by address alone."""
    addresses = [word for word in spellings(owner) if "@" in word and " " not in word]
    return min(addresses, default=fold(owner))


def _recent_commits(workspace: Workspace) -> QuerySet[Subject]:
    return Subject.objects.of(workspace).filter(
        listed=True, verified=True, ended_at__gt=timezone.now() - COMMITS_WITHIN
    )


def _hook_logs(workspace: Workspace) -> QuerySet[Log]:
    logs = Log.objects.of(workspace).filter(format__in=HOOK_FORMATS, state=Log.State.PRESENT, restricted=False)
    return logs.exclude(owner="")


def _latest_logs(workspace: Workspace) -> dict[int, int]:
    """The id of each owner's latest log of each format, with how many such sessions they had within QUIET_AFTER."""
    now = timezone.now()
    # A laptop's clock that runs ahead must not keep it from going quiet.
    logs = _hook_logs(workspace).filter(dated_at__range=(now - SESSIONS_WITHIN, now + timedelta(days=1)))
    this_week = Count("session", distinct=True, filter=Q(dated_at__gt=now - QUIET_AFTER))
    groups = logs.values_list("owner", "format").annotate(last=Max("dated_at"), sessions=this_week)
    sessions = {(owner, log_format, last): count for owner, log_format, last, count in groups}
    candidates = logs.filter(dated_at__in={last for _, _, last in sessions})
    ids = {tuple(group): pk for pk, *group in candidates.values_list("pk", "owner", "format", "dated_at")}
    return {ids[group]: count for group, count in sessions.items() if group in ids}  # unless deleted since


def latest_logs(workspace: Workspace) -> Total[dict[int, int]]:
    return Total(workspace, "latest-hook-logs", lambda: _latest_logs(workspace))


def _add_sessions(workspace: Workspace, people: dict[str, Developer], sessions: dict[int, int]) -> None:
    logs = _hook_logs(workspace).filter(with_ids(list(sessions))).order_by("-dated_at")
    latest = list(logs.only("owner", "dated_at", "components", "collector_version"))
    components = components_by_id(workspace, chain.from_iterable(log.components for log in latest))
    for log in latest:
        person = people.setdefault(name := _person(log.owner), Developer(name))
        person.sessions += sessions[log.pk]
        if not person.last_session:
            person.last_session = log.dated_at
            person.collector = log.collector_version
        harnesses = [
            components[pk] for pk in log.components if pk in components and components[pk].kind == Kind.HARNESS
        ]
        for harness in sorted(harnesses, key=lambda harness: not harness.version):
            if all(known.name != harness.name for known in person.harnesses):
                person.harnesses.append(Program(harness.name, harness.version))


def developers(workspace: Workspace, sessions: dict[int, int] | None = None) -> list[Developer]:
    """Everyone whose hooks have sent a session lately, or who owns a recent commit. `sessions` is `latest_logs`."""
    people: dict[str, Developer] = {}
    _add_sessions(workspace, people, _latest_logs(workspace) if sessions is None else sessions)
    commits = _recent_commits(workspace).filter(process_type__in=(DEVELOPMENT, NO_AGENT_SESSION)).exclude(owner="")
    for owner, last in commits.values_list("owner").annotate(last=Max("ended_at")).order_by("last"):
        if not is_program(owner):
            people.setdefault(name := _person(owner), Developer(name)).last_commit = last
    return list(people.values())


def versions_in_use(people: list[Developer]) -> list[tuple[Program, int]]:
    """How many of those who are recording run each version, the commonest of each program first."""
    recording = (person for person in people if person.activity == Activity.RECORDING)
    counts = Counter(program for person in recording for program in person.programs)
    return sorted(counts.items(), key=lambda counted: (counted[0].name, -counted[1], counted[0].version))


def commits_without_session(workspace: Workspace) -> QuerySet[Subject]:
    """Recent commits that an agent worked on, for which no evidence has all the logs.

    Each has `is_awaited`: whether a log is cited and has not arrived, as opposed to never having been bound.
    """
    sessions = Citation.objects.filter(statement=OuterRef("statement"), as_subject=False)
    absent = Exists(sessions.filter(log__state__in=Log.ABSENT))
    evidence = StatementSubject.objects.filter(
        subject=OuterRef("pk"), statement__kind=EvidenceKind.PROCESS, statement__trust=Statement.Trust.VERIFIED
    )
    is_recent = Q(statement__ended_at__gt=timezone.now() - SESSIONS_WITHIN) | Q(statement__ended_at=None)
    whole = evidence.filter(
        is_recent, Exists(sessions), ~absent, statement__workspace=workspace, statement__lacks_logs=False
    )
    commits = _recent_commits(workspace).filter(~Exists(whole), process_type=DEVELOPMENT)
    return commits.annotate(is_awaited=Exists(evidence.filter(absent)))


def ids_without_session(workspace: Workspace) -> Total[list[int]]:
    def count() -> list[int]:
        return list(commits_without_session(workspace).values_list("pk", flat=True))

    return Total(workspace, "commits-without-session", count)


def count_ahead(workspace: Workspace) -> None:
    latest_logs(workspace).keep()
    ids_without_session(workspace).keep()
