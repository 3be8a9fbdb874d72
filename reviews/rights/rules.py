"""For each table, the rows that someone who is limited to certain repositories sees.

A condition is SQL about the row `it`. In it, `seen_TABLE` is the visible rows of a table, and a table's own name is
all its rows. `{likes}`, `{repositories}`, `{components}` and `{workspace}` are `sight`'s to fill in.

A table that is not listed here concerns the whole workspace. A query that names it is refused.
"""

from dataclasses import dataclass, field

from evidence.formats.patterns import SQL_AS_LIKE, SQL_MATCH


@dataclass(frozen=True)
class Rule:
    condition: str
    # By column, what is seen in place of a value that would tell of other repositories.
    columns: dict[str, str] = field(default_factory=dict)


ALL = Rule("true")
NONE = Rule("false")


def _covered(name: str) -> str:
    """Also right for a pattern: a `*` in it is covered only by a `*` of the limit."""
    return SQL_MATCH.format(column=name, patterns="{likes}")


def _covered_if_named(name: str) -> str:
    return f"({name} = '' OR {_covered(name)})"


def _all_covered(patterns: str) -> str:
    return f"NOT EXISTS (SELECT FROM unnest({patterns}) pattern WHERE NOT {_covered('pattern')})"


def _bears_on_limit(pattern: str) -> str:
    matched = SQL_MATCH.format(column="name", patterns=f"ARRAY[{SQL_AS_LIKE.format(pattern=pattern)}]")
    return f"({_covered(pattern)} OR EXISTS (SELECT FROM seen_records_repository WHERE {matched}))"


def _sees(table: str, value: str, column: str = "id") -> str:
    """OFFSET keeps this a test of each row, so that a query has the plan that it has for anyone else."""
    here = "" if column.endswith("id") else "AND seen.workspace_id = {workspace}"
    return f"EXISTS (SELECT FROM seen_{table} seen WHERE seen.{column} = {value} {here} OFFSET 0)"


def _log(column: str = "it.log_id") -> str:
    return _sees("records_log", column)


def _log_named(digest: str) -> str:
    return _sees("records_log", digest, "digest")


def _subject(column: str = "it.subject_id") -> str:
    return _sees("records_subjectplacement", column, "subject_id")


def _subject_named(value: str) -> str:
    return _sees("records_subject", value, "value")


def _statement(column: str = "it.statement_id") -> str:
    return _sees("records_statement", column)


def _every(rows: str, condition: str) -> str:
    return f"NOT EXISTS (SELECT FROM {rows} each_one (value) WHERE NOT {condition})"


def _if_seen(table: str, column: str) -> dict[str, str]:
    """An optional link is empty where it leads to a hidden row."""
    return {column: f"CASE WHEN {_sees(table, f'it.{column}')} THEN it.{column} END"}


def _follows(table: str, column: str) -> Rule:
    return Rule(_sees(table, f"it.{column}"))


OF_LOG = Rule(_log())
OF_SUBJECT = Rule(_subject())
OF_REVIEW = _follows("gate_review", "review_id")
OF_HISTORY = _follows("releases_history", "history_id")
OF_EXECUTION = _follows("runtime_execution", "execution_id")
OF_JOB = _follows("jobs_job", "job_id")
IN_REPOSITORY = Rule(_covered("it.repository"))
SUBJECT_IN_REPOSITORY = Rule(f"{_subject()} AND {_covered_if_named('it.repository')}")

# What is in several repositories needs them all. These are joins, so that a short list can start from the index.
# Without the test for none, PostgreSQL would expect almost no row to pass.
PLACED = Rule("it.repository_id = ANY({repositories}) AND (it.others = '{}' OR it.others <@ {repositories})")
IN_SESSIONS = "IN (SELECT session_id FROM seen_records_sessionplacement)"

# Process evidence names every subject that it is about, so it needs them all. Histories, builds and deployments go
# by their repository.
STATEMENT = f"""
(SELECT every({_covered_if_named("about.repository")} AND {_subject("about.subject_id")})
   FROM records_about about WHERE about.statement_id = it.id)
OR it.kind = 'other' AND EXISTS (
    SELECT FROM seen_releases_part WHERE statement_id = it.id
    UNION ALL SELECT FROM seen_releases_build WHERE statement_id = it.id
    UNION ALL SELECT FROM seen_releases_deployment WHERE statement_id = it.id OFFSET 0)
"""

