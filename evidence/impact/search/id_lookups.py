"""Where the ids that a search wants are stored, in SQL with the aliases that `sql` describes."""

from typing import NamedTuple


class IdLookup(NamedTuple):
    """The SQL in which a search by component differs from one by signing key: where the wanted ids are stored."""

    # A subject is a candidate if it meets any. Each is a query of its own, since no index serves an OR of them.
    subject_conditions: tuple[str, ...]
    # Whether a log that no evidence cites is a candidate.
    log_condition: str
    # Which of a candidate's statements are read.
    statement_condition: str
    # Whether to read the logs of a candidate's sessions that its evidence does not cite.
    uncited_condition: str
    statement_ids: str
    log_ids: str
    # For each of `log_ids`, the first event that shows it.
    log_events: str


BY_COMPONENT = IdLookup(
    subject_conditions=(
        "s.components && %(ids_that_hit)s::int[]",
        "s.uncited_components <> '{}' AND s.uncited_components && %(ids_that_hit)s::int[]",
    ),
    log_condition="l.components && %(ids_that_hit)s::int[]",
    statement_condition="st.kind = 'process'",
    uncited_condition="page.uncited_components && %(ids_that_hit)s::int[]",
    statement_ids="st.components",
    log_ids="l.components",
    log_events="l.component_events",
)
# What the change that a statement cites adds to lock files counts as listed by that statement.
WITH_LOCKED_PACKAGES = """
    st.components || ARRAY(
        SELECT locked FROM records_citation c JOIN records_log l ON l.id = c.log_id, unnest(l.components) locked
         WHERE c.statement_id = st.id AND c.as_change AND locked = ANY(%(ids)s::int[]))"""


def by_signer(is_signed: str) -> IdLookup:
    """`is_signed` is a condition on a statement, and starts with a column's name. `o` is a statement about a log."""
    about_the_subject = f"""
        EXISTS (SELECT FROM records_about a JOIN records_statement st ON st.id = a.statement_id
                 WHERE a.subject_id = s.id AND st.{is_signed})"""
    about_one_of_its_logs = f"""
        EXISTS (SELECT FROM records_about a
                  JOIN records_citation c ON c.statement_id = a.statement_id
                  JOIN records_citation oc ON oc.log_id = c.log_id AND oc.as_subject
                  JOIN records_statement o ON o.id = oc.statement_id
                 WHERE a.subject_id = s.id AND o.{is_signed})"""
    statements_about_log = """
        FROM records_citation oc JOIN records_statement o ON o.id = oc.statement_id
       WHERE oc.log_id = l.id AND oc.as_subject"""
    return IdLookup(
        subject_conditions=(about_the_subject, about_one_of_its_logs),
        log_condition=f"EXISTS (SELECT {statements_about_log} AND o.{is_signed})",
        statement_condition="true",
        uncited_condition="false",
        statement_ids="st.signers",
        log_ids=f"ARRAY(SELECT unnest(o.signers) {statements_about_log})",
        log_events="'{}'::int[]",
    )
