"""The SQL that finds subjects and logs which list a clue, newest first, a page at a time.

Each page comes back as one JSON value: decoding that costs a fraction of what rows of arrays do.
"""

import itertools
import re
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec
from django.db import connection

from apeportal.db import locks
from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.patterns import SQL_MATCH, as_like
from evidence.formats.values import EARLIEST
from evidence.impact.search.classify import CitedLog, Claim
from evidence.impact.search.component_match import ComponentMatches
from evidence.impact.search.query import SIGNER, Query, Scope
from evidence.records.models import INDEXED_LENGTH
from evidence.records.repositories import matching
from evidence.records.uncited import UNCITED_LOGS

MICROSECOND = timedelta(microseconds=1)
FEW = 10_000


def sql_array(values: Collection[Any] | None) -> str:
    return "{" + ",".join(map(str, values or ())) + "}"


class Narrowing(NamedTuple):
    """Limits a search, for callers that know where to look. None is no limit."""

    subjects: Collection[int] | None = None
    logs: Collection[int] | None = None
    # Only subjects that have changed since this reading of the workspace's clock.
    changed_after: int | None = None
    # With `subjects`: the digests of the only statements that count, besides sign-offs.
    statements: Collection[str] | None = None

    @property
    def values(self) -> dict[str, Any]:
        lists = {name: sql_array(getattr(self, name)) for name in ("subjects", "logs", "statements")}
        return lists | {"revision": self.changed_after}


class Position(NamedTuple):
    """The last subject or log that a search has dealt with. Subjects come first, then logs that no evidence cites."""

    among_logs: bool = False
    at: datetime | None = None
    pk: int = 0

    @classmethod
    def read(cls, cursor: str) -> Self:
        if not cursor:
            return cls()
        found = re.fullmatch(r"([sl])(\d{1,18})\.(\d{1,18})", cursor)
        if not found or int(found[2]) > 23 * 10**16:
            raise Invalid("The cursor is not one that a search gave. Start again from the first page.")
        return cls(found[1] == "l", EARLIEST + int(found[2]) * MICROSECOND, int(found[3]))

    @property
    def cursor(self) -> str:
        return f"{'l' if self.among_logs else 's'}{(self.at - EARLIEST) // MICROSECOND}.{self.pk}" if self.at else ""


class Candidate(msgspec.Struct, array_like=True, gc=False):
    pk: int
    at: datetime
    # None where it cannot be told whether it lies in the time window and the repositories.
    in_scope: bool | None
    repository: str
    owner: str
    subject: str | None
    claims: list[Claim]
    # The logs of its sessions that its evidence does not cite, and that list a clue.
    uncited: list[CitedLog]
    log: CitedLog | None

    @property
    def position(self) -> Position:
        return Position(self.subject is None, self.at, self.pk)


class Marks(NamedTuple):
    """Where the ids that are searched for stand, for subject `s`, statement `st` and log `l`."""

    # Ways for a subject to have them. Each is a query of its own, since no index serves an OR of them.
    subject_has: tuple[str, ...]
    log_has: str
    counts: str
    statement: str
    log: str
    events: str
    # Whether the subject has such an uncited log.
    uncited_has: str


COMPONENTS = Marks(
    (
        "s.components && %(sightings)s::int[]",
        "s.uncited_components <> '{{}}' AND s.uncited_components && %(sightings)s::int[]",
    ),
    "l.components && %(sightings)s::int[]",
    "st.kind = 'process'",
    "st.components",
    "l.components",
    "l.component_events",
    "page.uncited_components && %(sightings)s::int[]",
)
SIGNERS = Marks(
    (
        """EXISTS (SELECT FROM records_about a JOIN records_statement st ON st.id = a.statement_id
                    WHERE a.subject_id = s.id AND st.{signed})""",
        """EXISTS (SELECT FROM records_about a JOIN records_citation c ON c.statement_id = a.statement_id
                     JOIN records_citation oc ON oc.log_id = c.log_id AND oc.as_subject
                     JOIN records_statement o ON o.id = oc.statement_id
                    WHERE a.subject_id = s.id AND o.{signed})""",
    ),
    """EXISTS (SELECT FROM records_citation oc JOIN records_statement o ON o.id = oc.statement_id
                WHERE oc.log_id = l.id AND oc.as_subject AND o.{signed})""",
    "true",
    "st.signers",
    """ARRAY(SELECT unnest(o.signers) FROM records_citation oc JOIN records_statement o ON o.id = oc.statement_id
              WHERE oc.log_id = l.id AND oc.as_subject)""",
    "'{}'::int[]",
    "false",
)
PROCESSES = """SELECT FROM records_about a JOIN records_statement st ON st.id = a.statement_id
                WHERE a.subject_id = s.id AND st.kind = 'process' {statements}"""
ALL_VERIFIED = f"s.verified AND NOT EXISTS ({PROCESSES} AND st.trust <> 'verified')"
OVERLAPS = """(greatest({0}.started_at, {0}.ended_at) >= %(since)s::timestamptz
               AND least({0}.started_at, {0}.ended_at) <= %(until)s::timestamptz)"""