KEYS_PATTERNS = f"SELECT own FROM unnest(it.repositories) own WHERE {_bears_on_limit('own')}"

MATCH = f"""
CASE WHEN it.subject_id IS NOT NULL THEN {_subject()} WHEN it.log_id IS NOT NULL THEN {_log()}
     ELSE {_sees("runtime_execution", "it.execution_id")} END
"""
MATCHES_SEEN = "(SELECT count(*)::integer FROM seen_impact_match m WHERE m.search_id = it.id AND m.status = '{}')"
INCIDENT = f"""
CASE WHEN it.closed_at IS NULL THEN {_sees("impact_match", "it.search_id", "search_id")}
     ELSE {_sees("impact_match", "it.id", "incident_id")} END
"""
SAVED_SEARCH = f"""
{_sees("impact_incident", "it.id", "search_id")}
OR NOT it.query ? 'repository' AND {_sees("impact_match", "it.id", "search_id")}
"""

# A period with no repository covers them all.
HOLD = f"""
(it.repositories <> ARRAY[]::text[] OR it.first_day IS NULL AND it.last_day IS NULL)
AND {_all_covered("it.repositories")} AND {_every("unnest(it.logs)", _log_named("each_one.value"))}
AND {_every("unnest(it.subjects)", _subject_named("each_one.value"))}
"""

TARGET_ID = "CASE WHEN it.target ~ '^[0-9]+$' THEN it.target::numeric::bigint END"
LOGS_IN_ENTRY = "jsonb_array_elements_text(it.details -> 'logs')"
SUBJECTS_IN_ENTRY = "jsonb_array_elements_text(it.details -> 'subjects')"
TRAIL_ENTRY = f"""
CASE WHEN it.action = 'review.derive'
          THEN {_subject_named("it.target")} AND {_subject_named("it.details ->> 'approved'")}
     WHEN it.action LIKE 'review.%' THEN {_sees("gate_review", TARGET_ID)}
     WHEN it.action LIKE 'log.%' AND it.target <> '' THEN {_log_named("it.target")}
     WHEN it.action LIKE 'log.%' AND it.details ? 'logs' THEN {_every(LOGS_IN_ENTRY, _log_named("each_one.value"))}
     WHEN it.action = 'evidence.upload' THEN {_sees("records_envelope", "it.target", "digest")}
     WHEN it.action = 'verdict.export'
          THEN {_subject_named("it.target")} AND {_covered_if_named("(it.details ->> 'repository')")}
     WHEN it.action = 'release.export' THEN {_covered("(it.details ->> 'repository')")}
     WHEN it.action = 'incident.triage' THEN {_every(SUBJECTS_IN_ENTRY, _subject_named("each_one.value"))}
     WHEN it.action LIKE 'hold.%' THEN {_sees("retention_hold", TARGET_ID)}
     WHEN it.action LIKE 'export.%' THEN {_sees("reports_export", TARGET_ID)}
     ELSE false END
"""

