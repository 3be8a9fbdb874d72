"""Carrying a change through to every subject that it bears on. Call these under the workspace's write lock."""

from collections.abc import Collection

from apeportal import wiring
from apeportal.db.prepared import execute_on_ids
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import RUNTIME_EXECUTION
from evidence.records.placements import place
from evidence.records.uncited import index_uncited_components, statements_beside

# Brings `cited` and `attested` up to date for the logs that these statements cite, and returns those that changed.
MARK_CITED = """
WITH now AS MATERIALIZED (
    SELECT log_id, (SELECT bool_or(s.trust = 'verified')
                      FROM records_citation c JOIN records_statement s ON s.id = c.statement_id AND s.kind = 'process'
                     WHERE c.log_id = own.log_id) AS attested
      FROM records_citation own WHERE statement_id = ANY(%(statements)s::bigint[]) GROUP BY log_id)
UPDATE records_log l SET cited = true, attested = now.attested
  FROM now WHERE l.id = now.log_id AND now.attested IS NOT NULL AND (NOT l.cited OR l.attested <> now.attested)
RETURNING l.id
"""
# A statement bears on its own subjects and, if one of them is a log, on every subject that cites that log.
AFFECTED_SUBJECTS = """
SELECT DISTINCT subject_id FROM records_about WHERE statement_id = ANY(%(statements)s::bigint[] || ARRAY(
    SELECT statement_id FROM records_citation WHERE log_id = ANY(%(logs)s::bigint[] || ARRAY(
        SELECT l.id FROM records_about a JOIN records_subject s ON s.id = a.subject_id
          JOIN records_log l ON l.workspace_id = s.workspace_id AND l.digest = s.value
         WHERE a.statement_id = ANY(%(statements)s::bigint[]) AND a.algorithm = 'sha256'))))
"""
# A verdict also rests on the rest of the subject's sessions, and on the sign-offs of other subjects with its change.
REVISE_RELATED = """
WITH own AS (
    SELECT ARRAY(SELECT DISTINCT statement_id FROM records_about WHERE subject_id = ANY(%(subjects)s::bigint[])) AS ids
), logs AS MATERIALIZED (
    SELECT id, workspace_id, digest FROM records_log WHERE session_id = ANY(ARRAY(
        SELECT session_id FROM records_log WHERE id = ANY(%(logs)s::bigint[] || ARRAY(
            SELECT log_id FROM records_citation
             WHERE statement_id = ANY((SELECT ids FROM own)::bigint[]) AND NOT as_change
             UNION
            SELECT l.id FROM records_subject s
              JOIN records_log l ON l.workspace_id = s.workspace_id AND l.digest = s.value
             WHERE s.id = ANY(%(subjects)s::bigint[]) AND length(s.value) = 64))))
), related AS (
    SELECT statement_id FROM records_citation WHERE log_id = ANY(ARRAY(SELECT id FROM logs))
     UNION
    SELECT same.id FROM records_statement s, LATERAL (
        SELECT id FROM records_statement
         WHERE changes && s.changes AND changes <> '{}' AND workspace_id = s.workspace_id OFFSET 0) same
     WHERE s.id = ANY((SELECT ids FROM own)::bigint[]) AND s.changes <> '{}'
)
UPDATE records_subject SET revision = %(revision)s
 WHERE revision <> %(revision)s AND id = ANY(ARRAY(
    SELECT subject_id FROM records_about
     WHERE statement_id = ANY(ARRAY(SELECT statement_id FROM related))
     UNION
    SELECT (SELECT s.id FROM records_subject s WHERE s.workspace_id = logs.workspace_id AND s.value = logs.digest)
      FROM logs))
"""
# A statement's logs are summed up once, however many subjects it has.
WITH_SUMMED = """
WITH vouching AS MATERIALIZED (
    SELECT links.subjects, links.repositories, s.kind = 'process' AS is_process,
           s.trust <> 'verified' OR s.ended_at IS NULL AS is_doubtful,
           least(s.started_at, s.ended_at, logs.first) AS first, greatest(s.started_at, s.ended_at, logs.last) AS last,
           CASE WHEN s.kind = 'process' THEN s.components || ARRAY(
               SELECT DISTINCT unnest(l.components) FROM records_citation c JOIN records_log l ON l.id = c.log_id
                WHERE c.statement_id = s.id AND (NOT c.as_subject OR c.as_change)) END AS components
      FROM (SELECT statement_id, array_agg(subject_id) AS subjects, array_agg(repository) AS repositories
              FROM records_about WHERE subject_id = ANY(%(subjects)s::bigint[]) GROUP BY 1) links
      JOIN records_statement s ON s.id = links.statement_id,
           LATERAL (SELECT min(least(l.started_at, l.ended_at)) AS first,
                           max(greatest(l.started_at, l.ended_at)) AS last
                      FROM records_citation c JOIN records_log l ON l.id = c.log_id WHERE c.statement_id = s.id) logs
), summed AS (
    SELECT about.subject_id,
           -- No aggregate joins arrays of different lengths, and a row for each component would cost more than this.
           string_to_array(string_agg(nullif(array_to_string(components, ','), ''), ','), ',')::integer[] AS used,
           coalesce(bool_or(is_doubtful) FILTER (WHERE is_process)
                    OR min(about.repository) FILTER (WHERE is_process)
                       <> max(about.repository) FILTER (WHERE is_process)
                    OR max(last) FILTER (WHERE is_process) - min(first) FILTER (WHERE is_process) > interval '1 day',
                    true) AS is_spread
      FROM vouching CROSS JOIN unnest(subjects, repositories) about (subject_id, repository)
     GROUP BY 1)
"""
COLUMNS = """
(algorithm, uri, repository, title, owner, process_type, verified, ended_at, listed, needs_scope_check, components)
"""
SUMS = f"""
(SELECT a.algorithm, a.uri, a.repository, s.title, s.owner, s.process_type,
        s.trust = 'verified' AND s.kind = 'process', coalesce(s.ended_at, s.received_at),
        bool_or(a.is_primary) OVER (), summed.is_spread,
        -- A subject can be a log itself.
        ARRAY(SELECT DISTINCT unnest(summed.used || ARRAY(
            SELECT unnest(l.components) FROM records_log l
             WHERE l.workspace_id = subject.workspace_id AND l.digest = subject.value AND l.cited
               AND EXISTS (SELECT FROM records_citation c JOIN records_statement s ON s.id = c.statement_id
                            WHERE c.log_id = l.id AND c.as_subject AND s.kind = 'process'))) ORDER BY 1)
   FROM records_about a JOIN records_statement s ON s.id = a.statement_id
  WHERE a.subject_id = subject.id
  ORDER BY s.kind = 'process' DESC, s.trust = 'verified' DESC, s.trust = 'revoked' DESC,
           EXISTS (SELECT FROM records_trustedkey k WHERE k.id = ANY(s.valid_signers) AND k.repositories = '{{}}') DESC,
           s.process_type <> '{RUNTIME_EXECUTION}' DESC, lower(s.process_type) = 'code-development' DESC,
           a.is_primary DESC, s.ended_at DESC NULLS LAST, s.id
  LIMIT 1)
"""
# Both fill subjects' rows from their evidence. The first stamps each, and the second writes only those that differ.
SUM_UP = f"""
{WITH_SUMMED} UPDATE records_subject subject SET revision = %(revision)s, {COLUMNS} = {SUMS}
  FROM summed WHERE subject.id = summed.subject_id
"""
MEND = f"""
{WITH_SUMMED} UPDATE records_subject subject SET {COLUMNS} = {SUMS}
  FROM summed WHERE subject.id = summed.subject_id AND {COLUMNS} <> {SUMS}
"""
# Most statements are the process evidence of one commit, which higher packages do not index.
SPECIAL = """
SELECT id FROM records_statement WHERE id = ANY(%(statements)s::bigint[]) AND (kind <> 'process' OR is_range)
"""