# Only verified evidence can put a subject outside the scope.
SUBJECT_IN_WINDOW = f"""CASE
    WHEN EXISTS ({PROCESSES} AND ({OVERLAPS.format("st")} OR EXISTS (
         SELECT FROM records_citation c JOIN records_log l ON l.id = c.log_id
          WHERE c.statement_id = st.id AND {OVERLAPS.format("l")}))) THEN true
    WHEN {ALL_VERIFIED} AND NOT EXISTS ({PROCESSES} AND st.ended_at IS NULL) THEN false END"""
IN_REPOSITORIES = SQL_MATCH.format(column="{}", patterns="%(repositories)s")
SUBJECT_IN_REPOSITORIES = f"""CASE
    WHEN EXISTS ({PROCESSES} AND {IN_REPOSITORIES.format("a.repository")}) THEN true
    WHEN {ALL_VERIFIED} AND (s.repository <> '' OR s.algorithm NOT IN ('gitCommit', 'sha1')) THEN false END"""
# What the row alone rules out, for a subject that is not `needs_scope_check`.
NEAR_WINDOW = """ended_at BETWEEN %(since)s::timestamptz - interval '1 day'
                              AND %(until)s::timestamptz + interval '1 day'"""
IN_KNOWN_REPOSITORIES = f"listed AND left(repository, {INDEXED_LENGTH}) = ANY(%(known)s::text[])"
ONLY_STATEMENTS = "AND (st.digest = ANY(%(statements)s::text[]) OR st.kind = 'sign-off')"
LOG_IN_REPOSITORIES = IN_REPOSITORIES.format("nullif(l.repository, '')")
LOG = """CASE WHEN {marks.log} && %(ids)s::int[]
              THEN json_build_array(l.digest, l.received_at IS NOT NULL, {marks.log}, {marks.events})
              ELSE json_build_array(l.digest, l.received_at IS NOT NULL, '[]'::json, '[]'::json) END"""
SUBJECT_ROWS = """(
    SELECT id, ended_at, repository, owner, verified, algorithm, value, uncited_components
      FROM records_subject s
     WHERE workspace_id = %(workspace)s AND {wanted} AND (ended_at, id) < (%(at)s::timestamptz, %(pk)s)
     ORDER BY ended_at DESC, id DESC LIMIT %(limit)s)"""
# Subjects outside the scope come back too, so that the limit bounds the work. OFFSET has the scope worked out once.
SUBJECTS = """
SELECT json_agg(json_build_array(id, ended_at, in_scope, repository, owner, value, ARRAY(
           SELECT json_build_array(st.trust = 'verified', {marks.statement}, ARRAY(
                      SELECT {log} FROM records_citation c JOIN records_log l ON l.id = c.log_id
                       WHERE c.statement_id = st.id
                         AND (NOT c.as_subject OR l.digest = page.value AND l.state <> 'missing')))
             FROM records_about a JOIN records_statement st ON st.id = a.statement_id
            WHERE in_scope IS NOT false AND a.subject_id = page.id AND {marks.counts} {statements}),
       CASE WHEN {marks.uncited_has} THEN ARRAY({uncited}) ELSE ARRAY[]::json[] END, NULL)
       ORDER BY ended_at DESC, id DESC)::text
  FROM (SELECT *, {scope} AS in_scope
          FROM (SELECT * FROM ({rows}) ways ORDER BY ended_at DESC, id DESC LIMIT %(limit)s) s OFFSET 0) page
"""
# A redacted copy is left out: its original still hits.
NOT_A_COPY = (
    "NOT EXISTS (SELECT FROM retention_redaction r WHERE (r.workspace_id, r.copy) = (l.workspace_id, l.digest))"
)
# Of the snapshots of one file that list the same clues, the first stands for all. More of them then change no hit.
REST_OF_SESSIONS = f"""
SELECT DISTINCT ON (l.session_id, l.claimed_id, l.format, clues)
       json_build_array(l.digest, true, l.components, l.component_events)
  FROM records_about a JOIN records_statement st ON st.id = a.statement_id AND st.kind = 'process' {{statements}},
       LATERAL ({UNCITED_LOGS}) l,
       LATERAL (SELECT array_agg(id ORDER BY id) FROM unnest(l.components) id WHERE id = ANY(%(ids)s::int[])) x (clues)
 WHERE a.subject_id = page.id AND l.components && %(sightings)s::int[] AND {NOT_A_COPY}
 ORDER BY l.session_id, l.claimed_id, l.format, clues, l.id
"""
LOGS_WITHOUT_SUBJECT = """
SELECT json_agg(entry ORDER BY dated_at DESC, id DESC)::text
  FROM (SELECT id, dated_at,
               json_build_array(id, dated_at, {scope}, repository, owner, NULL, '[]'::json, '[]'::json, {log})
               AS entry
          FROM records_log l
         WHERE workspace_id = %(workspace)s AND NOT cited AND {not_a_copy} AND {has}
           AND {narrowed} AND ({scope}) IS NOT false AND (dated_at, id) < (%(at)s::timestamptz, %(pk)s)
         ORDER BY dated_at DESC, id DESC LIMIT %(limit)s) page
"""
decode = msgspec.json.Decoder(list[Candidate]).decode


