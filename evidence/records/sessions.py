"""Which logs make one session, and how a session's logs relate.

Logs are one session if they claim the same session id, or if one names the other's id as its parent. That joins
snapshots, the hook log, the transcript, subagents and forks, in whatever order they arrive. A log with no id is a
session of its own. A redacted copy is in its original's. Sessions merge and never split.

An id is a claim that any uploader can make. So belonging may add a hold, a hit or a reason, and never clears one.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from django.db.models import QuerySet

from apeportal.db.bulk import new_row, save_many
from apeportal.db.prepared import ANY_TEXT, FEW_IDS, execute, execute_on_ids
from apeportal.workspaces.models import Workspace
from evidence.formats.logs.side_files import SIDE_FILE
from evidence.records.facts import LogFacts
from evidence.records.models import ERASED, Log, Session, SessionPlacement
from evidence.records.revisions import revise

Relation = Literal["parent", "child", "same-session"]


# ATIF writers often give every file the same placeholder for an id. A generated id is this long, and has a digit.
SHORTEST_GENERATED_ID = 16
SUM_UP = """
UPDATE records_session old
   SET (log_count, dated_at, events, tool_calls) = (new.log_count, new.dated_at, new.events, new.tool_calls)
  FROM unnest(%(sessions)s::bigint[]) session (id), LATERAL (
    SELECT sum(log_count), max(dated_at), least(sum(events), 2147483647), least(sum(tool_calls), 2147483647)
      FROM (SELECT count(*) AS log_count, max(dated_at) AS dated_at, max(events) AS events,
                   max(tool_calls) AS tool_calls
              FROM records_log WHERE session_id = session.id GROUP BY claimed_id) agents
  ) new (log_count, dated_at, events, tool_calls)
 WHERE old.id = ANY(%(sessions)s::bigint[]) AND old.id = session.id
   AND (old.log_count, old.dated_at, old.events, old.tool_calls)
       <> (new.log_count, new.dated_at, new.events, new.tool_calls)
"""
NAMED = f"""
SELECT DISTINCT session_id, claimed_id, parent_id, format, CASE WHEN format = 'atif' THEN started_at END
  FROM records_log
 WHERE workspace_id = %s
   AND (claimed_id <> '' AND claimed_id = {ANY_TEXT} OR parent_id <> '' AND parent_id = {ANY_TEXT}
        OR claimed_id <> '' AND claimed_id = {ANY_TEXT} AND started_at = ANY((SELECT %s::timestamptz[])::timestamptz[]))