def mark_cited(statements: Collection[int]) -> list[int]:
    return [log_id for (log_id,) in execute_on_ids(MARK_CITED, statements=statements)]


def mend_subjects(workspace: Workspace, subjects: Collection[int]) -> None:
    """Sums these subjects up again. Unlike `revise`, it writes only rows that differ, and makes no verdict stale."""
    execute_on_ids(MEND, subjects=subjects)
    index_uncited_components(subjects)
    place(workspace, statements=(), logs=(), subjects=subjects)


def revise(
    workspace: Workspace,
    *,
    statements: Collection[int] = (),
    logs: Collection[int] = (),
    subjects: Collection[int] = (),
) -> None:
    """Sums up again every subject that these changed rows, given by id, bear on, and makes its verdicts stale."""
    revision = workspace.tick()
    changed_logs = list(logs)
    if statements:
        changed_logs += mark_cited(statements)
    beside = statements_beside(changed_logs)
    found = execute_on_ids(AFFECTED_SUBJECTS, statements=[*statements, *beside], logs=logs)
    affected = [*subjects, *(subject_id for (subject_id,) in found)]
    if affected:
        execute_on_ids(SUM_UP, revision=revision, subjects=affected)
        index_uncited_components(affected)
        place(workspace, statements, logs, affected)
    if affected or logs:
        execute_on_ids(REVISE_RELATED, revision=revision, subjects=affected, logs=logs)
    if statements and (special := [pk for (pk,) in execute_on_ids(SPECIAL, statements=statements)]):
        wiring.revise_for_receipts(workspace, special)
        wiring.index_releases(workspace, special)