def known_repositories(workspace: Workspace, scope: Scope) -> list[str]:
    """Those of the scope that evidence names, each as the index of subjects has it."""
    named = matching(workspace, scope.patterns).filter(in_evidence=True)
    return [name[:INDEXED_LENGTH] for name in named.values_list("name", flat=True)]


class Candidates:
    def __init__(self, workspace: Workspace, query: Query, clues: ComponentMatches, narrowing: Narrowing) -> None:
        self.marks, self.narrowing, scope = SIGNERS if query.selector == SIGNER else COMPONENTS, narrowing, query.scope
        self.filters = bool(scope.since or scope.until), bool(scope.repositories)
        self.values = narrowing.values | {
            "workspace": workspace.pk,
            "ids": sql_array(clues.by_id),
            "sightings": sql_array(clues.sightings),
            "since": scope.since or "-infinity",
            "until": scope.until or "infinity",
            "repositories": as_like(scope.patterns),
        }
        if scope.repositories and narrowing.subjects is None:
            self.values["known"] = ["", *known_repositories(workspace, scope)]
        self.signed = "signers && %(ids)s::int[]"
        if query.selector == SIGNER and narrowing.subjects is None:
            self.signed = self._by_id("records_statement", self.signed)
        self.ways = [way.format(signed=self.signed) for way in self.marks.subject_has]

    def _by_id(self, table: str, condition: str) -> str:
        """The same condition as a list of ids, if few rows meet it.

        PostgreSQL cannot tell that a key or a repository is rare, and would walk every subject to fill a page.
        """
        with connection.cursor() as cursor:
            sql = f"SELECT id FROM {table} WHERE workspace_id = %(workspace)s AND {condition} LIMIT {FEW}"
            cursor.execute(sql, self.values)
            ids = [pk for (pk,) in cursor]
        return f"id = ANY('{sql_array(ids)}'::bigint[])" if len(ids) < FEW else condition

    def _scope(self, window: str, repositories: str) -> str:
        return " AND ".join(itertools.compress((window, repositories), self.filters)) or "true"

    def _page(self, sql: str, after: Position, limit: int, **parts: str) -> list[Candidate]:
        sql = sql.format(marks=self.marks, log=LOG.format(marks=self.marks), **parts)
        with connection.cursor() as cursor:
            values = self.values | {"at": after.at or "infinity", "pk": after.pk, "limit": limit}
            if after.at or self.narrowing != Narrowing():
                cursor.execute(sql, values)
                (page,) = cursor.fetchone()
            else:
                # First pages are asked again and again. The values stay in the text: a rare component needs
                # another plan than a common one.
                (page,) = locks.execute(cursor.mogrify(sql, values).replace("%", "%%")).fetchall()[0]
        return decode(page or "[]")

    @cached_property
    def places(self) -> list[str]:
        """Where subjects are looked for."""
        if self.narrowing.subjects is not None:
            return ["id = ANY(%(subjects)s::bigint[])"]
        if self.narrowing.changed_after is not None:
            return ["listed AND revision > %(revision)s"]
        if not any(self.filters):
            return ["listed"]
        placed = self._by_id("records_subject", IN_KNOWN_REPOSITORIES) if "known" in self.values else ""
        return [f"listed AND {self._scope(NEAR_WINDOW, placed)}", "listed AND needs_scope_check"]

    def subjects(self, after: Position, limit: int) -> list[Candidate]:
        wanted = map(" AND ".join, itertools.product(self.ways, self.places))
        rows = " UNION ".join(SUBJECT_ROWS.format(wanted=conditions) for conditions in wanted)
        statements = "" if self.narrowing.statements is None else ONLY_STATEMENTS
        scope = self._scope(SUBJECT_IN_WINDOW, SUBJECT_IN_REPOSITORIES).format(statements=statements)
        uncited = REST_OF_SESSIONS.format(statements=statements)
        return self._page(SUBJECTS, after, limit, rows=rows, scope=scope, statements=statements, uncited=uncited)

    def uncited_logs(self, after: Position, limit: int) -> list[Candidate]:
        if self.narrowing.logs is not None and not self.narrowing.logs:
            return []
        narrowed = "true" if self.narrowing.logs is None else "id = ANY(%(logs)s::bigint[])"
        scope = self._scope(OVERLAPS.format("l"), LOG_IN_REPOSITORIES)
        has = self.marks.log_has.format(signed=self.signed)
        return self._page(
            LOGS_WITHOUT_SUBJECT, after, limit, has=has, scope=scope, not_a_copy=NOT_A_COPY, narrowed=narrowed
        )
