"""Subagents' logs that no verified evidence cites. What they show counts as possible for the commits above them."""

from collections.abc import Collection

from django.db import connection

from apeportal.workspaces.models import Workspace
from evidence.impact.candidates import NOT_A_COPY, ONLY_STATEMENTS, Narrowing, sql_array
from evidence.impact.weighing import CitedLog

Children = dict[int, list[CitedLog]]
# UNION ends a walk if logs name each other as parents.
CHILDREN = """
WITH RECURSIVE up (child, id, parent_id) AS (
    SELECT id, id, parent_id FROM records_log l
     WHERE workspace_id = %(workspace)s AND parent_id <> '' AND NOT attested AND components && %(sightings)s::int[]
       AND {not_a_copy} AND {among}
    UNION SELECT up.child, l.id, l.parent_id FROM up JOIN records_log l
       ON l.workspace_id = %(workspace)s AND l.claimed_id <> '' AND l.claimed_id = up.parent_id
)
SELECT DISTINCT a.subject_id, l.digest, l.components, l.component_events
  FROM up JOIN records_log l ON l.id = up.child AND up.id <> up.child
  JOIN records_citation c ON c.log_id = up.id AND NOT c.as_subject
  JOIN records_statement st ON st.id = c.statement_id AND st.kind = 'process' {statements}
  JOIN records_about a ON a.statement_id = st.id AND a.lists
 ORDER BY 1, 2
"""
BELOW_SUBJECTS = """id = ANY(ARRAY(
    WITH RECURSIVE down (id, claimed_id) AS (
        SELECT l.id, l.claimed_id FROM records_about a JOIN records_citation c ON c.statement_id = a.statement_id
          JOIN records_log l ON l.id = c.log_id WHERE a.subject_id = ANY(%(subjects)s::bigint[])
        UNION SELECT l.id, l.claimed_id FROM down JOIN records_log l
           ON l.workspace_id = %(workspace)s AND l.parent_id <> '' AND l.parent_id = down.claimed_id
    ) SELECT id FROM down))"""


def unattested_children(workspace: Workspace, sightings: Collection[int], narrowing: Narrowing) -> Children:
    """By subject id, such logs below its sessions that list one of these components."""
    sql = CHILDREN.format(
        not_a_copy=NOT_A_COPY,
        among="true" if narrowing.subjects is None else BELOW_SUBJECTS,
        statements="" if narrowing.statements is None else ONLY_STATEMENTS,
    )
    found: Children = {}
    with connection.cursor() as cursor:
        cursor.execute(sql, narrowing.values | {"workspace": workspace.pk, "sightings": sql_array(sightings)})
        for subject, digest, components, events in cursor:
            found.setdefault(subject, []).append(CitedLog(digest, True, components, events))
    return found