"""

# An id, with the log's start where the id alone may be a placeholder.
Name = tuple[str, datetime | None]


def _names(claimed_id: str, parent_id: str, log_format: str, started_at: datetime | None) -> list[Name]:
    """The ids by which a log is joined to others."""
    is_generated = len(claimed_id) >= SHORTEST_GENERATED_ID and any(map(str.isdigit, claimed_id))
    if log_format == "atif" and not is_generated:
        return [(claimed_id, started_at)] if claimed_id and started_at else []
    return [(name, None) for name in (claimed_id, parent_id) if name not in ("", ERASED)]


def _stored_names(workspace: Workspace, names: Collection[Name]) -> Iterator[tuple[int, Name]]:
    """The stored sessions that go by one of these names, each with the name."""
    ids = list({name for name, started_at in names if started_at is None})
    placeholders = list({name for name, started_at in names if started_at})
    starts = list({started_at for _, started_at in names if started_at})
    rows = execute(NAMED, [workspace.pk, ids, ids, placeholders, starts], keep_plan=len(names) <= FEW_IDS)
    for session_id, claimed_id, parent_id, log_format, start in rows:
        for name in _names(claimed_id, parent_id, log_format, start):
            if name in names:
                yield session_id, name


class _Groups:
    """Sets that merge when two of their members are linked."""

    def __init__(self) -> None:
        self.leaders: dict[Hashable, Hashable] = {}

    def leader(self, member: Hashable) -> Hashable:
        while (above := self.leaders.get(member, member)) != member:
            self.leaders[member] = self.leaders.get(above, above)  # keeps the paths short
            member = self.leaders[member]
        return member

    def link(self, one: Hashable, other: Hashable) -> None:
        self.leaders[self.leader(one)] = self.leader(other)


def _group(workspace: Workspace, logs: Sequence[Log]) -> list[tuple[list[Log], set[int]]]:
    """These logs by session, each group with the ids of the stored sessions that it joins."""
    groups = _Groups()
    names = set()
    stored = set()
    for log in logs:
        for name in _names(log.claimed_id, log.parent_id, log.format, log.started_at):
            names.add(name)
            groups.link(log.digest, name)
        if log.session_id:
            stored.add(log.session_id)
            groups.link(log.digest, log.session_id)
    for session_id, name in _stored_names(workspace, names) if names else ():
        stored.add(session_id)
        groups.link(session_id, name)
    found: dict[Hashable, tuple[list[Log], set[int]]] = defaultdict(lambda: ([], set()))
    for log in logs:
        found[groups.leader(log.digest)][0].append(log)
    for session_id in stored:
        found[groups.leader(session_id)][1].add(session_id)
    return list(found.values())


def _merge(session_ids: Collection[int]) -> tuple[int, list[int]]:
    """Moves their logs into the largest of these sessions. Returns its id, and those of the logs that moved."""
    if len(session_ids) == 1:
        return next(iter(session_ids)), []
    sessions = Session.objects.filter(pk__in=session_ids)
    largest, *others = sessions.order_by("-log_count", "pk").values_list("pk", flat=True)
    moved = list(Log.objects.filter(session__in=others).values_list("pk", flat=True))
    Log.objects.filter(session__in=others).update(session=largest)
    SessionPlacement.objects.filter(session__in=others).delete()
    sessions.exclude(pk=largest).delete()
    return largest, moved


def _sum_up(session_ids: Collection[int]) -> None:
    if session_ids:
        execute_on_ids(SUM_UP, sessions=session_ids)


def _new_session(log: Log) -> Session:
    return new_row(
        Session, workspace_id=log.workspace_id, dated_at=log.dated_at, events=log.events, tool_calls=log.tool_calls
    )


def save_in_sessions(
    workspace: Workspace, logs: Sequence[Log], save: Callable[[Sequence[Log]], None] = save_many
) -> None:
    """Saves new or reread logs, each in its session. Call under the write lock, with rows that were read under it."""
    groups = _group(workspace, logs)
    new = {members[0].digest: _new_session(members[0]) for members, stored in groups if not stored}
    save_many(list(new.values()))
    changed = []
    moved = []
    for members, stored in groups:
        if stored:
            session_id, merged_in = _merge(stored)
            moved += merged_in
        else:
            session_id = new[members[0].digest].pk
        for log in members:
            log.session_id = session_id
        if stored or len(members) > 1:
            changed.append(session_id)
    save(logs)
    _sum_up(changed)
    if moved:
        revise(workspace, logs=moved)


def join(workspace: Workspace, digests: Collection[str]) -> None:
    """Makes one session of these logs' sessions, whatever ids they claim. Call under the write lock."""
    logs = Log.objects.of(workspace).filter(digest__in=digests)
    session_id, moved = _merge(set(logs.values_list("session", flat=True)))
    if moved:
        _sum_up([session_id])
        revise(workspace, logs=moved)


def note_blanked_ids(workspace: Workspace, logs: Collection[int]) -> None:
    """Sums up again the sessions of logs whose ids an erasure has blanked. Call it under the write lock.

    They stay in their sessions, but no longer count as snapshots of the same files.
    """
    members = dict(whole_sessions(workspace, logs).values_list("pk", "session"))
    _sum_up(set(members.values()))
    revise(workspace, logs=members)


def whole_sessions(workspace: Workspace, logs: Iterable[Log | int] | QuerySet[Log]) -> QuerySet[Log]:
    """These logs, given as rows or ids, and every other log of their sessions.

    Sessions are looked up afresh, since a row in hand may name one that has been merged away.
    """
    given: QuerySet[Any]
    if isinstance(logs, QuerySet):
        given = logs
    else:
        given = Log.objects.filter(pk__in=[log if isinstance(log, int) else log.pk for log in logs])
    return Log.objects.of(workspace).filter(session__in=given.values_list("session", flat=True))


