"""The SQL that finds the candidates for a search's hits: newest first, a page at a time.

Each candidate comes back as one JSON value: decoding that costs a fraction of what rows of arrays do.

In every query, `s` is a subject, `st` a statement, `l` a log, `a` a link from a statement to a subject and `c` a
citation. Whatever a person typed is passed as a `%(parameter)s`, and never written into the text.
"""

import itertools
from collections.abc import Collection
from functools import cached_property
from typing import Any

import msgspec
from django.db import connection

from apeportal.db import prepared
from apeportal.db.streams import streamed
from apeportal.workspaces.models import Workspace
from evidence.formats.components import UNREAD_LOCK_FILE, Use
from evidence.formats.patterns import SQL_MATCH, as_like
from evidence.impact.search.candidates import Candidate, Candidates, Narrowing, Position
from evidence.impact.search.id_lookups import BY_COMPONENT, WITH_LOCKED_PACKAGES, by_signer
from evidence.impact.search.matches import ComponentMatches
from evidence.impact.search.query import SIGNER, Query, Scope
from evidence.records.models import INDEXED_LENGTH
from evidence.records.repositories import matching
from evidence.records.uncited import RECORDING, UNCITED_LOGS

# Fewer rows than this are named to PostgreSQL by their ids.
FEW = 10_000

# A redacted copy is left out: its original still hits.
NOT_A_COPY = (
    "NOT EXISTS (SELECT FROM retention_redaction r WHERE (r.workspace_id, r.copy) = (l.workspace_id, l.digest))"
)


decode_candidate = msgspec.json.Decoder(Candidate).decode


def _array(values: Collection[Any] | None) -> str:
    return "{" + ",".join(map(str, values or ())) + "}"


def _overlaps_window(row: str) -> str:
    return f"""(greatest({row}.started_at, {row}.ended_at) >= %(since)s::timestamptz
                AND least({row}.started_at, {row}.ended_at) <= %(until)s::timestamptz)"""


def _in_repositories(column: str) -> str:
    return SQL_MATCH.format(column=column, patterns="%(repositories)s")


def known_repositories(workspace: Workspace, scope: Scope) -> list[str]:
    """The scope's repositories that evidence names, each cut to the length that the index of subjects has."""
    named = matching(workspace, scope.patterns).filter(in_evidence=True)
    return [name[:INDEXED_LENGTH] for name in named.values_list("name", flat=True)]