RULES = {
    # People and settings that name no repository, and notes, which are reached only through what they belong to.
    "accounts_membership": ALL,
    "accounts_token": ALL,
    "semantic_prosepolicy": ALL,
    "semantic_ruleeffect": ALL,
    "gate_sweep": ALL,
    "impact_advisory": ALL,
    "records_trustedroot": ALL,
    "retention_note": ALL,
    # What other pages show in passing, and is about the whole workspace.
    "impact_difference": NONE,
    "impact_feed": NONE,
    "impact_snapshot": NONE,
    "reports_schedule": NONE,
    "retention_residue": NONE,
    "runtime_adapter": NONE,
    "runtime_replay": NONE,
    "sync_connection": NONE,
    "sync_drift": NONE,
    "sync_publication": NONE,
    # Records
    "records_repository": Rule("it.id = ANY({repositories})"),
    "records_sessionplacement": PLACED,
    "records_subjectplacement": PLACED,
    "records_session": Rule(f"it.id {IN_SESSIONS}"),
    "records_log": Rule(f"it.session_id {IN_SESSIONS}", _if_seen("records_statement", "deletion_id")),
    "records_subject": Rule("it.id IN (SELECT subject_id FROM seen_records_subjectplacement)"),
    "records_statement": Rule(STATEMENT),
    "records_envelope": Rule(_statement()),
    "records_about": Rule(f"{_subject()} AND {_statement()}"),
    "records_citation": Rule(f"{_log()} AND {_statement()}"),
    "records_caption": OF_LOG,
    "records_working": OF_LOG,
    "records_component": Rule("it.id = ANY({components})"),
    "records_trustedkey": Rule(
        f"it.repositories = ARRAY[]::text[] OR EXISTS ({KEYS_PATTERNS})", {"repositories": f"ARRAY({KEYS_PATTERNS})"}
    ),
    "attribution_share": OF_SUBJECT,
    "runtime_execution": Rule(
        _log(),
        {"replay_id": "NULL::bigint"}
        | _if_seen("records_envelope", "envelope_id")
        | {"parent_id": f"(SELECT id FROM runtime_execution p WHERE p.id = it.parent_id AND {_log('p.log_id')})"},
    ),
    "runtime_allowance": Rule(_bears_on_limit("it.repository")),
    "runtime_delivery": OF_EXECUTION,
    # Releases
    "releases_history": IN_REPOSITORY,
    "releases_part": OF_HISTORY,
    "releases_commit": OF_HISTORY,
    "releases_reach": OF_HISTORY,
    "releases_tag": OF_HISTORY,
    "releases_rewrite": Rule(_statement()),
    "releases_build": IN_REPOSITORY,
    "releases_deployment": IN_REPOSITORY,
    # Searches and incidents. An incident is seen where it has a hit, without its record and conclusion.
    "impact_activity": OF_EXECUTION,
    "impact_label": ALL,
    "impact_match": Rule(MATCH, {"logs": f"ARRAY(SELECT own FROM unnest(it.logs) own WHERE {_log_named('own')})"}),
    "impact_savedsearch": Rule(
        SAVED_SEARCH,
        {
            "affected": MATCHES_SEEN.format("affected"),
            "possible": MATCHES_SEEN.format("possible"),
            "freezing_id": "NULL::bigint",
        },
    ),
    "impact_incident": Rule(
        INCIDENT,
        dict.fromkeys(("record_id", "conclusion_note_id", "secrets_job_id"), "NULL::bigint")
        | {"plain_conclusion": "''::text"},
    ),
    "impact_triage": OF_SUBJECT,
    "impact_textsearch": OF_JOB,
    "impact_texthit": Rule(f"{_log()} AND {_sees('impact_textsearch', 'it.search_id')}"),
    "exposure_fix": Rule(_sees("releases_commit", "it.commit", "value")),
    # The gate and the desk
    "semantic_screening": OF_LOG,
    "semantic_finding": OF_LOG,
    "semantic_assessment": Rule(_log(), _if_seen("records_envelope", "envelope_id")),
    "semantic_mandatorydocument": Rule(_covered_if_named("it.repository")),
    "gate_verdict": SUBJECT_IN_REPOSITORY,
    "gate_review": SUBJECT_IN_REPOSITORY,
    "gate_signoff": OF_REVIEW,
    "gate_emergencyexception": OF_REVIEW,
    "gate_inquiry": IN_REPOSITORY,
    "desk_comment": OF_REVIEW,
    # Retention and reports
    "retention_hold": Rule(HOLD),
    "retention_rule": Rule(f"it.repository = '' OR {_bears_on_limit('it.repository')}", {"preview_id": "NULL::bigint"}),
    "retention_deletion": Rule(_log(), {"erasure_id": "NULL::bigint"} | _if_seen("records_envelope", "record_id")),
    "retention_redaction": Rule(_log_named("it.copy")),
    "retention_restriction": Rule(_log(), {"erasure_id": "NULL::bigint"}),
    "retention_inventory": OF_LOG,
    "reports_system": Rule(f"it.repositories <> ARRAY[]::text[] AND {_all_covered('it.repositories')}"),
    "reports_export": OF_JOB,
    "reports_exportedlogs": _follows("reports_export", "export_id"),
    # The platform. A job is seen by whoever sees all that it did.
    "jobs_job": Rule(f"it.repositories IS NOT NULL AND {_all_covered('it.repositories')}"),
    "jobs_jobfile": OF_JOB,
    "jobs_part": ALL,
    "trail_entry": Rule(TRAIL_ENTRY),
}