@dataclass
class Recording:
    """One file that a harness kept adding to."""

    # Shortest first.
    snapshots: list[Log]

    @property
    def longest(self) -> Log:
        """The longest snapshot that can be read or, if none can, the longest."""
        return max(reversed(self.snapshots), key=lambda log: log.shown_state == Log.State.PRESENT)

    @property
    def is_subagent(self) -> bool:
        """Whether a parent started it. Claude Code's forks name a parent too, and are told apart by their id."""
        log = self.snapshots[-1]
        if log.format in (SIDE_FILE, "pi"):  # pi names a parent only for a fork
            return False
        return bool(log.parent_id) and (log.format != "claude-code" or "/" in log.claimed_id)

    @property
    def is_side_file(self) -> bool:
        return self.snapshots[-1].format == SIDE_FILE

    @property
    def label(self) -> str:
        log = self.longest
        if self.is_subagent:
            return "Subagent"
        if log.format.endswith("-hooks"):
            return "Hook log"
        if self.is_side_file:
            return "Side file"
        if log.format.endswith("-stream"):
            return "Headless output"
        if log.format in ("otlp", "langfuse"):
            return "Telemetry"
        return "Continuation" if log.parent_id else "Transcript"


def recording_key(log: Log | LogFacts) -> tuple[object, ...]:
    """Snapshots of one file have this in common. `uncited.RECORDING` says the same in SQL."""
    return log.claimed_id, log.format, log.started_at


def _rank_as_main(recording: Recording) -> tuple[bool, bool, bool, bool, int]:
    log = recording.longest
    is_transcript = recording.label in ("Transcript", "Continuation")
    is_readable = log.shown_state == Log.State.PRESENT and log.events > 0
    return not recording.is_side_file, not recording.is_subagent, is_readable, is_transcript, log.size


class Outline:
    """A session's logs, grouped into recordings, of which one is the main one."""

    def __init__(self, logs: Iterable[Log]) -> None:
        self.logs = sorted(logs, key=lambda log: (log.size, log.pk))
        snapshots = defaultdict(list)
        for log in self.logs:
            snapshots[recording_key(log)].append(log)
        self._parents = {log.claimed_id: log.parent_id for log in self.logs if log.claimed_id and log.parent_id}
        self._recordings = {key: Recording(members) for key, members in snapshots.items()}
        self.main = max(self._recordings.values(), key=_rank_as_main)

    @property
    def recordings(self) -> list[Recording]:
        """The main one, the agent's other ones, then the subagents' in the order of their start."""

        def place(recording: Recording) -> tuple[object, ...]:
            log = recording.longest
            return (
                recording is not self.main,
                recording.is_side_file,
                recording.is_subagent,
                log.started_at or log.dated_at,
            )

        return sorted(self._recordings.values(), key=place)

    def recording_of(self, log: Log) -> Recording:
        return self._recordings[recording_key(log)]

    def _ancestors(self, log: Log) -> set[str]:
        found: set[str] = set()
        parent_id = self._parents.get(log.claimed_id, log.parent_id)
        while parent_id and parent_id not in found:  # logs can name each other as parents
            found.add(parent_id)
            parent_id = self._parents.get(parent_id, "")
        return found

    def relation(self, other: Log, to: Log) -> Relation:
        if other.claimed_id in self._ancestors(to):
            return "parent"
        return "child" if to.claimed_id in self._ancestors(other) else "same-session"


def outlines(workspace: Workspace, logs: Iterable[Log | int] | QuerySet[Log]) -> dict[int, Outline]:
    """For each of these logs and the others of their sessions, by its id: the outline of its session."""
    by_session = defaultdict(list)
    for log in whole_sessions(workspace, logs).defer("component_events", "search_text"):
        by_session[log.session_id].append(log)
    found = {}
    for members in by_session.values():
        outline = Outline(members)
        found.update(dict.fromkeys((log.pk for log in outline.logs), outline))
    return found