class CandidateFinder:
    """Writes and runs the two queries of one search: `subjects` and `logs_without_subject`."""

    def __init__(
        self, workspace: Workspace, query: Query, matched: ComponentMatches, narrowing: Narrowing, also: Collection[int]
    ) -> None:
        """`also` has the ids of subjects that are candidates whatever they list."""
        self.also = also
        scope = query.scope
        self.narrowing = narrowing
        self.has_window = bool(scope.since or scope.until)
        self.has_repositories = bool(scope.repositories)
        self.parameters: dict[str, Any] = {
            "workspace": workspace.pk,
            "ids": _array(matched.by_id),
            "ids_that_hit": _array(matched.ids_that_hit),
            "since": scope.since or "-infinity",
            "until": scope.until or "infinity",
            "repositories": as_like(scope.patterns),
            "subjects": _array(narrowing.subjects),
            "also": _array(also),
            "logs": _array(narrowing.logs),
            "statements": _array(narrowing.statements),
            "revision": narrowing.changed_after,
        }
        if scope.repositories and narrowing.subjects is None:
            self.parameters["known_repositories"] = ["", *known_repositories(workspace, scope)]
        self.lookup = BY_COMPONENT
        if any(match.row.use == Use.LOCKED or match.row.name == UNREAD_LOCK_FILE for match in matched.by_id.values()):
            self.lookup = BY_COMPONENT._replace(statement_ids=WITH_LOCKED_PACKAGES)
        if query.selector == SIGNER:
            is_signed = "signers && %(ids)s::int[]"
            if narrowing.subjects is None:
                is_signed = self._as_ids_if_rare("records_statement", is_signed)
            self.lookup = by_signer(is_signed)

    def subjects(self, after: Position, limit: int) -> Candidates:
        return self._fetch(self._subjects_sql, after, limit)

    def logs_without_subject(self, after: Position, limit: int) -> Candidates:
        if self.narrowing.logs is None or self.narrowing.logs:
            yield from self._fetch(self._logs_sql, after, limit)

    def _fetch(self, sql: str, after: Position, limit: int) -> Candidates:
        """Run no other query before it has ended."""
        with connection.cursor() as cursor:
            query = cursor.mogrify(
                sql, self.parameters | {"at": after.at or "infinity", "pk": after.pk, "limit": limit}
            )
        # First pages are asked again and again, so they are prepared. The values stay in the text: a rare component
        # needs another plan than a common one.
        is_first = not after.at and self.narrowing == Narrowing()
        for (text,) in prepared.execute(query.replace("%", "%%")).fetchall() if is_first else streamed(query):
            yield decode_candidate(text)

    @cached_property
    def _subjects_sql(self) -> str:
        """Subjects outside the scope come back too, so that the limit bounds the work."""
        # OFFSET 0 has PostgreSQL work `in_scope` out once for each subject.
        return f"""
            SELECT json_build_array(id, ended_at, in_scope, repository, owner, value, ARRAY({self._statements()}),
                                    CASE WHEN {self.lookup.uncited_condition}
                                         THEN ARRAY({self._uncited_logs()}) ELSE ARRAY[]::json[] END,
                                    NULL)::text
              FROM (SELECT *, {self._subject_in_scope()} AS in_scope
                      FROM (SELECT * FROM ({self._newest_subjects()}) found
                             ORDER BY ended_at DESC, id DESC LIMIT %(limit)s) s
                     ORDER BY ended_at DESC, id DESC OFFSET 0) page
             ORDER BY ended_at DESC, id DESC"""

    @cached_property
    def _logs_sql(self) -> str:
        in_scope = self._within_scope(_overlaps_window("l"), _in_repositories("nullif(l.repository, '')"))
        is_wanted = self._shows_more() if self.narrowing.logs is None else "id = ANY(%(logs)s::bigint[])"
        return f"""
            SELECT json_build_array(id, dated_at, {in_scope}, repository, owner, NULL,
                                    '[]'::json, '[]'::json, {self._log()})::text
              FROM records_log l
             WHERE workspace_id = %(workspace)s AND NOT cited AND {NOT_A_COPY}
               AND {self.lookup.log_condition} AND {is_wanted} AND ({in_scope}) IS NOT false
               AND (dated_at, id) < (%(at)s::timestamptz, %(pk)s)
             ORDER BY dated_at DESC, id DESC LIMIT %(limit)s"""

    def _shows_more(self) -> str:
        """Whether the log `l` matches more than each snapshot of it that already makes a subject a hit.

        A session is uploaded once more when it ends, after its last commit.
        """
        if self.lookup.log_ids != BY_COMPONENT.log_ids:
            return "true"
        return f"""NOT EXISTS (
            SELECT FROM records_log twin
              JOIN records_citation c ON c.log_id = twin.id AND NOT c.as_subject
              JOIN records_statement st ON st.id = c.statement_id AND st.kind = 'process' AND st.trust = 'verified'
              JOIN records_about a ON a.statement_id = st.id
             WHERE ({RECORDING.format("twin")}) = ({RECORDING.format("l")})
               AND twin.components @> ARRAY(SELECT unnest(l.components) INTERSECT SELECT unnest(%(ids)s::int[]))
               AND {self._within_scope(_overlaps_window("twin"), _in_repositories("a.repository"))})"""

    def _newest_subjects(self) -> str:
        """A page of subjects for each way in which an index can find them."""
        ways = list(itertools.product(self.lookup.subject_conditions, self._subjects_to_try()))
        if self.also:
            is_narrowed = self.narrowing.subjects is not None or self.narrowing.changed_after is not None
            ways.append(("id = ANY(%(also)s::bigint[])", self._subjects_to_try()[0] if is_narrowed else "listed"))
        queries = [
            f"""(SELECT id, ended_at, repository, owner, verified, algorithm, value, uncited_components
                   FROM records_subject s
                  WHERE workspace_id = %(workspace)s AND {has_ids} AND {is_wanted}
                    AND (ended_at, id) < (%(at)s::timestamptz, %(pk)s)
                  ORDER BY ended_at DESC, id DESC LIMIT %(limit)s)"""
            for has_ids, is_wanted in ways
        ]
        return " UNION ".join(queries)

    def _subjects_to_try(self) -> list[str]:
        """Conditions on a subject's own row. One that meets none is outside the narrowing or the scope."""
        if self.narrowing.subjects is not None:
            return ["id = ANY(%(subjects)s::bigint[])"]
        if self.narrowing.changed_after is not None:
            return ["listed AND revision > %(revision)s"]
        if not (self.has_window or self.has_repositories):
            return ["listed"]
        near_window = """ended_at BETWEEN %(since)s::timestamptz - interval '1 day'
                                      AND %(until)s::timestamptz + interval '1 day'"""
        in_repositories = f"listed AND left(repository, {INDEXED_LENGTH}) = ANY(%(known_repositories)s::text[])"
        if self.has_repositories:
            in_repositories = self._as_ids_if_rare("records_subject", in_repositories)
        return [f"listed AND {self._within_scope(near_window, in_repositories)}", "listed AND needs_scope_check"]

    def _subject_in_scope(self) -> str:
        """True, false, or null if it cannot be told. Only verified evidence can put a subject outside the scope."""
        processes = f"""
            SELECT FROM records_about a JOIN records_statement st ON st.id = a.statement_id
             WHERE a.subject_id = s.id AND st.kind = 'process' {self._and_statement_counts()}"""
        all_verified = f"s.verified AND NOT EXISTS ({processes} AND st.trust <> 'verified')"
        cited_logs_in_window = f"""
            SELECT FROM records_citation c JOIN records_log l ON l.id = c.log_id
             WHERE c.statement_id = st.id AND {_overlaps_window("l")}"""
        in_window = f"""
            CASE WHEN EXISTS ({processes} AND ({_overlaps_window("st")} OR EXISTS ({cited_logs_in_window}))) THEN true
                 WHEN {all_verified} AND NOT EXISTS ({processes} AND st.ended_at IS NULL) THEN false END"""
        in_repositories = f"""
            CASE WHEN EXISTS ({processes} AND {_in_repositories("a.repository")}) THEN true
                 WHEN {all_verified} AND (s.repository <> '' OR s.algorithm NOT IN ('gitCommit', 'sha1'))
                 THEN false END"""
        return self._within_scope(in_window, in_repositories)

    def _statements(self) -> str:
        """A `CandidateStatement` for each statement about the subject `page`."""
        return f"""
            SELECT json_build_array(st.trust = 'verified', {self.lookup.statement_ids}, ARRAY(
                       SELECT {self._log()} FROM records_citation c JOIN records_log l ON l.id = c.log_id
                        WHERE c.statement_id = st.id
                          AND (NOT c.as_subject OR l.digest = page.value AND l.state <> 'missing')))
              FROM records_about a JOIN records_statement st ON st.id = a.statement_id
             WHERE in_scope IS NOT false AND a.subject_id = page.id
               AND {self.lookup.statement_condition} {self._and_statement_counts()}"""

    def _log(self) -> str:
        """The log `l` as a `CandidateLog`. Its ids are left out if none of them matches."""
        ids = self.lookup.log_ids
        return f"""
            CASE WHEN {ids} && %(ids)s::int[]
                 THEN json_build_array(l.digest, l.received_at IS NOT NULL, {ids}, {self.lookup.log_events},
                                       l.session_id)
                 ELSE json_build_array(l.digest, l.received_at IS NOT NULL, '[]'::json, '[]'::json) END"""

    def _uncited_logs(self) -> str:
        """A `CandidateLog` for each matching log of the subject's sessions that its evidence does not cite.

        Of the snapshots of one file that match alike, the first stands for all. More of them then change no hit.
        """
        return f"""
            SELECT DISTINCT ON (l.session_id, l.claimed_id, l.format, matching_ids)
                   json_build_array(l.digest, true, l.components, l.component_events)
              FROM records_about a
              JOIN records_statement st ON st.id = a.statement_id AND st.kind = 'process'
                   {self._and_statement_counts()},
                   LATERAL ({UNCITED_LOGS}) l,
                   LATERAL (SELECT array_agg(id ORDER BY id) FROM unnest(l.components) id
                             WHERE id = ANY(%(ids)s::int[])) x (matching_ids)
             WHERE a.subject_id = page.id AND l.components && %(ids_that_hit)s::int[] AND {NOT_A_COPY}
             ORDER BY l.session_id, l.claimed_id, l.format, matching_ids, l.id"""

    def _and_statement_counts(self) -> str:
        if self.narrowing.statements is None:
            return ""
        return "AND (st.digest = ANY(%(statements)s::text[]) OR st.kind = 'sign-off')"

    def _within_scope(self, in_window: str, in_repositories: str) -> str:
        """Joins those of the two conditions that the query asks for."""
        conditions = []
        if self.has_window:
            conditions.append(in_window)
        if self.has_repositories:
            conditions.append(in_repositories)
        return " AND ".join(conditions) or "true"

    def _as_ids_if_rare(self, table: str, condition: str) -> str:
        """The same condition as a list of ids, if few rows meet it.

        PostgreSQL cannot tell that a key or a repository is rare, and would walk every subject to fill a page.
        """
        with connection.cursor() as cursor:
            sql = f"SELECT id FROM {table} WHERE workspace_id = %(workspace)s AND {condition} LIMIT {FEW}"
            cursor.execute(f"SELECT ARRAY({sql})", self.parameters)
            (ids,) = cursor.fetchone()
        return f"id = ANY('{_array(ids)}'::bigint[])" if len(ids) < FEW else condition
