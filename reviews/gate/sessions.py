"""What a case's sessions hold besides its own evidence: their other logs, their other commits, and MISALIGNED.

Any uploader can add a log to a session, so that only ever adds a reason. Only a statement that counts for the case can
take one away, by showing that a later commit answers for it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from apeportal.db.prepared import ANY_ID, ANY_TEXT, execute, select
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import RUNTIME_EXECUTION, EvidenceKind
from evidence.formats.values import EARLIEST
from evidence.records.models import Log, Statement
from reviews.assessments.models import Finding
from reviews.policies.approvals import current_approvals
from reviews.policies.case import Attested, Case
from reviews.policies.fixed_checks import alignment_reasons

LOG_COLUMNS = "id, digest, session_id, state, format, started_at, ended_at, events, received_at IS NOT NULL, attested"
LOGS = f"SELECT {LOG_COLUMNS} FROM records_log WHERE session_id = {ANY_ID}"
SAYS_MISALIGNED = "{0}.kind = 'alignment' AND {0}.result = 'MISALIGNED' AND {0}.trust <> 'unverified'"
IS_SIGNED_OFF = """EXISTS (SELECT FROM records_about other JOIN records_statement made ON made.id = other.statement_id
     WHERE other.subject_id = subject.id AND made.kind = 'sign-off' AND made.trust <> 'unverified')"""
# The processes that cite these logs, and the statements that say MISALIGNED of them.
CITING = f"""
SELECT s.id, s.kind, s.valid_signers, cited.logs, about.subjects, about.digests, about.signed_off,
       ARRAY(SELECT said.id FROM records_about a JOIN records_statement said ON said.id = a.statement_id
              WHERE a.subject_id = ANY(about.subjects) AND {SAYS_MISALIGNED.format("said")})
  FROM (SELECT statement_id, array_agg(log_id) AS logs FROM records_citation
         WHERE log_id = {ANY_ID} AND NOT as_change GROUP BY 1) cited
  JOIN records_statement s ON s.id = cited.statement_id
   AND (s.kind = 'process' AND s.trust <> 'unverified' AND s.process_type <> '{RUNTIME_EXECUTION}'
        OR {SAYS_MISALIGNED.format("s")}),
       LATERAL (SELECT array_agg(subject.id) AS subjects, array_agg(subject.value) AS digests,
                       coalesce(array_agg(subject.id) FILTER (WHERE {IS_SIGNED_OFF}), '{{}}') AS signed_off
                  FROM records_about a JOIN records_subject subject ON subject.id = a.subject_id
                 WHERE a.statement_id = s.id) about
"""
# The subjects with sign-offs that are one of these logs, or have one of these changes, each with those digests.
SIGNED_OFF = f"""
SELECT subject.id, ARRAY[subject.value::text] FROM records_subject subject
 WHERE subject.workspace_id = %s AND subject.value = {ANY_TEXT} AND {IS_SIGNED_OFF}
 UNION
SELECT subject.id, s.changes FROM records_statement s JOIN records_about a ON a.statement_id = s.id
  JOIN records_subject subject ON subject.id = a.subject_id
 WHERE s.changes && %s::text[] AND s.changes <> '{{}}' AND s.workspace_id = %s AND {IS_SIGNED_OFF}
"""


class SessionLog(NamedTuple):
    id: int
    digest: str
    session: int
    state: str
    format: str
    started_at: datetime | None
    ended_at: datetime | None
    events: int
    was_stored: bool
    attested: bool

    @property
    def recording(self) -> tuple[str, datetime | None]:
        """What the snapshots of one file have in common, even once an erasure has blanked their ids."""
        return self.format, self.started_at


class Citing(NamedTuple):
    """A statement that cites some of a session's logs."""

    id: int
    kind: str
    signers: list[int]
    logs: list[int]
    subjects: list[int]
    digests: list[str]
    signed_off: list[int]
    # The ids of the statements that say MISALIGNED of its subjects.
    misaligned: list[int]


class Reach:
    """How far into a session some of its logs go."""

    def __init__(self, logs: Iterable[SessionLog]) -> None:
        self.until = EARLIEST
        self.events: dict[tuple[str, datetime | None], int] = {}
        for log in logs:
            self.until = max(self.until, log.ended_at or EARLIEST)
            self.events[log.recording] = max(self.events.get(log.recording, 0), log.events)

    def is_past(self, other: "Reach") -> bool:
        """By time or, where that does not tell, by going further in some file and less far in none."""
        if self.until != other.until:
            return self.until > other.until
        ahead = [self.events[name] - other.events[name] for name in self.events.keys() & other.events.keys()]
        return any(events > 0 for events in ahead) and not any(events < 0 for events in ahead)

    def may_cover(self, log: SessionLog) -> bool:
        """False for a later snapshot of one of its files, which adds only what came afterwards."""
        return log.recording not in self.events or not log.ended_at or log.ended_at <= self.until

    def covers(self, log: SessionLog, finding: Finding) -> bool:
        """Whether the finding had happened by then. If nothing tells, it had."""
        if log.recording in self.events:
            is_earlier = finding.happened_at is not None and finding.happened_at < self.until
            return is_earlier or finding.event < self.events[log.recording]
        return self.until == EARLIEST or (finding.happened_at or log.started_at or EARLIEST) <= self.until


@dataclass
class Session:
    logs: dict[int, SessionLog] = field(default_factory=dict)
    citing: list[Citing] = field(default_factory=list)
    # For each process among `citing`, by its id.
    reaches: dict[int, Reach] = field(default_factory=dict)


