"""The logs that may have led to a subject though its evidence does not cite them: the rest of its sessions.

Two kinds are left out. A cited snapshot speaks for its file as it stood then, so that file's other snapshots are. So is
a log that began after the work ended, if verified evidence gives it to other work.
"""

from collections.abc import Collection

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from apeportal.db.prepared import execute_on_ids
from apeportal.workspaces.models import Workspace
from evidence.records.models import Log, Statement

# What the snapshots of one file have in common, as in `sessions.recording_key`.
RECORDING = "{0}.session_id, {0}.claimed_id, {0}.format, coalesce({0}.started_at, 'epoch')"
CITED = """records_citation c JOIN records_log l ON l.id = c.log_id WHERE c.statement_id = st.id AND NOT c.as_subject"""
# The uncited logs of statement `st`.
# The minute covers a subagent that made the commit, just after the cited log's last event.
UNCITED_LOGS = f"""
SELECT other.*
  FROM (SELECT l.session_id, greatest(max(l.ended_at), st.ended_at) AS ended_at FROM {CITED} GROUP BY 1) cited
  JOIN records_session session ON session.id = cited.session_id AND session.log_count > 1
  JOIN records_log other ON other.session_id = session.id
 WHERE NOT (other.attested AND coalesce(other.started_at > cited.ended_at + interval '1 minute', false))
   AND ({RECORDING.format("other")}) NOT IN (SELECT {RECORDING.format("l")} FROM {CITED})
"""
# The statements that cite a session of one of these logs, but no snapshot of that log.
STATEMENTS_BESIDE = f"""
WITH changed (session_id, claimed_id, format, started_at, number) AS (
    SELECT {RECORDING.format("l")}, min(l.id)
      FROM records_log l JOIN records_session session ON session.id = l.session_id AND session.log_count > 1
     WHERE l.id = ANY(%(logs)s::bigint[]) GROUP BY 1, 2, 3, 4)
SELECT c.statement_id
  FROM (SELECT session_id, count(*) AS files FROM changed GROUP BY 1) sessions
  JOIN records_log l ON l.session_id = sessions.session_id
  JOIN records_citation c ON c.log_id = l.id AND NOT c.as_subject
  LEFT JOIN changed ON (changed.session_id, changed.claimed_id, changed.format, changed.started_at)
                       = ({RECORDING.format("l")})
 GROUP BY c.statement_id, sessions.session_id, sessions.files HAVING count(DISTINCT changed.number) < sessions.files
"""
# Each statement is looked at once, however many subjects it has, and only rows that change are written.
INDEX_COMPONENTS = f"""
WITH links AS (
    SELECT subject_id, statement_id FROM records_about WHERE subject_id = ANY(%(subjects)s::bigint[])
), shown AS MATERIALIZED (
    SELECT DISTINCT st.id AS statement_id, unnest(uncited.components) AS component
      FROM records_statement st, LATERAL ({UNCITED_LOGS}) uncited
     WHERE st.id = ANY(ARRAY(SELECT DISTINCT statement_id FROM links)) AND st.kind = 'process'
), now AS (
    SELECT subject_id, array_remove(array_agg(DISTINCT component ORDER BY component), NULL) AS components
      FROM links LEFT JOIN shown USING (statement_id) GROUP BY subject_id)
UPDATE records_subject subject SET uncited_components = now.components
  FROM now WHERE subject.id = now.subject_id AND subject.uncited_components <> now.components
"""


def uncited_logs(workspace: Workspace, statements: Collection[Statement]) -> QuerySet[Log]:
    """The uncited logs of each of these statements. Another of the statements may cite one."""
    sql = f"SELECT o.id FROM records_statement st, LATERAL ({UNCITED_LOGS}) o WHERE st.id = ANY(%s::bigint[])"
    return Log.objects.of(workspace).filter(pk__in=RawSQL(sql, [[statement.pk for statement in statements]]))


def statements_beside(logs: Collection[int]) -> set[int]:
    """The ids of the statements whose uncited logs may be among these, or may have been."""
    if not logs:
        return set()
    return {statement_id for (statement_id,) in execute_on_ids(STATEMENTS_BESIDE, logs=logs)}


def index_uncited_components(subjects: Collection[int]) -> None:
    """Keeps in these subjects' rows the components that their uncited logs show."""
    execute_on_ids(INDEX_COMPONENTS, subjects=subjects)
