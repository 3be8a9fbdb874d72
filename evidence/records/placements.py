"""Which repositories a session or a subject is in, as people's rights go by it.

Only process evidence ties one to a repository, and only if its key counts there. A log's own word does not. Evidence
that has been revoked still adds its repository, so that revoking a key shows nobody more, but it is not enough alone.
"""

from collections.abc import Collection

from django.db.models import Q

from apeportal.db.prepared import execute_on_ids
from apeportal.db.sight import whole
from apeportal.workspaces.models import Workspace
from evidence.formats.patterns import SQL_AS_LIKE, SQL_MATCH
from evidence.formats.statements import RUNTIME_EXECUTION
from evidence.records.models import Repository, SessionPlacement, SubjectPlacement
from evidence.records.repositories import matching

KEYS_PATTERNS = f"ARRAY(SELECT {SQL_AS_LIKE.format(pattern='pattern')} FROM unnest(k.repositories) pattern)"
# Each repository that the statements in `links` name with a key that counts there, and whether it still vouches.
NAMED = f"""
named AS MATERIALIZED (
    SELECT st.id AS statement_id, a.repository AS name, st.process_type = '{RUNTIME_EXECUTION}' AS is_reported,
           k.id = ANY(st.valid_signers) AS is_verified,
           (SELECT id FROM records_repository WHERE workspace_id = st.workspace_id
               AND identity = encode(sha256(convert_to(a.repository, 'UTF8')), 'hex') COLLATE "C") AS repository_id
      FROM records_statement st,
           LATERAL (SELECT DISTINCT repository FROM records_about WHERE statement_id = st.id AND repository <> '') a,
           records_trustedkey k
     WHERE st.id = ANY(ARRAY(SELECT DISTINCT statement_id FROM links)) AND st.kind = 'process'
       AND st.trust <> 'unverified' AND k.id = ANY(st.signers)
       AND (k.repositories = '{{}}' OR {SQL_MATCH.format(column="a.repository", patterns=KEYS_PATTERNS)}))
"""
# Stores what `ties` gives the ids in `changed`. Only rows that differ are written.
STORE = """
placed AS (
    SELECT id, array_agg(DISTINCT repository_id ORDER BY repository_id) AS ids
      FROM ties GROUP BY id HAVING bool_or(is_verified) AND every(repository_id IS NOT NULL)
), unplaced AS (
    DELETE FROM records_{thing}placement
     WHERE {thing}_id = ANY(ARRAY(SELECT id FROM changed EXCEPT SELECT id FROM placed)))
INSERT INTO records_{thing}placement AS old (workspace_id, {thing}_id, repository_id, others)
SELECT %(workspace)s, id, ids[1], ids[2:] FROM placed
    ON CONFLICT ({thing}_id) DO UPDATE SET repository_id = excluded.repository_id, others = excluded.others
 WHERE (old.repository_id, old.others) <> (excluded.repository_id, excluded.others)
"""
CHANGED_SESSIONS = """
SELECT DISTINCT session_id AS id FROM records_log WHERE id = ANY(%(logs)s::bigint[] || ARRAY(
    SELECT log_id FROM records_citation WHERE statement_id = ANY(%(statements)s::bigint[])))
"""
PLACE_SESSIONS = f"""
WITH changed AS MATERIALIZED ({CHANGED_SESSIONS}), links AS MATERIALIZED (
    SELECT DISTINCT l.session_id AS id, c.statement_id
      FROM records_log l, LATERAL (SELECT statement_id FROM records_citation WHERE log_id = l.id OFFSET 0) c
     WHERE l.session_id = ANY(ARRAY(SELECT id FROM changed))
), {NAMED}, ties AS (SELECT id, repository_id, is_verified FROM links JOIN named USING (statement_id)),
{STORE.format(thing="session")}
"""
# A subject that is a log is also where its session is. A runtime can report any commit, so what it says counts only
# for one that no collector has attested.
PLACE_SUBJECTS = f"""
WITH changed AS MATERIALIZED (
    SELECT id, value FROM records_subject WHERE id = ANY(%(subjects)s::bigint[] || ARRAY(
        SELECT (SELECT id FROM records_subject WHERE workspace_id = l.workspace_id AND value = l.digest)
          FROM records_log l WHERE l.session_id = ANY(ARRAY({CHANGED_SESSIONS}))))
), links AS MATERIALIZED (
    SELECT subject_id AS id, statement_id, repository AS name FROM records_about
     WHERE subject_id = ANY(ARRAY(SELECT id FROM changed))
), {NAMED}, ties AS (
    SELECT id, repository_id, is_verified
      FROM (SELECT *, every(is_reported) OVER (PARTITION BY id) AS is_only_reported
              FROM links JOIN named USING (statement_id, name)) stated
     WHERE is_only_reported OR NOT is_reported
     UNION ALL
    SELECT changed.id, unnest(place.ids), true FROM changed, LATERAL (
        SELECT repository_id || others AS ids FROM records_sessionplacement
         WHERE session_id = (SELECT session_id FROM records_log
                              WHERE workspace_id = %(workspace)s AND digest = changed.value) OFFSET 0) place
     WHERE length(changed.value) = 64
), {STORE.format(thing="subject")}
"""


def place(workspace: Workspace, statements: Collection[int], logs: Collection[int], subjects: Collection[int]) -> None:
    """Places again these subjects, and the sessions of these logs and statements. Call it under the write lock."""
    execute_on_ids(PLACE_SESSIONS, workspace=workspace.pk, statements=statements, logs=logs)
    if subjects:
        execute_on_ids(PLACE_SUBJECTS, workspace=workspace.pk, statements=statements, logs=logs, subjects=subjects)


def repositories_of(workspace: Workspace, subject: int) -> list[str]:
    """The names of the repositories of the subject with this id."""
    placement = SubjectPlacement.objects.of(workspace).filter(subject=subject).first()
    ids = [placement.repository_id, *placement.others] if placement else []
    return list(Repository.objects.of(workspace).filter(pk__in=ids).values_list("name", flat=True))


@whole()
def count_spanning(workspace: Workspace, limit: Collection[str]) -> int:
    """How many sessions are in a repository of this limit, and hidden since they are also in another."""
    ids = list(matching(workspace, limit).values_list("pk", flat=True))
    several = SessionPlacement.objects.of(workspace).exclude(others=[])
    touching = several.filter(Q(repository__in=ids) | Q(others__overlap=ids))
    return touching.exclude(repository__in=ids, others__contained_by=ids).count()