@dataclass
class Position:
    """Where in one session a case stands."""

    reach: Reach
    is_last: bool
    # The stored logs that it does not cite, and whose findings may stand against it.
    others: list[SessionLog]

    def answers_for(self, log: SessionLog, finding: Finding) -> bool:
        return self.is_last or self.reach.covers(log, finding)


def load_sessions(cases: Sequence[Case]) -> dict[int, Session]:
    """The sessions of these cases, by id."""
    sessions: dict[int, Session] = defaultdict(Session)
    ids = set().union(*(case.sessions for case in cases))
    if not ids:
        return sessions
    logs = {row[0]: SessionLog(*row) for row in execute(LOGS, [list(ids)])}
    for log in logs.values():
        sessions[log.session].logs[log.id] = log
    for statement in map(Citing._make, execute(CITING, [list(logs)])):
        cited = defaultdict(list)
        for pk in statement.logs:
            cited[logs[pk].session].append(logs[pk])
        for session_id, members in cited.items():
            sessions[session_id].citing.append(statement)
            if statement.kind == EvidenceKind.PROCESS:
                sessions[session_id].reaches[statement.id] = Reach(members)
    return sessions


def position_in(session: Session, case: Case, keys: Collection[int]) -> Position:
    """Also notes the session's other commits in the case. One stands at least as far on as the one it builds on."""
    cited = {log.id for log in case.logs}
    bases = {claims.base_commit.value for claims in case.process_claims if claims.base_commit}
    processes = [statement for statement in session.citing if statement.id in session.reaches]
    inherited = {pk for statement in processes if not bases.isdisjoint(statement.digests) for pk in statement.logs}
    reach = Reach(session.logs[pk] for pk in (cited | inherited) & session.logs.keys())
    counted = [statement for statement in processes if any(key in keys for key in statement.signers)]
    later = [statement for statement in counted if session.reaches[statement.id].is_past(reach)]
    case.in_its_sessions.update(pk for statement in processes for pk in statement.subjects)
    case.later.update(pk for statement in later for pk in statement.subjects)
    others = [log for log in session.logs.values() if log.was_stored and log.id not in cited]
    others = [log for log in others if not later or inherited or reach.may_cover(log)]
    return Position(reach, not later, sorted(others, key=lambda log: (-log.events, log.digest)))


def follow_misaligned(cases: Sequence[Case], sessions: dict[int, Session], keys: Sequence[Collection[int]]) -> None:
    """MISALIGNED follows the session. It spares only an earlier commit that a person approved."""
    ids = {pk for session in sessions.values() for citing in session.citing for pk in citing.misaligned}
    if not ids:
        return
    statements = {row.pk: row for row in select(Statement, f"WHERE id = {ANY_ID}", [list(ids)])}
    for case, counted in zip(cases, keys, strict=True):
        known = {statement.digest for statement in (*case.alignments, *case.revoked)}
        for session in (sessions[pk] for pk in sorted(case.sessions) if case.processes):
            reach = Reach(session.logs[log.id] for log in case.logs if log.id in session.logs)
            for citing in sorted(session.citing, key=lambda citing: (citing.kind, citing.id)):
                logs = [session.logs[pk] for pk in sorted(citing.logs) if pk in session.logs]
                for statement in (statements[pk] for pk in sorted(citing.misaligned)):
                    # Revoking a key lifts nothing that it objected to.
                    counts = not statement.valid_signers or any(key in counted for key in statement.valid_signers)
                    if statement.digest in known or not counts:
                        continue
                    known.add(statement.digest)
                    afterwards = Reach(logs).is_past(reach)
                    if not (afterwards and case.later and current_approvals(case)):
                        said = Attested(statement.digest, statement.claims, [], [log.digest for log in logs])
                        case.reasons += alignment_reasons(said, afterwards=afterwards)


def _relating_digests(case: Case, sessions: dict[int, Session]) -> set[str]:
    """The digests by which other subjects are related to the case, without citing a log of its sessions."""
    return case.fingerprints.union(log.digest for pk in case.sessions for log in sessions[pk].logs.values())


def signed_off_relatives(workspace: Workspace, cases: Sequence[Case], sessions: dict[int, Session]) -> list[set[int]]:
    """For each case, the ids of the other subjects that have sign-offs, and share a session or its change."""
    related = [_relating_digests(case, sessions) for case in cases]
    by_digest = defaultdict(set)
    if digests := list(set().union(*related)):
        changes = [digest for case in cases for digest in case.fingerprints]
        for pk, shared in execute(SIGNED_OFF, [workspace.pk, digests, changes, workspace.pk]):
            for digest in shared:
                by_digest[digest].add(pk)
    found = []
    for case, own in zip(cases, related, strict=True):
        ids = {pk for digest in own & by_digest.keys() for pk in by_digest[digest]}
        ids.update(pk for session in case.sessions for one in sessions[session].citing for pk in one.signed_off)
        found.append(ids.difference(case.subject_ids))
    return found


def logs_as_subjects(workspace: Workspace, cases: Sequence[Case]) -> dict[str, Log]:
    """By digest, the stored logs that are themselves the subjects of those of these cases that have no process."""
    digests = [case.subject for case in cases if not case.processes and len(case.subject) == 64]
    rest = f"WHERE workspace_id = %s AND digest = {ANY_TEXT} AND received_at IS NOT NULL"
    return {log.digest: log for log in select(Log, rest, [workspace.pk, digests])} if digests else {}
